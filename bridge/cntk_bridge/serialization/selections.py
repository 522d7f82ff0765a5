"""Telling apart the sequence axes of a BrainScript model's Where nodes, which all have one name."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Node, Op, Var
from cntk_bridge.ops.sequence_selection import WHERE
from cntk_bridge.values.axis import BATCH, Axis

SELECTION_AXIS = Axis("WhereNodeAxis")
# The operations whose result has the sequence axis of one operand, with that operand's position.
_FOLLOWED = {
    "FutureValue": 0,
    "GatherPacked": 1,
    "PackedIndex": 1,
    "PastValue": 0,
    "ReconcileDynamicAxis": 1,
    "ScatterPacked": 2,
}


def separate_selections(nodes: Sequence[Node]) -> bool:
    """Give each group of Where nodes whose results never meet its own axis, as their lengths may differ.

    `nodes` are in topological order. The first output on the axis keeps its name. True if any was renamed.
    """
    selections = [x for x in nodes if x.op is WHERE and _is_selected(x.outputs[0])]
    if len(selections) < 2 or any(_is_selected(var) and not var.owner for x in nodes for var in x.inputs):
        return False
    together = _combined(nodes)
    axes: dict[Var, Axis] = {}
    names = (Axis(f"{SELECTION_AXIS.Name}{number or ''}") for number in itertools.count())
    for var in (*nodes[-1].outputs, *(x.outputs[0] for x in selections)):
        if _is_selected(var) and var not in axes:
            axes |= dict.fromkeys(postorder([var], together.__getitem__), next(names))
    for node in selections:
        node.attributes["newDynamicAxes"] = [axes[node.outputs[0]], BATCH]
    for var, axis in axes.items():  # inference starts from these, where they close a loop
        var.signature = replace(var.signature, axes=(axis, BATCH))
    return len(set(axes.values())) > 1


def _is_selected(var: Var) -> bool:
    return var.signature.axes == (SELECTION_AXIS, BATCH)


def _combined(nodes: Sequence[Node]) -> dict[Var, list[Var]]:
    """For each variable on the axis, the others that an operation combines it with step by step."""
    found = defaultdict(list)
    for node in nodes:
        if node.op is not WHERE and node.op is not COMBINE:
            followed = _FOLLOWED.get(node.op_name) if isinstance(node.op, Op) else None
            operands = node.inputs if followed is None else [node.inputs[followed]]
            for first, second in itertools.pairwise(filter(_is_selected, (*operands, *node.outputs))):
                found[first].append(second)
                found[second].append(first)
    return found
