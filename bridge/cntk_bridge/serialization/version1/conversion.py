"""A version 1 network as the graph that CNTK 2 makes of it."""

from __future__ import annotations

import io
import itertools
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.dag import components, postorder
from cntk_bridge.graph.build import COMBINE, infer, infer_nodes, leaf, make_block, make_node, node_uid
from cntk_bridge.graph.nodes import Node, Signature, Var, VariableKind, new_uid, stored_signature
from cntk_bridge.serialization import attributes, operations
from cntk_bridge.serialization.structure import check_leaf, complete, inferring
from cntk_bridge.serialization.version1.network import read_outputs
from cntk_bridge.serialization.version1.nodes import LegacyNode
from cntk_bridge.serialization.version1.stream import BinaryReader
from cntk_bridge.serialization.writer import Model
from cntk_bridge.values.axis import UNKNOWN_AXES
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.shape import INFERRED, NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, dtype_name
from cntk_bridge.values.view import NDArrayView

# How CNTK 2 names a node when it saves in this format.
_UID_AND_NAME = re.compile("__v2libuid__(.+?)__v2libname__(.*)", re.DOTALL)
_DELAYS = ("PastValue", "FutureValue")
# The operations whose operands version 1 has in another order. Losses, for example, had their labels first.
_SWAPPED = "ClassificationError CrossEntropyWithSoftmax GatherPacked LambdaRank Logistic NDCG"
_ORDERS = dict.fromkeys(_SWAPPED.split(), (1, 0)) | {"ScatterPacked": (2, 1, 0), "Clip": (2, 0, 1)}
_WINDOWS = {"Pooling": "poolingWindowShape", "Unpooling": "unpoolingWindowShape"}
_LEAST_SQUARE = 1e-30  # CNTK inverts nothing smaller


def read_legacy_model(file: io.BufferedIOBase, device: DeviceDescriptor) -> Model:
    outputs = read_outputs(BinaryReader(file))
    if not outputs:
        raise ValueError("it has no operations")
    with inferring():
        variables = _Converter(outputs, device).variables
    root = make_node(COMBINE, [variables[x] for x in outputs], {}, "")
    complete(root)
    return Model(root, "", new_uid("CompositeFunction"))


def _identity(node: LegacyNode) -> tuple[str, str]:
    """Its name, and its uid if the file has one."""
    match = _UID_AND_NAME.fullmatch(node.name)
    return (match[2], match[1]) if match else (node.name, "")


def _undelayed(node: LegacyNode) -> list[LegacyNode]:
    return node.inputs[1:] if node.kind in _DELAYS else node.inputs


def _filled(given: Sequence[Any], repeated: int, defaults: Sequence[Any]) -> list[Any]:
    """An entry for each axis: the last is repeated over the window's axes, and the rest are defaults."""
    found = list(given)
    while found and len(found) < repeated:
        found.append(found[-1])
    return [*found, *defaults[len(found) :]]


