"""Groups a graph's operations into the layers that its author has named."""

from __future__ import annotations

from collections.abc import Iterable

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.nodes import Block, Node
from cntk_bridge.graph.walk import nodes_below, producers


def with_contents(node: Node) -> list[Node]:
    """A node and, if it is a block, all that is inside it."""
    inside = nodes_below([node.op.root]) if isinstance(node.op, Block) else []
    return [node, *(x for inner in inside for x in with_contents(inner))]


def layer_names(roots: Iterable[Node]) -> dict[Node, str]:
    """The layer of each node outside blocks, in the graph's order. It is empty for a node that has none.

    Programs name a layer's last operation. So a layer is that, and the unnamed operations that lead to it
    and to no earlier layer.
    """
    nodes = nodes_below(roots)
    names = {node: node.name for node in nodes}
    for named in [node for node in nodes if node.name]:
        own = postorder([named], lambda node: [x for x in producers(node) if not names[x]])
        names.update(dict.fromkeys(own, named.name))
    return names
