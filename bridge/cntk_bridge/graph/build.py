"""Making nodes, and working out the signatures of their outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cntk_bridge.graph.nodes import Block, Node, Op, Signature, Var, VariableKind, new_uid
from cntk_bridge.graph.site import Site
from cntk_bridge.graph.walk import leaves, nodes_below

# Gathers variables under one root: its outputs are its inputs themselves.
COMBINE = Op("Combine", 44, lambda site: site.inputs, lambda site, context, *tensors: tensors)


def leaf(kind: VariableKind, signature: Signature, name: str = "", needs_gradient: bool = False) -> Var:
    return Var(kind, signature, checked_name(name), new_uid(kind.name), needs_gradient)


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"A name must be a string, not {name!r}.")
    return name


def make_node(
    op: Op | Block, inputs: Iterable[Var], attributes: dict[str, Any], name: str, uid: str = ""
) -> Node:
    uid = uid or new_uid("Block" if isinstance(op, Block) else op.name)
    node = Node(op, list(inputs), attributes, checked_name(name), uid)
    infer(node)
    return node


def make_block(op_name: str, operands: Sequence[Var], body: Callable[..., Node], name: str) -> Node:
    """A block whose graph `body` builds from one placeholder for each operand."""
    placeholders = [leaf(VariableKind.Placeholder, Signature()) for _ in operands]
    root = body(*placeholders)
    own = [var for var in leaves(root) if var.stored]
    return make_node(Block(op_name, root, placeholders), [*own, *operands], {}, name)


def infer(node: Node, meaning: Mapping[Var, Var] | None = None) -> None:
    """Bring a node's outputs, and the inferred dimensions of its parameters, up to date with its inputs.

    Inside a block, `meaning` gives the real operands, so that those get the shapes and errors name them.
    """
    if node.op is COMBINE:
        node.outputs = node.inputs
        return
    operands = [meaning.get(var, var) for var in node.inputs] if meaning else node.inputs
    if isinstance(node.op, Block):
        signatures = _infer_block(node, node.op, operands)
    else:
        site = Site(node, node.op, [var.signature for var in operands], operands)
        signatures = site.outputs
        for var, signature in zip(operands, site.inputs, strict=True):
            if var.stored and var.value is None:
                var.signature = signature
    for i in range(len(node.outputs), len(signatures)):
        name = node.name if len(signatures) == 1 else ""
        node.outputs.append(
            Var(VariableKind.Output, signatures[i], name, f"{node.uid}_Output_{i}", owner=node)
        )
    for var, signature in zip(node.outputs, signatures, strict=True):
        var.signature, var.needs_gradient = signature, any(x.needs_gradient for x in operands)


def infer_nodes(nodes: Iterable[Node], meaning: Mapping[Var, Var] | None = None) -> None:
    """Infer nodes, producers first, after their leaves have changed; with loops, until nothing does."""
    place = {node: i for i, node in enumerate(nodes)}
    looped = [
        var for node, i in place.items() for var in node.inputs if var.owner and place.get(var.owner, -1) >= i
    ]
    for _ in range(2 * len(looped) + 2):
        before = [(var.signature, var.needs_gradient) for var in looped]
        for node in place:
            infer(node, meaning)
        if before == [(var.signature, var.needs_gradient) for var in looped]:
            return
    raise ValueError(f"The shape of {looped[0]} changes each time round its loop.")


def infer_below(variables: Iterable[Var]) -> None:
    infer_nodes(nodes_below(var.owner for var in variables if var.owner))


def _infer_block(node: Node, block: Block, operands: Sequence[Var]) -> list[Signature]:
    meaning = dict(zip(block.placeholders, operands[len(operands) - len(block.placeholders) :], strict=True))
    try:
        infer_nodes(nodes_below([block.root]), meaning)
    except ValueError as error:
        raise ValueError(f"{node} of {', '.join(map(str, meaning.values()))} fails in {error}") from None
    for placeholder, var in meaning.items():
        placeholder.signature = var.signature
    return [var.signature for var in block.root.outputs]
