"""Writes LLVM code, compiles it and loads it, for the CPU back end, readers and initialisers."""
