"""The 64-bit Mersenne Twister, whose stream CNTK's initialisers and shuffles consume."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import INT64, PTR
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.jit.llvm import LlvmFunction, Memory
from cntk_bridge.jit.loader import compiled

_WORDS, _SHIFT, _LOW_BITS = 312, 156, (1 << 31) - 1


@cache
def _generator() -> Callable[..., None]:
    """void(state, output, blocks): each block advances the whole state and gives one draw per word."""
    f = LlvmFunction(PTR, PTR, INT64)
    state, output = (Memory(x, INT64) for x in f.parameters[:2])
    with f.loop(0, f.parameters[2]) as block, f.loop(0, _WORDS) as i:
        ahead = f.select(i < _WORDS - _SHIFT, i + _SHIFT, i - (_WORDS - _SHIFT))
        joined = (state[i] & ~_LOW_BITS) | (state[f.select(i < _WORDS - 1, i + 1, 0)] & _LOW_BITS)
        state[i] = x = state[ahead] ^ (joined >> 1) ^ ((joined & 1) * 0xB5026F5AA96619E9)
        x ^= (x >> 29) & 0x5555555555555555
        x ^= (x << 17) & 0x71D67FFFEDA60000
        x ^= (x << 37) & 0xFFF7EEE000000000
        output[block * _WORDS + i] = x ^ (x >> 43)
    return compiled(f)


class Twister:
    def __init__(self, seed: int) -> None:
        words = [seed % 2**64]
        for i in range(1, _WORDS):
            words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + i) % 2**64)
        self._state = np.array(words, np.uint64)
        self._spare = np.empty(0, np.uint64)

    def draw(self, count: int) -> NDArray[np.uint64]:
        """The next draws."""
        spare = len(self._spare)
        blocks = max(ceil_div(count - spare, _WORDS), 0)
        draws = np.empty(spare + blocks * _WORDS, np.uint64)
        draws[:spare] = self._spare
        _generator()(self._state, draws[spare:], blocks)
        self._spare = draws[count:]
        return draws[:count]
