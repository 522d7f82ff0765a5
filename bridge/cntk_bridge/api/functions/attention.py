"""Scaled dot-product attention, along a static axis or along sequences."""

from __future__ import annotations

from functools import reduce
from math import isfinite

import numpy as np

from cntk_bridge.api.function import Function, block
from cntk_bridge.api.functions.activations import Softmax
from cntk_bridge.api.functions.elementwise import ElementSelect, ElementTimes, LessEqual, Plus
from cntk_bridge.api.functions.lengths import Symbol, positions, symbolic
from cntk_bridge.api.functions.matmul import stacked_product
from cntk_bridge.api.functions.operands import number, shape_of
from cntk_bridge.api.functions.reductions import ReduceSum
from cntk_bridge.api.functions.sequences import ReconcileDynamicAxes, SequenceUnpack, SequenceWhere
from cntk_bridge.api.functions.shaping import Reshape, TransposeAxes
from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops.attention import ATTENTION, SEQUENCE_ATTENTION
from cntk_bridge.values.axis import UNKNOWN_AXES, Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import INFERRED
from cntk_bridge.values.types import dtype_name
from cntk_bridge.values.view import NDArrayView

__all__ = ["ScaledDotProductAttention"]

# The score of a key that is left out. It is finite, so that a query with no key at all gives no NaN.
_LEFT_OUT = -1e30


def ScaledDotProductAttention(
    query: Operand,
    key: Operand,
    value: Operand,
    axis: Axis,
    mask: Operand | None = None,
    isCausal: bool = False,
    scale: float = 0,
    name: str = "",
) -> Function:
    """For each query, the mean of the values, weighted by the softmax of its products with their keys.

    Along the sequence axis, each query attends to the time steps of its own sequence, and the cost is that
    of their real lengths. A sample is then [features x heads], or a vector for one head. The query may be on
    another sequence axis, or have none.

    Along axis 1, the operands are [features x positions x heads], which is PyTorch's shape reversed. The
    axes after the second broadcast.

    Args:
        query, key: They have the same number of features.
        value: It has the key's positions and heads, and any number of features.
        axis: Where the keys lie: Axis.OperandSequenceAxis(), or Axis(1).
        mask: 0 for each key that is left out. For sequences it is one number at each of the key's time steps,
            or [1 x heads]. Otherwise it broadcasts to [keys x queries x heads]. A query with no key gives 0.
        isCausal: Whether a query also leaves out the keys at later positions than its own.
        scale: The factor of the products. 0 stands for 1 / sqrt(features).

    Raises:
        ValueError: The shapes or the dynamic axes do not fit, or are not known yet.
    """
    operands = [query, key, value, *([] if mask is None else [mask])]
    along_sequences = axis.IsSequenceAxis()
    if not along_sequences and axis != Axis(1):
        raise ValueError(f"ScaledDotProductAttention works along the sequence axis or axis 1, not {axis}.")
    if problem := _problem(operands, along_sequences, isCausal) or (
        not isfinite(scale) and f"the scale is {scale}"
    ):
        listed = ", ".join(str(var_of(x)) for x in operands)
        raise ValueError(f"ScaledDotProductAttention: {problem}. Operands: {listed}.")
    factor = float(scale or shape_of(key)[0] ** -0.5)
    formula = _along_sequences if along_sequences else _along_axis

    def body(q: Operand, k: Operand, v: Operand, *masks: Operand) -> Function:
        return formula(operands, ElementTimes(q, number(factor, query)), k, v, [*masks], isCausal)

    op_name = SEQUENCE_ATTENTION if along_sequences else ATTENTION
    return block(op_name, operands, body, name, isCausal=bool(isCausal), scale=factor)


def with_additive_mask(operands: list[Operand], scale: float) -> Function:
    """Attention along axis 1 of a query, a key and a value. A fourth operand is added to the scores."""

    def body(q: Operand, k: Operand, v: Operand, *masks: Operand) -> Function:
        scores = stacked_product(
            ElementTimes(q, number(scale, operands[0])), TransposeAxes(k, Axis(0), Axis(1))
        )
        return stacked_product(Softmax(reduce(Plus, masks, scores), Axis(0)), v)

    return block(ATTENTION, operands, body, "", isCausal=False, isAdditive=len(operands) > 3, scale=scale)


