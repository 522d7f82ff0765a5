"""Turns a graph into the compiler's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.tensor import Tensor, cast
from cntk_bridge.graph.nodes import Node, Op, Signature, Var
from cntk_bridge.graph.site import Site
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.context import Context
from cntk_bridge.values.types import dtype_name


@dataclass(frozen=True)
class Argument:
    """The key of the fed array for a graph's argument at this position."""

    position: int


class Lowered:
    """A tensor and a definite signature for each variable, given the signatures of the arguments."""

    def __init__(self, graph: Flat, arguments: Mapping[Var, Signature], training: bool) -> None:
        self._graph = graph
        self.context = context = Context(training)
        self._signatures = dict(arguments)
        self._tensors: dict[Var, Tensor] = {}
        for position, (var, signature) in enumerate(arguments.items()):
            data = p.array(Argument(position), context.shape(signature), dtype_name(signature.dtype))
            self._tensors[var] = context.fed(data)
        for var in graph.variables:
            if var.stored:
                self._tensors[var], self._signatures[var] = context.stored(var.stored_value()), var.signature
            elif var not in self._tensors and var.owner and isinstance(var.owner.op, Op):
                self._lower(var.owner, var.owner.op, graph.operands(var))

    def tensor(self, var: Var) -> Tensor:
        return self._tensors[self._graph.resolve(var)]

    def signature(self, var: Var) -> Signature:
        return self._signatures[self._graph.resolve(var)]

    def _lower(self, node: Node, op: Op, operands: list[Var]) -> None:
        site = Site(node, op, [self._signatures[var] for var in operands], operands)
        output, tensors = site.outputs[0], [self._tensors[var] for var in operands]
        if op.same_type:
            tensors = [cast(x, dtype_name(output.dtype)) for x in tensors]
        if op.same_axes:
            tensors = [
                self.context.along_sequences(x, output.axes) if 0 < len(own.axes) < len(output.axes) else x
                for x, own in zip(tensors, site.inputs, strict=True)
            ]
        results = op.lower(site, self.context, *tensors)
        self._tensors.update(
            zip(node.outputs, [results] if isinstance(results, Tensor) else results, strict=True)
        )
        self._signatures.update(zip(node.outputs, site.outputs, strict=True))
