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
    """Gives the operand, and also writes it to a Parameter or a Constant.

    The write happens after each run, and before any learner's update.

    Args:
        ref: The Parameter or Constant that is overwritten.
    """
    return operation(ASSIGN, [ref, operand], name)


def CustomProxyOp(
    operands: Iterable[Operand],
    customOp: str,
    outputShape: Iterable[int],
    outputType: DataType,
    name: str = "",
) -> Function:
    """Stands for another runtime's operation in a saved model.

    Args:
        customOp: That operation's name.

    Warning:
        As in CNTK, a graph that has one can be saved and loaded, but not run.
    """
    settings = {"customOp": customOp, "outputShape": NDShape(outputShape), "newDataType": int(outputType)}
    return operation(CUSTOM_PROXY_OP, listed("CustomProxyOp", operands), name, **settings)
