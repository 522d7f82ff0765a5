"""The cosine of the angle between samples, which CNTK calls their distance."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, const, expand, reshape
from cntk_bridge.graph.nodes import Op, Signature, VariableKind
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.columns import samples_by_column
from cntk_bridge.ops.elementwise import broadcast, reciprocal
from cntk_bridge.ops.lowering_context import Derived, LoweringContext
from cntk_bridge.values.layout import Layout, Numbers


def _check(op: OpContext) -> None:
    broadcast(op)
    a, b = op.shapes[:2]
    if all(n > 0 for n in (*a, *b)) and prod(a) != prod(b):
        raise op.error("the two operands must have the same shape")


def _normalized(x: Tensor) -> Tensor:
    """Each sample as a flat vector of length 1; zeros stay zeros."""
    x = reshape(x, (x.shape[0], p.row_width(x)))
    inverse = reciprocal(apply(Opcode.SQRT, p.reduce("sum", x * x, [1])))

    def gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [(g - y * p.reduce("sum", g * y, [1])) * inverse]

    return p.with_gradient(x * inverse, [x], gradient)


def _infer_cosine(op: OpContext) -> Signature:
    _check(op)
    return op.result(())


def _cosine(op: OpContext, context: LoweringContext, a: Tensor, b: Tensor) -> Tensor:
    return reshape(p.reduce("sum", _normalized(a) * _normalized(b), [1]), context.shape(op.outputs[0]))


def _shift_and_count(op: OpContext) -> Sequence[int]:
    settings = op.operands[2:]
    if len(settings) != 2 or any(x.kind != VariableKind.Constant for x in settings):
        raise op.error("the shift and the number of negative samples must be constants")
    numbers = np.concatenate([np.ravel(x.stored_value()) for x in settings])
    if len(numbers) != 2 or not all(0 <= n < 2**24 for n in numbers):
        raise op.error("the shift and the number of negative samples must each be one count")
    return [int(n) for n in numbers]


def _infer_sampled(op: OpContext) -> Signature:
    _check(op)
    _, count = _shift_and_count(op)
    return op.result([count + 1])


def _partners(layout: Layout, shift: int, count: int) -> Numbers:
    """For each sample, itself and then its negatives. A negative in a gap is -1, and its cosine is 0."""
    samples = samples_by_column(layout)
    columns = np.argsort(samples)[-layout.samples :]
    offsets = np.concatenate([[0], shift + np.arange(count)])
    partners: Numbers = samples[(columns[:, None] + offsets) % len(samples)].ravel()
    return partners


def _sampled(op: OpContext, context: LoweringContext, a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
    shift, count = _shift_and_count(op)
    shape = context.shape(op.outputs[0])
    rows = shape[0]
    axes = op.outputs[0].axes
    a, b = _normalized(a), _normalized(b)
    if axes and context.accumulating:
        raise ValueError(
            "This graph's minibatches cannot be divided into subdivisions or shares: "
            f"{op.node} takes its negatives from the other samples."
        )
    pairs = (volume(shape),)
    if axes:
        index = context.derived(Derived(_partners, axes, (shift, count)), pairs)
    else:
        index = const(0, pairs, INT32)
    partners = p.gather(expand(b, (rows, b.shape[1])), index)
    products = reshape(a, (a.shape[0], 1, a.shape[1])) * reshape(partners, (rows, count + 1, b.shape[1]))
    return reshape(p.reduce("sum", products, [2]), shape)


COS_DISTANCE = Op("CosDistance", 53, _infer_cosine, _cosine)
COS_DISTANCE_WITH_NEGATIVE_SAMPLES = Op("CosDistanceWithNegativeSamples", 67, _infer_sampled, _sampled)