class _Converter:
    """Shapes are inferred as nodes are made, because some operations depend on those of their operands."""

    def __init__(self, outputs: list[LegacyNode], device: DeviceDescriptor) -> None:
        self._device = device
        self.variables: dict[LegacyNode, Var] = {}
        self._variances: set[Var] = set()  # those already converted from inverse standard deviations
        inputs = operator.attrgetter("inputs")
        nodes = postorder(outputs, inputs)
        self._uses: dict[LegacyNode, set[str]] = defaultdict(set)
        for node in nodes:
            for operand in node.inputs:
                self._uses[operand].add(node.kind)
        for group in components(nodes, inputs):
            if len(group) > 1 or group[0] in group[0].inputs:
                self._convert_loop(group)
            else:
                self.variables[group[0]] = self._convert(group[0])

    def _convert_loop(self, group: list[LegacyNode]) -> None:
        """Each delay starts from a placeholder of the shape that the file gives it."""
        inside = set(group)
        open_ends = []
        for node in postorder(group, lambda node: [x for x in _undelayed(node) if x in inside]):
            if node.kind in _DELAYS and node.inputs[0] not in self.variables:
                signature = Signature(node.settings["shape"], node.dtype, UNKNOWN_AXES)
                operands = [leaf(VariableKind.Placeholder, signature), *self._operands(node.inputs[1:])]
                self.variables[node] = self._delay(node, operands)
                open_ends.append(node)
            else:
                self.variables[node] = self._convert(node)
        for node in open_ends:
            self._owner(node).inputs[0] = self.variables[node.inputs[0]]
        ordered = postorder(group, lambda node: [x for x in node.inputs if x in inside])
        infer_nodes([*map(self._owner, ordered)])

    def _owner(self, node: LegacyNode) -> Node:
        if (owner := self.variables[node].owner) is None:
            raise ValueError(f"{node} cannot be part of a loop")
        return owner

    def _operands(self, nodes: list[LegacyNode]) -> list[Var]:
        for node in nodes:
            if node not in self.variables:
                raise ValueError(f"{node} depends on itself without a PastValue or FutureValue between")
        return [self.variables[node] for node in nodes]

    def _convert(self, node: LegacyNode) -> Var:
        operands = self._operands(node.inputs)
        order = _ORDERS.get(node.kind, ())
        if len(operands) >= len(order):
            operands[: len(order)] = [operands[i] for i in order]
        convert, counts = _CONVERTERS.get(node.kind, (_Converter._operation, None))
        if counts and len(operands) not in counts:
            raise ValueError(f"{node} cannot take {len(operands)} operands")
        return convert(self, node, operands)

    def _operation(self, node: LegacyNode, operands: list[Var]) -> Var:
        op = operations.named(node.kind)
        name, uid = _identity(node)
        operations.check_operand_count(op.code, len(operands))
        settings = attributes.completed(op.name, node.attributes)
        made = Node(op, operands, settings, name, uid or node_uid(op))
        infer(made)
        return made.outputs[0]

    def _leaf(self, node: LegacyNode, kind: VariableKind, signature: Signature, learns: bool) -> Var:
        name, uid = _identity(node)
        var = Var(kind, signature, name, uid or new_uid(kind.name), learns)
        check_leaf(var)
        return var

    def _input(self, node: LegacyNode, operands: list[Var]) -> Var:
        given = node.settings
        sparse = node.kind == "SparseInputValue"
        signature = Signature(given["shape"], node.dtype, given["axes"], sparse)
        return self._leaf(node, VariableKind.Input, signature, given["learns"])

    def _stored(self, node: LegacyNode, operands: list[Var]) -> Var:
        """Precomputed statistics have the shape of the operand that they were computed from."""
        shape = operands[0].signature.shape if operands else node.settings["shape"]
        if node.value is None or node.value.size != prod(shape) or shape.HasUnboundDimension:
            raise ValueError(f"{node} does not have a value for each element of {shape}")
        learns = node.settings.get("learns", False)
        kind = VariableKind.Parameter if learns else VariableKind.Constant
        var = self._leaf(node, kind, stored_signature(shape, node.dtype), learns)
        var.value = self._view(node.value, shape)
        return var

    def _view(self, elements: NDArray[Any], shape: NDShape) -> NDArrayView:
        return NDArrayView.over(Storage(elements, self._device), shape)

    def _number(self, number: float, shape: NDShape, dtype: DataType, name: str = "") -> Var:
        return _constant(self._view(np.full(1, number, dtype_name(dtype)), shape), name)

    def _refuse(self, node: LegacyNode, operands: list[Var]) -> Var:
        raise NotImplementedError(f"it computes with {node}, which is not supported")

    def _delay(self, node: LegacyNode, operands: list[Var]) -> Var:
        if len(operands) == 1:
            operands.append(self._number(node.settings["initial"], NDShape(), node.dtype))
        return self._operation(node, operands)

    def _reshaped(self, node: LegacyNode, position: int, shape: Sequence[int]) -> Var:
        """An operand in another shape. Weights are reshaped in place, unless other kinds of node use them."""
        operand = node.inputs[position]
        wanted = NDShape(shape)
        var = self.variables[operand]
        if var.signature.shape == wanted:
            return var
        if not var.stored or self._uses[operand] != {node.kind}:
            return _applied("Reshape", var, newShape=wanted).outputs[0]
        var.value = var.stored_value().AsShape(wanted)
        var.signature = stored_signature(wanted, var.signature.dtype)
        return var

    def _times(self, node: LegacyNode, operands: list[Var]) -> Var:
        left, right = (var.signature.shape for var in operands)
        if not left or not right:
            node.kind = "ElementTimes"
            node.attributes = {}
        elif len(left) == 2 and node.attributes["outputRank"] == 1 and left[1] != right[0]:
            # A matrix could stand for weights with several axes of the right operand.
            sizes = [*itertools.accumulate(right, operator.mul)]
            if left[1] in sizes:
                operands[0] = self._reshaped(node, 0, [left[0], *right[: sizes.index(left[1]) + 1]])
        return self._operation(node, operands)

    def _reshape(self, node: LegacyNode, operands: list[Var]) -> Var:
        shape = operands[0].signature.shape
        given = node.settings
        before = shape[: max(given["begin"] - 1, 0)]
        after = shape[given["end"] - 1 :] if given["end"] > 0 else ()
        node.attributes["newShape"] = NDShape([*before, *(n or INFERRED for n in given["shape"]), *after])
        return self._operation(node, operands)

    def _reduction(self, node: LegacyNode, operands: list[Var]) -> Var:
        # CNTK 2 keeps the reduced axes whatever the file says, which is harmless only for a last result.
        drops = node.settings.get("drops") and self._uses[node]
        node.attributes["reductionKeepDimensions"] = not drops
        return self._operation(node, operands)

    def _fill_windows(self, node: LegacyNode, beyond: Sequence[int]) -> NDShape:
        """Extend the window's attributes to every axis, and return the window.

        `beyond` has its lengths and its strides on the axes that the file leaves out.
        """
        window = node.settings["window"]
        rank = len(beyond)
        given = node.attributes
        given["strides"] = NDShape(_filled(given["strides"], len(window), beyond))
        for name in ("lowerPad", "upperPad"):
            given[name] = NDShape(_filled(given[name], len(window), [0] * rank))
        for name, default in (("autoPadding", False), ("sharing", True)):
            if name in given:
                given[name] = _filled(given[name], len(window), [default] * rank)
        return NDShape(_filled(window, 0, beyond))

    def _convolution(self, node: LegacyNode, operands: list[Var]) -> Var:
        weights, image = (var.signature.shape for var in operands)
        window = self._fill_windows(node, image)
        if len(weights) == 2:  # the kernels' elements are in order, whatever the matrix's shape suggests
            output_channels, left_over = divmod(prod(weights), prod(window))
            if left_over:
                raise ValueError(f"the weights {weights} of {node} are not a number of kernels of {window}")
            operands[0] = self._reshaped(node, 0, [*window, output_channels])
        return self._operation(node, operands)

    def _pooling(self, node: LegacyNode, operands: list[Var]) -> Var:
        node.attributes[_WINDOWS[node.kind]] = self._fill_windows(
            node, [1] * len(operands[0].signature.shape)
        )
        return self._operation(node, operands)

    def _crop(self, node: LegacyNode, operands: list[Var]) -> Var:
        if len(operands) > 2:  # the offsets follow from the further two
            node.attributes.pop("offset", None)
        return self._operation(node, operands)

    def _batch_normalization(self, node: LegacyNode, operands: list[Var]) -> Var:
        if len(operands) == 5:
            name = f"{_identity(node)[0]}.run_sample_count"
            operands.append(self._number(node.settings["count"], NDShape([1]), node.dtype, name))
        if node.version < 13 and (running := operands[4]).stored and running not in self._variances:
            self._variances.add(running)
            # CNTK adds epsilon here, where undoing 1 / sqrt(variance + epsilon) would subtract it.
            values = running.stored_value().host
            with np.errstate(all="ignore"):
                variances = 1 / np.maximum(values * values, _LEAST_SQUARE) + node.attributes["epsilon"]
            running.value = self._view(variances, running.signature.shape)
        node.attributes["useCuDNNEngine"] &= self._device is not CPU
        return self._operation(node, operands)

    def _rnn_stack(self, node: LegacyNode, operands: list[Var]) -> Var:
        return self._operation(node, operands[::-1] if node.version >= 14 else operands)

    def _standardization(self, node: LegacyNode, operands: list[Var]) -> Var:
        x, *statistics = operands
        shape = x.signature.shape
        name, uid = _identity(node)
        for i, var in enumerate(statistics):
            if var.kind == VariableKind.Constant:
                # A column could stand for the channels of an image of one pixel.
                is_column = shape[:-1] == (1, 1) and var.signature.shape == (shape[-1], 1)
                statistics[i] = _constant(
                    var.stored_value().AsShape(shape if is_column else var.signature.shape)
                )

        def formula(x: Var, mean: Var, inverse: Var) -> Node:
            return _applied("ElementTimes", *_applied("Minus", x, mean).outputs, inverse)

        # CNTK 2 loses a name from BrainScript here.
        return make_block(
            "PerDimMeanVarianceNormalize", [x, *statistics], formula, name if uid else ""
        ).outputs[0]


