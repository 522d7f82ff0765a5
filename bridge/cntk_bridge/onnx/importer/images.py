"""ONNX's convolutions, poolings and normalisations. Images are [batch, channels, *spatial]."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from cntk_bridge.api.function import operation
from cntk_bridge.api.functions import elementwise as lib
from cntk_bridge.api.functions import images, normalization, pooling, reductions
from cntk_bridge.api.functions.formulas import Formula
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer import layout, sequences
from cntk_bridge.onnx.importer.elementwise import Rule
from cntk_bridge.onnx.importer.layout import formula, pointwise, reshape
from cntk_bridge.onnx.importer.reductions import reduced
from cntk_bridge.onnx.importer.shaping import END, cut, pad
from cntk_bridge.onnx.importer.tensors import (
    INT64,
    AlongDynamicAxis,
    ImportedTensor,
    Place,
    constant_of,
    integers_of,
    lengths_in,
    require,
)
from cntk_bridge.ops.convolution import CONVOLUTION
from cntk_bridge.ops.pooling import UNPOOLING, PoolingType
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import NDShape

# Batch normalisation's time constant if the model is trained further: the default of CNTK's layers library.
_TIME_CONSTANT = 5000


class _Windows(NamedTuple):
    """For each spatial axis, in ONNX's order."""

    spans: list[int]
    strides: list[int]
    dilations: list[int]
    lower: list[int]
    upper: list[int]

    def with_margins(self, totals: Sequence[int], odd_cell_last: bool) -> _Windows:
        """With each axis's total padding split between its two ends."""
        small = [n // 2 for n in totals]
        large = [n - n // 2 for n in totals]
        if odd_cell_last:
            return self._replace(lower=small, upper=large)
        return self._replace(lower=large, upper=small)


def _sample(x: ImportedTensor) -> list[int]:
    """The channels and the spatial lengths. A free one is negative."""
    return list(x.operand.var.signature.shape[::-1])


def _spatial_lengths(x: ImportedTensor) -> list[int]:
    require(len(x.lengths) > 1, "an image without a channel axis and a spatial one")
    return _sample(x)[1:]


def _image(x: ImportedTensor, operand: Operand) -> ImportedTensor:
    """Like `x`, with samples of the operand's shape."""
    return x.with_operand(operand, [None if axis in x.static else n for axis, n in enumerate(x.shape)])


def _windows(
    x: ImportedTensor, sizes: Sequence[int], strides: Any, dilations: Any, pads: Any, auto_pad: str
) -> _Windows:
    rank = len(_spatial_lengths(x))
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    pads = pads or [0] * (2 * rank)
    if not len(sizes) == len(strides) == len(dilations) == rank or len(pads) != 2 * rank:
        raise ValueError(f"its window, strides, dilations and pads are not those of {rank} spatial axes")
    require(auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"auto_pad={auto_pad!r}")
    spans = [(size - 1) * step + 1 for size, step in zip(sizes, dilations, strict=True)]
    found = _Windows(spans, strides, dilations, pads[:rank], pads[rank:])
    if not auto_pad.startswith("SAME"):
        return found
    axes = list(zip(_spatial_lengths(x), spans, strides, strict=True))
    require(all(n > 0 or stride == 1 for n, _, stride in axes), "strided SAME padding of a free dimension")
    totals = [max(span - 1 - (n - 1) % stride, 0) for n, span, stride in axes]
    return found.with_margins(totals, auto_pad == "SAME_UPPER")


def _convolve(
    x: ImportedTensor, w: ImportedTensor, windows: _Windows, channels: int, **settings: Any
) -> ImportedTensor:
    """CNTKLib.Convolution takes no explicit padding, but the operation has attributes for it."""
    attributes = {
        "strides": NDShape([*windows.strides[::-1], channels]),
        "dilation": NDShape([*windows.dilations[::-1], 1]),
        "lowerPad": NDShape([*windows.lower[::-1], 0]),
        "upperPad": NDShape([*windows.upper[::-1], 0]),
        "autoPadding": [False],
        "sharing": [True],
        "sequential": False,
        "transpose": False,
        "outputShape": NDShape([0]),
        "maxTempMemSizeInSamples": 0,
    }
    return _image(x, operation(CONVOLUTION, [w.operand, x.operand], "", **attributes | settings))


def _for_channels(vector: ImportedTensor, x: ImportedTensor) -> ImportedTensor:
    return layout.unsqueeze(vector, range(1, len(x.lengths)))


def _biased(y: ImportedTensor, b: ImportedTensor | None) -> ImportedTensor:
    return y if b is None else pointwise(lib.Plus, y, _for_channels(b, y))


def _conv(
    x: ImportedTensor,
    w: ImportedTensor,
    b: ImportedTensor | None = None,
    auto_pad: str = "",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> ImportedTensor:
    kernel, channels = _sample(w), _sample(x)[0]
    windows = _windows(x, kernel[2:], strides, dilations, pads, auto_pad)
    if channels != kernel[1] * group:
        raise ValueError(f"weights {w.shape} in {group} groups do not fit an image of {x.lengths}")
    y = _convolve(x, w, windows, channels, groups=group)
    # Free lengths that stay as they are remain known to be equal.
    for axis, span, stride, _, lower, upper in zip(range(2 - len(kernel), 0), *windows, strict=True):
        if stride == 1:
            y = y.resized(y.operand, axis, x.shape[axis] + lower + upper + 1 - span)
    return _biased(y, b)


def _conv_of_any_input(x: ImportedTensor, *operands: ImportedTensor | None, **attributes: Any) -> Any:
    """Along a sequence, the zeros after the end of a short one are the convolution's own padding."""
    convolve = _of_any_image(_conv)
    if not (x.steps and x.batch and x.batch.axis == 0 and x.steps.axis == 2):
        return convolve(x, *operands, **attributes)
    assert operands[0]
    image = sequences.padded(x)
    strides, dilations, pads = map(attributes.get, ("strides", "dilations", "pads"))
    windows = _windows(
        image, _sample(operands[0])[2:], strides, dilations, pads, attributes.get("auto_pad", "")
    )
    span, stride, _, lower, upper = (values[0] for values in windows)
    y = convolve(image, *operands, **attributes)
    if stride == 1 and lower + upper == span - 1:
        return sequences.as_sequence(y.resized(y.operand, 2, x.shape[2]), 2, x.operand)
    steps = Formula(sequences.step_counts(x), x.context.type_for(x.dtype))
    counts = (steps + (lower + upper - span + 0.5)) // stride + 1
    return sequences.on_new_axis(y, sequences.as_sequence(y, 2, counts=counts.operand).operand, 2)


def _conv_transpose(
    x: ImportedTensor,
    w: ImportedTensor,
    b: ImportedTensor | None = None,
    auto_pad: str = "",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> ImportedTensor:
    windows = _windows(x, _sample(w)[2:], strides, dilations, pads, auto_pad)
    spatial = _spatial_lengths(x)
    channels = _sample(w)[1] * group
    if min(spatial) < 0:  # everything that the windows reach is computed, and then cut to size
        require(not output_shape and not auto_pad.startswith("SAME"), "this padding of a free dimension")
        none = [0] * len(spatial)
        y = _convolve(x, w, windows._replace(lower=none, upper=none), channels, groups=group, transpose=True)
        margins = np.concatenate([none, output_padding or none]) - (windows.lower + windows.upper)
        return _biased(pad(y, margins, axes=range(-len(spatial), 0)), b)
    full = (np.array(spatial) - 1) * windows.strides + windows.spans + (output_padding or 0)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(spatial) :] if output_shape else np.array(spatial) * windows.strides
        windows = windows.with_margins(integers_of(np.maximum(full - wanted, 0)), auto_pad == "SAME_UPPER")
    else:
        wanted = full - windows.lower - windows.upper
    # A result longer than the windows reach ends in zeros.
    reach = full - (output_padding or 0) - windows.lower
    reached = np.minimum(wanted, reach)
    windows = windows._replace(upper=integers_of(reach - reached))
    shape = NDShape([*integers_of(reached)[::-1], channels])
    y = _convolve(x, w, windows, channels, groups=group, transpose=True, outputShape=shape)
    return _biased(
        pad(y, [0] * len(spatial) + integers_of(wanted - reached), axes=range(-len(spatial), 0)), b
    )


class _Maxima(NamedTuple):
    """The origin of MaxPool's indices."""

    source: ImportedTensor
    pooled: Operand

    def refusal(self) -> Exception:
        return NotImplementedError("MaxPool's indices are supported only as those of a MaxUnpool")


def _unpool(x: ImportedTensor, indices: ImportedTensor, output_shape: Any = None, **windows: Any) -> Any:
    require(isinstance(indices.origin, _Maxima), "unpooling by other indices than a MaxPool's")
    source, pooled = indices.origin
    settings = pooled.var.owner.attributes
    spans, strides = settings["poolingWindowShape"], settings["strides"]
    declared = x.context.as_declared
    if output_shape is None:
        ones = [1] * len(windows["kernel_shape"])
        counts = np.array(_spatial_lengths(x))
        wanted = (counts - 1) * windows.get("strides", ones) + windows["kernel_shape"]
        wanted = wanted - np.reshape(windows.get("pads", [0, 0] * len(ones)), (2, -1)).sum(0)
        same = wanted.tolist() == _spatial_lengths(source)
    else:
        same = [*map(declared, lengths_in(output_shape))] == [*map(declared, source.shape)]
    require(same, "unpooling to another shape than the pooled image's")
    require(all(span <= stride for span, stride in zip(spans, strides, strict=False)), "overlapping windows")
    placement = {key: settings[key] for key in ("strides", "autoPadding", "lowerPad", "upperPad")}
    attributes = placement | {"poolingType": int(PoolingType.Max), "unpoolingWindowShape": spans}
    return _image(x, operation(UNPOOLING, [x.operand, source.operand], "", **attributes))


def _pool(kind: PoolingType) -> Rule:
    def rule(
        x: ImportedTensor,
        kernel_shape: Any,
        auto_pad: str = "",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Any = None,
        pads: Any = None,
        storage_order: int = 0,
        strides: Any = None,
    ) -> list[ImportedTensor]:
        source = x
        spans, strides, dilations, lower, upper = _windows(
            x, kernel_shape, strides, dilations, pads, auto_pad
        )
        require(set(dilations) == {1}, f"dilations={dilations}")
        if count_include_pad and ceil_mode:  # the padding counts, but a last window's overhang does not
            x = pad(x, lower + upper, axes=range(-len(spans), 0))
            lengths = [n - b for n, b in zip(_spatial_lengths(x), upper, strict=True)]
            lower = upper = [0] * len(spans)
            count_include_pad = 0
        else:
            lengths = [n + a for n, a in zip(_spatial_lengths(x), lower, strict=True)]
        if ceil_mode:  # one more window, unless it would begin beyond the image
            require(min(_spatial_lengths(x)) > 0, "ceil_mode=1 over a free dimension")
            ends = np.array(_spatial_lengths(x)) + lower + upper
            overhang = (spans - ends) % strides
            upper = integers_of(upper + np.where(ends + overhang - spans < lengths, overhang, 0))
        spans, strides, lower, upper = (values[::-1] for values in (spans, strides, lower, upper))
        pooled = pooling.Pooling(
            x.operand, kind, spans, strides, lower, upper, False, bool(count_include_pad)
        )
        y = _image(x, pooled)
        return [y, ImportedTensor(x.context, y.shape, INT64, places=y.places, origin=_Maxima(source, pooled))]

    return rule


def _spatial_axes(x: ImportedTensor) -> list[Axis]:
    return [Axis(i) for i in range(len(_spatial_lengths(x)))]


def _batch_normalization(
    x: ImportedTensor,
    scale: ImportedTensor,
    bias: ImportedTensor,
    mean: ImportedTensor,
    variance: ImportedTensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    is_test: int = 1,
    training_mode: int = 0,
) -> ImportedTensor:
    require(not training_mode, "training_mode=1")
    require(x.lengths, "normalising without a channel axis")
    # Training overwrites these three, so each layer has its own, even if the file shares them.
    count = x.number(_TIME_CONSTANT).operand  # not 0, or the first step would forget the statistics
    kept = [x.context.known(constant_of(y), y.name).operand for y in (mean, variance)]
    operands = scale.operand, bias.operand, *kept, count
    return x.then(normalization.BatchNormalization, *operands, bool(spatial), _TIME_CONSTANT, 0, epsilon)


def _standardised(x: ImportedTensor, axes: list[Axis], epsilon: float) -> ImportedTensor:
    return x.then(normalization.standardized, axes, epsilon, x.operand)


def _mean_variance_normalization(
    x: ImportedTensor, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> ImportedTensor:
    chosen = sorted({*map(x.index, axes)})
    if x.context.producer == "CNTK":  # it lists the batch axis, but means each sample by itself
        chosen = [axis for axis in chosen if axis in x.static]
        epsilon = 1e-5  # its default, which the file leaves out
    centred = pointwise(lib.Minus, x, reduced(reductions.ReduceMean, x, chosen, True))
    variance = reduced(reductions.ReduceMean, centred.then(lib.Square), chosen, True)
    return formula(lambda y, v: y / (v.then(lib.Sqrt) + epsilon), centred, variance)


def _lp_normalization(x: ImportedTensor, axis: int = -1, p: int = 2) -> ImportedTensor:
    require(p in (1, 2), f"p={p}")
    norm = reductions.ReduceL1 if p == 1 else reductions.ReduceL2
    return pointwise(lib.ElementDivide, x, reduced(norm, x, [x.index(axis)], True))


def _instance_normalization(
    x: ImportedTensor, scale: ImportedTensor, bias: ImportedTensor, epsilon: float = 1e-5
) -> ImportedTensor:
    y = _standardised(x, _spatial_axes(x), epsilon)
    return _biased(pointwise(lib.ElementTimes, y, _for_channels(scale, y)), bias)


def _layer_normalization(
    x: ImportedTensor,
    scale: ImportedTensor,
    bias: ImportedTensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[ImportedTensor]:
    chosen = range(x.index(axis), x.rank)
    axes = [*map(x.axis, chosen)]
    mean = reduced(reductions.ReduceMean, x, chosen, True)
    variance = reduced(
        reductions.ReduceMean, formula(lambda y, m: (y - m).then(lib.Square), x, mean), chosen, True
    )
    statistics = [mean, formula(lambda v: 1 / (v + epsilon).then(lib.Sqrt), variance)]
    if bias and scale.shape == bias.shape == x.shape[axis:] and not (scale.places or bias.places):
        return [x.then(normalization.LayerNormalization, scale.operand, bias.operand, epsilon), *statistics]
    y = pointwise(lib.ElementTimes, _standardised(x, axes, epsilon), scale)
    return [y if bias is None else pointwise(lib.Plus, y, bias), *statistics]


def _lrn(
    x: ImportedTensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> ImportedTensor:
    require(
        size % 2 and len(_spatial_lengths(x)) == 2, "an even size, or an image that is not two-dimensional,"
    )
    require(not 0 < _sample(x)[0] < size, "a size above the number of channels")
    return x.then(normalization.LocalResponseNormalization, size // 2, bias, alpha, beta)


def _depth_to_space(x: ImportedTensor, blocksize: int, mode: str = "DCR") -> ImportedTensor:
    require(mode in ("DCR", "CRD"), f"mode={mode!r}")
    if mode == "CRD":
        *rows, channels, height, width = x.shape
        apart = reshape(x, [*rows, channels // blocksize**2, blocksize**2, height, width])
        x = reshape(layout.moved(apart, -3, -4), x.shape)
    return _image(x, images.DepthToSpace(x.operand, blocksize))


def _crop(x: ImportedTensor, border: Sequence[int], scale: Sequence[int] = ()) -> ImportedTensor:
    """An experimental operator of ONNX's first releases, which CNTK writes."""
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (-bottom or END, -right or END)
    return cut(cut(x, -2, slice(top, ends[0])), -1, slice(left, ends[1]))


def _of_any_image(rule: Rule) -> Rule:
    """CNTK's operations see only a sample, so the first axis is made a dynamic one if it is not."""

    @wraps(rule)
    def adapted(x: ImportedTensor, *operands: ImportedTensor | None, **attributes: Any) -> Any:
        most = 2 if x.context.producer == "CNTK" else 1  # it writes [Sequence, 1, ...] even into a Conv
        if any(y and y.places for y in operands) and rule is not _unpool:
            raise AlongDynamicAxis("weights for each sample")
        if 0 < len(x.places) <= most and [*x.static] == [*range(len(x.places), x.rank)]:
            return rule(x, *operands, **attributes)
        if x.places:
            raise AlongDynamicAxis
        one = x.shape[:1] == [1]
        image = layout.laid_out(x, x.shape, [Place(False, 1, 0)]) if one else layout.batched(x, 0)
        found = rule(image, *operands, **attributes)
        results = found if isinstance(found, list) else [found]
        return [layout.unbatched(y) if y.computed else y for y in results]

    return adapted


_OF_IMAGES: dict[str, Rule] = {
    "AveragePool": _pool(PoolingType.Average),
    "BatchNormalization": _batch_normalization,
    "ConvTranspose": _conv_transpose,
    "DepthToSpace": _depth_to_space,
    "GlobalAveragePool": lambda x: _image(x, reductions.ReduceMean(x.operand, _spatial_axes(x))),
    "GlobalMaxPool": lambda x: _image(x, reductions.ReduceMax(x.operand, _spatial_axes(x))),
    "ImageScaler": lambda x, bias, scale=1.0: x.then(normalization.ImageScaler, scale, bias),
    "InstanceNormalization": _instance_normalization,
    "LRN": _lrn,
    "MaxPool": _pool(PoolingType.Max),
    "MaxUnpool": _unpool,
    "SpaceToDepth": lambda x, blocksize: _image(x, images.SpaceToDepth(x.operand, blocksize)),
}
RULES: dict[str, Rule] = {
    **{name: _of_any_image(rule) for name, rule in _OF_IMAGES.items()},
    "Conv": wraps(_conv)(_conv_of_any_input),
    "Crop": _crop,
    "LayerNormalization": _layer_normalization,
    "LpNormalization": _lp_normalization,
    "MeanVarianceNormalization": _mean_variance_normalization,
}
