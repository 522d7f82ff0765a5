"""A graph as the dictionary that a CNTKv2 model file holds."""

from __future__ import annotations

from typing import Any, NamedTuple

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.nodes import Block, Node, Op, Var, VariableKind
from cntk_bridge.graph.walk import leaves, producers
from cntk_bridge.ops.user_function import UserOp
from cntk_bridge.serialization import attributes, operations, user_functions
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT

# The newest version of each kind of record that CNTK 2.7 reads.
VERSIONS = {"CompositeFunction": 3, "PrimitiveFunction": 24, "Variable": 1, user_functions.KIND: 0}
Record = dict[str, Any]


class Model(NamedTuple):
    """A graph, with the name and the uid that it has as a whole."""

    root: Node
    name: str
    uid: str


def all_nodes(root: Node) -> list[Node]:
    """A graph's nodes with those inside its blocks, each after its producers and its contents."""
    return postorder(
        [root], lambda x: [*producers(x), x.op.root] if isinstance(x.op, Block) else producers(x)
    )


def model_dictionary(model: Model) -> CNTKDictionary:
    """The contents of the model's file. Raises if the loader would not know one of its operations."""
    writer = _ModelWriter()
    inputs: dict[Var, Record] = {}
    functions: dict[Node, Record] = {}
    for node in all_nodes(model.root):
        for var in node.inputs:
            # An output that is still to come closes a recurrence, and is also listed as a placeholder.
            if var not in inputs and var.owner not in functions:
                inputs[var] = writer.variable(var)
        functions[node] = writer.function(node)
    # Only entries that are required come last, so that a file that is cut short is never a model.
    return CNTKDictionary(
        _record("CompositeFunction", {"root": writer.uids[model.root]}, model.uid, model.name),
        inputs=list(inputs.values()),
        primitive_functions=list(functions.values()),
    )


class _Uids(dict[Node | Var, str]):
    """The uid of each node and variable in the file. Those of loaded graphs may clash, and are renamed."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __missing__(self, item: Node | Var) -> str:
        if isinstance(item, Var) and item.owner:
            uid = f"{self[item.owner]}_Output_{item.owner.outputs.index(item)}"
        else:
            uid = item.uid.replace("_Output_", "_output_") if isinstance(item, Var) else item.uid
            while uid in self._taken:
                uid += f"_{len(self._taken)}"
            self._taken.add(uid)
        self[item] = uid
        return uid


def _record(kind: str, contents: Record, uid: str, name: str) -> Record:
    record = {"type": kind, "version": SizeT(VERSIONS[kind]), **contents, "uid": uid}
    if name:
        record["name"] = name
    return record


def _check_loadable(node: Node) -> None:
    reason = operations.why_not_loadable(node.op, node) if isinstance(node.op, Op) else None
    reason = reason or attributes.why_not_loadable(node)
    if reason:
        raise NotImplementedError(f"{node} cannot be saved, as it could not be loaded again: {reason}.")


class _ModelWriter:
    def __init__(self) -> None:
        self.uids = _Uids()

    def variable(self, var: Var) -> Record:
        if var.kind == VariableKind.Output and var.owner is None:
            raise ValueError(f"{var} cannot be saved: no Function computes it.")
        value = var.stored_value() if var.stored else None  # first, as making it can settle the type
        signature = var.signature
        kind = VariableKind.Placeholder if var.owner else var.kind
        contents = {
            "kind": SizeT(kind),
            "data_type": SizeT(signature.dtype),
            "dynamic_axis": signature.axes,
            "is_sparse": bool(signature.sparse),
            "needs_gradient": bool(var.needs_gradient) and kind != VariableKind.Placeholder,
            "shape": signature.shape,
        }
        if var.stored:
            contents["value"] = value
        return _record("Variable", contents, self.uids[var], var.name)

    def function(self, node: Node) -> Record:
        uid = self.uids[node]
        inputs = [self.uids[var] for var in node.inputs]
        if isinstance(node.op, UserOp):
            own = user_functions.contents(node.op)
            return _record(user_functions.KIND, own | {"inputs": inputs}, uid, node.name)
        _check_loadable(node)
        contents = {
            "op": SizeT(operations.BLOCK_CODE if isinstance(node.op, Block) else node.op.code),
            "attributes": attributes.to_file(node),
            "inputs": inputs,
        }
        if isinstance(node.op, Block):
            contents |= self._block(node, node.op)
        return _record("PrimitiveFunction", contents, uid, node.name)

    def _block(self, node: Node, block: Block) -> Record:
        used = set(leaves(block.root))  # CNTK crashes on an argument that the block does not use
        arguments = [(inner, outer) for inner, outer in node.arguments() if inner in used]
        uids = self.uids
        composite = _record("CompositeFunction", {"root": uids[block.root]}, f"CompositeOf{uids[node]}", "")
        return {
            "block_function_op_name": block.op_name,
            "block_function_composite": composite,
            "block_function_composite_arguments_map_keys": [uids[inner] for inner, _ in arguments],
            "block_function_composite_arguments_map_values": [uids[outer] for _, outer in arguments],
        }
