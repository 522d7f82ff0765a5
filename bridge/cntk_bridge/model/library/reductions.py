"""Reductions. A reduced static axis stays, with length 1."""

from __future__ import annotations

from cntk_bridge.graph.axis import Axis
from cntk_bridge.model.function import Function, operation
from cntk_bridge.model.variable import Operand
from cntk_bridge.ops import reductions as ops

__all__ = ["ReduceSum"]


def ReduceSum(operand: Operand, axis: Axis, name: str = "") -> Function:
    """The sum along an axis."""
    return operation(
        ops.REDUCE_ELEMENTS, [operand], name, reductionOpName="Sum", axis=axis, reductionKeepDimensions=True
    )
