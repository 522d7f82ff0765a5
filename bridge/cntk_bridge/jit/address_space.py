"""OpenBLAS and LLVM end the process when they get no memory, so we find out beforehand whether they will."""

from __future__ import annotations

import mmap
import sys


def is_limited() -> bool:
    """Whether this process has a limit, as from `ulimit`, that makes allocations fail."""
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)


def require(size: int, purpose: str) -> None:
    """Raise MemoryError unless this many more bytes can be had."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except OSError as error:
        raise MemoryError(f"{purpose} needs {size >> 20} MB more memory than this process can get") from error
