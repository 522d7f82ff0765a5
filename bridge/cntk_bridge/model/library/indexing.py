"""Operations on indices."""

from __future__ import annotations

import operator

from cntk_bridge.graph.axis import Axis
from cntk_bridge.model.function import Function, operation
from cntk_bridge.model.variable import Operand
from cntk_bridge.ops import indexing as ops

__all__ = ["OneHotOp"]


def OneHotOp(operand: Operand, numClass: int, outputSparse: bool, axis: Axis, name: str = "") -> Function:
    """Inserts an axis of classes, with 1 at each index. An index out of range gives zeros."""
    settings = {
        "numClass": operator.index(numClass),
        "oneHotOutputSparse": bool(outputSparse),
        "onehotAxis": axis,
    }
    return operation(ops.ONE_HOT, [operand], name, **settings)
