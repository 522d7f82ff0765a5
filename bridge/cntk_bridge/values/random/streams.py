"""CNTK's random streams for initial values, and the process-wide source of seeds."""

from __future__ import annotations

import math
import operator
import threading
from typing import Any

from numpy.typing import NDArray

from cntk_bridge.values.device import CPU
from cntk_bridge.values.random.mersenne_twister import Twister
from cntk_bridge.values.random.ziggurat import normals
from cntk_bridge.values.types import DataType, dtype_name

__all__ = [
    "GenerateRandomSeed",
    "GetRandomSeed",
    "IsRandomSeedFixed",
    "ResetRandomSeed",
    "SetFixedRandomSeed",
]

# Draws are made this many at a time, so that they stay in cache and take no memory to speak of.
_CHUNK = 1 << 15
_seed_lock = threading.Lock()
_seed, _seed_fixed = 0, False


def next_seed() -> int:
    """The seed for something random that was given none."""
    global _seed
    with _seed_lock:
        taken = _seed
        if not _seed_fixed:
            _seed += 1
    return taken


def checked_seed(seed: int) -> int:
    if not 0 <= operator.index(seed) < 2**64:
        raise ValueError(f"A seed must be from 0 to 2^64 - 1, not {seed}.")
    return int(seed)


def given_or_next(seed: int | None) -> int:
    return next_seed() if seed is None else checked_seed(seed)


def _set_seed(value: int, fixed: bool) -> None:
    global _seed, _seed_fixed
    with _seed_lock:
        _seed, _seed_fixed = checked_seed(value), fixed


def ResetRandomSeed(value: int = 0) -> None:
    """Restart the automatic seeds at this value. Whatever is random and has no seed takes the next."""
    _set_seed(value, False)


def SetFixedRandomSeed(value: int) -> None:
    """Give this one seed to every random initialiser and operation that has none.

    Warning:
        Parameters of equal shapes and initialisers then start with equal values. ResetRandomSeed gives
        repeatable runs without that.
    """
    _set_seed(value, True)


def IsRandomSeedFixed() -> bool:
    """Whether `SetFixedRandomSeed` is in force."""
    return _seed_fixed


def GetRandomSeed() -> int:
    """The next automatic seed, without taking it."""
    return _seed


def GenerateRandomSeed(perWorkerLocalValue: bool = False) -> int:
    """Take the next automatic seed.

    Args:
        perWorkerLocalValue: Has no effect.
    """
    return next_seed()


def uniform(count: int, low: float, high: float, seed: int, data_type: DataType) -> NDArray[Any]:
    values: NDArray[Any] = CPU.backend.empty(count, dtype_name(data_type))
    first, last = values.dtype.type(low), values.dtype.type(high)
    if not first <= last:
        raise ValueError(f"A uniform range cannot run from {low} to {high}.")
    twister = Twister(checked_seed(seed))
    for start in range(0, count, _CHUNK):
        part = values[start : start + _CHUNK]
        part[:] = twister.draw(len(part)) * 2.0**-64 * (float(last) - float(first)) + float(first)
    return values


def normal(
    count: int, mean: float, deviation: float, seed: int, data_type: DataType, reach: float = math.inf
) -> NDArray[Any]:
    """Normal values. Those more than `reach` deviations from the mean are drawn again."""
    values: NDArray[Any] = CPU.backend.empty(count, dtype_name(data_type))
    centre, spread = values.dtype.type(mean), values.dtype.type(deviation)
    if not (0 < spread < math.inf and math.isfinite(centre)):
        raise ValueError(
            f"Normal values need a finite mean and a positive deviation, not {mean} and {deviation}."
        )
    stream = normals(Twister(checked_seed(seed)), min(count + 64, _CHUNK))
    done = 0
    while done < count:
        part = (next(stream) * float(spread) + float(centre)).astype(values.dtype, copy=False)
        if reach < math.inf:
            part = part[(part >= centre - reach * spread) & (part <= centre + reach * spread)]
        values[done : done + len(part)] = part[: count - done]
        done += len(part)
    return values
