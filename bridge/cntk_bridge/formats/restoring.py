"""Giving a graph the values that a saved copy of it has."""

from __future__ import annotations

from itertools import zip_longest

from cntk_bridge.formats.attributes import SEED, set_stream_position, stream_position
from cntk_bridge.formats.writer import all_nodes
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.graph.walk import leaves, nodes_below
from cntk_bridge.ops.generator import reseed


class Restoration:
    """Making one checks that the graphs are alike, so that `apply` cannot fail half way."""

    def __init__(self, root: Node, saved: Node) -> None:
        self._variables = list(zip_longest(leaves(root), leaves(saved)))
        for own, other in self._variables:
            if _description(own) != _description(other):
                raise ValueError(f"it has {_description(other)} where this graph has {_description(own)}")
        for node, other in zip_longest(nodes_below([root]), nodes_below([saved])):
            if not node or not other or node.op_name != other.op_name:
                raise ValueError(f"it has {other or 'nothing'} where this graph has {node or 'nothing'}")
        own, other = ([x for x in all_nodes(graph) if SEED in x.attributes] for graph in (root, saved))
        if len(own) != len(other):
            raise ValueError(f"it has {len(other)} random operations, and this graph {len(own)}")
        self._random = list(zip(own, other, strict=True))

    def apply(self) -> None:
        for var, saved in self._variables:
            if var.stored:
                var.stored_value().CopyFrom(saved.stored_value())
        for node, saved in self._random:
            reseed(node, saved.attributes[SEED])
            set_stream_position(node, stream_position(saved))


def _description(var: Var | None) -> str:
    if var is None:
        return "nothing"
    signature, name = var.signature, f" '{var.name}'" if var.name else ""
    return f"a {signature.dtype.name} {var.kind.name}{name} of shape {signature.shape}"
