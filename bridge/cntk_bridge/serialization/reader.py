"""The graph that a CNTKv2 model's dictionary describes. Nothing in the dictionary is trusted."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from cntk_bridge.graph.build import COMBINE, leaf
from cntk_bridge.graph.nodes import (
    MAX_OUTPUTS,
    Block,
    Node,
    Signature,
    Var,
    VariableKind,
    own_copy,
    stored_signature,
)
from cntk_bridge.serialization import attributes, operations
from cntk_bridge.serialization.structure import check_leaf, complete
from cntk_bridge.serialization.writer import VERSIONS, Model
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.dictionary.types import entry
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

Item = TypeVar("Item")
Record = Mapping[str, Any]
_OUTPUT_UID = re.compile(r"(.*)_Output_(0|[1-9][0-9]?)", re.DOTALL)
_STATE_KEYS = {attributes.SEED: "rng_seed", attributes.OFFSET: "rng_offset"}
_COUNT_SINCE = 4  # the version at which BatchNormalization got its sixth operand


def read_model(model: Record, device: DeviceDescriptor) -> Model:
    if "Learners" in model:
        raise ValueError("it is a checkpoint's learner state; the model is the file without '.ckp'")
    name, uid = _identity(model, "CompositeFunction")
    return Model(_Reader(model, device).root, name, uid)


def items(record: Record, key: str, kind: type[Item]) -> list[Item]:
    found = entry(record, key, list)
    for x in found:
        if not isinstance(x, kind):
            raise ValueError(f"the entry '{key}' is not a list of {kind.__name__}")
    return found


def _identity(record: Record, kind: str) -> tuple[str, str]:
    """A record's name and uid, once its type and version are known to be readable."""
    if entry(record, "type", str) != kind:
        if record["type"] == "UserDefinedFunction":
            raise NotImplementedError("it has a user-defined function, whose code is not in the file")
        raise ValueError(f"it has a {record['type']!r} in the place of a {kind}")
    if entry(record, "version", int) > VERSIONS[kind]:
        raise NotImplementedError(f"its {kind} has version {record['version']}, which is newer than CNTK 2.7")
    return entry(record, "name", str) if "name" in record else "", entry(record, "uid", str)


