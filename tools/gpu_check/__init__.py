"""Accepts a GPU: `python3 tools/run.py gpu-check`."""
