"""Replacing a graph's placeholders."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cntk_bridge.graph.build import infer_nodes
from cntk_bridge.graph.nodes import Node, Signature, Var, VariableKind
from cntk_bridge.graph.walk import leaves, nodes_below
from cntk_bridge.values.axis import UNKNOWN_AXES


def replace_placeholders(root: Node, replacements: Mapping[Var, Var]) -> None:
    """Rewire the graph in place. If the new operands do not fit, it is left as it was."""
    present = set(leaves(root))
    for var in replacements:
        if var.kind != VariableKind.Placeholder or var not in present:
            raise ValueError(f"{var} cannot be replaced: it is not a placeholder of this graph.")
    users = {
        node: list(node.inputs)
        for node in nodes_below([root])
        if not replacements.keys().isdisjoint(node.inputs)
    }
    for node, inputs in users.items():
        node.inputs[:] = [replacements.get(var, var) for var in inputs]
    nodes = nodes_below([root])
    before = {var: var.signature for node in nodes for var in (*node.inputs, *node.outputs)}
    for old, new in replacements.items():
        if new.kind == VariableKind.Placeholder:
            new.signature = _filled_in(new.signature, old.signature)
    try:
        infer_nodes(nodes)
    except ValueError:
        for node, inputs in users.items():
            node.inputs[:] = inputs
        for var, signature in before.items():
            var.signature = signature
        infer_nodes(nodes_below([root]))
        raise


def _filled_in(new: Signature, old: Signature) -> Signature:
    """A new placeholder's signature, with an unknown shape or axes taken from the one that it replaces."""
    shape = old.shape if new.shape.IsUnknown else new.shape
    return replace(new, shape=shape, axes=old.axes if new.axes == UNKNOWN_AXES else new.axes)
