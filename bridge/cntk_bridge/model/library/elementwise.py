"""Elementwise operations. Operands broadcast, aligned at axis 0."""

from __future__ import annotations

from cntk_bridge.model.function import Function, block, operation
from cntk_bridge.model.variable import Operand
from cntk_bridge.ops import elementwise as ops

__all__ = [
    "ElementDivide",
    "ElementMax",
    "ElementMin",
    "ElementSelect",
    "ElementTimes",
    "Greater",
    "Less",
    "Log",
    "Minus",
    "Negate",
    "Plus",
    "Pow",
    "Reciprocal",
    "Square",
    "StopGradient",
]


def Negate(operand: Operand, name: str = "") -> Function:
    """-x."""
    return operation(ops.NEGATE, [operand], name)


def Log(operand: Operand, name: str = "") -> Function:
    """The natural logarithm; -85.1 below 1e-37."""
    return operation(ops.LOG, [operand], name)


def Reciprocal(operand: Operand, name: str = "") -> Function:
    """1 / x; 0 at 0."""
    return operation(ops.RECIPROCAL, [operand], name)


def Square(operand: Operand, name: str = "") -> Function:
    """x²."""
    return ElementTimes(operand, operand, name)


def StopGradient(operand: Operand, name: str = "") -> Function:
    """x, with no gradient passing through."""
    return operation(ops.STOP_GRADIENT, [operand], name)


def Plus(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The sum."""
    return operation(ops.PLUS, [leftOperand, rightOperand], name)


def Minus(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The difference."""
    return operation(ops.MINUS, [leftOperand, rightOperand], name)


def ElementTimes(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The product."""
    return operation(ops.ELEMENT_TIMES, [leftOperand, rightOperand], name)


def ElementDivide(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The quotient; 0 where the divisor is 0."""
    return block(
        "ElementDivide", [leftOperand, rightOperand], lambda a, b: ElementTimes(a, Reciprocal(b)), name
    )


def Pow(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The power. 0 to any power but 0 is 0."""
    return operation(ops.POW, [leftOperand, rightOperand], name)


def Less(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the left is less, else 0."""
    return operation(ops.LESS, [leftOperand, rightOperand], name)


def Greater(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where the left is greater, else 0."""
    return operation(ops.GREATER, [leftOperand, rightOperand], name)


def ElementSelect(condition: Operand, thenOperand: Operand, elseOperand: Operand, name: str = "") -> Function:
    """`thenOperand` where the condition is not 0, else `elseOperand`."""
    return operation(ops.SELECT, [condition, thenOperand, elseOperand], name)


def ElementMin(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The smaller; the right one on a tie or a NaN."""
    return block(
        "ElementMin", [leftOperand, rightOperand], lambda a, b: ElementSelect(Less(a, b), a, b), name
    )


def ElementMax(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The larger; the right one on a tie or a NaN."""
    return block(
        "ElementMax", [leftOperand, rightOperand], lambda a, b: ElementSelect(Greater(a, b), a, b), name
    )
