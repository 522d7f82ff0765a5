"""A graph as the dictionary that a CNTKv2 model file holds."""

from __future__ import annotations

from typing import Any, NamedTuple

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.formats.attributes import to_file
from cntk_bridge.formats.operations import BLOCK_CODE
from cntk_bridge.graph.nodes import Block, Node, Var, VariableKind
from cntk_bridge.graph.walk import leaves, producers
from cntk_bridge.values.dictionary import CNTKDictionary, SizeT

# The newest that CNTK 2.7 knows of each kind of record.
VERSIONS = {"CompositeFunction": 3, "PrimitiveFunction": 24, "Variable": 1}


class Model(NamedTuple):
    """A graph, with the name and the uid that it has as a whole."""

    root: Node
    name: str
    uid: str


def all_nodes(root: Node) -> list[Node]:
    """A graph's nodes with those inside its blocks, each after its producers and its contents."""
    return postorder([root], lambda x: producers(x) + ([x.op.root] if isinstance(x.op, Block) else []))


def model_dictionary(model: Model) -> CNTKDictionary:
    uids = _Uids()
    inputs: dict[Var, CNTKDictionary] = {}
    functions: dict[Node, CNTKDictionary] = {}
    for node in all_nodes(model.root):
        for var in node.inputs:
            # An output that is still to come closes a recurrence, and is also listed as a placeholder.
            if var not in inputs and var.owner not in functions:
                inputs[var] = _variable(var, uids)
        functions[node] = _function(node, uids)
    record = _record("CompositeFunction", model.uid, model.name)
    record.update(root=uids[model.root], inputs=[*inputs.values()], primitive_functions=[*functions.values()])
    return record


class _Uids(dict[Node | Var, str]):
    """Each one's uid in the file. Graphs that were loaded keep their files' uids, which may repeat."""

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


def _record(kind: str, uid: str, name: str) -> CNTKDictionary:
    record = CNTKDictionary(type=kind, version=SizeT(VERSIONS[kind]), uid=uid)
    if name:
        record["name"] = name
    return record


def _variable(var: Var, uids: _Uids) -> CNTKDictionary:
    if var.kind == VariableKind.Output and var.owner is None:
        raise ValueError(f"{var} cannot be saved: no Function computes it.")
    record, signature = _record("Variable", uids[var], var.name), var.signature
    kind = VariableKind.Placeholder if var.owner else var.kind
    record.update(
        kind=SizeT(kind),
        data_type=SizeT(signature.dtype),
        shape=signature.shape,
        dynamic_axis=list(signature.axes),
        is_sparse=bool(signature.sparse),
        needs_gradient=bool(var.needs_gradient) and kind != VariableKind.Placeholder,
    )
    if var.stored:
        record["value"] = var.stored_value()
    return record


def _function(node: Node, uids: _Uids) -> CNTKDictionary:
    record = _record("PrimitiveFunction", uids[node], node.name)
    record.update(
        op=SizeT(BLOCK_CODE if isinstance(node.op, Block) else node.op.code),
        inputs=[uids[var] for var in node.inputs],
        attributes=to_file(node),
    )
    if isinstance(node.op, Block):
        record.update(_block(node, node.op, uids))
    return record


def _block(node: Node, block: Block, uids: _Uids) -> dict[str, Any]:
    used = set(leaves(block.root))  # CNTK crashes on an argument that the block does not use
    arguments = [(inner, outer) for inner, outer in node.arguments() if inner in used]
    composite = _record("CompositeFunction", f"CompositeOf{uids[node]}", "")
    return {
        "block_function_op_name": block.op_name,
        "block_function_composite": composite | {"root": uids[block.root]},
        "block_function_composite_arguments_map_keys": [uids[inner] for inner, _ in arguments],
        "block_function_composite_arguments_map_values": [uids[outer] for _, outer in arguments],
    }
