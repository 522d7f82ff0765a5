"""The types that operations' attributes have in files, and the values of those that older files lack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cntk_bridge.graph.nodes import Block, Node
from cntk_bridge.values.axis import END_STATIC, OPERAND_SEQUENCE, Axis
from cntk_bridge.values.dictionary.plain_values import plain
from cntk_bridge.values.dictionary.types import CNTKDictionary, DictionaryValue, SizeT, ValueType, value_type
from cntk_bridge.values.random.streams import next_seed
from cntk_bridge.values.shape import NDShape

CUSTOM = "customAttributes"
SEED = "rngSeed"
OFFSET = "rngOffset"

# The attributes that have each type. "name[]" is a list of that type. "Op.name" applies to one operation
# only, and takes precedence over "name".
ATTRIBUTE_TYPES = {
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
    ValueType.String: """customOp Length.length Positions.length ReshapeTo.lengths[] randomDistributionType
        recurrentOp reductionOpName sequenceAxis""",
    ValueType.NDShape: """dilation kernelShape lowerPad newShape outputShape poolingWindowShape roiOutputShape
        strides unpoolingWindowShape upperPad""",
    ValueType.Axis: "axis axis1 axis2 axisVec[] beginAxis endAxis newDynamicAxes[] onehotAxis",
    ValueType.Dictionary: CUSTOM,
}


class _Type(NamedTuple):
    element: ValueType
    is_list: bool

    def admits(self, value: Any) -> bool:
        if self.is_list:
            return isinstance(value, list | tuple) and all(value_type(x) is self.element for x in value)
        return value_type(value) is self.element

    def converted(self, value: Any, converters: Mapping[ValueType, Any]) -> Any:
        convert = converters.get(self.element)
        if convert is None:
            return value
        return [convert(x) for x in value] if self.is_list else convert(value)

    def __str__(self) -> str:
        return f"{self.element.name} list" if self.is_list else self.element.name


_TYPE_BY_NAME = {
    name.removesuffix("[]"): _Type(kind, is_list=name.endswith("[]"))
    for kind, names in ATTRIBUTE_TYPES.items()
    for name in names.split()
}
# Python has one int and one float, so these convert a node's values to the types of a file, and back.
_TO_FILE: dict[ValueType, Any] = {
    ValueType.Bool: bool,
    ValueType.Int: int,
    ValueType.SizeT: SizeT,
    ValueType.Float: np.float32,
    ValueType.Double: float,
    ValueType.NDShape: NDShape,
}
_FROM_FILE: dict[ValueType, type] = {ValueType.SizeT: int, ValueType.Float: float}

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


def _type_of(op_name: str, key: str) -> _Type | None:
    return _TYPE_BY_NAME.get(f"{op_name}.{key}") or _TYPE_BY_NAME.get(key)


def to_file(node: Node) -> CNTKDictionary:
    """A node's attributes with their types in a file, and a random operation's position in its stream."""
    typed = CNTKDictionary(node.attributes)
    if SEED in typed:
        typed[OFFSET] = stream_position(node)
    for key, value in typed.items():
        declared = _type_of(node.op_name, key)
        typed[key] = declared.converted(value, _TO_FILE) if declared else plain(value)
    return typed


def why_not_loadable(node: Node) -> str | None:
    """What must be added before a file can hold this node's attributes, if anything."""
    table = "ATTRIBUTE_TYPES in serialization/attributes.py"
    for key, value in node.attributes.items():
        declared = _type_of(node.op_name, key)
        if declared is None:
            # Nothing computes with a block's attributes, so they need no particular type.
            if not isinstance(node.op, Block) and not isinstance(value, DictionaryValue):
                return f"its attribute {key} has no type. Add {key} to {table}"
        elif not _survives(value, declared):
            return (
                f"its attribute {key} is {value!r}, where files have the type {declared}. "
                f"Add {node.op_name}.{key} to {table}"
            )
    return None


def _survives(value: Any, declared: _Type) -> bool:
    """Whether a value can be given this type without changing it other than by rounding."""
    try:
        typed = declared.converted(value, _TO_FILE)
        if not declared.admits(typed):
            return False
    except (TypeError, ValueError):
        return False
    is_whole = declared.element in (ValueType.Bool, ValueType.Int, ValueType.SizeT)
    return not is_whole or bool(typed == (list(value) if declared.is_list else value))


def from_file(op_name: str, attributes: Mapping[str, Any], is_block: bool = False) -> dict[str, Any]:
    """Attributes as plain values, once their types have been checked."""
    found = {}
    for key, value in attributes.items():
        declared = _type_of(op_name, key)
        if declared is None:
            # The box says that its type came from a file, so that it can be saved again as it was.
            found[key] = value if is_block else DictionaryValue(value)
        elif declared.admits(value):
            found[key] = declared.converted(value, _FROM_FILE)
        else:
            raise ValueError(f"the attribute {key} of {op_name} is not a {declared}")
    return found


def completed(op_name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """Add defaults for the attributes that CNTK gave the operation after the file was written."""
    if op_name == "Slice":
        axes = attributes.get("axisVec")
        strides = {"sliceStrides": 1} if axes is None else {"sliceStridesVec": [1] * len(axes)}
        return strides | attributes
    if op_name == "ReduceElements" and attributes.get("axis", END_STATIC).IsSequenceAxis():
        attributes = attributes | {"axis": OPERAND_SEQUENCE}  # CNTK saves the axis that this stood for
    if attributes.get("reductionOpName") == "Plus":  # its name in early BrainScript
        attributes = attributes | {"reductionOpName": "Sum"}
    return _DEFAULTS.get(op_name, {}) | attributes


def seeded(op_name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """As in CNTK, a random operation from a file without seeds takes the next automatic seed."""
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