def _problem(operands: list[Operand], along_sequences: bool, causal: bool) -> str:
    query, key, value, *masks = signatures = [var_of(x).signature for x in operands]
    if any(x.shape.IsUnknown or x.shape.HasInferredDimension or x.axes == UNKNOWN_AXES for x in signatures):
        return "the operands' shapes and dynamic axes must be known"
    if min(len(x.shape) for x in (query, key, value)) < (1 if along_sequences else 2):
        return "the operands need an axis of features, and along axis 1 one of positions"
    if query.shape[0] != key.shape[0] or key.shape[0] < 0:
        return "the query and the key must have the same fixed number of features"
    if not along_sequences:
        keys, values = key.shape[1], value.shape[1]
        return "" if keys == values or min(keys, values) < 0 else "there must be a value for each key"
    if len(key.axes) < 2 or any(x.axes != key.axes for x in (value, *masks)):
        return "the key, the value and the mask must be on one sequence axis"
    if len(query.axes) < (2 if causal else 1):
        return f"the query must have a {'sequence' if causal else 'batch'} axis"
    if not query.shape[1:] == key.shape[1:] == value.shape[1:] or value.shape.HasUnboundDimension:
        return "the query, the key and the value must have the same fixed heads"
    heads = (1, *key.shape[1:])
    for x in masks:
        if len(x.shape) > len(heads) or any(n not in (1, m) for n, m in zip(x.shape, heads, strict=False)):
            return "the mask must have one number at each time step, or one for each head"
    return ""


def _weights(
    scores: Operand, allowed: list[Operand], axis: Axis, may_be_empty: bool, like: Operand
) -> Operand:
    for condition in allowed:
        scores = ElementSelect(condition, scores, number(_LEFT_OUT, like))
    weights = Softmax(scores, axis)
    if not may_be_empty:
        return weights
    return reduce(lambda y, condition: ElementSelect(condition, y, number(0, like)), allowed, weights)


def _along_axis(
    given: list[Operand], q: Operand, k: Operand, v: Operand, masks: list[Operand], causal: bool
) -> Function:
    dtype = var_of(given[0]).signature.dtype

    def steps(x: Operand, n: int) -> Operand:
        if n < 0:
            return positions(symbolic(Symbol(x, 1)), dtype)
        return Constant(NDArrayView([n], np.arange(n, dtype=dtype_name(dtype)), CPU))

    allowed = list(masks)
    if causal:
        rows = Reshape(steps(q, shape_of(given[0])[1]), [1, INFERRED])
        allowed.append(LessEqual(steps(k, shape_of(given[1])[1]), rows))
    scores = stacked_product(q, TransposeAxes(k, Axis(0), Axis(1)))
    return stacked_product(_weights(scores, allowed, Axis(0), bool(masks), given[0]), v)


def _along_sequences(
    given: list[Operand], q: Operand, k: Operand, v: Operand, masks: list[Operand], causal: bool
) -> Function:
    """With the keys padded, for CNTK 2.7. Here the block is lowered by `ops/attention.py`."""
    like = given[0]
    rank = len(shape_of(like))

    def padded(x: Operand, own_rank: int) -> Operand:
        """With the time steps along the axis after the heads, at each query."""
        whole = Reshape(x, [1] * (rank - own_rank), Axis(own_rank), Axis(own_rank)) if own_rank < rank else x
        return ReconcileDynamicAxes(SequenceUnpack(whole, 0, True), q)

    def ones(x: Operand) -> Operand:
        return ReconcileDynamicAxes(number(1, like), x)

    def steps(x: Operand) -> Operand:
        return ReconcileDynamicAxes(SequenceWhere(ones(x)), x)

    allowed = [padded(masks[0], len(shape_of(given[3]))) if masks else padded(ones(k), 0)]
    if causal:
        allowed.append(LessEqual(padded(steps(k), 0), steps(q)))
    scores = ReduceSum(ElementTimes(q, padded(k, rank)), Axis(0))
    weights = _weights(scores, allowed, Axis(rank), bool(masks), like)
    return Reshape(ReduceSum(ElementTimes(weights, padded(v, rank)), Axis(rank)), shape_of(given[2]))
