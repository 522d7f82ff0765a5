"""A stack of recurrent layers as one operation."""

from __future__ import annotations

import operator

from cntk_bridge.model.function import Function, operation
from cntk_bridge.model.variable import Operand
from cntk_bridge.ops.rnn_stack import OPTIMIZED_RNN_STACK

__all__ = ["OptimizedRNNStack"]


def OptimizedRNNStack(
    operand: Operand,
    weights: Operand,
    hiddenSize: int,
    numLayers: int,
    bidirectional: bool = False,
    recurrentOp: str = "lstm",
    name: str = "",
) -> Function:
    """Layers of lstm, gru, rnnTanh or rnnReLU, on any device. The weights have cuDNN's layout."""
    return operation(
        OPTIMIZED_RNN_STACK,
        [operand, weights],
        name,
        hiddenSize=operator.index(hiddenSize),
        numLayers=operator.index(numLayers),
        bidirectional=bool(bidirectional),
        recurrentOp=str(recurrentOp),
    )
