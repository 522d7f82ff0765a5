"""Operations on each element, with CNTK's broadcasting and its values at the edges."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import zip_longest

from cntk_bridge.compiler.primitives import detach, with_gradient
from cntk_bridge.compiler.tensor import Tensor, apply, expand, reshape, where
from cntk_bridge.compiler.views import in_stored_order
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.values.shape import FREE, INFERRED

_LOG_FLOOR, _LOG_OF_FLOOR = 1e-37, -85.1


def broadcast(site: Site) -> Signature:
    """Shapes are aligned at axis 0. An inferred dimension takes the length that the others have."""
    shape = []
    for lengths in zip_longest(*(x for x in site.shapes if not x.IsUnknown), fillvalue=1):
        known = {n for n in lengths if n >= 0 and n != 1}
        if len(known) > 1:
            raise site.error(f"the shapes {' and '.join(map(str, site.shapes))} do not broadcast")
        open_ = FREE if FREE in lengths else INFERRED if INFERRED in lengths else 1
        shape.append(known.pop() if known else open_)
    for i, own in enumerate(site.shapes):
        if own.IsUnknown or own.HasInferredDimension:
            others = [x for j, x in enumerate(site.shapes) if j != i and not x.IsUnknown]
            for axis in range(len(shape)):
                if shape[axis] == INFERRED and any(x[axis : axis + 1] == (1,) for x in others):
                    shape[axis] = 1
            lengths = tuple(shape) if own.IsUnknown else own
            site.settle(
                i, [max(shape[axis], INFERRED) if n == INFERRED else n for axis, n in enumerate(lengths)]
            )
    return site.result(shape)


def aligned(x: Tensor, rank: int) -> Tensor:
    """A tensor with that many static axes, the missing last ones of length 1."""
    return reshape(x, (x.shape[0], *(1,) * (rank + 1 - len(x.shape)), *x.shape[1:]))


def elementwise(name: str, code: int, formula: Callable[..., Tensor]) -> Op:
    def lower(site: Site, context: Context, *operands: Tensor) -> Tensor:
        output = site.outputs[0]
        result = in_stored_order(formula, [aligned(x, len(output.shape)) for x in operands])
        return expand(result, context.shape(output))

    return Op(name, code, broadcast, lower)


def reciprocal(x: Tensor) -> Tensor:
    return with_gradient(where(x.eq(0), 0, 1 / x), [x], lambda g, y, x: [-g * y * y])


def log(x: Tensor) -> Tensor:
    low = x < _LOG_FLOOR
    value = where(low, _LOG_OF_FLOOR, apply("log", x))
    return with_gradient(value, [x], lambda g, y, x: [g * where(low, math.exp(-_LOG_OF_FLOOR), 1 / x)])


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    half = exponent * 0.5
    whole = (exponent - apply("floor", exponent)).eq(0)  # false for an infinity too
    sign = where(whole, where(apply("floor", half).eq(half), 1, -1), math.nan)
    magnitude = where(base.eq(1), 1, apply("pow", apply("abs", base), exponent))
    return where(exponent.eq(0), 1, where(base.eq(0), 0, where(base < 0, sign * magnitude, magnitude)))


def power(base: Tensor, exponent: Tensor) -> Tensor:
    def gradient(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
        return [g * exponent * _power(base, exponent - 1), where(base <= 0, 0, g * y * apply("log", base))]

    value = _power(base, exponent)
    return with_gradient(value, [expand(base, value.shape), expand(exponent, value.shape)], gradient)


NEGATE = elementwise("Negate", 0, lambda x: -x)
LOG = elementwise("Log", 5, log)
RECIPROCAL = elementwise("Reciprocal", 9, reciprocal)
PLUS = elementwise("Plus", 19, lambda a, b: a + b)
MINUS = elementwise("Minus", 20, lambda a, b: a - b)
ELEMENT_TIMES = elementwise("ElementTimes", 21, lambda a, b: a * b)
LESS = elementwise("Less", 24, lambda a, b: a < b)
GREATER = elementwise("Greater", 26, lambda a, b: a > b)
SELECT = elementwise("Select", 42, where)
STOP_GRADIENT = elementwise("StopGradient", 64, detach)
POW = elementwise("Pow", 69, power)
NO_OP = Op("NoOp", 62, lambda site: site.inputs[0], lambda site, context, x: x)