def _constant(value: NDArrayView, name: str = "") -> Var:
    var = leaf(VariableKind.Constant, stored_signature(value.Shape, value.DataType), name)
    var.value = value
    return var


def _applied(op_name: str, *operands: Var, **settings: Any) -> Node:
    return make_node(operations.named(op_name), operands, settings, "")


# The nodes that are not simply an operation, each with the numbers of operands that it can have.
_CONVERTERS: dict[str, tuple[Callable[[_Converter, LegacyNode, list[Var]], Var], tuple[int, ...] | None]] = {
    "BatchNormalization": (_Converter._batch_normalization, (5, 6)),
    "Convolution": (_Converter._convolution, (2,)),
    "Crop": (_Converter._crop, None),
    "DynamicAxis": (_Converter._refuse, None),
    "EnvironmentInput": (_Converter._refuse, None),
    "FutureValue": (_Converter._delay, None),
    "InputValue": (_Converter._input, (0,)),
    "LearnableParameter": (_Converter._stored, (0,)),
    "OptimizedRNNStack": (_Converter._rnn_stack, None),
    "PastValue": (_Converter._delay, None),
    "PerDimMeanVarNormalization": (_Converter._standardization, (3,)),
    "Pooling": (_Converter._pooling, (1,)),
    "Precomputed": (_Converter._stored, (1,)),
    "ReduceElements": (_Converter._reduction, None),
    "Reshape": (_Converter._reshape, (1,)),
    "SparseInputValue": (_Converter._input, (0,)),
    "Times": (_Converter._times, (2,)),
    "Unpooling": (_Converter._pooling, (2,)),
}
