"""Winograd's transforms F(m, r) along one axis: m results of a kernel of r taps from m + r - 1 products.

They evaluate polynomials at 0, at pairs of opposite numbers and at infinity. Only 0 sees a tile's first pixel
and only infinity its last, so with m = 2 a result depends on nothing outside its own window. With m = 4 the
pixels just outside it cancel, but for rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod

import numpy as np

from cntk_bridge.jit.llvm import Val

# For each number of points, the positive number of each pair. These are exact in binary, and round least.
_PAIRS = {1: (), 4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}

Transform = Callable[[Sequence[Val]], Sequence[Val]]


def _dot(weights: Iterable[float], values: Iterable[Val]) -> Val:
    return reduce(Val.__add__, (x if w == 1 else x * float(w) for w, x in zip(weights, values, strict=False)))


def _with_roots(pairs: Iterable[float]) -> Sequence[float]:
    """The coefficients, lowest first, of the product of x² - a² as a polynomial in x²."""
    return list(np.polynomial.polynomial.polyfromroots([a * a for a in pairs]))


class ToomCook:
    """A kernel of one tap has tiles of one pixel, and its transforms change nothing."""

    def __init__(self, taps: int, results: int) -> None:
        self.taps = taps
        self.results = results if taps > 1 else 1
        self.points = taps + self.results - 1
        self._pairs = pairs = _PAIRS[self.points]
        self._zero = 1 / prod(-a * a for a in pairs)
        self._scales = [1 / (2 * a * a * prod(a * a - b * b for b in pairs if b != a)) for a in pairs]

    def of_pixels(self, d: Sequence[Val]) -> Sequence[Val]:
        if self.taps == 1:
            return d
        points = [_dot(_with_roots(self._pairs), d[::2])]
        for a in self._pairs:
            others = _with_roots(b for b in self._pairs if b != a)
            even, odd = _dot(others, d[2::2]), _dot(others, d[1::2])
            points += _dot((1, a), (even, odd)), _dot((1, -a), (even, odd))
        return [*points, _dot(_with_roots(self._pairs), d[1::2])]

    def of_taps(self, g: Sequence[Val]) -> Sequence[Val]:
        if self.taps == 1:
            return g
        points = [g[0] * self._zero]
        for a, scale in zip(self._pairs, self._scales, strict=True):
            points += (x * scale for x in _at_pair(a, g))
        return [*points, g[-1]]

    def to_results(self, m: Sequence[Val]) -> Sequence[Val]:
        if self.taps == 1:
            return m
        both = _sums_and_differences(m)
        y = [_dot((a**i for a in self._pairs), both[i % 2]) for i in range(self.results)]
        return [y[0] + m[0], *y[1:-1], y[-1] + m[-1]]

    # The gradient of the kernel goes back through the adjoints of the last two.
    def of_results(self, y: Sequence[Val]) -> Sequence[Val]:
        if self.taps == 1:
            return y
        return [y[0], *(x for a in self._pairs for x in _at_pair(a, y)), y[-1]]

    def to_taps(self, m: Sequence[Val]) -> Sequence[Val]:
        if self.taps == 1:
            return m
        both = _sums_and_differences(m)
        scaled = list(zip(self._pairs, self._scales, strict=True))
        g = [_dot((scale * a**i for a, scale in scaled), both[i % 2]) for i in range(self.taps)]
        return [g[0] + m[0] * self._zero, *g[1:-1], g[-1] + m[-1]]


def _at_pair(a: float, coefficients: Sequence[Val]) -> tuple[Val, Val]:
    """A polynomial's values at a and at -a."""
    powers = [a**i for i in range(len(coefficients))]
    even, odd = _dot(powers[::2], coefficients[::2]), _dot(powers[1::2], coefficients[1::2])
    return even + odd, even - odd


def _sums_and_differences(points: Sequence[Val]) -> tuple[list[Val], list[Val]]:
    pairs = list(zip(points[1:-1:2], points[2:-1:2], strict=True))
    return [a + b for a, b in pairs], [a - b for a, b in pairs]


class TileTransforms:
    """Those of a tile, which transform each of its rows and then each column."""

    def __init__(self, taps: Sequence[int], side: int) -> None:
        down, across = (ToomCook(n, side) for n in taps)
        self.taps = down.taps * across.taps
        self.points = down.points * across.points
        self.pixels = down.points, across.points  # the height and the width under a tile
        self.results = down.results, across.results
        self.of_pixels = _both_ways(down.of_pixels, across.of_pixels, across.points)
        self.of_taps = _both_ways(down.of_taps, across.of_taps, across.taps)
        self.to_results = _both_ways(down.to_results, across.to_results, across.points)
        self.of_results = _both_ways(down.of_results, across.of_results, across.results)
        self.to_taps = _both_ways(down.to_taps, across.to_taps, across.points)


def _both_ways(down: Transform, across: Transform, width: int) -> Transform:
    def transform(values: Sequence[Val]) -> Sequence[Val]:
        rows = [across(values[i : i + width]) for i in range(0, len(values), width)]
        columns = [down(column) for column in zip(*rows, strict=True)]
        return [x for row in zip(*columns, strict=True) for x in row]

    return transform
