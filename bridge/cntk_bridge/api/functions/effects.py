"""Operations that are not formulas: assignment, and the stand-in for a foreign operation."""

from __future__ import annotations

from collections.abc import Iterable

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.functions.operands import listed
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops.assignment import ASSIGN
from cntk_bridge.ops.proxy import CUSTOM_PROXY_OP
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType

__all__ = ["Assign", "CustomProxyOp"]


def Assign(ref: Operand, operand: Operand, name: str = "") -> Function:
    """The operand, which is also written to a Parameter or Constant after each run, before any learner."""
    return operation(ASSIGN, [ref, operand], name)


def CustomProxyOp(
    operands: Iterable[Operand],
    customOp: str,
    outputShape: Iterable[int],
    outputType: DataType,
    name: str = "",
) -> Function:
    """Stands for another runtime's operation in a saved model. As in CNTK, it cannot be run."""
    settings = {"customOp": customOp, "outputShape": NDShape(outputShape), "newDataType": int(outputType)}
    return operation(CUSTOM_PROXY_OP, listed("CustomProxyOp", operands), name, **settings)
