"""CNTK's random streams for initial values, and the process-wide source of seeds."""

from __future__ import annotations

import itertools
from typing import Any

from numpy.typing import NDArray

from cntk_bridge.backends.cpu.twister import Twister
from cntk_bridge.values.device import CPU
from cntk_bridge.values.types import DataType, dtype_name

# Draws are made this many at a time, so that they stay in cache and take no memory to speak of.
_CHUNK = 1 << 15
_seeds = itertools.count()


def next_seed() -> int:
    """The seed for something random that was given none."""
    return next(_seeds)


def uniform(count: int, low: float, high: float, seed: int, data_type: DataType) -> NDArray[Any]:
    values: NDArray[Any] = CPU.backend.empty(count, dtype_name(data_type))
    first, last = values.dtype.type(low), values.dtype.type(high)
    if not first <= last:
        raise ValueError(f"A uniform range cannot run from {low} to {high}.")
    twister = Twister(seed)
    for start in range(0, count, _CHUNK):
        part = values[start : start + _CHUNK]
        part[:] = twister.draw(len(part)) * 2.0**-64 * (float(last) - float(first)) + float(first)
    return values
