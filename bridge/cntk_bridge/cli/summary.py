"""A model's inputs, outputs, layers and parameters, as tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod

from cntk_bridge.cli.text import dynamic_axes, shapes
from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Node, Var, VariableKind
from cntk_bridge.graph.walk import leaves, nodes_below
from cntk_bridge.values.tables import table


def _count(variables: Iterable[Var], kind: VariableKind) -> int:
    return sum(prod(var.signature.shape) for var in variables if var.kind == kind)


def _variable_table(heading: str, variables: Iterable[Var]) -> Iterator[str]:
    def row(var: Var) -> list[str]:
        kind = var.signature.dtype.name
        if var.signature.sparse:
            kind += ", sparse"
        return [var.name or f"({var.uid})", shapes([var]), dynamic_axes(var), kind]

    return table([heading, "Shape", "Dynamic axes", "Type"], map(row, variables))


def _layers(root: Node) -> Iterator[list[str | int]]:
    """A shared parameter counts where it is first used, so that the column adds up."""
    seen: set[Var] = set()
    for node in nodes_below([root]):
        if node.op is not COMBINE:
            count = _count(set(node.inputs) - seen, VariableKind.Parameter)
            seen.update(node.inputs)
            yield [node.op_name, node.name, shapes(node.outputs), count or ""]


def summary(root: Node) -> str:
    variables = leaves(root)
    parameters = _count(variables, VariableKind.Parameter)
    constants = _count(variables, VariableKind.Constant)
    tensors = sum(var.kind == VariableKind.Parameter for var in variables)
    return "\n".join(
        [
            *_variable_table("Input", (var for var in variables if not var.stored)),
            *_variable_table("Output", root.outputs),
            *table(["Layer", "Name", "Shape", "Parameters"], _layers(root), ["Parameters"]),
            f"Parameters: {parameters:,} in {tensors:,} {'tensor' if tensors == 1 else 'tensors'}",
            f"Constants: {constants:,}",
        ]
    )
