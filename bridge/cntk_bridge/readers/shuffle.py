"""CNTK's shuffle."""

from collections.abc import Callable
from functools import cache

import numpy as np

from cntk_bridge.backends.cpu.calling import compiled
from cntk_bridge.backends.cpu.ir import Function, Memory
from cntk_bridge.backends.cpu.twister import Twister
from cntk_bridge.readers.samples import Indices


@cache
def _swaps() -> Callable[..., None]:
    f = Function("ptr", "ptr", "int64")
    order, draws = (Memory(x, "int64") for x in f.parameters[:2])
    count = f.parameters[2]
    with f.loop(0, count) as i:
        j = draws[i] % count
        order[i], order[j] = order[j], order[i]
    return compiled(f)


def shuffled(count: int, seed: int) -> Indices:
    """The numbers below `count`, after each in turn is swapped with one that the Twister picks."""
    order, draws = np.arange(count, dtype=np.int64), Twister(seed).draw(count)
    _swaps()(order, draws, count)
    return order
