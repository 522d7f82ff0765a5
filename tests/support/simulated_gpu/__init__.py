"""Two GPUs simulated on the host, under the real CuPy, so that the CUDA back end runs without one.

It checks logic, ordering, races and the use of memory. It says nothing of speed, or of what NVIDIA's
compiler, driver and libraries do.
"""
