"""Scaled dot-product attention: a fused routine where there is one, and otherwise a formula."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.attention import Attention, AttentionGradient
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Extent, factor, is_constant, volume
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const, expand, reshape, where
from cntk_bridge.compiler.ir.views import narrow, permute, restoring_order
from cntk_bridge.graph.nodes import Signature
from cntk_bridge.graph.op_context import OpContext, differ
from cntk_bridge.ops.attention_tiles import tiled_attention
from cntk_bridge.ops.elementwise import aligned, common_length, conform_for_broadcast
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.reductions import exponentials
from cntk_bridge.ops.sequence_axes import spans
from cntk_bridge.ops.sequence_padding import padded
from cntk_bridge.ops.shortcuts import in_loop, shortcut, whole_block
from cntk_bridge.ops.stacked_matmul import stack_lengths, stacked_product, swapped

ATTENTION, SEQUENCE_ATTENTION = "Bridge::Attention", "Bridge::SequenceAttention"
# The fused routine's code and its scratch memory grow with the features of a head.
_MOST_FEATURES = 512
_HEADS_INSIDE = [0, 2, 1, 3]


def _bias(op: OpContext, masks: Sequence[Tensor], like: Tensor) -> Tensor:
    """What is added to the scores. An imported model's mask is that already."""
    if not masks:
        return const(0, (1,) * len(like.shape), like.dtype)
    mask = aligned(masks[0], len(like.shape) - 1)
    return mask if op.node.attributes.get("isAdditive") else where(mask, 0, -inf)


def _fuses(op: OpContext, context: LoweringContext, key: Tensor, value: Tensor) -> bool:
    learns_bias = op.node.attributes.get("isAdditive") and op.operands[-1].needs_gradient
    widths = key.shape[-1], value.shape[-1]
    fits = all(is_constant(n) and factor(n) <= _MOST_FEATURES for n in widths)
    return context.cpu_routines and fits and not learns_bias and not in_loop(op, context)


def _fused(
    op: OpContext, groups: Sequence[Tensor], query: Tensor, key: Tensor, value: Tensor, bias: Tensor
) -> Tensor:
    settings = op["scale"], op["isCausal"]
    operands = [*groups, query, key, value, bias]
    routine = Attention(*settings, extras=(((*query.shape[:2], 2), query.dtype),))
    result = p.custom_call(routine, operands, (*query.shape[:2], value.shape[2]), query.dtype)

    def gradient(g: Tensor, *_: Tensor) -> list[Tensor]:
        backward = AttentionGradient(*settings, extras=tuple((x.shape, x.dtype) for x in (key, value)))
        found = p.custom_call(
            backward, [*operands, result, p.extra_result(result, 0), g], query.shape, g.dtype
        )
        return [found, p.extra_result(found, 0), p.extra_result(found, 1)]

    return p.with_gradient(result, [query, key, value], gradient)


def _softmax(scores: Tensor, axis: int) -> Tensor:
    """It is 0 where every score is -inf."""
    powers, _ = exponentials(scores, [axis])
    total = p.reduce("sum", powers, [axis])
    value = powers * (1 / where(total.eq(0), 1, total))
    return p.with_gradient(value, [scores], lambda g, y, x: [y * (g - p.reduce("sum", g * y, [axis]))])


def _infer_along_axis(op: OpContext) -> Signature:
    stack = stack_lengths(op, len(op.inputs))
    query, key, value, *masks = op.shapes
    if differ(key[1], value[1]) or differ(query[0], key[0]):
        raise op.error("there must be a value for each key, and as many features in a key as in a query")
    op.conform(0, key[:1])
    op.conform(2, (value[0], key[1]))
    for mask in masks:
        for n, own in zip((key[1], query[1]), mask, strict=False):
            if differ(common_length(op, (n, own)), n):
                raise op.error("the mask must broadcast to the keys and the queries")
        conform_for_broadcast(op, 3, (key[1], query[1], *stack))
    return op.result((value[0], query[1], *stack))


