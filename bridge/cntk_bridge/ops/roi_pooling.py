"""Max pooling of regions of interest, each cut into a fixed grid of bins."""

from __future__ import annotations

from math import inf

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import fixed
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, expand, maximum, reshape, where, zeros_like
from cntk_bridge.compiler.ir.views import narrow, permute
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.geometry import channels_last
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.pooling import PoolingType

# The formula's axes. The image's rows and columns are reduced away, which leaves those of the bins.
_SAMPLE, _REGION, _BIN_ROW, _ROW, _BIN_COLUMN, _COLUMN, _CHANNEL = range(7)


def _infer(op: OpContext) -> Signature:
    image, regions = op.shapes
    bins = list(op["roiOutputShape"])
    if op["poolingType"] != PoolingType.Max:
        raise op.error("regions can only be max pooled")
    if len(image) != 3 or len(regions) < 2 or regions[0] != 4 or any(n != 1 for n in regions[2:]):
        raise op.error("the operands must be [width x height x channels] and [4 x regions]")
    if len(bins) != 2 or min(bins) < 1:
        raise op.error(f"the output shape must be a positive width and height, not {bins}")
    return op.result((*bins, image[2], regions[1]))


def _positions(length: int, axis: int, like: Tensor) -> Tensor:
    return p.coordinate(tuple(length if i == axis else 1 for i in range(7)), axis, like.dtype)


def _inside(corners: Tensor, coordinate: int, bins: int, length: int, axis: int) -> Tensor:
    """Whether each position along an axis is in each bin; the bins are on the axis before it."""
    first = narrow(corners, -1, coordinate, 1)
    last = narrow(corners, -1, coordinate + 2, 1)
    width = maximum(last - first + 1, 1) / bins
    number = _positions(bins, axis - 1, corners)
    position = _positions(length, axis, corners) - first
    return (position >= apply(Opcode.FLOOR, number * width)) * (position < (number + 1) * width)


def _lower(op: OpContext, context: LoweringContext, x: Tensor, regions: Tensor) -> Tensor:
    across, down = op["roiOutputShape"]
    rows = context.rows(op.outputs[0].axes)
    x = channels_last(expand(x, (rows, *x.shape[1:])))
    height, width, channels = fixed(x.shape[1:])
    regions = reshape(regions, (regions.shape[0], *regions.shape[-2:]))
    scaled = reshape(regions, (*regions.shape[:2], 1, 1, 1, 1, 4)) * op["spatialScale"]
    # The corners are (left, top, right, bottom). Halves are rounded away from zero.
    corners = where(scaled < 0, -1, 1) * apply(Opcode.FLOOR, apply(Opcode.ABS, scaled) + 0.5)
    in_column = _inside(corners, 0, across, width, _COLUMN)
    in_row = _inside(corners, 1, down, height, _ROW)
    image = reshape(x, (rows, 1, 1, height, 1, width, channels))
    row_maxima = p.reduce("max", where(in_column, image, -inf), [_COLUMN])
    largest = p.reduce("max", where(in_row, row_maxima, -inf), [_ROW])
    not_empty = p.reduce("max", in_column, [_COLUMN]) * p.reduce("max", in_row, [_ROW])

    def gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        cell = _positions(height, _ROW, x) * width + _positions(width, _COLUMN, x)
        first = p.reduce("min", where(in_column, where(image.eq(row_maxima), cell, inf), inf), [_COLUMN])
        first = p.reduce("min", where(in_row, where(row_maxima.eq(largest), first, inf), inf), [_ROW])
        sample, channel = (p.coordinate(g.shape, axis, INT32) for axis in (_SAMPLE, _CHANNEL))
        found = first < inf
        index = (sample * (height * width) + cast(where(found, first, 0), INT32)) * channels + channel
        pair = reshape(index, (g.size,)), reshape(where(found, g, 0), (g.size, 1))
        return [reshape(p.scatter_add(reshape(zeros_like(x), (x.size, 1)), pair), x.shape)]

    pooled = p.with_gradient(where(not_empty, largest, 0), [x], gradient)
    return permute(reshape(pooled, (rows, regions.shape[1], down, across, channels)), (0, 1, 4, 2, 3))


ROI_POOLING = Op("ROIPooling", 47, _infer, _lower)
