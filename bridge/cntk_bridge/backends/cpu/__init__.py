"""The CPU back end: vectorised LLVM code, run by a pool of threads."""