class _Reader:
    """Makes all nodes before it connects any, so their order in the file does not matter."""

    def __init__(self, model: Record, device: DeviceDescriptor) -> None:
        self._device = device
        # Version 2 kept the random operations' seeds and positions apart from their attributes.
        self._states = entry(model, "state", dict) if "state" in model else {}
        # What has been checked. A list or a dictionary is known by its id, as equal ones are often shared.
        self._declared: dict[Hashable, tuple[VariableKind, Signature]] = {}
        self._settings: dict[tuple[str, int], dict[str, Any]] = {}
        records = items(model, "primitive_functions", dict)
        nodes = [*map(self._node, records)]
        variables = [*map(self._variable, items(model, "inputs", dict))]
        self._nodes, self._variables = {x.uid: x for x in nodes}, {x.uid: x for x in variables}
        if len(self._nodes) < len(nodes) or len(self._variables) < len(variables):
            raise ValueError("two of its functions or variables have the same uid")
        self._combines = {x for x, record in zip(nodes, records, strict=True) if record["op"] == COMBINE.code}
        for node, record in zip(nodes, records, strict=True):
            (self._fill_block if record["op"] == operations.BLOCK_CODE else self._fill)(node, record)
            if node in self._combines:
                node.outputs = node.inputs
            elif not node.outputs:
                node.add_output()
        self.root = self._root(model)
        complete(self.root)

    def _variable(self, record: Record) -> Var:
        name, uid = _identity(record, "Variable")
        kind, data_type = entry(record, "kind", int), entry(record, "data_type", int)
        shape, sparse = entry(record, "shape", NDShape), entry(record, "is_sparse", bool)
        key = kind, data_type, shape, sparse, id(entry(record, "dynamic_axis", list))
        if declared := self._declared.get(key):
            var = Var(declared[0], declared[1], name, uid)
        else:
            axes = tuple(items(record, "dynamic_axis", Axis))
            var = Var(VariableKind(kind), Signature(shape, DataType(data_type), axes, sparse), name, uid)
            check_leaf(var)
            self._declared[key] = var.kind, var.signature
        var.needs_gradient = entry(record, "needs_gradient", bool) and kind != VariableKind.Constant
        if var.stored:
            value = entry(record, "value", NDArrayView)
            if value.Shape != shape or value.DataType != data_type:
                raise ValueError(f"{var} has a {value.DataType.name} value of shape {value.Shape}")
            here = value.Device is self._device
            var.value = value if here else NDArrayView.over(Storage(value.flat, self._device), shape)
        return var

    def _node(self, record: Record) -> Node:
        """Without its inputs. A block has Combine for its operation until its contents are known."""
        name, uid = _identity(record, "PrimitiveFunction")
        code, given = entry(record, "op", int), entry(record, "attributes", dict)
        if code == operations.BLOCK_CODE:
            op_name = entry(record, "block_function_op_name", str)
            return Node(COMBINE, [], own_copy(attributes.from_file(op_name, given)), name, uid)
        op_name = operations.cntk_name(code)
        if (op := operations.registry().get(code)) is None:
            raise NotImplementedError(f"it uses the operation {op_name}, which is not supported")
        if (key := (op_name, id(given))) not in self._settings:
            self._settings[key] = attributes.completed(op_name, attributes.from_file(op_name, given))
        settings = self._settings[key]
        if uid in self._states:
            state = entry(self._states, uid, dict)
            stream = {key: entry(state, old, int) for key, old in _STATE_KEYS.items()}
            settings = settings | attributes.from_file(op_name, stream)
        return Node(op, [], own_copy(attributes.seeded(op_name, settings)), name, uid)

    def _root(self, composite: Record) -> Node:
        uid = entry(composite, "root", str)
        if uid not in self._nodes:
            raise ValueError(f"it has no function with the uid {uid!r}")
        return self._nodes[uid]

    def _find(self, record: Record, key: str) -> list[Var]:
        return [*map(self._resolve, items(record, key, str))]

    def _resolve(self, uid: str) -> Var:
        listed = self._variables.get(uid)
        if listed and listed.kind != VariableKind.Placeholder:
            return listed
        match = _OUTPUT_UID.fullmatch(uid)
        node = self._nodes.get(match[1]) if match else None
        if listed and node is None:
            return listed
        if not match or not node or node in self._combines or (index := int(match[2])) >= MAX_OUTPUTS:
            raise ValueError(f"it has no variable with the uid {uid!r}")
        while len(node.outputs) <= index:
            node.add_output()
        var = node.outputs[index]
        if listed:  # what inference starts from, if the output closes a recurrence
            var.signature = replace(listed.signature, sparse=False)
        return var

    def _fill(self, node: Node, record: Record) -> None:
        node.inputs += self._find(record, "inputs")
        if record["version"] < _COUNT_SINCE and node.op_name == "BatchNormalization":
            count = leaf(VariableKind.Constant, stored_signature(NDShape(), DataType.Float))
            count.value = NDArrayView(DataType.Float, (), self._device)
            node.inputs.append(count)
        operations.check_operand_count(record["op"], len(node.inputs))

    def _fill_block(self, node: Node, record: Record) -> None:
        """With its arguments only: `complete` puts the block's own parameters before them."""
        placeholders = self._find(record, "block_function_composite_arguments_map_keys")
        node.inputs += self._find(record, "block_function_composite_arguments_map_values")
        if len(placeholders) != len(node.inputs):
            raise ValueError(f"the block {node.uid!r} does not have one value for each of its arguments")
        root = self._root(entry(record, "block_function_composite", dict))
        node.op = Block(record["block_function_op_name"], root, placeholders)
