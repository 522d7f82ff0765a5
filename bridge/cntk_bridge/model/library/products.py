"""Matrix products."""

from __future__ import annotations

import operator

from cntk_bridge.model.function import Function, operation
from cntk_bridge.model.library.overloads import name_may_come_early
from cntk_bridge.model.variable import Operand
from cntk_bridge.ops import products as ops

__all__ = ["Times", "TransposeTimes"]


@name_may_come_early
def Times(
    leftOperand: Operand,
    rightOperand: Operand,
    outputRank: int = 1,
    inferInputRankToMap: int = -1,
    name: str = "",
) -> Function:
    """The left's first `outputRank` axes stay; its others are summed against the right's leading axes."""
    operands = [leftOperand, rightOperand]
    rank, kept = operator.index(outputRank), operator.index(inferInputRankToMap)
    return operation(ops.TIMES, operands, name, outputRank=rank, inferInputRankToMap=kept)


@name_may_come_early
def TransposeTimes(
    leftOperand: Operand, rightOperand: Operand, outputRank: int = 1, name: str = ""
) -> Function:
    """The product with the transpose of a matrix or a vector on the left."""
    return operation(
        ops.TRANSPOSE_TIMES, [leftOperand, rightOperand], name, outputRank=operator.index(outputRank)
    )
