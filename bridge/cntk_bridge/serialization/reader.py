"""Builds the graph that a CNTKv2 model's dictionary describes. Nothing in the dictionary is trusted."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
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
from cntk_bridge.ops.user_function import UserOp
from cntk_bridge.serialization import attributes, operations, user_functions
from cntk_bridge.serialization.structure import check_leaf, complete
from cntk_bridge.serialization.writer import VERSIONS, Model, all_nodes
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
_RUNNING_COUNT_VERSION = 4  # in which BatchNormalization got its sixth operand


def read_model(model: Record, device: DeviceDescriptor, like: Node | None = None) -> Model:
    """`like` is a graph that the model should equal. Its user functions stand for those in the file."""
    if "Learners" in model:
        raise ValueError("it is a checkpoint's learner state; the model is the file without '.ckp'")
    name, uid = _identity(model, "CompositeFunction")
    known = [node.op for node in all_nodes(like) if isinstance(node.op, UserOp)] if like else []
    return Model(_Reader(model, device, known).root, name, uid)


def items(record: Record, key: str, kind: type[Item]) -> list[Item]:
    """The list under a key, every item of which must be of this class."""
    found = entry(record, key, list)
    for x in found:
        if not isinstance(x, kind):
            raise ValueError(f"the entry '{key}' is not a list of {kind.__name__}")
    return found


def _identity(record: Record, kind: str) -> tuple[str, str]:
    """A record's name and uid, once its type and version are known to be readable."""
    if entry(record, "type", str) != kind:
        raise ValueError(f"it has a {record['type']!r} in the place of a {kind}")
    if entry(record, "version", int) > VERSIONS[kind]:
        raise NotImplementedError(f"its {kind} has version {record['version']}, which is newer than CNTK 2.7")
    return entry(record, "name", str) if "name" in record else "", entry(record, "uid", str)


class _Reader:
    """Makes all nodes before it connects any, so their order in the file does not matter."""

    def __init__(self, model: Record, device: DeviceDescriptor, user_ops: Sequence[UserOp]) -> None:
        self._device = device
        self._user_ops = user_ops
        # Version 2 kept the random operations' seeds and positions apart from their attributes.
        self._states = entry(model, "state", dict) if "state" in model else {}
        records = items(model, "primitive_functions", dict)
        nodes = [self._node(record) for record in records]
        variables = [self._variable(record) for record in items(model, "inputs", dict)]
        self._nodes = {node.uid: node for node in nodes}
        self._variables = {var.uid: var for var in variables}
        if len(self._nodes) < len(nodes) or len(self._variables) < len(variables):
            raise ValueError("two of its functions or variables have the same uid")
        self._combines = {
            x
            for x, record in zip(nodes, records, strict=True)
            if x.op is COMBINE and record["op"] == COMBINE.code
        }
        for node, record in zip(nodes, records, strict=True):
            if isinstance(node.op, UserOp):
                node.inputs += self._find(record, "inputs")
                if not node.inputs:
                    raise ValueError(f"the user function {node} has no input")
            elif record["op"] == operations.BLOCK_CODE:
                self._connect_block(node, record)
            else:
                self._connect(node, record)
            if node in self._combines:
                node.outputs = node.inputs
            elif not node.outputs:
                node.add_output()
        self.root = self._root(model)
        complete(self.root)

    def _variable(self, record: Record) -> Var:
        name, uid = _identity(record, "Variable")
        kind = entry(record, "kind", int)
        data_type = entry(record, "data_type", int)
        shape = entry(record, "shape", NDShape)
        sparse = entry(record, "is_sparse", bool)
        axes = tuple(items(record, "dynamic_axis", Axis))
        var = Var(VariableKind(kind), Signature(shape, DataType(data_type), axes, sparse), name, uid)
        check_leaf(var)
        var.needs_gradient = entry(record, "needs_gradient", bool) and kind != VariableKind.Constant
        if var.stored:
            value = entry(record, "value", NDArrayView)
            if value.Shape != shape or value.DataType != data_type:
                raise ValueError(f"{var} has a {value.DataType.name} value of shape {value.Shape}")
            if value.Device is not self._device:
                value = NDArrayView.over(Storage(value.flat, self._device), shape)
            var.value = value
        return var

    def _node(self, record: Record) -> Node:
        """Make a node without its inputs. A block's operation is Combine until its contents are known."""
        if entry(record, "type", str) == user_functions.KIND:
            name, uid = _identity(record, user_functions.KIND)
            return Node(user_functions.read_operation(record, self._user_ops), [], {}, name, uid)
        name, uid = _identity(record, "PrimitiveFunction")
        code = entry(record, "op", int)
        given = entry(record, "attributes", dict)
        if code == operations.BLOCK_CODE:
            op_name = entry(record, "block_function_op_name", str)
            return Node(COMBINE, [], own_copy(attributes.from_file(op_name, given, is_block=True)), name, uid)
        op_name = operations.cntk_name(code)
        if (op := operations.registry().get(code)) is None:
            raise NotImplementedError(f"it uses the operation {op_name}, which is not supported")
        settings = attributes.completed(op_name, attributes.from_file(op_name, given))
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
        return [self._resolve(uid) for uid in items(record, key, str)]

    def _resolve(self, uid: str) -> Var:
        """The variable with this uid: a listed input, or an output, which is named `<node>_Output_<n>`."""
        listed = self._variables.get(uid)
        if listed and listed.kind != VariableKind.Placeholder:
            return listed
        match = _OUTPUT_UID.fullmatch(uid)
        node = self._nodes.get(match[1]) if match else None
        if listed and node is None:
            return listed
        if not match or not node or node in self._combines or int(match[2]) >= MAX_OUTPUTS:
            raise ValueError(f"it has no variable with the uid {uid!r}")
        index = int(match[2])
        while len(node.outputs) <= index:
            node.add_output()
        var = node.outputs[index]
        if listed:  # the output closes a recurrence, and shape inference starts from this signature
            var.signature = replace(listed.signature, sparse=False)
        return var

    def _connect(self, node: Node, record: Record) -> None:
        node.inputs += self._find(record, "inputs")
        if record["version"] < _RUNNING_COUNT_VERSION and node.op_name == "BatchNormalization":
            count = leaf(VariableKind.Constant, stored_signature(NDShape(), DataType.Float))
            count.value = NDArrayView(DataType.Float, (), self._device)
            node.inputs.append(count)
        operations.check_operand_count(record["op"], len(node.inputs))

    def _connect_block(self, node: Node, record: Record) -> None:
        """Connect the block's arguments. `complete` later puts the parameters inside it before them."""
        placeholders = self._find(record, "block_function_composite_arguments_map_keys")
        node.inputs += self._find(record, "block_function_composite_arguments_map_values")
        if len(placeholders) != len(node.inputs):
            raise ValueError(f"the block {node.uid!r} does not have one value for each of its arguments")
        root = self._root(entry(record, "block_function_composite", dict))
        node.op = Block(record["block_function_op_name"], root, placeholders)
