"""The types that operations' attributes have in files, and the values of those that older files lack."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cntk_bridge.graph.nodes import Node
from cntk_bridge.values.axis import END_STATIC, OPERAND_SEQUENCE, Axis
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, ValueType, value_type
from cntk_bridge.values.random.streams import next_seed
from cntk_bridge.values.shape import NDShape

CUSTOM, SEED, OFFSET = "customAttributes", "rngSeed", "rngOffset"

# A name with brackets is a list of that type, and one with an operation in front is an exception.
_NAMES = {
    ValueType.Bool: """allowDuplicates autoPadding[] bidirectional ceilOutDim disableRegularization
        doVarianceScaling includePad oneHotOutputSparse OutputSparse reductionKeepDimensions
        sequenceUnpackSuppressMaskOutput sequential sharing[] spatial SquashInputs transpose useCuDNNEngine
        useStatsAcrossChannels""",
    ValueType.Int: """beginIndex beginIndexVec[] DelayConstraint endIndex endIndexVec[] inferInputRankToMap
        newDataType newSequenceAxisLengthAdditiveFactor sliceStrides sliceStridesVec[]""",
    ValueType.SizeT: """BlankTokenId blockSize depthRadius groups hiddenSize maxTempMemSizeInSamples
        newSequenceAxisLengthScalingFactor numClass numItems numLayers numSamples offset Crop.offset[]
        outputRank paddingFoot[] paddingHead[] paddingMode poolingType rngOffset rngSeed TokensToIgnore[]""",
    ValueType.Float: """Gemm.alpha Gemm.beta HardSigmoid.alpha HardSigmoid.beta DeletionPenalty
        InsertionPenalty SubstitutionPenalty""",
    ValueType.Double: """alpha beta bias blendTimeConstant dropoutRate epsilon fillValue gamma
        normalizationTimeConstant paddingConstantValue randomDistributionArgs[] sequenceUnpackPaddingValue
        spatialScale""",
    ValueType.String: "randomDistributionType recurrentOp reductionOpName sequenceAxis",
    ValueType.NDShape: """dilation kernelShape lowerPad newShape outputShape poolingWindowShape roiOutputShape
        strides unpoolingWindowShape upperPad""",
    ValueType.Axis: "axis axis1 axis2 axisVec[] beginAxis endAxis newDynamicAxes[] onehotAxis",
    ValueType.Dictionary: CUSTOM,
}
_TYPES = {
    name.removesuffix("[]"): (kind, name.endswith("[]"))
    for kind, names in _NAMES.items()
    for name in names.split()
}
# What gives a plain value its type in a file, and what makes a value from a file plain.
_TYPED: dict[ValueType, Any] = {
    ValueType.Bool: bool,
    ValueType.Int: int,
    ValueType.SizeT: SizeT,
    ValueType.Float: np.float32,
    ValueType.Double: float,
    ValueType.NDShape: NDShape,
}
_PLAIN: dict[ValueType, type] = {ValueType.SizeT: int, ValueType.Float: float}

_RANDOM = ("Dropout", "RandomSample", "RandomSampleInclusionFrequency")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "BatchNormalization": {"disableRegularization": False},
    "Convolution": {
        "dilation": NDShape([1]),
        "groups": 1,
        "outputShape": NDShape([0]),
        "sequential": False,
        "transpose": False,
    },
    "Pooling": {"ceilOutDim": False, "includePad": False},
    "ReduceElements": {"reductionKeepDimensions": True},
    "Reshape": {"beginAxis": Axis(0), "endAxis": END_STATIC},
    "ROIPooling": {"poolingType": 0, "spatialScale": 1 / 16},
    "Times": {"inferInputRankToMap": -1},
}


@lru_cache(maxsize=1024)
def _declared(op_name: str, key: str) -> tuple[ValueType, bool] | None:
    return _TYPES.get(f"{op_name}.{key}") or _TYPES.get(key)


def to_file(node: Node) -> CNTKDictionary:
    """A node's attributes with their types in a file, and a random operation's position in its stream."""
    op_name, typed = node.op_name, CNTKDictionary(node.attributes)
    if SEED in typed:
        typed[OFFSET] = stream_position(node)
    for key, value in typed.items():
        if (declared := _declared(op_name, key)) and (convert := _TYPED.get(declared[0])):
            typed[key] = [*map(convert, value)] if declared[1] else convert(value)
    return typed


def from_file(op_name: str, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes as plain values, once their types have been checked."""
    found = {**attributes}
    for key, value in attributes.items():
        if declared := _declared(op_name, key):
            kind, is_list = declared
            if not _fits(value, kind, is_list):
                raise ValueError(f"the attribute {key} of {op_name} is not a {kind.name}{' list' * is_list}")
            if convert := _PLAIN.get(kind):
                found[key] = [*map(convert, value)] if is_list else convert(value)
    return found


def _fits(value: Any, kind: ValueType, is_list: bool) -> bool:
    return (
        type(value) is list and {*map(value_type, value)} <= {kind} if is_list else value_type(value) is kind
    )


def completed(op_name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """With the attributes that the operation was given after the file was written."""
    if op_name == "Slice":
        axes = attributes.get("axisVec")
        return ({"sliceStrides": 1} if axes is None else {"sliceStridesVec": [1] * len(axes)}) | attributes
    if op_name == "ReduceElements" and attributes.get("axis", END_STATIC).IsSequenceAxis():
        attributes = attributes | {"axis": OPERAND_SEQUENCE}  # CNTK saves the axis that this stood for
    if attributes.get("reductionOpName") == "Plus":  # its name in early BrainScript
        attributes = attributes | {"reductionOpName": "Sum"}
    return _DEFAULTS.get(op_name, {}) | attributes


def seeded(op_name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """As in CNTK, a random operation that is older than saved seeds takes the next automatic one."""
    if op_name in _RANDOM and SEED not in attributes:
        return attributes | {SEED: next_seed(), OFFSET: 0}
    return attributes


def stream_position(node: Node) -> int:
    """How far a random operation has come in its stream."""
    if node.state is None:
        return int(node.attributes.get(OFFSET, 0))
    return min(int(np.asarray(node.state).item()), 2**64 - 1)


def set_stream_position(node: Node, position: int) -> None:
    node.attributes[OFFSET] = position
    if node.state is not None:
        node.state.SetValue(float(position))
