"""How many threads this process can keep running."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that it may run on, but no more than its container's quota of CPU time pays for.

    Threads that spin beyond a quota use it up, and the whole process is then paused.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *(max(math.floor(quota), 1) for quota in _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """In cores: those of the process's Linux control groups, of version 1 or 2, and of the groups above."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # A container may see its own group as the root, whatever the path says.
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / controllers / group.relative_to("/")
            with suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


@cache
def second_level_cache_bytes() -> int:
    """That of one core. Only Linux tells; elsewhere it is taken to be 1 MB, as is usual."""
    with suppress(OSError, ValueError):
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    return 1 << 20
