"""Operations on each element, with CNTK's broadcasting and its values at the edges."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import zip_longest

from cntk_bridge.compiler.ir.dtypes import FLOAT32
from cntk_bridge.compiler.ir.extents import is_constant
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import detach, with_gradient
from cntk_bridge.compiler.ir.symbolic import equal
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, expand, maximum, reshape, where
from cntk_bridge.compiler.ir.views import in_stored_order
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext, differ
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.shape import INFERRED
from cntk_bridge.values.types import DataType, dtype_name

# CNTK's logarithm of anything below the floor is this constant.
LOG_FLOOR = 1e-37
LOG_OF_FLOOR = -85.1


def common_length(op: OpContext, lengths: Iterable[int]) -> int:
    """The length that the operands' lengths along one axis broadcast to."""
    found = [n for n in dict.fromkeys(lengths) if n != 1]
    known = [n for n in found if n >= 0]
    if len(known) > 1:  # Symbolic lengths may still be equal, or 1, in this minibatch.
        known = sorted((n for n in known if not equal(n, 1)), key=is_constant, reverse=True) or [1]
        if any(differ(known[0], n) for n in known):
            raise op.error(f"the shapes {' and '.join(map(str, op.shapes))} do not broadcast")
    return known[0] if known else min(found, default=1)  # a free length wins over an inferred one


def conform_for_broadcast(op: OpContext, position: int, shape: Sequence[int]) -> None:
    """Give an operand the symbolic lengths that `common_length` has chosen, or 1."""
    if (own := op.shapes[position]) != shape:
        op.conform(position, (1 if a != b and equal(a, 1) else b for a, b in zip(own, shape, strict=False)))


def broadcast(op: OpContext) -> Signature:
    """Shapes are aligned at axis 0. An inferred dimension takes the length that the others have."""
    known = (x for x in op.shapes if not x.IsUnknown)
    shape = [common_length(op, lengths) for lengths in zip_longest(*known, fillvalue=1)]
    for i, own in enumerate(op.shapes):
        if own.IsUnknown or own.HasInferredDimension:
            others = [x for j, x in enumerate(op.shapes) if j != i and not x.IsUnknown]
            for axis in range(len(shape)):
                if shape[axis] == INFERRED and any(x[axis : axis + 1] == (1,) for x in others):
                    shape[axis] = 1
            lengths = tuple(shape) if own.IsUnknown else own
            op.settle(
                i, [max(shape[axis], INFERRED) if n == INFERRED else n for axis, n in enumerate(lengths)]
            )
        else:
            conform_for_broadcast(op, i, tuple(shape))
    return op.result(shape)


def aligned(x: Tensor, rank: int) -> Tensor:
    """A tensor with that many static axes, the missing last ones of length 1."""
    return reshape(x, (x.shape[0], *(1,) * (rank + 1 - len(x.shape)), *x.shape[1:]))


