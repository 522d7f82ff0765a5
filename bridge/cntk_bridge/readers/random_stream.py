"""CNTK's random numbers for image transforms: Boost's distributions over a 32-bit Mersenne Twister."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from cntk_bridge.values.random.ziggurat import layers

_RANGE = 2**32
_BLOCK = 256


class _WordBlock:
    """A block of a generator's 32-bit words. Blocks are linked, so earlier positions stay usable."""

    def __init__(self, generator: np.random.RandomState, first: int) -> None:
        self._generator = generator
        self.first = first
        self.words = _words(generator, _BLOCK)

    @cached_property
    def following(self) -> _WordBlock:
        return _WordBlock(self._generator, self.first + _BLOCK)


def _words(generator: np.random.RandomState, count: int) -> memoryview:
    return generator.randint(_RANGE, size=count, dtype=np.uint32).data


class RandomStream:
    """A position in one seed's random numbers, which advances with each draw."""

    __slots__ = ("_block", "seed", "used")

    def __init__(self, seed: int, used: int = 0, block: _WordBlock | None = None) -> None:
        self.seed = seed
        self.used = used
        self._block = block

    def copy(self) -> RandomStream:
        return RandomStream(self.seed, self.used, self._block)

    def _word(self) -> int:
        if self._block is None:
            # Unlike NumPy's newer generators, this one is seeded as C++'s mt19937 is.
            generator = np.random.RandomState(self.seed % _RANGE)
            for done in range(0, self.used, 2**20):
                _words(generator, min(self.used - done, 2**20))
            self._block = _WordBlock(generator, self.used)
        elif self.used == self._block.first + _BLOCK:
            self._block = self._block.following
        self.used += 1
        return self._block.words[self.used - 1 - self._block.first]

    def uniform(self, low: float, high: float) -> float:
        return self._word() / _RANGE * (high - low) + low

    def coin(self) -> bool:
        return self._word() < _RANGE // 2

    def up_to(self, most: int) -> int:
        """A uniform integer from 0 to `most`. If that is 0, nothing is drawn."""
        while most:
            number = self._word() // (_RANGE // (most + 1))
            if number <= most:
                return number
        return 0

    def normal(self) -> float:
        """A standard normal, by the ziggurat method. One word gives its layer, sign and position."""
        widths, heights = layers()
        while True:
            word = self._word()
            layer = (word & 255) >> 1
            sign = 1 if word & 1 else -1
            x: float = (word >> 8) / 2**24 * widths[layer]
            if x < widths[layer + 1]:
                return sign * x
            if layer == 0:
                return sign * self._tail(widths[1])
            if self.uniform(heights[layer], heights[layer + 1]) < math.exp(-x * x / 2):
                return sign * x

    def _tail(self, edge: float) -> float:
        while True:
            x, y = -math.log(1 - self.uniform(0, 1)) / edge, -math.log(1 - self.uniform(0, 1))
            if 2 * y > x * x:
                return edge + x


# As in CNTK, there is a stream for each transform and each slot of a minibatch.
RandomStreams = Mapping[tuple[int, int], RandomStream]
