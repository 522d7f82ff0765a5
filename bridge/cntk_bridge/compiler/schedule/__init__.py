"""From a program to phases of fused kernels over buffers."""
