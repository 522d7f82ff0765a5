"""Turns tensor formulas into a schedule of fused kernels. Knows nothing of CNTK."""
