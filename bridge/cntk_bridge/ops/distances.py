"""The cosine of the angle between samples, which CNTK calls their distance."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.dtypes import INT32
from cntk_bridge.compiler.extents import volume
from cntk_bridge.compiler.opcodes import Opcode
from cntk_bridge.compiler.tensor import Tensor, apply, const, expand, reshape
from cntk_bridge.graph.nodes import Op, Signature, VariableKind
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.columns import samples_by_column
from cntk_bridge.ops.context import Context, Derived
from cntk_bridge.ops.elementwise import broadcast, reciprocal
from cntk_bridge.values.layout import Layout, Numbers


def _check(site: Site) -> None:
    broadcast(site)
    a, b = site.shapes[:2]
    if min((*a, *b), default=1) > 0 and prod(a) != prod(b):
        raise site.error("the two operands must have the same shape")


def _directions(x: Tensor) -> Tensor:
    """Each sample as a flat vector of length 1; zeros stay zeros."""
    x = reshape(x, (x.shape[0], p.row_width(x)))
    inverse = reciprocal(apply(Opcode.SQRT, p.reduce("sum", x * x, [1])))

    def gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [(g - y * p.reduce("sum", g * y, [1])) * inverse]

    return p.with_gradient(x * inverse, [x], gradient)


def _infer_cosine(site: Site) -> Signature:
    _check(site)
    return site.result(())


def _cosine(site: Site, context: Context, a: Tensor, b: Tensor) -> Tensor:
    return reshape(p.reduce("sum", _directions(a) * _directions(b), [1]), context.shape(site.outputs[0]))


def _shift_and_count(site: Site) -> Sequence[int]:
    settings = site.operands[2:]
    if len(settings) != 2 or any(x.kind != VariableKind.Constant for x in settings):
        raise site.error("the shift and the number of negative samples must be constants")
    numbers = np.concatenate([np.ravel(x.stored_value()) for x in settings])
    if len(numbers) != 2 or not all(0 <= n < 2**24 for n in numbers):
        raise site.error("the shift and the number of negative samples must each be one count")
    return [*map(int, numbers)]


def _infer_sampled(site: Site) -> Signature:
    _check(site)
    return site.result([_shift_and_count(site)[1] + 1])


def _partners(layout: Layout, shift: int, count: int) -> Numbers:
    """For each sample, itself and then its negatives. One in a gap is -1, and has a cosine of 0."""
    samples = samples_by_column(layout)
    columns = np.argsort(samples)[-layout.samples :]
    offsets = np.concatenate([[0], shift + np.arange(count)])
    partners: Numbers = samples[(columns[:, None] + offsets) % len(samples)].ravel()
    return partners


def _sampled(site: Site, context: Context, a: Tensor, b: Tensor, *_: Tensor) -> Tensor:
    (shift, count), shape = _shift_and_count(site), context.shape(site.outputs[0])
    a, b, rows, axes = _directions(a), _directions(b), shape[0], site.outputs[0].axes
    if axes and context.divided:
        raise ValueError(
            "This graph's minibatches cannot be divided into subdivisions or shares: "
            f"{site.node} takes its negatives from the other samples."
        )
    pairs = (volume(shape),)
    index = (
        context.derived(Derived(_partners, axes, (shift, count)), pairs) if axes else const(0, pairs, INT32)
    )
    partners = p.gather(expand(b, (rows, b.shape[1])), index)
    products = reshape(a, (a.shape[0], 1, a.shape[1])) * reshape(partners, (rows, count + 1, b.shape[1]))
    return reshape(p.reduce("sum", products, [2]), shape)


COS_DISTANCE = Op("CosDistance", 53, _infer_cosine, _cosine)
COS_DISTANCE_WITH_NEGATIVE_SAMPLES = Op("CosDistanceWithNegativeSamples", 67, _infer_sampled, _sampled)
