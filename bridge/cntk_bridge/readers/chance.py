"""CNTK's random numbers for image transforms: Boost's distributions over a 32-bit Mersenne Twister."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from cntk_bridge.values.random.ziggurat import layers

_RANGE, _BLOCK = 2**32, 256


class _WordBlock:
    """A run of a generator's words. Runs form a chain, so an earlier state of a source stays usable."""

    def __init__(self, generator: np.random.RandomState, first: int) -> None:
        self._generator, self.first = generator, first
        self.words = _words(generator, _BLOCK)

    @cached_property
    def following(self) -> _WordBlock:
        return _WordBlock(self._generator, self.first + _BLOCK)


def _words(generator: np.random.RandomState, count: int) -> memoryview:
    return generator.randint(_RANGE, size=count, dtype=np.uint32).data


class Chance:
    """A place in the stream of one seed, which moves on with each draw."""

    __slots__ = ("_block", "seed", "used")

    def __init__(self, seed: int, used: int = 0, block: _WordBlock | None = None) -> None:
        self.seed, self.used, self._block = seed, used, block

    def copy(self) -> Chance:
        return Chance(self.seed, self.used, self._block)

    def _word(self) -> int:
        if self._block is None:
            generator = np.random.RandomState(
                self.seed % _RANGE
            )  # unlike NumPy's newer ones, seeded as in C++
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
        """A whole number from 0. If that is the only one, nothing is drawn."""
        while most:
            if (number := self._word() // (_RANGE // (most + 1))) <= most:
                return number
        return 0

    def normal(self) -> float:
        """By the ziggurat, whose layer, sign and place all come from one word."""
        widths, heights = layers()
        while True:
            word = self._word()
            layer, sign = (word & 255) >> 1, 1 if word & 1 else -1
            x: float = (word >> 8) / 2**24 * widths[layer]
            if x < widths[layer + 1]:
                return sign * x
            if layer == 0:
                return sign * self._beyond(widths[1])
            if self.uniform(heights[layer], heights[layer + 1]) < math.exp(-x * x / 2):
                return sign * x

    def _beyond(self, edge: float) -> float:
        while True:
            x, y = -math.log(1 - self.uniform(0, 1)) / edge, -math.log(1 - self.uniform(0, 1))
            if 2 * y > x * x:
                return edge + x


# CNTK has a stream for each transform and each place in a minibatch.
Draws = Mapping[tuple[int, int], Chance]
