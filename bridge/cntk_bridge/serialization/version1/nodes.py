"""What each type of node has in a version 1 file, read as the attributes of a CNTKv2 operation.

The numbers that `version` is compared with are the revisions of the format that added a field.
"""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.ops.pooling import PoolingType
from cntk_bridge.serialization.attributes import OFFSET, SEED
from cntk_bridge.serialization.selections import SELECTION_AXIS
from cntk_bridge.serialization.version1.stream import BinaryReader
from cntk_bridge.values.axis import ALL, ALL_STATIC, BATCH, OPERAND_SEQUENCE, SEQUENCE, Axis
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType

_SPECIAL_AXES = {0: ALL_STATIC, -1: ALL, -2: OPERAND_SEQUENCE, -3: BATCH}
_POOLING_TYPES = {1: PoolingType.Max, 2: PoolingType.Average}
_CHANNELS_LAST = 1  # CNTK's CHW, as it names axes from the slowest to the fastest


@dataclass(eq=False)
class LegacyNode:
    """A node as the file has it. `settings` are its fields that are not attributes of its operation."""

    name: str
    kind: str
    dtype: DataType
    version: int
    attributes: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    value: NDArray[Any] | None = None
    inputs: list[LegacyNode] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return f"the {self.kind} node {self.name!r}"


def _axis(number: int) -> Axis:
    if number < min(_SPECIAL_AXES):
        raise ValueError(f"{number} is not the number of an axis")
    return _SPECIAL_AXES.get(number) or Axis(number - 1)


def _dynamic_axes(name: str) -> tuple[Axis, ...]:
    if name.startswith("__noSequenceAxis"):
        return (BATCH,)
    return SEQUENCE if name.startswith("*") else Axis(name), BATCH


def _input(node: LegacyNode, stream: BinaryReader) -> None:
    rows, _ = stream.numbers("QQ")
    shape = stream.shape(may_be_image=True)
    if rows not in (0, math.prod(shape)):
        shape = NDShape([min(rows, sys.maxsize)])
    axis_count = stream.number("I") if node.version >= 8 else 0
    if axis_count > 1:
        raise ValueError(f"{node} has {axis_count} sequence axes")
    axes = _dynamic_axes(stream.string() if axis_count else "")
    node.settings.update(shape=shape, axes=axes, learns=node.version >= 10 and stream.number("f") != 0)


def _parameter(node: LegacyNode, stream: BinaryReader) -> None:
    if node.version >= 3:
        learns = stream.number("f") != 0
        shape = tuple(stream.shape())
    else:
        learns, rows, columns = stream.numbers("?QQ")
        if rows:
            shape = rows, columns
        else:
            shape = *stream.shape(may_be_image=True), *([columns] if columns > 1 else [])
    node.value = stream.matrix(node.dtype)
    if math.prod(shape) != node.value.size or not node.value.size:
        raise ValueError(f"{node} has {node.value.size} elements for the shape {list(shape)}")
    node.settings.update(shape=NDShape(shape), learns=learns)


def _precomputed(node: LegacyNode, stream: BinaryReader) -> None:
    if not stream.number("?"):
        raise ValueError(f"{node} was saved before it was computed from the training data")
    node.value = stream.matrix(node.dtype)


