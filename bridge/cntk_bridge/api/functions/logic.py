"""Logic on each element. A positive number is true, and the result is 1 or 0."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.api.function import Function, block
from cntk_bridge.api.functions.elementwise import ElementTimes, Greater, Negate, NotEqual, Plus
from cntk_bridge.api.functions.operands import number
from cntk_bridge.api.variable import Operand

__all__ = ["ElementAnd", "ElementNot", "ElementOr", "ElementXor"]


def _connective(
    op_name: str, join: Callable[..., Function], left: Operand, right: Operand, name: str
) -> Function:
    zero = number(0, left)

    def body(a: Operand, b: Operand) -> Function:
        joined = join(Greater(a, zero), Greater(b, zero))
        return joined if join is NotEqual else Greater(joined, zero)

    return block(op_name, [left, right], body, name)


def ElementAnd(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where both are positive, else 0."""
    return _connective("And", ElementTimes, leftOperand, rightOperand, name)


def ElementOr(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where either is positive, else 0."""
    return _connective("Or", Plus, leftOperand, rightOperand, name)


def ElementXor(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """1 where exactly one is positive, else 0."""
    return _connective("Xor", NotEqual, leftOperand, rightOperand, name)


def ElementNot(operand: Operand, name: str = "") -> Function:
    """0 where x is positive, else 1."""
    return block(
        "Not", [operand], lambda x: Plus(Negate(Greater(x, number(0, operand))), number(1, operand)), name
    )
