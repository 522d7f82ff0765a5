"""Convolution and its transpose. The kernel has the operand's axes, followed by those of the maps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import reduce
from math import prod
from typing import NamedTuple

from cntk_bridge.compiler.ir.extents import fixed
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import narrow, permute
from cntk_bridge.compiler.ir.windows import Window, convolve, convolve_transposed
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops import geometry
from cntk_bridge.ops.geometry import Slide, channels_first, channels_last
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.axis import UNKNOWN_AXES
from cntk_bridge.values.shape import INFERRED, NDShape

# The longest filter that is written out term by term.
_MOST_TAPS = 16


class Arrangement(NamedTuple):
    """A convolution, axis by axis. The image is its operand, or the result of a transposed one."""

    moves: list[Slide]  # the last window spans all groups
    maps: list[int]
    groups: int
    image: Sequence[int]
    mapped: Sequence[int]


def _infer(op: OpContext) -> Signature:
    (kernel, x), transposed = op.shapes, op["transpose"]
    if kernel.IsUnknown or not 1 <= len(x) <= len(kernel) <= 2 * len(x):
        raise op.error("the kernel must have the operand's axes, followed by those of the maps")
    if op.inputs[0].axes not in ((), UNKNOWN_AXES):
        raise op.error("the kernel must not have dynamic axes")
    if x[-1] < 0 and (kernel.HasInferredDimension or transposed):  # wait for the number of channels
        return op.result([min(n, INFERRED) for n in x])
    found = arrangement(op)
    return op.result(found.image if transposed else found.mapped)


def arrangement(op: OpContext) -> Arrangement:
    """Settles the kernel's shape, and writes the attributes out for every axis, as CNTK does."""
    (given, x), transposed, attributes = op.shapes, op["transpose"], op.node.attributes
    rank, groups, kernel = len(x), attributes.get("groups", 1), list(given)
    if groups < 1:
        raise op.error(f"the number of groups must be positive, not {groups}")
    wanted = NDShape(attributes.get("outputShape", [0]))
    has_shape = transposed and not wanted.IsUnknown and wanted[:1] not in ((), (0,))
    if has_shape and (len(wanted) != rank or min(wanted) < 1):
        raise op.error(f"the output shape {wanted} must give a length for each of the operand's axes")
    source = wanted if has_shape else x
    # Short lists reach the channel axis only if the kernel was given a length there.
    repeated = rank - (kernel[rank - 1] == INFERRED) - (transposed and not has_shape)
    if kernel[rank - 1] == INFERRED:
        kernel[rank - 1] = source[-1] // groups
    if transposed and kernel[rank:] == [INFERRED]:
        kernel[rank] = x[-1]
    if min(kernel) < 1:
        raise op.error("of the kernel's dimensions, only the operand's channels can be inferred")
    op.settle(0, kernel)
    maps = [1] * (2 * rank - len(kernel)) + kernel[rank:]
    sizes = [*kernel[: rank - 1], kernel[rank - 1] * groups]
    if len(strides := attributes.get("strides", ())) == rank and strides[-1] == INFERRED:
        attributes["strides"] = NDShape([*strides[:-1], sizes[-1]])
    moves = geometry.slides(op, sizes, repeated, [max(n, 1) for n in source])
    image = [*source]
    if transposed and not has_shape:
        if any(n > 0 and n % m for n, m in zip(x, maps, strict=True)):
            raise op.error(f"the operand does not have the kernel's {prod(maps)} maps")
        image = [n if n < 0 else max(a.shortest(n // m), 0) for a, n, m in zip(moves, x, maps, strict=True)]
        if 0 in image:
            raise op.error(f"the pads leave nothing of axis {image.index(0)}")
    counts = geometry.counts(op, moves, image)
    mapped = [n if n < 0 else n * m for n, m in zip(counts, maps, strict=True)]
    if transposed and any(have >= 0 and have != need for have, need in zip(x, mapped, strict=True)):
        raise op.error(f"a result of {NDShape(image)} needs an operand of {NDShape(mapped)}")
    if groups > 1 and image[-1] > 0 and (maps[-1] % groups or not _spans(moves[-1], image[-1])):
        raise op.error(f"{groups} groups must share out the channels and the maps evenly, in one window")
    sharing = geometry.per_axis(op, "sharing", repeated, [True] * rank)
    if any(not shared and n > 1 for shared, n in zip(sharing, counts, strict=True)):
        raise op.error(f"the kernel has one set of weights for all positions, but sharing is {sharing}")
    for name, values in zip(geometry.DEFAULTS, [*zip(*map(astuple, moves), strict=True)][1:], strict=False):
        attributes[name] = list(values) if name == "autoPadding" else NDShape(values)
    attributes.update(sharing=sharing, kernelShape=NDShape(kernel[:rank]))
    if rank == 2 and groups == 1 and maps[0] == 1:
        moves[1] = _across_channels(moves[0], moves[1], image, maps[1])
    return Arrangement(moves, maps, groups, image, mapped)


def _across_channels(along: Slide, across: Slide, image: Sequence[int], maps: int) -> Slide:
    """How CNTK's CPU engine places a one-dimensional convolution's kernel on automatically padded channels.

    It takes the channels for a second spatial axis, and centres a window for each map on it. So the kernel
    can begin before the first channel, and a model that CNTK trained has learnt its weights that way.
    """
    length, channels = image
    if not across.auto or channels < 0 or not _spans(across, channels) or along.dilation > 1:
        return across
    shift = (channels - 1) // 2 - int((channels - 1 - (maps - 1) * across.stride) / 2)
    # CNTK throws if the shift makes room for a second window, and uses another engine for uneven padding.
    even = along.size % 2 == 1 if along.auto else along.lower == along.upper
    if along.auto and not even and length > 0:
        even = (length - 1) % along.stride % 2 == 1
    if 2 * shift >= across.stride or not (even or along.stride >= length > 0):
        return across
    return replace(across, auto=False, lower=shift, upper=0)


def _spans(move: Slide, length: int) -> bool:
    """Whether one window covers exactly the whole axis."""
    return move.window(length) == Window(1, length, length)


def _across_depth(kernel: Tensor, x: Tensor, window: Window) -> Tensor:
    """One filter along the depth of a grey volume, which is how LocalResponseNormalization sums channels.

    The depth is taken for the channels that it stands for, so that the neighbouring layers keep their layout.
    """
    image, weights = channels_last(reshape(x, (x.shape[0], *x.shape[2:]))), reshape(kernel, (window.size,))
    terms = (
        narrow(weights, 0, i, 1)
        * narrow(image, -1, i * window.dilation - window.before, window.count, window.stride)
        for i in range(window.size)
    )
    y = channels_first(reduce(Tensor.__add__, terms))
    return reshape(y, (y.shape[0], 1, *y.shape[1:]))


def _lower(op: OpContext, context: LoweringContext, kernel: Tensor, x: Tensor) -> Tensor:
    moves, maps, groups, image, mapped = arrangement(op)
    windows, rows, total = geometry.placed(moves, image), x.shape[0], prod(maps)
    if len(image) == 4 and total == image[-1] == mapped[-1] == moves[-1].size == 1 and not op["transpose"]:
        _, depth, *others = windows
        if depth.size <= _MOST_TAPS and others == [Window(n, 1) for n in image[1::-1]]:
            return _across_depth(kernel, x, depth)
    # A window that slides along the channels treats them as one more axis of a grey image.
    has_channels = len(image) > 1 and _spans(moves[-1], image[-1])
    if groups > 1 and not has_channels:
        raise op.error("groups need an operand with an axis besides the channels")
    space = windows[has_channels:]
    channels = image[-1] // groups if has_channels else 1
    kernel = reshape(kernel, (groups, total // groups, channels, *(w.size for w in space)))
    kernel = permute(kernel, [*range(3, 3 + len(space)), 0, 2, 1])
    # The result has each axis's maps just outside its windows.
    rank, counts = len(image), [w.count for w in windows]
    order = [0, *(axis for i in range(rank) for axis in (1 + rank + i, 1 + i))]
    apart = (rows, *counts, *maps[::-1])
    usual = has_channels and total == maps[-1]
    if op["transpose"]:
        if usual:
            y = channels_last(x)
        else:
            y = permute(reshape(x, [apart[i] for i in order]), [*map(order.index, range(len(order)))])
            y = reshape(y, (rows, *counts[has_channels:], total))
        lengths = fixed(image[::-1][has_channels:])
        return channels_first(convolve_transposed(y, kernel, space, lengths), has_channels)
    y = convolve(channels_last(x, has_channels), kernel, space)
    return channels_first(y) if usual else reshape(permute(reshape(y, apart), order), (rows, *mapped[::-1]))


CONVOLUTION = Op("Convolution", 33, _infer, _lower)
