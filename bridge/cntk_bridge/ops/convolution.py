"""Convolution and its transpose.

The kernel has the operand's axes, followed by those of the output channels, which CNTK calls maps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import NamedTuple

from cntk_bridge.compiler.ir.extents import constant, fixed
from cntk_bridge.compiler.ir.symbolic import equal, pinned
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

# The longest filter along the depth that is unrolled into a sum of shifted images.
_MOST_TAPS = 16


class ConvolutionGeometry(NamedTuple):
    """A convolution, axis by axis. A transposed one is described by the convolution that it reverses."""

    slides: list[Slide]  # the last window spans all groups
    out_channels: list[int]  # CNTK allows a number of output channels for each axis
    groups: int
    image: Sequence[int]  # the shape of the operand, or of a transposed convolution's result
    features: Sequence[int]  # the shape of the result, or of a transposed convolution's operand


def _infer(op: OpContext) -> Signature:
    kernel, x = op.shapes
    transposed = op["transpose"]
    if kernel.IsUnknown or not 1 <= len(x) <= len(kernel) <= 2 * len(x):
        raise op.error("the kernel must have the operand's axes, followed by those of the maps")
    if op.inputs[0].axes not in ((), UNKNOWN_AXES):
        raise op.error("the kernel must not have dynamic axes")
    if x[-1] < 0 and (kernel.HasInferredDimension or transposed):  # wait for the number of channels
        return op.result([min(n, INFERRED) for n in x])
    found = geometry_of(op)
    return op.result(found.image if transposed else found.features)


def _requested_shape(op: OpContext) -> NDShape | None:
    """The shape that the caller has asked of a transposed convolution's result, if any."""
    shape = NDShape(op.node.attributes.get("outputShape", [0]))
    if not op["transpose"] or shape.IsUnknown or shape[:1] in ((), (0,)):
        return None
    if len(shape) != len(op.shapes[1]) or min(shape) < 1:
        raise op.error(f"the output shape {shape} must give a length for each of the operand's axes")
    return shape


def _settle_kernel(op: OpContext, in_channels: int) -> list[int]:
    """The kernel's shape, with its inferred dimensions filled in."""
    kernel, x = list(op.shapes[0]), op.shapes[1]
    rank = len(x)
    if kernel[rank - 1] == INFERRED:
        kernel[rank - 1] = in_channels
    if op["transpose"] and kernel[rank:] == [INFERRED]:
        kernel[rank] = x[-1]
    if min(kernel) < 1:
        raise op.error("of the kernel's dimensions, only the operand's channels can be inferred")
    op.settle(0, kernel)
    return kernel


