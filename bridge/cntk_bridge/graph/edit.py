"""Cloning a graph, and replacing its placeholders."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.build import COMBINE, infer_nodes, leaf
from cntk_bridge.graph.nodes import Block, Node, Var, VariableKind, new_uid
from cntk_bridge.graph.walk import Flat, leaves, nodes_below


class ParameterCloningMethod(IntEnum):
    """What a clone does with parameters: use the same ones, copy them, or copy them into constants."""

    Share = 0
    Clone = 1
    Freeze = 2
    Invalid = 3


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
    try:
        infer_nodes(nodes)
    except ValueError:
        for node, inputs in users.items():
            node.inputs[:] = inputs
        for var, signature in before.items():
            var.signature = signature
        infer_nodes(nodes_below([root]))
        raise


def clone(
    root: Node, method: ParameterCloningMethod, replacements: Mapping[Var, Var], flatten: bool = False
) -> Node:
    """A new graph with new inputs. What a replaced variable depends on is left out."""
    if method == ParameterCloningMethod.Invalid:
        raise ValueError("A graph is cloned with ParameterCloningMethod Share, Clone or Freeze.")
    cloner = _Cloner(ParameterCloningMethod(method), replacements, Flat(root.outputs) if flatten else None)
    if flatten and isinstance(root.op, Block):
        root = Node(COMBINE, root.outputs, {}, root.name, "", root.outputs)
        inner = cloner.graph(root)
        result = inner.inputs[0].owner if len(inner.inputs) == 1 and inner.inputs[0].owner else inner
    else:
        result = cloner.graph(root)
    infer_nodes(nodes_below([result]))
    return result


class _Cloner:
    def __init__(
        self, method: ParameterCloningMethod, replacements: Mapping[Var, Var], flat: Flat | None
    ) -> None:
        self._method, self._replacements, self._flat = method, replacements, flat
        self._copies = dict(replacements)

    def _inputs(self, node: Node) -> list[Var]:
        return [*map(self._flat.resolve, node.inputs)] if self._flat else node.inputs

    def graph(self, root: Node) -> Node:
        def producers(node: Node) -> list[Node]:
            return [var.owner for var in self._inputs(node) if var.owner and var not in self._replacements]

        # Outputs are made before any inputs are looked up, as a recurrence refers to later nodes.
        copies = {node: self._without_inputs(node) for node in postorder([root], producers)}
        for node, copy in copies.items():
            copy.inputs += map(self._variable, self._inputs(node))
            if isinstance(node.op, Block):
                self._fill_block(copy, node.op)
        return copies[root]

    def _without_inputs(self, node: Node) -> Node:
        uid = new_uid("Block" if isinstance(node.op, Block) else node.op.name)
        copy = Node(node.op, [], dict(node.attributes), node.name, uid)
        if node.op is COMBINE:
            copy.outputs = copy.inputs
            return copy
        for i, var in enumerate(node.outputs):
            copy.outputs.append(Var(var.kind, var.signature, var.name, f"{uid}_Output_{i}", owner=copy))
            self._copies.setdefault(var, copy.outputs[-1])
        return copy

    def _fill_block(self, copy: Node, block: Block) -> None:
        """A block's own parameters can be replaced by anything; what has no value becomes an argument."""
        own = len(copy.inputs) - len(block.placeholders)
        originals = [var for var in leaves(block.root) if var.stored]
        outside = {var: self._variable(var) for var in originals if not self._variable(var).stored}
        inner = _Cloner(self._method, {}, None)
        inner._copies = {var: self._variable(var) for var in originals}
        inner._copies |= {var: leaf(VariableKind.Placeholder, var.signature) for var in outside}
        root = inner.graph(block.root)
        copy.op = Block(block.op_name, root, [*map(inner._variable, (*outside, *block.placeholders))])
        copy.inputs[:own] = [*(var for var in copy.inputs[:own] if var.stored), *outside.values()]

    def _variable(self, var: Var) -> Var:
        if var not in self._copies:
            self._copies[var] = self._leaf(var)
        return self._copies[var]

    def _leaf(self, var: Var) -> Var:
        freeze = self._method == ParameterCloningMethod.Freeze and var.kind == VariableKind.Parameter
        if var.stored and not freeze and self._method != ParameterCloningMethod.Clone:
            return var
        kind = VariableKind.Constant if freeze else var.kind
        copy = leaf(kind, var.signature, var.name, var.needs_gradient and not freeze)
        copy.value, copy.make_value = var.value and var.value.DeepClone(), var.make_value
        return copy
