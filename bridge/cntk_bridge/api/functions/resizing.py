"""Resizing images, whose axes are [width, height, channels], by interpolation along one axis at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from math import inf
from typing import Any, overload

import numpy as np

from cntk_bridge.api.function import Function, as_function, block
from cntk_bridge.api.functions.elementwise import Cast, ElementTimes, Plus
from cntk_bridge.api.functions.formulas import Formula
from cntk_bridge.api.functions.indexing import take
from cntk_bridge.api.functions.lengths import Length, Polynomial, Symbol, as_number, positions, symbolic
from cntk_bridge.api.functions.operands import shape_of
from cntk_bridge.api.functions.shaping import Reshape
from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import FREE
from cntk_bridge.values.types import DataType, dtype_name
from cntk_bridge.values.view import NDArrayView

__all__ = ["ResizeBilinear", "UpsampleBilinear"]

_LONGEST = 1 << 24  # from which on a Float cannot tell positions apart
# For each of ONNX's coordinate transformations: the place in the operand that position j of the result
# stands for, from the operand's length n, the result's length m and the scale s.
COORDINATES: dict[str, Any] = {
    "align_corners": lambda j, n, m, s: j * (n - 1) / (m - 1).clip(1, inf),
    "asymmetric": lambda j, n, m, s: j / s,
    "half_pixel": lambda j, n, m, s: (j + 0.5) / s - 0.5,
    "half_pixel_symmetric": lambda j, n, m, s: (n - m / s) / 2 + (j + 0.5) / s - 0.5,
    "pytorch_half_pixel": lambda j, n, m, s: ((j + 0.5) / s - 0.5) * (m > 1),
    "tf_half_pixel_for_nn": lambda j, n, m, s: (j + 0.5) / s,
}


def _floor(x: Any) -> Any:
    """A place that is a whole number but for the rounding of a Float scale counts as that number."""
    return (x + abs(x) * 1e-7 + 1e-9) // 1


ROUNDINGS: dict[str, Any] = {
    "ceil": lambda x: -_floor(-x),
    "floor": _floor,
    "round_prefer_ceil": lambda x: _floor(x + 0.5),
    "round_prefer_floor": lambda x: -_floor(0.5 - x),
}


@dataclass(frozen=True)
class Interpolation:
    """The settings of ONNX's Resize. `mode` is nearest, linear or cubic."""

    mode: str = "linear"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic: float = -0.75
    exclude_outside: bool = False

    def taps(self, j: Any, n: Any, m: Any, scale: Any) -> list[tuple[Any, Any]]:
        """The positions that are read, each with its weight. It computes with arrays or with Formulas."""
        place = COORDINATES[self.coordinates](j, n, m, scale)
        if self.mode == "nearest":
            return [(ROUNDINGS[self.rounding](place).clip(0, n - 1), None)]
        first = place // 1
        t = place - first
        weights = {0: 1 - t, 1: t}
        if self.mode == "cubic":  # Keys' kernel
            weights = {-1: self._far(1 + t), 0: self._near(t), 1: self._near(1 - t), 2: self._far(2 - t)}
        if self.exclude_outside:
            weights = {k: w * (first + k > -1) * (first + k < n) for k, w in weights.items()}
            total = reduce(operator.add, weights.values())
            weights = {k: w / total for k, w in weights.items()}
        return [((first + k).clip(0, n - 1), w) for k, w in weights.items()]

    def _near(self, d: Any) -> Any:
        return (d * (self.cubic + 2) - (self.cubic + 3)) * d * d + 1

    def _far(self, d: Any) -> Any:
        return (((d - 5) * d + 8) * d - 4) * self.cubic


def scaled_length(n: Length, scale: float) -> Length:
    """Rounded down, with the scale taken for the simple fraction that it stands for."""
    ratio = Fraction(scale).limit_denominator(10_000)
    return n * ratio.numerator // ratio.denominator


def _constant(values: Any, dtype: DataType) -> Operand:
    array = np.asarray(values, dtype_name(dtype))
    return Constant(NDArrayView(array.shape, array.ravel(), CPU, dataType=dtype))


