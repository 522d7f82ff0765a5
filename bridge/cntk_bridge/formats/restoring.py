"""Giving a graph the values that a saved copy of it has."""

from __future__ import annotations

from collections import defaultdict
from itertools import zip_longest

from cntk_bridge.formats.attributes import SEED, set_stream_position, stream_position
from cntk_bridge.formats.writer import all_nodes
from cntk_bridge.graph.nodes import Node, Op, Var, VariableKind
from cntk_bridge.graph.walk import leaves, nodes_below
from cntk_bridge.ops.generator import reseed


class Restoration:
    """Making one checks that the graphs are alike, so that `apply` cannot fail half way."""

    def __init__(self, root: Node, saved: Node, legacy: bool = False) -> None:
        """A `legacy` graph, from a version 1 file, has lost its blocks, so only variables are compared."""
        nodes, saved_nodes = all_nodes(root), all_nodes(saved)
        states = _paired_states(nodes, saved_nodes)
        self._numbers = {var: _restored_state(var, others) for var, others in states.items()}
        paired = {*states, *(var for others in states.values() for var in others)}
        own, other = ([var for var in leaves(graph) if var not in paired] for graph in (root, saved))
        by_uid = {var.uid: var for var in other}
        if legacy and by_uid.keys() == {var.uid for var in own}:
            other = [by_uid[var.uid] for var in own]
        self._variables = list(zip_longest(own, other))
        for var, match in self._variables:
            if _description(var) != _description(match):
                raise ValueError(f"it has {_description(match)} where this graph has {_description(var)}")
        if not legacy:
            _check_operations(root, saved)
        random, saved_random = ([x for x in graph if SEED in x.attributes] for graph in (nodes, saved_nodes))
        if len(random) != len(saved_random):
            raise ValueError(f"it has {len(saved_random)} random operations, and this graph {len(random)}")
        self._random = list(zip(random, saved_random, strict=True))

    def apply(self) -> None:
        for var, saved in self._variables:
            if var.stored:
                var.stored_value().CopyFrom(saved.stored_value())
        for var, number in self._numbers.items():
            if number != _number(var):  # other graphs may be reading it
                var.stored_value().SetValue(number)
        for node, saved in self._random:
            reseed(node, saved.attributes[SEED])
            set_stream_position(node, stream_position(saved))


def _check_operations(root: Node, saved: Node) -> None:
    for node, other in zip_longest(nodes_below([root]), nodes_below([saved])):
        if not node or not other or node.op_name != other.op_name:
            raise ValueError(f"it has {other or 'nothing'} where this graph has {node or 'nothing'}")


def _paired_states(nodes: list[Node], saved: list[Node]) -> dict[Var, set[Var]]:
    """For each constant number that delays start from, those that the same delays have in the file.

    Delays share their default state in C#, but not in CNTK's Python layer, so the counts can differ.
    """
    own, other = (
        [x.inputs[1] for x in graph if isinstance(x.op, Op) and x.op.delays] for graph in (nodes, saved)
    )
    found = defaultdict(set)
    if len(own) == len(other):
        for pair in zip(own, other, strict=True):
            if all(var.kind == VariableKind.Constant and var.signature.shape in ((), (1,)) for var in pair):
                found[pair[0]].add(pair[1])
    return found


def _restored_state(var: Var, saved: set[Var]) -> float:
    """A state that stands for several of the file's keeps its value, as other graphs may have it too."""
    numbers = {*map(_number, saved)}
    if len(saved) > 1 and (others := numbers - {_number(var)}):
        raise ValueError(
            f"it has an initial state of {min(others):g} for a PastValue or FutureValue, where this graph's "
            f"delays share one of {_number(var):g}; give each its own initial state"
        )
    return numbers.pop()


def _number(var: Var) -> float:
    return float(var.stored_value().host.item())


def _description(var: Var | None) -> str:
    if var is None:
        return "nothing"
    signature, name = var.signature, f" '{var.name}'" if var.name else ""
    return f"a {signature.dtype.name} {var.kind.name}{name} of shape {signature.shape}"