def _equal_spans(groups: Extent, length: Extent) -> Tensor:
    shape = (groups, 2)
    return where(p.coordinate(shape, 1, INT32), 1, p.coordinate(shape, 0, INT32)) * p.length(length, INT32)


def _along_axis(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
    shape = context.shape(op.outputs[0])
    query, key, value = (aligned(x, len(shape) - 1) for x in operands[:3])
    bias = _bias(op, operands[3:], query)
    if bias.shape[-2] != 1 or not _fuses(op, context, key, value):
        scores = stacked_product(query * op["scale"], swapped(key)) + bias
        if op["isCausal"]:
            steps = (p.coordinate(scores.shape, axis, scores.dtype) for axis in (-1, -2))
            scores = where(next(steps) <= next(steps), scores, -inf)
        return expand(stacked_product(_softmax(scores, -1), value), shape)
    # A model usually has the heads side by side, and has only permuted them for this.
    inside = restoring_order(query) == _HEADS_INSIDE and is_constant(shape[1])
    groups, heads = (shape[0], shape[1]) if inside else (volume(shape[:-2]), 1)

    def by_row(x: Tensor) -> Tensor:
        x = expand(x, (*shape[:-2], *x.shape[-2:]))
        return reshape(
            permute(x, _HEADS_INSIDE) if inside else x, (volume((groups, x.shape[-2])), heads, x.shape[-1])
        )

    by_key = swapped(expand(bias, (*bias.shape[:-1], key.shape[-2])))
    ranges = [_equal_spans(groups, x.shape[-2]) for x in (query, key)]
    result = _fused(op, ranges, by_row(query), by_row(key), by_row(value), by_row(by_key))
    if inside:
        return permute(reshape(result, [shape[axis] for axis in _HEADS_INSIDE]), _HEADS_INSIDE)
    return reshape(result, shape)


def _infer_along_sequences(op: OpContext) -> Signature:
    query, _, value, *_ = op.inputs
    return op.result(value.shape, query.axes)


def _along_sequences(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
    bias = expand(_bias(op, operands[3:], operands[1]), (*operands[1].shape[:-1], 1))
    query, key, value, bias = (
        reshape(x, (x.shape[0], volume(x.shape[1:-1]), x.shape[-1])) for x in (*operands[:3], bias)
    )
    if _fuses(op, context, key, value):
        result = _fused(op, [spans(context, x.axes) for x in op.inputs[:2]], query, key, value, bias)
    elif in_loop(op, context):
        result = _step_by_step(op, context, query, key, value, bias)
    else:
        result = tiled_attention(op, context, query, key, value, bias)
    return reshape(result, context.shape(op.outputs[0]))


def _step_by_step(op: OpContext, context: LoweringContext, query: Tensor, *by_key: Tensor) -> Tensor:
    """In a recurrence, where only the row of a query is known: each meets its sequence's padded keys."""
    own, axes = (x.axes for x in op.inputs[:2])
    key, value, bias = (
        context.along_sequences(padded(context, x, axes, fill), own)
        for x, fill in zip(by_key, (0, 0, -inf), strict=True)
    )
    scaled = reshape(query * op["scale"], (query.shape[0], 1, *query.shape[1:]))
    if op["isCausal"]:
        starts = reshape(
            context.along_sequences(narrow(spans(context, own), 1, 0, 1), own), (bias.shape[0], 1, 1, 1)
        )
        later = p.coordinate(bias.shape, 1, INT32) > p.coordinate(bias.shape, 0, INT32) - starts
        bias = where(cast(later, bias.dtype), -inf, bias)
    return p.reduce("sum", _softmax(p.reduce("sum", scaled * key, [3]) + bias, 1) * value, [1])


shortcut(whole_block(ATTENTION, _infer_along_axis, _along_axis), 3, 4)
shortcut(whole_block(SEQUENCE_ATTENTION, _infer_along_sequences, _along_sequences, same_axes=False), 3, 4)
