"""Cloning a graph."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.build import COMBINE, infer_nodes, leaf, make_node, node_uid
from cntk_bridge.graph.nodes import Block, Node, Var, VariableKind, own_copy
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import Flat, Primitives, leaves, nodes_below
from cntk_bridge.values.axis import END_STATIC, Axis
from cntk_bridge.values.shape import NDShape


class ParameterCloningMethod(IntEnum):
    """What a clone does with parameters and constants.

    Attributes:
        Share: It uses the same ones, so training either graph changes both.
        Clone: It has copies.
        Freeze: It has copies, which are all constants.
        Invalid: Refused by Clone.
    """

    Share = 0
    Clone = 1
    Freeze = 2
    Invalid = 3


def clone(root: Node, method: ParameterCloningMethod, replacements: Mapping[Var, Var]) -> Node:
    """A new graph with new inputs. What a replaced variable depends on is left out."""
    return _inferred(_Cloner(method, replacements).graph(root))


def flattened(root: Node, method: ParameterCloningMethod) -> Node:
    """A clone without blocks."""
    flat = Primitives(root.outputs)
    if isinstance(root.op, Block):
        outputs = [*map(flat.resolve, root.outputs)]
        owner = outputs[0].owner
        root = owner if owner and owner.outputs == outputs else make_node(COMBINE, outputs, {}, root.name)
    return _inferred(_Cloner(method, {}, flat).graph(root))


def _resolved_attributes(node: Node) -> dict[str, Any]:
    """The attributes that depend on the operands' shapes, such as Axis(-1), with their present meaning.

    CNTK fixes them when a node is built, so they do not follow a replacement of another shape.
    """
    relative = {
        key: value
        for key, value in node.attributes.items()
        if any(map(_is_relative, value if isinstance(value, list) else [value]))
    }
    if not relative or isinstance(node.op, Block):
        return {}
    found = OpContext(node, node.op, [var.signature for var in node.inputs], node.inputs).resolved
    return {
        key: [found.get(x, x) for x in value] if isinstance(value, list) else found.get(value, value)
        for key, value in relative.items()
    }


def _is_relative(value: object) -> bool:
    if isinstance(value, Axis):
        return value.IsStatic and (value.StaticAxisIndex() < 0 or value == END_STATIC)
    return isinstance(value, NDShape) and value.IsUnknown


def _inferred(root: Node) -> Node:
    infer_nodes(nodes_below([root]))
    return root


class _Cloner:
    def __init__(
        self, method: ParameterCloningMethod, replacements: Mapping[Var, Var], flat: Flat | None = None
    ) -> None:
        if ParameterCloningMethod(method) == ParameterCloningMethod.Invalid:
            raise ValueError("A graph is cloned with ParameterCloningMethod Share, Clone or Freeze.")
        self._method = method
        self._replacements = dict(replacements)
        self._flat = flat
        self._copies: dict[Var, Var] = {}

    def _inputs(self, node: Node) -> list[Var]:
        return [*map(self._flat.resolve, node.inputs)] if self._flat else node.inputs

    def graph(self, root: Node, rewire: bool = True) -> Node:
        def producers(node: Node) -> list[Node]:
            return [var.owner for var in self._inputs(node) if var.owner and var not in self._replacements]

        # Outputs are made before any inputs are looked up, as a recurrence refers to later nodes.
        copies = {node: self._without_inputs(node) for node in postorder([root], producers)}
        if rewire and self._replacements:
            self._rewire_replacements(list(copies))
            for node, copy in copies.items():
                copy.attributes |= _resolved_attributes(node)
        for node, copy in copies.items():
            copy.inputs += map(self._variable, self._inputs(node))
            if isinstance(node.op, Block):
                self._fill_block(copy, node.op)
        return copies[root]

    def _rewire_replacements(self, nodes: list[Node]) -> None:
        """Make a replacement that is computed from parts of this graph use the copies of those parts.

        One that would close a loop keeps the originals. That lets a graph's own output replace its input, to
        apply the graph twice.
        """
        looping = {old for old, new in self._replacements.items() if new.owner}
        for node in nodes:
            for var in node.inputs:
                self._variable(var)
            if not looping.isdisjoint(node.inputs) and node.op is not COMBINE:
                looping.update(node.outputs)
        fresh = {x: copy for x, copy in self._copies.items() if copy is not x and x not in self._replacements}
        for old, new in self._replacements.items():
            below = postorder([new], lambda var: var.owner.inputs if var.owner and var not in fresh else ())
            shared = {var: fresh[var] for var in below if var in fresh}
            if new in shared and new not in looping:
                self._replacements[old] = shared[new]
            elif shared and new.owner and looping.isdisjoint(shared):
                copy = _Cloner(self._method, shared).graph(new.owner, rewire=False)
                self._replacements[old] = copy.outputs[new.owner.outputs.index(new)]

    def _without_inputs(self, node: Node) -> Node:
        state = node.state.DeepClone() if node.state else None
        copy = Node(node.op, [], own_copy(node.attributes), node.name, node_uid(node.op), state=state)
        if node.op is COMBINE:
            copy.outputs = copy.inputs
            return copy
        for var in node.outputs:
            self._copies[var] = copy.add_output(var.signature)
        return copy

    def _fill_block(self, copy: Node, block: Block) -> None:
        """Clone a block's inside. A parameter there whose replacement has no value becomes an argument."""
        operands = copy.inputs[len(copy.inputs) - len(block.placeholders) :]
        own = {var: self._variable(var) for var in leaves(block.root) if var.stored}
        outside = {var: new for var, new in own.items() if not new.stored}
        stand_ins = {var: leaf(VariableKind.Placeholder, var.signature) for var in outside}
        inner = _Cloner(self._method, own | stand_ins)
        root = inner.graph(block.root, rewire=False)
        copy.op = Block(block.op_name, root, [*map(inner._variable, (*outside, *block.placeholders))])
        copy.inputs[:] = [*dict.fromkeys(x for x in own.values() if x.stored), *outside.values(), *operands]

    def _variable(self, var: Var) -> Var:
        if var in self._replacements:
            return self._replacements[var]
        if var not in self._copies:
            self._copies[var] = self._leaf(var)
        return self._copies[var]

    def _leaf(self, var: Var) -> Var:
        if var.stored and self._method == ParameterCloningMethod.Share:
            return var
        freeze = var.stored and self._method == ParameterCloningMethod.Freeze
        kind = VariableKind.Constant if freeze else var.kind
        copy = leaf(kind, var.signature, var.name, var.needs_gradient and not freeze)
        copy.value = var.value.DeepClone() if var.value else None
        copy.make_value = var.make_value
        return copy
