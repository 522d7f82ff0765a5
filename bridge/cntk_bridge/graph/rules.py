"""Applying an operation's shape rule, once for all the nodes that it cannot tell apart."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from cntk_bridge.graph.nodes import Node, Op, Signature, Var, VariableKind, attributes_key
from cntk_bridge.graph.op_context import OpContext

_MOST_REMEMBERED = 4096


class Conclusion(NamedTuple):
    """What a shape rule finds."""

    outputs: Sequence[Signature]
    inputs: Sequence[Signature]  # with their inferred dimensions filled in
    attributes: dict[str, Any]  # those that the rule wrote


_remembered: dict[Hashable, Conclusion | None] = {}


def conclude(node: Node, op: Op, operands: Sequence[Var]) -> Conclusion:
    """Apply the rule, which may write to the node's attributes."""
    if found := _recall(node, op, operands):
        node.attributes.update(found.attributes)
        return found
    op_context = OpContext(node, op, [var.signature for var in operands], operands)
    return Conclusion(op_context.outputs, op_context.inputs, {})


def _recall(node: Node, op: Op, operands: Sequence[Var]) -> Conclusion | None:
    """None if the rule has to see the node itself."""
    if (settings := attributes_key(node.attributes)) is None:
        return None
    parts = [op, settings, len(node.outputs)]
    for var in operands:
        parts += var.kind, var.signature.key
    try:
        return _remembered[key := tuple(parts)]
    except KeyError:
        pass
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    found = _remembered[key] = _conclude_anonymously(node, op, operands)
    return found


class _AnyNode(NamedTuple):
    attributes: dict[str, Any]
    outputs: list[None]


class _AnyOperand(NamedTuple):
    kind: VariableKind
    stored: bool


def _conclude_anonymously(node: Node, op: Op, operands: Sequence[Var]) -> Conclusion | None:
    """The rule is shown only what is in the key. One that looks further, say at a uid, fails here."""
    any_node: Any = _AnyNode(dict(node.attributes), [None] * len(node.outputs))
    any_operands: Any = [_AnyOperand(var.kind, var.stored) for var in operands]
    try:
        op_context = OpContext(any_node, op, [var.signature for var in operands], any_operands)
    except Exception:  # a real error is raised again for the node itself, with its names
        return None
    written = {name: x for name, x in any_node.attributes.items() if x is not node.attributes.get(name)}
    return Conclusion(op_context.outputs, op_context.inputs, written)