def _taps(n: Length, m: Length, scale: float | None, how: Interpolation, dtype: DataType) -> list[list[Any]]:
    """As operands. They are constants unless a length is free."""
    if isinstance(m, int) and not 0 < m < _LONGEST:
        raise ValueError(f"An axis cannot be resized to a length of {m}.")
    if isinstance(n, int) and isinstance(m, int):
        found = how.taps(np.arange(m, dtype=np.float64), np.float64(n), np.float64(m), scale or m / n)
        return [[_constant(x, dtype) for x in tap if x is not None] for tap in found]
    double = DataType.Double
    j = positions(m, double) if isinstance(m, Polynomial) else _constant(np.arange(m), double)
    old, new = (
        Formula(as_number(x, double) if isinstance(x, Polynomial) else _constant(x, double), double)
        for x in (n, m)
    )
    found = how.taps(Formula(j, double), old, new, scale or new / old)
    return [[Cast(x.operand, dtype) for x in tap if x is not None] for tap in found]


def resized(
    x: Operand, axis: int, n: Length, m: Length, scale: float | None, how: Interpolation, dtype: DataType
) -> Operand:
    """From n positions along an axis to m. Without a `scale`, that is their ratio."""
    terms: list[Operand] = []
    for indices, *weights in _taps(n, m, scale, how, dtype):
        term = take(x, indices, Axis(axis), n if isinstance(n, int) else FREE)
        for weight in weights:
            term = ElementTimes(term, Reshape(weight, [*[1] * axis, -1]) if axis else weight)
        terms.append(term)
    return reduce(Plus, terms)


def _sides(op_name: str, operand: Operand, inner: Operand | None = None) -> list[Length]:
    """An image's width and height. Free ones are read from `inner`, which stands for it in a block."""
    shape = shape_of(operand)
    if len(shape) < 2 or shape.HasInferredDimension:
        raise ValueError(f"{op_name}: {var_of(operand)} has no width and height.")
    return [n if n > 0 else symbolic(Symbol(inner or operand, i)) for i, n in enumerate(shape[:2])]


def _bilinear(
    operands: Sequence[Operand], sides: Any, scale: float | None, alignCorners: bool, name: str
) -> Function:
    """`sides` takes the width and height of the last operand, and gives those of the result."""
    op_name = "UpsampleBilinear" if scale else "ResizeBilinear"
    how = Interpolation(coordinates="align_corners" if alignCorners else "half_pixel")
    dtype = var_of(operands[0]).signature.dtype or DataType.Float
    # Of a referent with fixed sides, nothing is needed later.
    last = operands[-1]
    fixed = all(isinstance(n, int) for n in _sides(op_name, last))

    def body(x: Operand, *referent: Operand) -> Function:
        old = _sides(op_name, operands[0], x)
        new = sides(*_sides(op_name, last, (x, *referent)[-1]))
        for axis in (0, 1):
            x = resized(x, axis, old[axis], new[axis], scale, how, dtype)
        return as_function(x)

    settings = {"alignCorners": bool(alignCorners), "spatialScale": float(scale or 0)}
    return block("Bridge::ResizeBilinear", operands[:1] if fixed else operands, body, name, **settings)


@overload
def ResizeBilinear(
    operand: Operand, width: int, height: int, alignCorners: bool = False, name: str = ""
) -> Function:
    sides = operator.index(width), operator.index(height)
    return _bilinear([operand], lambda *_: sides, None, alignCorners, name)


@overload
def ResizeBilinear(
    operand: Operand, referent: Operand, alignCorners: bool = False, name: str = ""
) -> Function:
    return _bilinear([operand, referent], lambda *sides: sides, None, alignCorners, name)


@dispatched
def ResizeBilinear(*arguments: Any, **named: Any) -> Any:
    """An image with another width and height, as PyTorch's bilinear `interpolate` gives it.

    Args:
        operand: An image, whose first two axes are its width and height. They may be free.
        width, height: Those of the result.
        referent: An image whose width and height the result has.
        alignCorners: Whether the centres of the corner pixels line up. Otherwise the images' edges do.

    Raises:
        ValueError: The operand has fewer than two axes, or a new length is not positive.
    """


def UpsampleBilinear(operand: Operand, scale: float, alignCorners: bool = False, name: str = "") -> Function:
    """As ResizeBilinear, to the operand's width and height times a factor, rounded down.

    Args:
        operand: An image, whose first two axes are its width and height. They may be free.
        scale: The factor. Below 1 it shrinks the image, with no smoothing first.
        alignCorners: Whether the centres of the corner pixels line up. Otherwise the images' edges do.

    Raises:
        ValueError: The operand has fewer than two axes, or the factor leaves no pixel.
    """
    if not 0 < scale < _LONGEST:
        raise ValueError(f"UpsampleBilinear: the scale must be a positive number, not {scale}.")
    return _bilinear(
        [operand], lambda *sides: [scaled_length(n, scale) for n in sides], scale, alignCorners, name
    )
