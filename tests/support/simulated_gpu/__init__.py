"""A GPU simulated on the host, so that the CUDA back end runs without one.

It checks logic and ordering. It says nothing of speed, of NVIDIA's compiler or of the driver.
"""
