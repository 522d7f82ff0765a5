"""Frees dropped graphs before their arrays pile up.

A graph's nodes refer to each other, so only Python's cycle collector frees it. That counts objects and not
bytes, and a model has few objects for its size.
"""

from __future__ import annotations

import gc

_BYTES_BETWEEN_COLLECTIONS = 128 << 20
_new_bytes = 0


def count_new_arrays(size: int) -> None:
    """Call when a plan has taken stored arrays of this many bytes that no plan had before."""
    global _new_bytes
    _new_bytes += size
    if _new_bytes >= _BYTES_BETWEEN_COLLECTIONS and gc.isenabled():
        _new_bytes = 0
        gc.collect()
