"""Rules for convolution, pooling and batch normalisation. CNTK's padding is always written out."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.windows import Window
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, concat, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, as_output, refusal, reshaped, with_rows
from cntk_bridge.onnx.exporter.shaping import END
from cntk_bridge.ops import convolution, crop, pooling
from cntk_bridge.ops.geometry import Slide
from cntk_bridge.ops.pooling import PoolingType

# The cells before and after the image, for each spatial axis. A negative number leaves cells out.
Margins = Sequence[tuple[int, int]]


def _margins(slide: Slide, length: int) -> tuple[int, int]:
    """From the start of the first window to the image, and from the image to the end of the last."""
    if length < 0:
        before = (slide.span - 1) // 2 if slide.auto_pad else slide.lower_pad
        return before, slide.padding - before
    window = slide.window(length)
    return window.before, (window.count - 1) * slide.stride + slide.span - length - window.before


def _pads(margins: Margins, others: int = 0) -> list[int]:
    """ONNX's `pads` for the positive margins: all beginnings, then all ends. `others` axes come first."""
    unpadded = [0] * others
    begins = [max(before, 0) for before, _ in margins]
    ends = [max(after, 0) for _, after in margins]
    return [*unpadded, *begins, *unpadded, *ends]


def _padded(x: Term, margins: Margins) -> Term:
    pads = _pads(margins, 2)
    return x.op("Pad", pads) if any(pads) else x


def _trimmed(x: Term, slides: Sequence[Slide], margins: Margins) -> Term:
    """Without the cells that the windows leave out. ONNX itself ignores less than a stride at the end."""
    for axis, (slide, (before, after)) in enumerate(zip(slides, margins, strict=True), 2):
        if before < 0 or after <= -slide.stride:
            x = x.op("Slice", [max(-before, 0)], [after if after < 0 else END], [axis])
    return x


def _settings(slides: Sequence[Slide], margins: Margins) -> dict[str, Any]:
    sizes, strides = [x.size for x in slides], [x.stride for x in slides]
    return {"kernel_shape": sizes, "strides": strides, "pads": _pads(margins)}


def _varies(slide: Slide, length: int) -> bool:
    """Whether the padding depends on a free dimension."""
    return (
        length < 0
        and slide.stride > 1
        and (slide.auto_pad or slide.ceil_mode or slide.upper_pad >= slide.size)
    )


def _spatial_axes(
    slides: Sequence[Slide], image: Sequence[int], has_channels: bool
) -> tuple[list[Slide], Margins]:
    """The spatial axes, in ONNX's order. Padding that varies is left to `_padded_at_run_time`."""
    pairs = list(zip(slides, image, strict=True))
    if has_channels:
        pairs.pop()
    pairs.reverse()
    margins = [(0, 0) if _varies(slide, length) else _margins(slide, length) for slide, length in pairs]
    return [slide for slide, _ in pairs], margins


def _padded_at_run_time(x: Term, slides: Sequence[Slide], image: Sequence[int], fill: float = 0) -> Term:
    """With the padding that varies, worked out from the image's size."""
    for axis, (slide, length) in enumerate(zip(slides, image, strict=True)):
        if _varies(slide, length):
            travel = x.length(-1 - axis).unsqueeze([0]) + (slide.padding - slide.span)
            overhang = (
                (-travel).op("Mod", slide.stride) if slide.ceil_mode else -travel.op("Mod", slide.stride)
            )
            before = overhang / 2 + (slide.span - 1) // 2 if slide.auto_pad else x.like([slide.lower_pad])
            x = x.op("Pad", concat([before, overhang + slide.padding - before]), fill, [-1 - axis])
    return x


