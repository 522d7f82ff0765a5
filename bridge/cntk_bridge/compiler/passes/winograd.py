"""Gives convolutions of small kernels, and their kernels' gradients, to Winograd's algorithm on the CPU."""

from __future__ import annotations

from math import prod

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.extents import ceil_div, fixed, is_constant, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program, rewrite_knowing
from cntk_bridge.compiler.ir.routines import (
    Matmul,
    WinogradConvolution,
    WinogradGradient,
    WinogradGradientSum,
    WinogradWeights,
)
from cntk_bridge.compiler.ir.symbolic import nominal
from cntk_bridge.compiler.ir.tensor import Tensor, reshape, unshaped
from cntk_bridge.compiler.ir.views import permute, resized
from cntk_bridge.compiler.ir.windows import Geometry, Window, plain_windows, undilated_geometry
from cntk_bridge.compiler.target import Target

# The kernels whose transforms round little enough, as (height, width).
_TAPS = {(3, 3), (5, 5), *((1, n) for n in (3, 5, 7)), *((n, 1) for n in (3, 5, 7))}
_TAPS_OF_LARGE_TILES = {(3, 3), (1, 3), (3, 1), (1, 5), (5, 1)}
# Large tiles need twice the weights, and with fewer of them in a sample fetching those takes the time.
_MANY_TILES = 32
# The transforms pay from this many input and output channels on. Beyond so many bytes for the points of a
# tile on both sides, a thread has no room for a block of tiles.
_FEWEST_CHANNELS, _MOST_TILE_BYTES = 16, 1 << 16
# A kernel's gradient is summed in parts, for threads to share, that take at most this many elements in all.
_MOST_PARTS, _FEWEST_PARTS, _PART_ROOM = 16, 2, 1 << 22


def winograd(program: Program, target: Target) -> Program:
    """Large tiles turn the exact zeros of an empty window into rounding errors.

    Those would decide the gradient of a ReLU. So a convolution that is being trained keeps to small tiles in
    its forward pass, unless its result is summed, as batch normalisation does before it shifts the zeros.
    """
    if not target.generates_matmul:
        return program
    order = program.nodes()
    trained = {x.sources[0] for x in order if x.attr == Matmul(transpose_a=True)}
    summed = {unshaped(x.sources[0]) for x in order if x.op is Opcode.REDUCE and x.attr.reducer == "sum"}
    exact = {x for x in order if x.attr == Matmul() and x.sources[0] in trained and x not in summed}
    return rewrite_knowing(program, lambda original, node: _convolution(node, original in exact))


def _convolution(node: Tensor, exact: bool) -> Tensor:
    if not isinstance(node.attr, Matmul) or node.attr.transpose_b:
        return node
    cut = unshaped(node.sources[0])
    geometry = undilated_geometry(cut)
    if not geometry or node.sources[0].shape[1] != volume(cut.shape[1 + len(geometry) :]):
        return node
    image = cut.sources[0]
    numbers = (image.shape[-1], node.shape[1], *(w.before for w in geometry))
    if not all(map(is_constant, numbers)):
        return node
    if any(w.stride != 1 for w in geometry):
        return (
            _by_phases(node, image, geometry) if {w.stride for w in geometry} == {2} and not exact else node
        )
    if len(geometry) == 1:
        image, geometry = reshape(image, (image.shape[0], 1, *image.shape[1:])), [Window(1, 1), *geometry]
    taps = tuple(w.size for w in geometry)
    tiles = prod(ceil_div(nominal(w.count), 4 if w.size > 1 else 1) for w in geometry)
    large = taps in _TAPS_OF_LARGE_TILES and tiles >= _MANY_TILES and not exact
    if large and (tiled := _tiled(node, image, geometry, 4)) is not node:
        return tiled
    return _tiled(node, image, geometry, 2) if taps in _TAPS else node


def _by_phases(node: Tensor, image: Tensor, geometry: Geometry) -> Tensor:
    """A stride of 2 is a stride of 1 with half the taps, once neighbouring pixels are further channels."""
    b, rank, gradient = node.sources[1], len(geometry), node.attr.transpose_a
    sizes, halves = [w.size for w in geometry], [ceil_div(w.size, 2) for w in geometry]
    if (*(1,) * (2 - rank), *halves) not in _TAPS:
        return node
    channels, out_channels = fixed((image.shape[-1], b.shape[1]))
    terms = prod(halves) * 2**rank * channels
    pairs = [Window(w.count + n - 1, 2, 2, w.before) for w, n in zip(geometry, halves, strict=True)]
    merged = reshape(
        plain_windows(image, pairs), (image.shape[0], *(w.count for w in pairs), 2**rank * channels)
    )
    windows = plain_windows(
        p.materialize_once(merged), [Window(w.count, n) for w, n in zip(geometry, halves, strict=True)]
    )
    if not gradient:
        kernel = reshape(b, (1, *sizes, channels * out_channels))
        b = reshape(plain_windows(kernel, [Window(n, 2, 2) for n in halves]), (terms, out_channels))
    plain = p.matmul(reshape(windows, (node.sources[0].shape[0], terms)), b, gradient)
    if (result := _convolution(plain, False)) is plain:
        return node
    if gradient:
        order = [*(axis for i in range(rank) for axis in (i, rank + i)), 2 * rank]
        result = permute(reshape(result, (*halves, *(2,) * rank, channels * out_channels)), order)
        result = resized(
            reshape(result, (*(2 * n for n in halves), result.shape[-1])), (*sizes, result.shape[-1])
        )
    return reshape(result, node.shape)


def _tiled(node: Tensor, image: Tensor, geometry: Geometry, side: int) -> Tensor:
    b = node.sources[1]
    channels, out_channels = fixed((image.shape[-1], b.shape[1]))
    taps = tuple(w.size for w in geometry)
    points = prod(n + side - 1 for n in taps if n > 1)
    covered = prod(ceil_div(w.count, side) * side if w.size > 1 else w.count for w in geometry)
    if (
        min(channels, out_channels) < _FEWEST_CHANNELS
        or points * (channels + out_channels) * node.dtype.itemsize > _MOST_TILE_BYTES
        or (
            is_constant(covered) and 3 * prod(w.count for w in geometry) < 2 * covered
        )  # much hangs over the edge
    ):
        return node
    settings = (
        taps,
        side,
        tuple(w.before for w in geometry),
        (geometry[0].count, geometry[1].count, out_channels),
    )
    if not node.attr.transpose_a:
        room = (
            points * channels * ceil_div(out_channels, _FEWEST_CHANNELS) * _FEWEST_CHANNELS
        )  # for whole vectors
        weights = p.custom_call(
            WinogradWeights(side), [reshape(b, (*taps, channels, out_channels))], (room,), node.dtype
        )
        return p.custom_call(WinogradConvolution(*settings), [image, weights], node.shape, node.dtype)
    parts = min(_PART_ROOM // (points * channels * out_channels), _MOST_PARTS)
    if parts < _FEWEST_PARTS:
        return node
    shape = (1 << parts.bit_length() - 1, points, channels * out_channels)
    routine = WinogradGradient(*settings, extras=(((1,), INT64), (shape, node.dtype)))
    sums = p.custom_call(routine, [image, b], shape, node.dtype)
    return p.custom_call(
        WinogradGradientSum(taps, side), [sums, p.extra_result(sums, 0)], node.shape, node.dtype
    )
