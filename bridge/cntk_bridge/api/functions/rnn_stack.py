"""A stack of recurrent layers as one operation."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.graph.nodes import Var
from cntk_bridge.ops.rnn_stack import OPTIMIZED_RNN_STACK
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import INFERRED, NDShape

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
    settings = {
        "hiddenSize": operator.index(hiddenSize),
        "numLayers": operator.index(numLayers),
        "bidirectional": bool(bidirectional),
        "recurrentOp": recurrentOp,
    }
    given = var_of(weights)
    if len(given.signature.shape) == 2 and given.value is not None and given.make_value:
        inferred = Parameter([INFERRED, INFERRED], given.signature.dtype, 0, CPU)
        operation(OPTIMIZED_RNN_STACK, [operand, inferred], name, **settings)
        _resize(given, inferred.Shape)
    return operation(OPTIMIZED_RNN_STACK, [operand, weights], name, **settings)


def _resize(weights: Var, shape: NDShape) -> None:
    """As in CNTK, a matrix of another size takes the right shape, while it has only its initial value."""
    own = weights.signature
    if shape.HasUnboundDimension or shape.TotalSize == own.shape.TotalSize:
        return
    if np.array_equal(weights.stored_value(), replace(weights, value=None).stored_value()):
        weights.signature, weights.value = replace(own, shape=shape), None