def _smallest_image(op: OpContext, slides: Sequence[Slide], out_channels: Sequence[int]) -> list[int]:
    """The default shape of a transposed convolution's result."""
    image = []
    for slide, length, channels in zip(slides, op.shapes[1], out_channels, strict=True):
        if length > 0 and length % channels:
            raise op.error(f"the operand does not have the kernel's {prod(out_channels)} maps")
        image.append(length if length < 0 else max(slide.shortest(length // channels), 0))
    if 0 in image:
        raise op.error(f"the pads leave nothing of axis {image.index(0)}")
    return image


def geometry_of(op: OpContext) -> ConvolutionGeometry:
    """Also settles the kernel's shape, and writes the attributes out for every axis, as CNTK does."""
    declared_kernel, x = op.shapes
    attributes = op.node.attributes
    transposed = op["transpose"]
    rank = len(x)
    groups = attributes.get("groups", 1)
    if groups < 1:
        raise op.error(f"the number of groups must be positive, not {groups}")
    requested = _requested_shape(op)
    derives_image = transposed and requested is None
    image = list(x if requested is None else requested)

    # The last entry of a short attribute is repeated over this many axes. It reaches the channel axis only if
    # the kernel was given a length there.
    repeated = rank
    if declared_kernel[rank - 1] == INFERRED:
        repeated -= 1
    if derives_image:
        repeated -= 1

    kernel = _settle_kernel(op, image[-1] // groups)
    out_channels = [1] * (2 * rank - len(kernel)) + kernel[rank:]
    sizes = [*kernel[: rank - 1], kernel[rank - 1] * groups]
    if equal(image[-1], sizes[-1]):  # the kernel has a weight for each channel
        image[-1] = constant(image[-1])
    strides = attributes.get("strides", ())
    if len(strides) == rank and strides[-1] == INFERRED:
        attributes["strides"] = NDShape([*strides[:-1], sizes[-1]])
    slides = geometry.read_slides(op, sizes, repeated, [max(n, 1) for n in image])
    if derives_image:
        image = _smallest_image(op, slides, out_channels)
    counts = geometry.window_counts(op, slides, image)
    features = [n if n < 0 else n * channels for n, channels in zip(counts, out_channels, strict=True)]

    if transposed and any(have >= 0 and have != need for have, need in zip(x, features, strict=True)):
        raise op.error(f"a result of {NDShape(image)} needs an operand of {NDShape(features)}")
    if groups > 1 and image[-1] > 0 and (out_channels[-1] % groups or not _spans(slides[-1], image[-1])):
        raise op.error(f"{groups} groups must share out the channels and the maps evenly, in one window")
    sharing = geometry.per_axis(op, "sharing", repeated, [True] * rank)
    if any(not shared and n > 1 for shared, n in zip(sharing, counts, strict=True)):
        raise op.error(f"the kernel has one set of weights for all positions, but sharing is {sharing}")

    attributes.update(
        strides=NDShape([constant(slide.stride) for slide in slides]),
        dilation=NDShape([slide.dilation for slide in slides]),
        autoPadding=[slide.auto_pad for slide in slides],
        lowerPad=NDShape([slide.lower_pad for slide in slides]),
        upperPad=NDShape([slide.upper_pad for slide in slides]),
        sharing=sharing,
        kernelShape=NDShape(kernel[:rank]),
    )
    if rank == 2 and groups == 1 and out_channels[0] == 1:
        slides[1] = _across_channels(slides[0], slides[1], image, out_channels[1])
    return ConvolutionGeometry(slides, out_channels, groups, image, features)


def _across_channels(along: Slide, across: Slide, image: Sequence[int], out_channels: int) -> Slide:
    """How CNTK's CPU engine places a one-dimensional convolution's kernel on automatically padded channels.

    It treats the channels as a second spatial axis, and centres a window for each output channel on it. So
    the kernel can begin before the first channel, and a model that CNTK trained has learnt its weights so.
    """
    length, channels = image
    if not across.auto_pad or channels < 0 or not _spans(across, channels) or along.dilation > 1:
        return across
    shift = (channels - 1) // 2 - int((channels - 1 - (out_channels - 1) * across.stride) / 2)
    # CNTK throws if the shift makes room for a second window, and uses another engine for uneven padding.
    even = along.size % 2 == 1 if along.auto_pad else along.lower_pad == along.upper_pad
    if along.auto_pad and not even and length > 0:
        even = pinned((length - 1) % along.stride % 2) == 1
    if 2 * shift >= across.stride or not (even or along.stride >= length > 0):
        return across
    return replace(across, auto_pad=False, lower_pad=shift, upper_pad=0)


def _spans(slide: Slide, length: int) -> bool:
    """Whether one window covers exactly the whole axis."""
    return slide.window(length) == Window(1, length, length)


def _across_depth(kernel: Tensor, x: Tensor, window: Window) -> Tensor:
    """One filter along the depth of a one-channel volume, as LocalResponseNormalization sums channels.

    The depth is laid out as the channel axis that it stands for, so the layers around it need no transpose.
    """
    image = channels_last(reshape(x, (x.shape[0], *x.shape[2:])))
    weights = reshape(kernel, (window.size,))
    terms = (
        narrow(weights, 0, i, 1)
        * narrow(image, -1, i * window.dilation - window.before, window.count, window.stride)
        for i in range(window.size)
    )
    y = channels_first(reduce(Tensor.__add__, terms))
    return reshape(y, (y.shape[0], 1, *y.shape[1:]))


def _lower(op: OpContext, context: LoweringContext, kernel: Tensor, x: Tensor) -> Tensor:
    slides, out_channels, groups, image, features = geometry_of(op)
    windows = geometry.windows_of(slides, image)
    rows, rank = x.shape[0], len(image)
    filters = prod(out_channels)
    if rank == 4 and filters == image[-1] == features[-1] == slides[-1].size == 1 and not op["transpose"]:
        _, depth, height, width = windows
        if depth.size <= _MOST_TAPS and height == Window(image[1], 1) and width == Window(image[0], 1):
            return _across_depth(kernel, x, depth)

    # A window that slides along the channels treats them as one more spatial axis of a one-channel image.
    has_channels = rank > 1 and _spans(slides[-1], image[-1])
    if groups > 1 and not has_channels:
        raise op.error("groups need an operand with an axis besides the channels")
    first_spatial = 1 if has_channels else 0
    spatial = windows[first_spatial:]
    in_channels = image[-1] // groups if has_channels else 1
    kernel = reshape(kernel, (groups, filters // groups, in_channels, *(w.size for w in spatial)))
    kernel = permute(kernel, [*range(3, 3 + len(spatial)), 0, 2, 1])

    # Usually all output channels are on the last axis. In general, each axis of the features is that axis's
    # output channels by its windows, and `interleaved` is the permutation of `separate` that gives this.
    usual = has_channels and filters == out_channels[-1]
    counts = [w.count for w in windows]
    separate = (rows, *counts, *out_channels[::-1])
    interleaved = [0]
    for i in range(rank):
        interleaved += [1 + rank + i, 1 + i]

    if op["transpose"]:
        if usual:
            y = channels_last(x)
        else:
            y = reshape(x, [separate[axis] for axis in interleaved])
            y = permute(y, [interleaved.index(axis) for axis in range(len(interleaved))])
            y = reshape(y, (rows, *counts[first_spatial:], filters))
        lengths = fixed(image[::-1][first_spatial:])
        return channels_first(convolve_transposed(y, kernel, spatial, lengths), has_channels)
    y = convolve(channels_last(x, has_channels), kernel, spatial)
    if usual:
        return channels_first(y)
    return reshape(permute(reshape(y, separate), interleaved), (rows, *features[::-1]))


CONVOLUTION = Op("Convolution", 33, _infer, _lower)
