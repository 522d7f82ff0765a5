"""Traversals of a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from cntk_bridge.compiler.dag import components, postorder
from cntk_bridge.graph.nodes import Block, Node, Op, Var

# A chain of blocks that each pass a variable on unchanged is taken for a cycle beyond this length.
_MOST_ALIASES = 100_000


def producers(node: Node) -> list[Node]:
    return [var.owner for var in node.inputs if var.owner]


def nodes_below(roots: Iterable[Node]) -> list[Node]:
    """The roots and the nodes that they depend on, producers first. Blocks are not entered."""
    return postorder(roots, producers)


def loop_closers(nodes: Sequence[Node]) -> list[Var]:
    """The back edges: operands that are read before their own node comes, in this order of the nodes."""
    waiting = set(nodes)
    found = []
    for node in nodes:
        for var in node.inputs:
            if var.owner in waiting:
                found.append(var)
        waiting.remove(node)
    return found


def preorder(root: Node, into_blocks: bool) -> list[Node]:
    """The root and the nodes that it depends on, each before its producers, left operand first."""
    order: dict[Node, None] = {}
    stack = [root]
    while stack:
        node = stack.pop()
        if node not in order:
            order[node] = None
            stack += reversed(producers(node))
            if into_blocks and isinstance(node.op, Block):
                stack.append(node.op.root)
    return list(order)


def leaves(root: Node) -> list[Var]:
    """The variables that no node computes, depth first, left operand first."""
    entered = {root}

    def operands(var: Var) -> Sequence[Var]:
        if var.owner is None or var.owner in entered:
            return ()
        entered.add(var.owner)
        return var.owner.inputs

    # CNTK looks at the root's outputs first, and a Combine's outputs can be leaves.
    direct = [var for var in root.outputs if var.owner is None]
    return [var for var in postorder([*direct, *root.inputs], operands) if var.owner is None]


# Blocks that have a faster lowering as a whole, by name. Each function gives that operation for a node,
# or None if the node does not qualify.
SHORTCUTS: dict[str, Callable[[Node], Op | None]] = {}


def primitive_op(node: Node) -> Op | None:
    """The operation that lowers a node; None for a block that is looked into."""
    if not isinstance(node.op, Block):
        return node.op
    return SHORTCUTS[node.op_name](node) if node.op_name in SHORTCUTS else None


class Flat:
    """A graph seen through its blocks: only primitive nodes and the outermost leaves remain.

    `variables` come operands first, except that in a loop a delay comes before its first operand.
    """

    def __init__(self, roots: Iterable[Var], bindings: dict[Var, Var] | None = None) -> None:
        self._bindings = {} if bindings is None else bindings
        self.variables = postorder(map(self.resolve, roots), self.operands)
        groups = components(self.variables, self.operands)
        loops = [group for group in groups if len(group) > 1 or group[0] in self.operands(group[0])]
        self.looped = {var for loop in loops for var in loop}
        if self.looped:
            self.variables = [var for group in groups for var in self._ordered(group)]

    def below(self, roots: Iterable[Var]) -> Flat:
        """The part that the roots, which may lie inside blocks, depend on."""
        return Flat(roots, self._bindings)

    def opens(self, block: Node) -> bool:
        """Whether a block is looked into."""
        return not primitive_op(block)

    def resolve(self, var: Var) -> Var:
        """The variable that a block's output or placeholder stands for."""
        for _ in range(_MOST_ALIASES):
            if var in self._bindings:
                var = self._bindings[var]
            elif var.owner and isinstance(var.owner.op, Block) and self.opens(var.owner):
                self._bindings.update(var.owner.arguments())
                self._bindings.update(zip(var.owner.outputs, var.owner.op.root.outputs, strict=True))
            else:
                return var
        raise ValueError(f"{var} stands for itself.")

    def operands(self, var: Var) -> list[Var]:
        return [self.resolve(x) for x in var.owner.inputs] if var.owner else []

    def _undelayed(self, var: Var) -> list[Var]:
        delays = var.owner and isinstance(var.owner.op, Op) and var.owner.op.delays
        return self.operands(var)[1:] if delays else self.operands(var)

    def _ordered(self, group: list[Var]) -> list[Var]:
        inside = set(group)
        return postorder(group, lambda var: [x for x in self._undelayed(var) if x in inside])

    def check_loops(self) -> None:
        """Refuse a loop in which a step depends on itself."""
        place = {var: i for i, var in enumerate(self.variables)}
        for var in filter(self.looped.__contains__, self.variables):
            if any(place[x] >= place[var] for x in self._undelayed(var)):
                raise ValueError(f"{var} depends on itself, with no PastValue or FutureValue in between.")


class Primitives(Flat):
    """Looks even into the blocks that are lowered whole."""

    def opens(self, block: Node) -> bool:
        return True
