"""Pooling and unpooling. Padding is never a maximum, and the first of equal maxima wins."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from math import inf, prod

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import fixed
from cntk_bridge.compiler.ir.symbolic import always
from cntk_bridge.compiler.ir.tensor import Tensor, const, maximum, reshape, where
from cntk_bridge.compiler.ir.windows import Geometry, Window, cell_numbers, send_back, unwindow, windows
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext, differ
from cntk_bridge.ops import geometry
from cntk_bridge.ops.geometry import Slide, channels_first, channels_last
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.shape import UNKNOWN_SHAPE, NDShape


class PoolingType(IntEnum):
    """What stands for the cells of a window."""

    Max = 0
    Average = 1


def slides_of(op: OpContext, shape: Sequence[int], attribute: str = "poolingWindowShape") -> list[Slide]:
    """Axes beyond the window are left alone. An unknown window covers all axes but the last."""
    window = NDShape(op[attribute])
    if window.IsUnknown:
        if any(op["autoPadding"]) or any(op["lowerPad"]) or any(op["upperPad"]):
            raise op.error("a window of unknown shape cannot be padded")
        window = NDShape([max(n, 1) for n in shape[:-1]])
    if not shape or len(window) > len(shape):
        raise op.error(f"the window {window} must not have more axes than the operand, which needs one")
    sizes = list(window) + [1] * (len(shape) - len(window))
    return geometry.read_slides(op, sizes, len(window))


def _infer_pooling(op: OpContext) -> Signature:
    (shape,) = op.shapes
    if op["poolingType"] not in (PoolingType.Max, PoolingType.Average):
        raise op.error(f"{op['poolingType']} is not a pooling type")
    counts = geometry.window_counts(op, slides_of(op, shape), shape)
    if NDShape(op["poolingWindowShape"]).IsUnknown:
        counts[:-1] = [1] * (len(shape) - 1)
        if shape[:-1] and all(n > 0 for n in shape[:-1]):
            op.resolved[UNKNOWN_SHAPE] = NDShape(shape[:-1])
    return op.result(counts)


def _spatial_windows(slides: Sequence[Slide], shape: Sequence[int]) -> tuple[Geometry, bool]:
    """The windows over the axes that are pooled, and whether the last axis is not among them."""
    found = geometry.windows_of(slides, shape)
    has_channels = len(shape) > 1 and found[0] == Window(shape[-1], 1)
    return (found[1:] if has_channels else found), has_channels


def _over_cells(reducer: p.Reducer, patches: Tensor) -> Tensor:
    """Reduce each window to one cell, which keeps its axes."""
    rank = (len(patches.shape) - 2) // 2
    return p.reduce(reducer, patches, range(1 + rank, 1 + 2 * rank))


def _as_image(pooled: Tensor) -> Tensor:
    """Drop the axes of length 1 that `_over_cells` leaves."""
    return reshape(pooled, (*pooled.shape[: len(pooled.shape) // 2], pooled.shape[-1]))


def _unpadded_cells(x: Tensor, spatial: Geometry) -> Tensor:
    """How many cells of each window lie inside the image."""
    lengths = fixed(x.shape[1:-1])
    if all(
        w.before <= 0 and always(n - ((w.count - 1) * w.stride + w.size - w.before))
        for w, n in zip(spatial, lengths, strict=True)
    ):
        return const(prod(w.size for w in spatial), (), x.dtype)
    return _as_image(_over_cells("sum", windows(const(1, (1, *lengths, 1), x.dtype), spatial)))


def _maxima(x: Tensor, spatial: Geometry) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and the number of the first cell that has it."""
    patches = windows(x, spatial, -inf)
    largest = _over_cells("max", patches)
    return largest, _over_cells("min", where(patches.eq(largest), cell_numbers(spatial, x.dtype), inf))


def _max_pool(x: Tensor, spatial: Geometry) -> Tensor:
    largest, chosen = _maxima(x, spatial)
    lengths = fixed(x.shape[1:-1])
    pooled = _as_image(largest)
    if any(
        w.before >= w.size or not always(n - 1 - ((w.count - 1) * w.stride - w.before))
        for w, n in zip(spatial, lengths, strict=True)
    ):
        pooled = where(_unpadded_cells(x, spatial), pooled, 0)  # a window that is all padding
    return p.with_gradient(
        pooled, [x], lambda g, y, x: [send_back("sum", reshape(g, chosen.shape), chosen, spatial, lengths)]
    )


def _pooling(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    spatial, has_channels = _spatial_windows(slides_of(op, op.shapes[0]), op.shapes[0])
    x = channels_last(x, has_channels)
    if op["poolingType"] == PoolingType.Max:
        return channels_first(_max_pool(x, spatial), has_channels)
    sums = _as_image(_over_cells("sum", windows(x, spatial)))
    if op.node.attributes.get("includePad"):
        return channels_first(sums / prod(w.size for w in spatial), has_channels)
    return channels_first(sums / maximum(_unpadded_cells(x, spatial), 1), has_channels)


def _infer_unpooling(op: OpContext) -> Signature:
    pooled, image = op.shapes
    if op["poolingType"] != PoolingType.Max:
        raise op.error("only max pooling can be undone")
    counts = geometry.window_counts(op, slides_of(op, image, "unpoolingWindowShape"), image)
    if len(pooled) != len(counts) or any(map(differ, pooled, counts)):
        raise op.error(f"pooling the second operand gives {NDShape(counts)}, which is not the first's shape")
    op.conform(0, counts)
    return op.result(image)


def _unpooling(op: OpContext, context: LoweringContext, pooled: Tensor, x: Tensor) -> Tensor:
    spatial, has_channels = _spatial_windows(
        slides_of(op, op.shapes[1], "unpoolingWindowShape"), op.shapes[1]
    )
    pooled, x = channels_last(pooled, has_channels), channels_last(x, has_channels)
    lengths = fixed(x.shape[1:-1])
    _, chosen = _maxima(x, spatial)
    target = cell_numbers(spatial, x.dtype).eq(chosen)
    if any(w.stride < w.size for w in spatial):  # of the windows that choose one cell, the last is kept
        places = fixed(chosen.shape[1:-1])
        number = reshape(p.coordinate((prod(places),), 0, x.dtype), (1, *places, 1))
        last = send_back("max", number, chosen, spatial, lengths)
        target = target * windows(last, spatial).eq(number)
    values = where(target, reshape(pooled, (pooled.shape[0], *chosen.shape[1:])), 0)
    return channels_first(unwindow(values, spatial, lengths), has_channels)


POOLING = Op("Pooling", 17, _infer_pooling, _pooling)
UNPOOLING = Op("Unpooling", 58, _infer_unpooling, _unpooling)
