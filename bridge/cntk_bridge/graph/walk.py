"""Traversals of a graph."""

from __future__ import annotations

from collections.abc import Iterable

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.nodes import Block, Node, Var


def producers(node: Node) -> list[Node]:
    return [var.owner for var in node.inputs if var.owner]


def nodes_below(roots: Iterable[Node]) -> list[Node]:
    """The roots and the nodes that they depend on, producers first. Blocks are not entered."""
    return postorder(roots, producers)


def preorder(root: Node, into_blocks: bool) -> list[Node]:
    """The root and the nodes that it depends on, each before its producers, left operand first."""
    order: dict[Node, None] = {}
    stack = [root]
    while stack:
        if (node := stack.pop()) not in order:
            order[node] = None
            stack += reversed(producers(node))
            if into_blocks and isinstance(node.op, Block):
                stack.append(node.op.root)
    return list(order)


def leaves(root: Node) -> list[Var]:
    """The variables that no node computes, depth first, left operand first."""
    below = postorder(root.inputs, lambda var: var.owner.inputs if var.owner else ())
    return [var for var in below if var.owner is None]


class Flat:
    """A graph seen through its blocks: only primitive nodes and the outermost leaves remain."""

    def __init__(self, roots: Iterable[Var]) -> None:
        self._meaning: dict[Var, Var] = {}
        self.variables = postorder(map(self.resolve, roots), self.operands)

    def resolve(self, var: Var) -> Var:
        """The variable that a block's output or placeholder stands for."""
        while True:
            if var in self._meaning:
                var = self._meaning[var]
            elif var.owner and isinstance(var.owner.op, Block):
                self._meaning.update(var.owner.arguments())
                self._meaning.update(zip(var.owner.outputs, var.owner.op.root.outputs, strict=True))
            else:
                return var

    def operands(self, var: Var) -> list[Var]:
        return [self.resolve(x) for x in var.owner.inputs] if var.owner else []