def _convolution(op: OpContext, context: ExportContext, kernel: Term, x: Term) -> Term:
    if op.shapes[1][-1] < 0:
        raise refusal(op, "the number of its channels is not known")
    slides, out_channels, groups, image, features = convolution.geometry_of(op)
    rank = len(image)
    filters = prod(out_channels)
    # Windows that slide along the channels treat them as one more spatial axis of a one-channel image.
    has_channels = rank > 1 and slides[-1].window(image[-1]) == Window(1, image[-1], image[-1])
    # A transposed convolution gives the shortest image, whose padding is the same for any number of windows.
    typical = [x.shortest(x.span + 1) if n < 0 else n for x, n in zip(slides, image, strict=True)]
    spatial, margins = _spatial_axes(slides, typical if op["transpose"] else image, has_channels)
    in_channels = image[-1] // groups if has_channels else 1
    kernel_shape = [filters, in_channels, *(slide.size for slide in spatial)]
    if tuple(kernel_shape) != op.shapes[0][::-1]:
        kernel = kernel.op("Reshape", kernel_shape)
    dilations = [slide.dilation for slide in spatial]
    settings = _settings(spatial, margins) | {"dilations": dilations, "group": groups}

    # ONNX's result has all output channels first, as in `separate`. Usually CNTK's has too, but in general
    # each of its axes is that axis's output channels by its windows.
    usual = has_channels and filters == out_channels[-1]
    counts = [slide.count(n) for slide, n in zip(slides, image, strict=True)][::-1]
    separate = [*out_channels[::-1], *counts]
    interleaved = [axis for i in range(rank) for axis in (i, rank + i)]

    x = with_rows(x, op.inputs[1])
    if op["transpose"]:
        if not usual:
            x = reshaped(op, x, [separate[i] for i in interleaved])
            x = x.transpose([0, *(1 + interleaved.index(i) for i in range(2 * rank))])
            x = reshaped(op, x, [filters, *(counts[1:] if has_channels else counts)])
        y = _padded(x.op("ConvTranspose", kernel, **settings), [(-a, -b) for a, b in margins])
        return as_output(op, y if has_channels else y.op("Squeeze", [1]))
    x = _padded_at_run_time(x, slides, image)
    y = _trimmed(x if has_channels else x.unsqueeze([1]), spatial, margins).op("Conv", kernel, **settings)
    if filters == 1 and not has_channels:
        y = y.op("Squeeze", [1])
    elif not usual:
        y = reshaped(op, y, separate).transpose([0, *(1 + i for i in interleaved)])
        y = reshaped(op, y, features[::-1])
    return as_output(op, y)


