"""ONNX's convolutions, poolings and normalisations. Images are [batch, channels, *spatial]."""

from __future__ import annotations

from collections.abc import Sequence
from functools import wraps
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cntk_bridge.api.function import operation
from cntk_bridge.api.functions import elementwise as lib
from cntk_bridge.api.functions import images, normalization, pooling, reductions
from cntk_bridge.onnx.importer.elementwise import Rule, pointwise
from cntk_bridge.onnx.importer.shaping import expand, pad, transpose
from cntk_bridge.onnx.importer.tensors import ImportedTensor, constant_of, integers_of, require
from cntk_bridge.ops.convolution import CONVOLUTION
from cntk_bridge.ops.pooling import PoolingType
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


def _spatial_lengths(x: ImportedTensor) -> list[int]:
    require(
        x.dynamic_rank and len(x.lengths) > 1,
        "an image without a batch axis, a channel axis and a spatial one",
    )
    return x.lengths[1:]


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
    return x.with_operand(operation(CONVOLUTION, [w.operand, x.operand], "", **attributes | settings))


def _for_channels(vector: ImportedTensor, x: ImportedTensor) -> ImportedTensor:
    return vector.reshaped([*vector.lengths, *[1] * (len(x.lengths) - 1)])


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
    windows = _windows(x, w.lengths[2:], strides, dilations, pads, auto_pad)
    if x.lengths[0] != w.lengths[1] * group:
        raise ValueError(f"weights {w.lengths} in {group} groups do not fit an image of {x.lengths}")
    return _biased(_convolve(x, w, windows, x.lengths[0], groups=group), b)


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
    windows = _windows(x, w.lengths[2:], strides, dilations, pads, auto_pad)
    spatial = _spatial_lengths(x)
    require(min(spatial) > 0, "a transposed convolution over a free dimension")
    full = (np.array(spatial) - 1) * windows.strides + windows.spans + (output_padding or 0)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(spatial) :] if output_shape else np.array(spatial) * windows.strides
        windows = windows.with_margins(integers_of(np.maximum(full - wanted, 0)), auto_pad == "SAME_UPPER")
    else:
        wanted = full - windows.lower - windows.upper
    channels = w.lengths[1] * group
    # A result longer than the windows reach ends in zeros.
    reach = full - (output_padding or 0) - windows.lower
    reached = np.minimum(wanted, reach)
    windows = windows._replace(upper=integers_of(reach - reached))
    shape = NDShape([*integers_of(reached)[::-1], channels])
    y = _convolve(x, w, windows, channels, groups=group, transpose=True, outputShape=shape)
    return _biased(
        pad(y, [0] * len(spatial) + integers_of(wanted - reached), axes=range(-len(spatial), 0)), b
    )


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
    ) -> ImportedTensor:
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
        lists = (values[::-1] for values in (spans, strides, lower, upper))
        return x.then(pooling.Pooling, kind, *lists, False, bool(count_include_pad))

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
    require(x.dynamic_rank and x.lengths, "normalising without a batch axis and a channel axis")
    # Training overwrites these three, so each layer has its own, even if the file shares them.
    count = x.number(_TIME_CONSTANT).operand  # not 0, or the first step would forget the statistics
    kept = [ImportedTensor(x.context, array=constant_of(y), name=y.name).operand for y in (mean, variance)]
    operands = scale.operand, bias.operand, *kept, count
    return x.then(normalization.BatchNormalization, *operands, bool(spatial), _TIME_CONSTANT, 0, epsilon)


def _standardised(x: ImportedTensor, axes: list[Axis], epsilon: float) -> ImportedTensor:
    centred = lib.Minus(x.operand, reductions.ReduceMean(x.operand, axes))
    variance = lib.Plus(reductions.ReduceMean(lib.Square(centred), axes), x.number(epsilon).operand)
    return x.with_operand(lib.ElementDivide(centred, lib.Sqrt(variance)))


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
) -> ImportedTensor:
    axes = [x.axis(i) for i in range(x.index(axis), x.rank)]
    y = pointwise(lib.ElementTimes, _standardised(x, axes, epsilon), scale)
    return y if bias is None else pointwise(lib.Plus, y, bias)


