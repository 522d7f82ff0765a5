"""Elementwise operations. Operands broadcast, aligned at axis 0."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from cntk_bridge.api.function import Function, as_function, block, operation
from cntk_bridge.api.functions.operands import float_number, listed, number
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops import elementwise as ops
from cntk_bridge.values.types import DataType, dtype_name

__all__ = [
    "Abs",
    "Acos",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cast",
    "Ceil",
    "Clip",
    "ConstantLike",
    "Cos",
    "Cosh",
    "ElementDivide",
    "ElementMax",
    "ElementMin",
    "ElementSelect",
    "ElementTimes",
    "Equal",
    "Exp",
    "Floor",
    "Greater",
    "GreaterEqual",
    "Less",
    "LessEqual",
    "Log",
    "LogAddExp",
    "Mean",
    "Minus",
    "Negate",
    "NotEqual",
    "OnesLike",
    "Plus",
    "Pow",
    "Reciprocal",
    "Round",
    "Sin",
    "Sinh",
    "Sqrt",
    "Square",
    "StopGradient",
    "Sum",
    "Tan",
    "ZerosLike",
]


def Negate(operand: Operand, name: str = "") -> Function:
    """The negative, -x."""
    return operation(ops.NEGATE, [operand], name)


def Log(operand: Operand, name: str = "") -> Function:
    """The natural logarithm. As in CNTK, it is -85.1 for anything below 1e-37."""
    return operation(ops.LOG, [operand], name)


def Reciprocal(operand: Operand, name: str = "") -> Function:
    """1 / x. As in CNTK, it is 0 where x is 0."""
    return operation(ops.RECIPROCAL, [operand], name)


def Square(operand: Operand, name: str = "") -> Function:
    """The square of each element."""
    return ElementTimes(operand, operand, name)


def Exp(operand: Operand, name: str = "") -> Function:
    """e to the power x."""
    return operation(ops.EXP, [operand], name)


def Sqrt(operand: Operand, name: str = "") -> Function:
    """The square root; 0 for a negative number or a NaN."""
    return operation(ops.SQRT, [operand], name)


def Abs(operand: Operand, name: str = "") -> Function:
    """The absolute value."""
    return operation(ops.ABS, [operand], name)


def Floor(operand: Operand, name: str = "") -> Function:
    """Rounds down to a whole number."""
    return operation(ops.FLOOR, [operand], name)


def Sin(operand: Operand, name: str = "") -> Function:
    """The sine."""
    return operation(ops.SIN, [operand], name)


def Cos(operand: Operand, name: str = "") -> Function:
    """The cosine."""
    return operation(ops.COS, [operand], name)


def Tan(operand: Operand, name: str = "") -> Function:
    """The tangent."""
    return operation(ops.TAN, [operand], name)


def Asin(operand: Operand, name: str = "") -> Function:
    """The inverse sine."""
    return operation(ops.ASIN, [operand], name)


def Acos(operand: Operand, name: str = "") -> Function:
    """The inverse cosine."""
    return operation(ops.ACOS, [operand], name)


def Atan(operand: Operand, name: str = "") -> Function:
    """The inverse tangent."""
    return operation(ops.ATAN, [operand], name)


def Sinh(operand: Operand, name: str = "") -> Function:
    """The hyperbolic sine."""
    return operation(ops.SINH, [operand], name)


def Cosh(operand: Operand, name: str = "") -> Function:
    """The hyperbolic cosine."""
    return operation(ops.COSH, [operand], name)


def Asinh(operand: Operand, name: str = "") -> Function:
    """The inverse hyperbolic sine."""
    return operation(ops.ASINH, [operand], name)


def Atanh(operand: Operand, name: str = "") -> Function:
    """The inverse hyperbolic tangent."""
    return operation(ops.ATANH, [operand], name)


def Ceil(operand: Operand, name: str = "") -> Function:
    """Rounds up to a whole number."""
    return Negate(Floor(Negate(operand)), name)


def Round(operand: Operand, name: str = "") -> Function:
    """Rounds to the nearest whole number. A half is rounded up."""
    return Floor(Plus(operand, float_number(0.5)), name)


def Cast(nodeInput: Operand, outputType: DataType, name: str = "") -> Function:
    """The operand, converted to Float or Double.

    Raises:
        NotImplementedError: `outputType` is any other type.
    """
    dtype_name(outputType)
    return operation(ops.CAST, [nodeInput], name, newDataType=int(outputType))


def ConstantLike(operand: Operand, value: float, name: str = "") -> Function:
    """One value, with the operand's shape and dynamic axes."""
    return operation(ops.CONSTANT_OP, [operand], name, fillValue=float(value))


