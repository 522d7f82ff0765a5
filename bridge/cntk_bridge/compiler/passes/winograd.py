"""Gives convolutions of small kernels, and their kernels' gradients, to Winograd's algorithm on the CPU."""

from __future__ import annotations

from math import prod

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.extents import ceil_div, fixed, is_constant, volume
from cntk_bridge.compiler.ir.routines import (
    Matmul,
    WinogradConvolution,
    WinogradGradient,
    WinogradGradientSum,
    WinogradWeights,
)
from cntk_bridge.compiler.ir.tensor import Tensor, reshape, unshaped
from cntk_bridge.compiler.ir.windows import Geometry, Window, undilated_geometry

# The kernels whose transforms round little enough, as (height, width).
_TAPS = {(3, 3), (5, 5), *((1, n) for n in (3, 5, 7)), *((n, 1) for n in (3, 5, 7))}
# The transforms pay from this many input and output channels on. Beyond so many bytes for the points of a
# tile on both sides, a thread has no room for a block of tiles.
_FEWEST_CHANNELS, _MOST_TILE_BYTES = 16, 1 << 16
# A kernel's gradient is summed in parts, for threads to share, that take at most this many elements in all.
_MOST_PARTS, _FEWEST_PARTS, _PART_ROOM = 16, 4, 1 << 22


def winograd(node: Tensor) -> Tensor:
    if not isinstance(node.attr, Matmul) or node.attr.transpose_b:
        return node
    cut = unshaped(node.sources[0])
    geometry = undilated_geometry(cut)
    if not geometry or node.sources[0].shape[1] != volume(cut.shape[1 + len(geometry) :]):
        return node
    image = cut.sources[0]
    numbers = (image.shape[-1], node.shape[1], *(w.before for w in geometry))
    if not all(map(is_constant, numbers)) or any(w.stride != 1 for w in geometry):
        return node
    if len(geometry) == 1:
        image, geometry = reshape(image, (image.shape[0], 1, *image.shape[1:])), [Window(1, 1), *geometry]
    return _tiled(node, image, geometry) if tuple(w.size for w in geometry) in _TAPS else node


def _tiled(node: Tensor, image: Tensor, geometry: Geometry) -> Tensor:
    b = node.sources[1]
    channels, out_channels = fixed((image.shape[-1], b.shape[1]))
    taps = tuple(w.size for w in geometry)
    points = prod(n + 1 for n in taps if n > 1)
    covered = prod(ceil_div(w.count, 2) * 2 if w.size > 1 else w.count for w in geometry)
    if (
        min(channels, out_channels) < _FEWEST_CHANNELS
        or points * (channels + out_channels) * node.dtype.itemsize > _MOST_TILE_BYTES
        or (
            is_constant(covered) and 3 * prod(w.count for w in geometry) < 2 * covered
        )  # much hangs over the edge
    ):
        return node
    settings = taps, tuple(w.before for w in geometry), (geometry[0].count, geometry[1].count, out_channels)
    if not node.attr.transpose_a:
        room = (
            points * channels * ceil_div(out_channels, _FEWEST_CHANNELS) * _FEWEST_CHANNELS
        )  # for whole vectors
        weights = p.custom_call(
            WinogradWeights(), [reshape(b, (*taps, channels, out_channels))], (room,), node.dtype
        )
        return p.custom_call(WinogradConvolution(*settings), [image, weights], node.shape, node.dtype)
    parts = min(_PART_ROOM // (points * channels * out_channels), _MOST_PARTS)
    if parts < _FEWEST_PARTS:
        return node
    shape = (1 << parts.bit_length() - 1, points, channels * out_channels)
    routine = WinogradGradient(*settings, extras=(((1,), INT64), (shape, node.dtype)))
    sums = p.custom_call(routine, [image, b], shape, node.dtype)
    return p.custom_call(WinogradGradientSum(taps), [sums, p.extra_result(sums, 0)], node.shape, node.dtype)
