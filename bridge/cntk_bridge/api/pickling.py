"""Pickling and deep-copying graphs.

A variable is pickled without its owner, and a node claims its outputs when it is restored. So nothing
recurses along the graph, and the pickler's memo keeps whatever is shared within one pickle shared.
"""

from __future__ import annotations

import copyreg
from typing import Any

from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Node, Op, Var
from cntk_bridge.ops.user_function import UserOp
from cntk_bridge.serialization.operations import registry
from cntk_bridge.serialization.user_functions import operation_of
from cntk_bridge.serialization.writer import all_nodes


def carried_nodes(root: Node | None) -> list[Node]:
    """What has to be in the pickle for the graph below a node to be whole again."""
    return all_nodes(root) if root else []


def _operation(code: int) -> Op:
    return registry()[code]


def _variable(fields: dict[str, Any]) -> Var:
    return Var(**fields)


def _node(fields: dict[str, Any]) -> Node:
    node = Node(**fields)
    if node.op is not COMBINE:
        for var in node.outputs:
            var.owner = node
    return node


def _without(item: Node | Var, *names: str) -> dict[str, Any]:
    return {name: value for name, value in vars(item).items() if name not in names}


copyreg.pickle(Op, lambda op: (_operation, (op.code,)))
copyreg.pickle(UserOp, lambda op: (operation_of, (op.function,)))
copyreg.pickle(Var, lambda var: (_variable, (_without(var, "owner", "handle"),)))
copyreg.pickle(Node, lambda node: (_node, (_without(node, "handle", "runners"),)))