def elementwise(name: str, code: int, formula: Callable[..., Tensor]) -> Op:
    """An operation that broadcasts its operands and applies `formula`. `code` is its number in files."""

    def lower(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
        output = op.outputs[0]
        result = in_stored_order(formula, [aligned(x, len(output.shape)) for x in operands])
        return expand(result, context.shape(output))

    return Op(name, code, broadcast, lower, partial=True)


def reciprocal(x: Tensor) -> Tensor:
    return with_gradient(where(x.eq(0), 0, 1 / x), [x], lambda g, y, x: [-g * y * y])


def log(x: Tensor) -> Tensor:
    low = x < LOG_FLOOR
    value = where(low, LOG_OF_FLOOR, apply(Opcode.LOG, x))
    return with_gradient(value, [x], lambda g, y, x: [g * where(low, math.exp(-LOG_OF_FLOOR), 1 / x)])


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    """CNTK's power: 1 if the exponent is 0, else 0 if the base is 0, and NaN for a root of a negative."""
    half = exponent * 0.5
    whole = (exponent - apply(Opcode.FLOOR, exponent)).eq(0)  # false for an infinity too
    sign = where(whole, where(apply(Opcode.FLOOR, half).eq(half), 1, -1), math.nan)
    magnitude = where(base.eq(1), 1, apply(Opcode.POW, apply(Opcode.ABS, base), exponent))
    return where(exponent.eq(0), 1, where(base.eq(0), 0, where(base < 0, sign * magnitude, magnitude)))


def power(base: Tensor, exponent: Tensor) -> Tensor:
    def gradient(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> list[Tensor]:
        return [
            g * exponent * _power(base, exponent - 1),
            where(base <= 0, 0, g * y * apply(Opcode.LOG, base)),
        ]

    value = _power(base, exponent)
    return with_gradient(value, [expand(base, value.shape), expand(exponent, value.shape)], gradient)


def sqrt(x: Tensor) -> Tensor:
    return with_gradient(apply(Opcode.SQRT, maximum(x, 0)), [x], lambda g, y, x: [g * 0.5 / y])


def _abs(x: Tensor) -> Tensor:
    return with_gradient(
        apply(Opcode.ABS, x), [x], lambda g, y, x: [g * where(x > 0, 1, where(x < 0, -1, x))]
    )


def _logistic(x: Tensor) -> Tensor:
    return 1 / (1 + apply(Opcode.EXP, -x))


# The activations' gradients read the result and not the operand, which then need not be kept.
def sigmoid(x: Tensor) -> Tensor:
    return with_gradient(_logistic(x), [x], lambda g, y, x: [g * y * (1 - y)])


def relu(x: Tensor) -> Tensor:
    return with_gradient(where(x <= 0, 0, x), [x], lambda g, y, x: [where(y > 0, g, 0)])


def _elu(x: Tensor) -> Tensor:
    value = where(x >= 0, x, apply(Opcode.EXP, x) - 1)
    return with_gradient(value, [x], lambda g, y, x: [where(y >= 0, g, g * (1 + y))])


def _straight_through(x: Tensor) -> Tensor:
    return with_gradient(where(x <= 0, -1, 1), [x], lambda g, y, x: [where(apply(Opcode.ABS, x) <= 1, g, 0)])


def _log_plus(a: Tensor, b: Tensor) -> Tensor:
    # Equal infinities are set apart because their difference is NaN.
    small = where(a.eq(b), 1, apply(Opcode.EXP, -apply(Opcode.ABS, a - b)))
    # log(1 + small) would lose the digits of a tiny term, and its Taylor series keeps them.
    tiny = 1e-2 if a.dtype == FLOAT32 else 1e-5
    rest = where(small < tiny, small * (1 - small * (0.5 - small / 3)), apply(Opcode.LOG, 1 + small))
    value = maximum(a, b) + rest
    return with_gradient(
        value,
        [expand(a, value.shape), expand(b, value.shape)],
        lambda g, y, a, b: [g * _logistic(a - b), g * _logistic(b - a)],
    )


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    value = where(x < low, low, where(x > high, high, x))
    return with_gradient(value, [expand(x, value.shape)], lambda g, y, x: [where(x.eq(y), g, 0)])


def _infer_cast(op: OpContext) -> Signature:
    if op["newDataType"] not in (DataType.Float, DataType.Double):
        raise op.error(f"it can convert to Float or Double, not to {op['newDataType']!r}")
    return op.result(op.shapes[0], dtype=DataType(op["newDataType"]))


def _cast(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    return cast(x, dtype_name(op.outputs[0].dtype))


def _filled(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    return const(op["fillValue"], x.shape, x.dtype)


def _unary(name: str, code: int) -> Op:
    return elementwise(name, code, partial(apply, Opcode[name.upper()]))


NEGATE = elementwise("Negate", 0, lambda x: -x)
SIGMOID = elementwise("Sigmoid", 1, sigmoid)
TANH = _unary("Tanh", 2)
RELU = elementwise("ReLU", 3, relu)
EXP = _unary("Exp", 4)
LOG = elementwise("Log", 5, log)
SQRT = elementwise("Sqrt", 6, sqrt)
FLOOR = _unary("Floor", 7)
ABS = elementwise("Abs", 8, _abs)
RECIPROCAL = elementwise("Reciprocal", 9, reciprocal)
PLUS = elementwise("Plus", 19, lambda a, b: a + b)
MINUS = elementwise("Minus", 20, lambda a, b: a - b)
ELEMENT_TIMES = elementwise("ElementTimes", 21, lambda a, b: a * b)
EQUAL = elementwise("Equal", 22, Tensor.eq)
NOT_EQUAL = elementwise("NotEqual", 23, Tensor.ne)
LESS = elementwise("Less", 24, lambda a, b: a < b)
LESS_EQUAL = elementwise("LessEqual", 25, lambda a, b: a <= b)
GREATER = elementwise("Greater", 26, lambda a, b: a > b)
GREATER_EQUAL = elementwise("GreaterEqual", 27, lambda a, b: a >= b)
CLIP = elementwise("Clip", 41, _clip)
SELECT = elementwise("Select", 42, where)
LOG_PLUS = elementwise("LogPlus", 52, _log_plus)
SIN = _unary("Sin", 54)
COS = _unary("Cos", 55)
PASS = elementwise("Pass", 56, lambda x: x)
NO_OP = Op("NoOp", 62, lambda op: op.inputs[0], lambda op, context, x: x)
STOP_GRADIENT = elementwise("StopGradient", 64, detach)
ELU = elementwise("ELU", 65, _elu)
POW = elementwise("Pow", 69, power)
STABLE_SIGMOID = elementwise("StableSigmoid", 75, sigmoid)
SINH = _unary("Sinh", 77)
COSH = _unary("Cosh", 78)
ASIN = _unary("Asin", 81)
ACOS = _unary("Acos", 82)
ATANH = _unary("Atanh", 85)
ASINH = _unary("Asinh", 86)
CONSTANT_OP = Op("ConstantOp", 89, broadcast, _filled)
CAST = Op("Cast", 91, _infer_cast, _cast, same_type=False)
STRAIGHT_THROUGH = elementwise("StraightThrough", 94, _straight_through)
TAN = _unary("Tan", 95)
ATAN = _unary("Atan", 96)
