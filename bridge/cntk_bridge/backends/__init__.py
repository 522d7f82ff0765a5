"""Prints and runs the compiler's kernels, on the CPU and on CUDA devices."""