class _PoolingInput:
    """An image as ONNX's pooling operators need it, and their attributes."""

    def __init__(self, op: OpContext, x: Term, operand: int, attribute: str, fill: float = 0) -> None:
        shape = op.shapes[operand]
        slides = pooling.slides_of(op, shape, attribute)
        self.has_channels = len(shape) > 1 and (slides[-1].size, slides[-1].stride, slides[-1].padding) == (
            1,
            1,
            0,
        )
        self.slides, margins = _spatial_axes(slides, shape, self.has_channels)
        # ONNX has no window that is all padding. Those give 0, so they are padding of the result.
        pairs = list(zip(self.slides, margins, strict=True))
        self.empty = [
            (self._empty_windows(slide, a), self._empty_windows(slide, b)) for slide, (a, b) in pairs
        ]
        self.margins = [
            (a - first * slide.stride, b - last * slide.stride)
            for (slide, (a, b)), (first, last) in zip(pairs, self.empty, strict=True)
        ]
        self.varies = any(map(_varies, slides, shape))
        image = _padded_at_run_time(with_rows(x, op.inputs[operand]), slides, shape, fill)
        self.inner = _trimmed(self.with_channels(image), self.slides, self.margins)
        self.settings = _settings(self.slides, self.margins)

    @staticmethod
    def _empty_windows(slide: Slide, margin: int) -> int:
        return max((margin - slide.size) // slide.stride + 1, 0)

    def with_channels(self, x: Term) -> Term:
        return x if self.has_channels else x.unsqueeze([1])

    def as_result(self, op: OpContext, x: Term) -> Term:
        return as_output(op, x if self.has_channels else x.op("Squeeze", [1]))


def _pooling(op: OpContext, context: ExportContext, x: Term) -> Term:
    kind = "MaxPool" if op["poolingType"] == PoolingType.Max else "AveragePool"
    if op["poolingWindowShape"].IsUnknown:
        image = with_rows(x, op.inputs[0])
        return as_output(op, image.op(f"Global{kind}")) if len(op.shapes[0]) > 1 else x
    counts_padding = bool(op.node.attributes.get("includePad"))
    settings = {} if kind == "MaxPool" else {"count_include_pad": int(counts_padding)}

    def pooled(x: Term) -> tuple[Term, bool]:
        pool = _PoolingInput(op, x, 0, "poolingWindowShape", -inf if kind == "MaxPool" else 0)
        y = _padded(pool.inner.op(kind, **pool.settings, **settings), pool.empty)
        return pool.as_result(op, y), pool.varies

    y, varies = pooled(x)
    if not varies or (counts_padding and kind == "AveragePool"):
        return y
    # ONNX counts run-time padding as part of the image. Pooling ones gives each window's unpadded share.
    share, _ = pooled(x.like(1).op("Expand", x.op("Shape")))
    return where(share > 0, y / share, 0)


def _unpooling(op: OpContext, context: ExportContext, pooled: Term, x: Term) -> Term:
    if op.inputs[0].axes != op.inputs[1].axes and not (op.inputs[0].axes and op.inputs[1].axes):
        raise refusal(op, "only one of its operands has dynamic axes")
    pool = _PoolingInput(op, x, 1, "unpoolingWindowShape")
    if pool.varies:
        raise refusal(op, "its padding depends on a free dimension; give the input a fixed shape")
    _, chosen = pool.inner.ops("MaxPool", [x.dtype, INT64], **pool.settings)
    values = pool.with_channels(with_rows(pooled, op.inputs[0]))
    shape = pool.inner.op("Shape")
    zeros = x.like(0).op("Expand", pool.inner.op("Size").unsqueeze([0]))
    spread = zeros.op("ScatterElements", chosen.op("Reshape", [-1]), values.op("Reshape", [-1]))
    # The cells that `_trimmed` cut off come back as zeros.
    left_out = []
    for slide, (before, after) in zip(pool.slides, pool.margins, strict=True):
        trimmed = before < 0 or after <= -slide.stride
        left_out.append((-before, -after if trimmed else 0))
    return pool.as_result(op, _padded(spread.op("Reshape", shape), left_out))


def _roi_pooling(op: OpContext, context: ExportContext, x: Term, regions: Term) -> Term:
    across, down = op["roiOutputShape"]
    image, boxes = op.inputs
    if bool(image.axes) != bool(boxes.axes):
        raise refusal(op, "only one of its operands has dynamic axes")
    x, regions = with_rows(x, image), with_rows(regions, boxes)
    samples = x.length(0).arange().cast(x.dtype).unsqueeze([1, 2])
    owners = samples.op("Expand", regions.op("Shape", end=2).op("Concat", [1], axis=0))
    listed = owners.op("Concat", regions, axis=2).op("Reshape", [-1, 5])
    y = x.op("MaxRoiPool", listed, pooled_shape=[down, across], spatial_scale=op["spatialScale"])
    shape = regions.op("Shape", end=2).op("Concat", y.op("Shape", start=1), axis=0)
    return as_output(op, y.op("Reshape", shape))


def _batch_normalization(op: OpContext, context: ExportContext, x: Term, *operands: Term) -> Term:
    given = op.inputs[0]
    rows = with_rows(x, given)
    vectors = [
        (y if len(shape) == 1 else y.op("Reshape", [-1])).cast(x.dtype)
        for y, shape in zip(operands[:4], op.shapes[1:], strict=False)
    ]
    if len(given.shape) == 1 or (op["spatial"] and given.shape):
        return as_output(op, rows.op("BatchNormalization", *vectors, epsilon=op["epsilon"]))
    # ONNX normalises by channel, so each element of a sample is made a channel.
    y = rows.op("Flatten").op("BatchNormalization", *vectors, epsilon=op["epsilon"])
    return as_output(op, y.op("Reshape", rows.op("Shape")))


def _crop(op: OpContext, context: ExportContext, x: Term, referent: Term, *_: Term) -> Term:
    starts = [crop.crop_offset(op, axis) for axis in (1, 0)]
    lengths = op.shapes[1][1::-1]
    ends = referent.op("Shape", start=-2) if min(lengths) < 0 else x.like(list(lengths))
    y = x.op("Slice", starts, ends + x.like(starts), [-2, -1])
    if op.outputs[0].axes and not op.inputs[0].axes:
        return y.op("Expand", referent.op("Shape", end=1).op("Concat", [1] * len(op.shapes[0]), axis=0))
    return y


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_normalization,
    "Convolution": _convolution,
    "Crop": _crop,
    "Pooling": _pooling,
    "ROIPooling": _roi_pooling,
    "Unpooling": _unpooling,
}