def _delay(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes["offset"] = stream.number("i")
    node.settings["shape"] = stream.shape() if node.version >= 4 else NDShape(stream.numbers("qq")[:1])
    code = "f" if node.dtype == DataType.Float else "d"
    node.settings["initial"] = stream.number(code) if node.version >= 2 else 0.1


def _times(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes["outputRank"] = stream.number("Q") if node.version >= 3 else 1
    kept = stream.number("i") if node.version >= 12 else -1
    if node.kind == "Times":
        node.attributes["inferInputRankToMap"] = kept


def _transpose(node: LegacyNode, stream: BinaryReader) -> None:
    first, second = stream.numbers("ii") if node.version >= 3 else (1, 2)
    if node.version >= 25 and first == second == 0:
        node.attributes["axisVec"] = [*map(Axis, stream.vector(np.int64))]
    else:
        node.attributes.update(axis1=_axis(first), axis2=_axis(second))


def _reshape(node: LegacyNode, stream: BinaryReader) -> None:
    node.settings.update(begin=stream.number("i"), end=stream.number("i"), shape=stream.shape())


def _slice(node: LegacyNode, stream: BinaryReader) -> None:
    ranges = []
    for _ in range(stream.number("I") if node.version >= 22 else 1):
        # Only the lower halves of these two 64-bit numbers count.
        begin, length = stream.numbers("i4xi4x")
        axis = _axis(stream.number("i") if node.version >= 3 else 1)
        end = max(min(begin + length, 2**31 - 1), -(2**31))
        ranges.append((axis, begin, end, stream.number("i") if node.version >= 27 else 1))
    names = "axis", "beginIndex", "endIndex", "sliceStrides"
    for name, values in zip(names, zip(*ranges, strict=True), strict=False):
        node.attributes.update({name: values[0]} if len(ranges) == 1 else {f"{name}Vec": list(values)})


def _stack(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes["axis"] = _axis(stream.number("i") if node.version >= 3 else 1)


def _reduction(node: LegacyNode, stream: BinaryReader) -> None:
    axes = [*map(_axis, stream.vector(np.int32, "I") if node.version >= 27 else stream.numbers("i"))]
    node.attributes.update({"axis": axes[0]} if axes == [OPERAND_SEQUENCE] else {"axisVec": axes})
    node.attributes["reductionOpName"] = stream.string()
    node.settings["drops"] = node.version >= 24 and not stream.number("?") and all(x.IsStatic for x in axes)


def _column_sums(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes.update(axis=Axis(0), reductionOpName="Sum")


def _where(node: LegacyNode, stream: BinaryReader) -> None:
    name = stream.string() if node.version >= 11 else SELECTION_AXIS.Name
    node.attributes["newDynamicAxes"] = list(_dynamic_axes(name))


def _random_stream(node: LegacyNode, stream: BinaryReader) -> None:
    if node.version >= 16:
        # Version 16 has a C long, which on Windows is short: then what follows the node comes early.
        short = node.version == 16 and any(stream.is_next(x, 12) for x in ("float", "double", "ENodeList"))
        node.attributes[SEED], node.attributes[OFFSET] = stream.numbers("IQ" if short else "QQ")
    else:  # the file has no seed, and any that differs from other nodes' will do
        node.attributes.update({SEED: zlib.crc32(node.name.encode()), OFFSET: 0})


def _dropout(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes["dropoutRate"] = 0.0  # the rate belonged to the training configuration
    _random_stream(node, stream)


def _sampling(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes.update(allowDuplicates=stream.number("?"), numSamples=stream.number("Q"))
    _random_stream(node, stream)


def _check_layout(node: LegacyNode, layout: int) -> None:
    if layout != _CHANNELS_LAST:
        raise NotImplementedError(f"{node} has the image layout HWC, which CNTK 2's API cannot run either")


def _pooling_type(node: LegacyNode, number: int) -> int:
    if number not in _POOLING_TYPES:
        raise ValueError(f"{node} has the unknown pooling type {number}")
    return int(_POOLING_TYPES[number])


def _windows(node: LegacyNode, stream: BinaryReader) -> dict[str, Any]:
    """Read the fields of convolution, pooling and unpooling. Return those that only some of them use."""
    window, _, strides, sharing = stream.shape(), stream.shape(), stream.shape(), stream.flags()
    node.settings["window"] = window
    node.attributes.update(
        strides=strides, autoPadding=stream.flags(), lowerPad=stream.shape(), upperPad=stream.shape()
    )
    pooling, layout, memory = stream.numbers("iiQ")
    _check_layout(node, layout)
    return {
        "sharing": sharing,
        "poolingType": pooling,
        "maxTempMemSizeInSamples": memory,
        "transpose": node.version >= 9 and stream.number("?"),
        "outputShape": stream.shape() if node.version >= 20 else NDShape([0]),
        "ceilOutDim": node.version >= 21 and stream.number("?"),
        "includePad": node.version >= 23 and stream.number("?"),
    }


def _image_windows(node: LegacyNode, window: list[int], strides: list[int], padded: bool) -> None:
    """Set the window of one of the older, two-dimensional convolution and pooling nodes."""
    if min(*window, *strides) < 1:
        raise ValueError(f"{node} has the window {window} and the strides {strides}")
    none = NDShape([0])
    node.settings["window"] = NDShape(window)
    node.attributes.update(strides=NDShape(strides), autoPadding=[padded], lowerPad=none, upperPad=none)


def _convolution(node: LegacyNode, stream: BinaryReader) -> None:
    if node.version < 5:
        width, height, *strides, _, layout, padded, memory = stream.numbers("qqqqII?Q")
        _check_layout(node, layout)
        _image_windows(node, [width, height], strides, padded)
        node.attributes.update(sharing=[True], maxTempMemSizeInSamples=memory)
        return
    found = _windows(node, stream)
    node.attributes |= {
        x: found[x] for x in ("sharing", "maxTempMemSizeInSamples", "transpose", "outputShape")
    }
    if stream.number("?"):  # made by the older node, whose window and strides leave out the channels
        node.settings["window"] = node.settings["window"][:2]
        node.attributes["strides"] = node.attributes["strides"][:2]
    if node.version >= 18 and max(dilation := stream.shape(), default=1) > 1:
        node.attributes["dilation"] = dilation


def _pooling(node: LegacyNode, stream: BinaryReader) -> None:
    found = _windows(node, stream)
    node.attributes |= {x: found[x] for x in ("ceilOutDim", "includePad")}
    node.attributes["poolingType"] = _pooling_type(node, found["poolingType"])


def _unpooling(node: LegacyNode, stream: BinaryReader) -> None:
    _windows(node, stream)
    node.attributes["poolingType"] = int(PoolingType.Max)


def _image_pooling(kind: PoolingType, node: LegacyNode, stream: BinaryReader) -> None:
    width, layout, height, *strides = stream.numbers("IIqqq")
    _check_layout(node, layout)
    _image_windows(node, [width, height], strides, False)
    node.attributes["poolingType"] = int(kind)


def _roi_pooling(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes["roiOutputShape"] = stream.shape()
    if node.version >= 26:
        kind, scale = stream.numbers("id")
        node.attributes.update(poolingType=_pooling_type(node, kind), spatialScale=scale)


def _crop(node: LegacyNode, stream: BinaryReader) -> None:
    offsets = stream.numbers("dd")
    if all(0 <= x < 2**31 for x in offsets):  # those that are left to be worked out are the largest double
        node.attributes["offset"] = [round(x) for x in offsets]


def _batch_normalization(node: LegacyNode, stream: BinaryReader) -> None:
    layout = _CHANNELS_LAST
    count = 0
    blend = epsilon = 0.0
    own_engine = True
    if node.version >= 6:
        spatial, time_constant, blend, layout = stream.numbers("?ddi")
        count = int(not stream.number("?")) if node.version == 19 else stream.number("Q")
        epsilon, own_engine = stream.numbers("d?")
    else:  # the node had revisions of its own
        revision, _, _, spatial, time_constant = stream.numbers("ii??d")
        if revision < 0x10004:  # then that was a factor for each minibatch, which CNTK 2 ignores
            time_constant = 0.0
        if revision >= 0x10002:
            layout, _ = stream.numbers("iQ")
        if revision >= 0x10003:
            epsilon, own_engine = stream.numbers("d?")
    if spatial:
        _check_layout(node, layout)
    node.attributes.update(
        spatial=spatial,
        normalizationTimeConstant=time_constant,
        blendTimeConstant=blend,
        epsilon=epsilon,
        useCuDNNEngine=not own_engine,
    )
    node.settings["count"] = count if node.version >= 19 else 0


def _rnn_stack(node: LegacyNode, stream: BinaryReader) -> None:
    bidirectional, layers, size = stream.numbers("QQQ")
    cell = stream.string()
    if node.version < 14:
        cell = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}.get(cell, cell)
    elif stream.number("i") != -1:
        raise NotImplementedError(f"{node} runs along a static axis, which CNTK 2's API cannot do either")
    node.attributes.update(
        bidirectional=bool(bidirectional), numLayers=layers, hiddenSize=size, recurrentOp=cell
    )


def _edit_distance(node: LegacyNode, stream: BinaryReader) -> None:
    names = "SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty", "SquashInputs"
    node.attributes.update(zip(names, stream.numbers("fff?"), strict=True))
    node.attributes["TokensToIgnore"] = stream.vector(np.uint64)


def _ctc(node: LegacyNode, stream: BinaryReader) -> None:
    node.attributes.update(DelayConstraint=stream.number("i"), BlankTokenId=stream.number("Q"))


def _environment(node: LegacyNode, stream: BinaryReader) -> None:
    stream.string()


def _nothing(node: LegacyNode, stream: BinaryReader) -> None:
    pass


_Reader = Callable[[LegacyNode, BinaryReader], None]
_SAME_NAME = """
    Abs Acos Asin Asinh Atan Atanh ClassificationError Clip CosDistance CosDistanceWithNegativeSamples Cosh
    CrossEntropyWithSoftmax DynamicAxis ElementTimes Equal Exp Floor GatherPacked Greater GreaterEqual Hardmax
    LabelsToGraph LambdaRank Less LessEqual Log LogPlus LogSoftmax Logistic Minus Negate NotEqual PackedIndex
    Pass PerDimMeanVarNormalization Plus Pow Reciprocal ReconcileDynamicAxis ScatterPacked Sigmoid Sin Sinh
    Softmax Sqrt StableSigmoid StopGradient StraightThrough Tan Tanh
"""
# For each type of node in a file, what it is in CNTK 2, and what reads the rest of it.
_TYPES: dict[str, tuple[str, _Reader]] = {name: (name, _nothing) for name in _SAME_NAME.split()} | {
    "AveragePooling": ("Pooling", partial(_image_pooling, PoolingType.Average)),
    "BatchNormalization": ("BatchNormalization", _batch_normalization),
    "ColumnElementTimes": ("ElementTimes", _nothing),
    "Convolution": ("Convolution", _convolution),
    "Cosine": ("Cos", _nothing),
    "Crop": ("Crop", _crop),
    "Delay": ("PastValue", _delay),
    "DiagTimes": ("ElementTimes", _nothing),
    "Dropout": ("Dropout", _dropout),
    "EditDistanceError": ("EditDistanceError", _edit_distance),
    "EnvironmentInput": ("EnvironmentInput", _environment),
    "ErrorPrediction": ("ClassificationError", _nothing),
    "ExponentialLinearUnit": ("ELU", _nothing),
    "ForwardBackward": ("ForwardBackward", _ctc),
    "FutureValue": ("FutureValue", _delay),
    "If": ("Select", _nothing),
    "InputValue": ("InputValue", _input),
    "InvStdDev": ("Precomputed", _precomputed),
    "LearnableParameter": ("LearnableParameter", _parameter),
    "MaxPooling": ("Pooling", partial(_image_pooling, PoolingType.Max)),
    "MaxUnpooling": ("Unpooling", _unpooling),
    "Mean": ("Precomputed", _precomputed),
    "NDCG1Eval": ("NDCG", _nothing),
    "OptimizedRNNStack": ("OptimizedRNNStack", _rnn_stack),
    "PastValue": ("PastValue", _delay),
    "PerDimMeanVarNormalizationNode": ("PerDimMeanVarNormalization", _nothing),
    "Pooling": ("Pooling", _pooling),
    "RNN": ("OptimizedRNNStack", _rnn_stack),
    "ROIPooling": ("ROIPooling", _roi_pooling),
    "RandomSample": ("RandomSample", _sampling),
    "RandomSampleInclusionFrequency": ("RandomSampleInclusionFrequency", _sampling),
    "ReconcileMBLayout": ("ReconcileDynamicAxis", _nothing),
    "RectifiedLinear": ("ReLU", _nothing),
    "ReduceElements": ("ReduceElements", _reduction),
    "Reshape": ("Reshape", _reshape),
    "RowElementTimes": ("ElementTimes", _nothing),
    "RowSlice": ("Slice", _slice),
    "RowStack": ("Splice", _stack),
    "Scale": ("ElementTimes", _nothing),
    "Slice": ("Slice", _slice),
    "SparseInputValue": ("SparseInputValue", _input),
    "SquareError": ("SquaredError", _nothing),
    "SumColumnElements": ("ReduceElements", _column_sums),
    "SumElements": ("SumAll", _nothing),
    "Times": ("Times", _times),
    "Transpose": ("TransposeAxes", _transpose),
    "TransposeDimensions": ("TransposeAxes", _transpose),
    "TransposeTimes": ("TransposeTimes", _times),
    "Where": ("Where", _where),
}


def read_node(stream: BinaryReader, dtype: DataType, version: int) -> LegacyNode:
    kind, name = stream.string(), stream.string()
    if kind not in _TYPES:
        raise NotImplementedError(f"its node {name[:200]!r} is a {kind[:200]!r}, which is not supported")
    kind, read_rest = _TYPES[kind]
    node = LegacyNode(name, kind, dtype, version)
    read_rest(node, stream)
    return node
