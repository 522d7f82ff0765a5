"""Generates code for the compiler's kernels and runs it, on the CPU and on CUDA devices."""