def _lrn(
    x: ImportedTensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> ImportedTensor:
    require(
        size % 2 and len(_spatial_lengths(x)) == 2, "an even size, or an image that is not two-dimensional,"
    )
    require(not 0 < x.lengths[0] < size, "a size above the number of channels")
    return x.then(normalization.LocalResponseNormalization, size // 2, bias, alpha, beta)


def _depth_to_space(x: ImportedTensor, blocksize: int, mode: str = "DCR") -> ImportedTensor:
    require(mode in ("DCR", "CRD"), f"mode={mode!r}")
    if mode == "CRD":
        apart = x.reshaped([x.lengths[0] // blocksize**2, blocksize**2, *_spatial_lengths(x)])
        x = transpose(apart, [*range(x.dynamic_rank), *(x.dynamic_rank + i for i in (1, 0, 2, 3))]).reshaped(
            x.lengths
        )
    return x.then(images.DepthToSpace, blocksize)


def _enlarged(x: ImportedTensor, factors: Any, mode: str) -> ImportedTensor:
    """Each cell repeated a whole number of times along each axis."""
    require(mode == "nearest", f"mode={mode!r}")
    counts = integers_of(factors)
    require(
        counts == constant_of(factors).tolist() and set(counts[: x.dynamic_rank]) <= {1},
        f"resizing by {constant_of(factors)}",
    )
    pairs = list(zip(x.lengths, counts[x.dynamic_rank :], strict=True))
    apart = x.reshaped(n for length, _ in pairs for n in (length, 1))
    return expand(apart, [n for _, count in pairs for n in (1, count)]).reshaped(map(prod, pairs))


def _resize(
    x: ImportedTensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> ImportedTensor:
    if x.context.opset < 11:
        return _enlarged(x, roi, mode)
    repeats = coordinate_transformation_mode, nearest_mode, keep_aspect_ratio_policy
    require(
        mode != "nearest"
        or repeats in (("asymmetric", "floor", "stretch"), ("half_pixel", "round_prefer_floor", "stretch")),
        f"resizing with {', '.join(repeats)}",
    )
    if sizes is not None:
        scales = [1] * x.dynamic_rank + [
            n / m for n, m in zip(constant_of(sizes)[x.dynamic_rank :], x.lengths, strict=True)
        ]
    return _enlarged(x, scales, mode)


def _of_any_image(rule: Rule) -> Rule:
    """Without a batch axis, a first axis of length 1 is set aside: CNTK's operations see only a sample."""

    @wraps(rule)
    def adapted(x: ImportedTensor, *operands: ImportedTensor, **attributes: Any) -> Any:
        if x.dynamic_rank or x.lengths[:1] != [1]:
            return rule(x, *operands, **attributes)
        y = rule(ImportedTensor(x.context, x.reshaped(x.lengths[1:]).operand, 1), *operands, **attributes)
        return x.with_operand(y.operand).reshaped([1, *y.lengths])

    return adapted


_OF_IMAGES: dict[str, Rule] = {
    "AveragePool": _pool(PoolingType.Average),
    "BatchNormalization": _batch_normalization,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DepthToSpace": _depth_to_space,
    "GlobalAveragePool": lambda x: x.then(reductions.ReduceMean, _spatial_axes(x)),
    "GlobalMaxPool": lambda x: x.then(reductions.ReduceMax, _spatial_axes(x)),
    "ImageScaler": lambda x, bias, scale=1.0: x.then(normalization.ImageScaler, scale, bias),
    "InstanceNormalization": _instance_normalization,
    "LRN": _lrn,
    "MaxPool": _pool(PoolingType.Max),
    "SpaceToDepth": lambda x, blocksize: x.then(images.SpaceToDepth, blocksize),
}
RULES: dict[str, Rule] = {
    **{name: _of_any_image(rule) for name, rule in _OF_IMAGES.items()},
    "LayerNormalization": _layer_normalization,
    "Resize": _resize,
    "Upsample": lambda x, scales, mode="nearest": _enlarged(x, scales, mode),
}
