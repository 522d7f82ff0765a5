"""The CUDA back end: generated CUDA C, replayed as a graph. Only `backend` imports CuPy."""
