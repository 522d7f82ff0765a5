"""Making nodes, and working out the signatures of their outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cntk_bridge.graph.nodes import UNKNOWN_SIGNATURE, Block, Node, Op, Signature, Var, VariableKind, new_uid
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import leaves, loop_closers, nodes_below

# Gathers variables under one root: its outputs are its inputs themselves.
COMBINE = Op("Combine", 44, lambda op: op.inputs, lambda op, context, *tensors: tensors)


def leaf(kind: VariableKind, signature: Signature, name: str = "", needs_gradient: bool = False) -> Var:
    return Var(kind, signature, checked_name(name), new_uid(kind.name), needs_gradient)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A name must be a string, not {name!r}.")
    return name


def node_uid(op: Op | Block) -> str:
    return new_uid("Block" if isinstance(op, Block) else op.name)


def make_node(op: Op | Block, inputs: Iterable[Var], attributes: dict[str, Any], name: str) -> Node:
    node = Node(op, list(inputs), attributes, checked_name(name), node_uid(op))
    infer(node)
    return node


def make_block(op_name: str, operands: Sequence[Var], body: Callable[..., Node], name: str) -> Node:
    """A block whose graph `body` builds from one placeholder for each operand."""
    placeholders = [leaf(VariableKind.Placeholder, UNKNOWN_SIGNATURE) for _ in operands]
    root = body(*placeholders)
    own = [var for var in leaves(root) if var.stored]
    return make_node(Block(op_name, root, placeholders), [*own, *operands], {}, name)


def infer(node: Node, bindings: Mapping[Var, Var] | None = None) -> None:
    """Bring a node's outputs, and the inferred dimensions of its parameters, up to date with its inputs.

    Inside a block, `bindings` maps each placeholder to its real operand, which gets the inferred shape and
    is named in errors.
    """
    if node.op is COMBINE:
        node.outputs = node.inputs
        return
    operands = [bindings.get(var, var) for var in node.inputs] if bindings else node.inputs
    if isinstance(node.op, Block):
        signatures = _infer_block(node, node.op, operands)
    else:
        op_context = OpContext(node, node.op, [var.signature for var in operands], operands)
        signatures = op_context.outputs
        for var, settled in zip(operands, op_context.inputs, strict=True):
            if var.value is None and var.stored:
                var.signature = replace(settled, dtype=var.signature.dtype or signatures[0].dtype)
    while len(node.outputs) < len(signatures):
        node.add_output()
    needs_gradient = any(var.needs_gradient for var in operands)
    for var, signature in zip(node.outputs, signatures, strict=True):
        var.signature, var.needs_gradient = signature, needs_gradient
        # Of a primitive's outputs, only the first has a gradient.
        needs_gradient = needs_gradient and isinstance(node.op, Block)


def infer_nodes(nodes: Sequence[Node], bindings: Mapping[Var, Var] | None = None) -> None:
    """Infer nodes again, producers first. If they have loops, repeat until no signature changes."""
    looped = loop_closers(nodes)
    for _ in range(2 * len(looped) + 2):
        before = [(var.signature, var.needs_gradient) for var in looped]
        for node in nodes:
            infer(node, bindings)
        if before == [(var.signature, var.needs_gradient) for var in looped]:
            return
    raise ValueError(f"The shape of {looped[0]} changes each time round its loop.")


def infer_below(variables: Iterable[Var]) -> None:
    infer_nodes(nodes_below(var.owner for var in variables if var.owner))


def _infer_block(node: Node, block: Block, operands: Sequence[Var]) -> Sequence[Signature]:
    bindings = dict(zip(block.placeholders, operands[len(operands) - len(block.placeholders) :], strict=True))
    try:
        infer_nodes(nodes_below([block.root]), bindings)
    except ValueError as error:
        raise ValueError(f"{node} of {', '.join(map(str, bindings.values()))} fails in {error}") from None
    for placeholder, var in bindings.items():
        placeholder.signature = var.signature
    return [var.signature for var in block.root.outputs]
