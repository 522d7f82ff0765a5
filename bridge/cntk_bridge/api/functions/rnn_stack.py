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
    """A stack of recurrent layers as one operation. Unlike CNTK's, it runs on the CPU too.

    Args:
        operand: A sequence of vectors.
        weights: One Parameter with all the weights and biases, in cuDNN's layout. Give it two inferred
            dimensions to have its shape worked out.
        hiddenSize: The number of units in each layer and direction.
        bidirectional: Whether each layer also runs backward in time, which doubles the size of its output.
        recurrentOp: "lstm", "gru", "rnnTanh" or "rnnReLU".

    Raises:
        ValueError: `recurrentOp` is none of those, or the weights have the wrong size.
    """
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
    """As in CNTK, weights of the wrong size take the right shape if they still have their initial value."""
    own = weights.signature
    if shape.HasUnboundDimension or shape.TotalSize == own.shape.TotalSize:
        return
    if np.array_equal(weights.stored_value(), replace(weights, value=None).stored_value()):
        weights.signature, weights.value = replace(own, shape=shape), None
