"""Erf and Gelu. Both rest on one polynomial, which is fitted to the C library's erfc on first use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from cntk_bridge.compiler.ir.dtypes import FLOAT32
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import with_gradient
from cntk_bridge.compiler.ir.tensor import Tensor, apply, where
from cntk_bridge.ops.elementwise import elementwise
from cntk_bridge.ops.shortcuts import shortcut

# For Float and for Double: the polynomial's degree, the x beyond which erfc(x) is lost beside 1, and the
# terms of erf's Taylor series that |x| < 1/2 needs.
_DEGREE, _REACH, _TAYLOR_TERMS = {True: 7, False: 19}, {True: 4.5, False: 6.5}, {True: 6, False: 12}


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    result = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        result = (result + coefficient) * x
    return result + coefficients[0]


@cache
def _fit(single: bool) -> tuple[float, list[float]]:
    """exp(x^2) erfc(x) / t as a polynomial in t - middle, where t = 1 / (2 + x). Gives that middle too."""
    low, high = 1 / (2 + _REACH[single]), 1 / 2
    middle, half = (high + low) / 2, (high - low) / 2

    def smooth(u: float) -> float:
        t = middle + half * u
        x = 1 / t - 2
        return math.exp(x * x) * math.erfc(x) / t

    chebyshev = np.polynomial.chebyshev
    points = chebyshev.chebpts1(8 * _DEGREE[single])
    powers = chebyshev.cheb2poly(chebyshev.chebfit(points, [*map(smooth, points)], _DEGREE[single]))
    return middle, [float(c) / half**k for k, c in enumerate(powers)]


def erfc(size: Any, exp: Callable[[Any], Any], single: bool) -> Any:
    """1 - erf of a number that is not negative. It is anything with arithmetic, and `exp` is for that."""
    middle, coefficients = _fit(single)
    t = 1 / (size + 2)
    return exp(-(size * size)) * t * _polynomial(t - middle, coefficients)


def _exp(x: Tensor) -> Tensor:
    return apply(Opcode.EXP, x)


def _erf(x: Tensor) -> Tensor:
    single = x.dtype == FLOAT32
    scale = 2 / math.sqrt(math.pi)
    size = apply(Opcode.ABS, x)
    far = 1 - erfc(size, _exp, single)
    # Near 0 that difference would lose its leading digits.
    series = [scale * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(_TAYLOR_TERMS[single])]
    value = where(size < 0.5, x * _polynomial(x * x, series), where(x < 0, -far, far))
    return with_gradient(value, [x], lambda g, y, x: [g * scale * _exp(-(x * x))])


def _scaled_size(x: Tensor) -> Tensor:
    return apply(Opcode.ABS, x) * math.sqrt(0.5)


def _normal_cdf(x: Tensor) -> Tensor:
    tail = erfc(_scaled_size(x), _exp, x.dtype == FLOAT32) * 0.5
    return where(x < 0, tail, 1 - tail)


def _gelu(x: Tensor) -> Tensor:
    def gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        size = _scaled_size(x)
        return [g * (_normal_cdf(x) + x * _exp(-(size * size)) * (1 / math.sqrt(2 * math.pi)))]

    return with_gradient(x * _normal_cdf(x), [x], gradient)


shortcut(elementwise("Bridge::Erf", 57, _erf), operands=1)
shortcut(elementwise("Bridge::Gelu", 57, _gelu), operands=1)