def ZerosLike(operand: Operand, name: str = "") -> Function:
    """Zeros, with the operand's shape and dynamic axes."""
    return ConstantLike(operand, 0, name)


def OnesLike(operand: Operand, name: str = "") -> Function:
    """Ones, with the operand's shape and dynamic axes."""
    return ConstantLike(operand, 1, name)


def StopGradient(operand: Operand, name: str = "") -> Function:
    """The operand itself, but no gradient flows back through it."""
    return operation(ops.STOP_GRADIENT, [operand], name)


def Plus(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The elementwise sum.

    The shapes are aligned at axis 0. An axis that has length 1, or is missing, is repeated to match the
    other's.

    Raises:
        ValueError: The shapes or the dynamic axes do not match, even so.
    """
    return operation(ops.PLUS, [leftOperand, rightOperand], name)


def Minus(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The elementwise difference.

    The shapes are aligned at axis 0. An axis that has length 1, or is missing, is repeated to match the
    other's.

    Raises:
        ValueError: The shapes or the dynamic axes do not match, even so.
    """
    return operation(ops.MINUS, [leftOperand, rightOperand], name)


def ElementTimes(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The elementwise product.

    The shapes are aligned at axis 0. An axis that has length 1, or is missing, is repeated to match the
    other's.

    Raises:
        ValueError: The shapes or the dynamic axes do not match, even so.
    """
    return operation(ops.ELEMENT_TIMES, [leftOperand, rightOperand], name)


def ElementDivide(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The elementwise quotient. As in CNTK, it is 0 where the divisor is 0."""
    return block(
        "ElementDivide", [leftOperand, rightOperand], lambda a, b: ElementTimes(a, Reciprocal(b), name), name
    )


def Pow(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The left operand to the power of the right. 0 to any power other than 0 is 0."""
    return operation(ops.POW, [leftOperand, rightOperand], name)


def LogAddExp(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """log(exp(left) + exp(right)), without overflow."""
    return operation(ops.LOG_PLUS, [leftOperand, rightOperand], name)


def Less(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the left is less, else 0."""
    return operation(ops.LESS, [leftOperand, rightOperand], name)


def LessEqual(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the left is less or equal, else 0."""
    return operation(ops.LESS_EQUAL, [leftOperand, rightOperand], name)


def Greater(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the left is greater, else 0."""
    return operation(ops.GREATER, [leftOperand, rightOperand], name)


def GreaterEqual(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the left is greater or equal, else 0."""
    return operation(ops.GREATER_EQUAL, [leftOperand, rightOperand], name)


def Equal(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the two are equal, else 0."""
    return operation(ops.EQUAL, [leftOperand, rightOperand], name)


def NotEqual(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the two differ, else 0."""
    return operation(ops.NOT_EQUAL, [leftOperand, rightOperand], name)


def ElementSelect(condition: Operand, thenOperand: Operand, elseOperand: Operand, name: str = "") -> Function:
    """For each element, `thenOperand` where the condition is not 0, else `elseOperand`. They broadcast."""
    return operation(ops.SELECT, [condition, thenOperand, elseOperand], name)


def ElementMin(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The elementwise minimum. On a tie or a NaN, it is the right operand."""
    return block(
        "ElementMin", [leftOperand, rightOperand], lambda a, b: ElementSelect(Less(a, b), a, b), name
    )


def ElementMax(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The elementwise maximum. On a tie or a NaN, it is the right operand."""
    return block(
        "ElementMax", [leftOperand, rightOperand], lambda a, b: ElementSelect(Greater(a, b), a, b), name
    )


def Clip(operand: Operand, min: Operand, max: Operand, name: str = "") -> Function:
    """The operand, limited to the range from `min` to `max`. The bounds get no gradient."""
    return operation(ops.CLIP, [operand, min, max], name)


def _added(*terms: Operand) -> Function:
    return as_function(reduce(Plus, terms))


def Sum(operands: Iterable[Operand], name: str = "") -> Function:
    """The elementwise sum of several operands."""
    return block("Sum", listed("Sum", operands), _added, name)


def Mean(operands: Iterable[Operand], name: str = "") -> Function:
    """The elementwise mean of several operands."""
    terms = listed("Mean", operands)
    return block("Mean", terms, lambda *x: ElementDivide(_added(*x), number(len(x), terms[0])), name)
