"""Finds the batch that each variable lies on. ToBatch can make one of another length than the inputs'."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.batching import TO_BATCH
from cntk_bridge.ops.lowering_context import BatchMetadata, OtherBatch
from cntk_bridge.values.axis import BATCH
from cntk_bridge.values.layout import Layout


class Batches:
    """Batches of one length are the same batch. Each other length has metadata of its own."""

    def __init__(self, graph: Flat) -> None:
        self._graph = graph
        self._origins: dict[Var, Node] = {}
        if makers := [var.owner for var in graph.variables if var.owner and var.owner.op is TO_BATCH]:
            users = defaultdict(list)
            for var in graph.variables:
                for operand in graph.operands(var) if var.signature.axes else ():
                    users[operand].append(var)
            for node in reversed(makers):  # the earliest is the one whose length is known first
                self._origins.update(dict.fromkeys(postorder(node.outputs, users.__getitem__), node))

    def of(self, var: Var, metadata: BatchMetadata) -> OtherBatch | None:
        """A variable's batch; None for that of the inputs."""
        if not self._origins or not (origin := self._origins.get(self._graph.resolve(var))):
            return None
        length = metadata[origin].sequences
        return None if length == metadata[BATCH,].sequences else OtherBatch(length)

    def metadata_of(self, var: Var, metadata: dict[Hashable, Any]) -> dict[Hashable, Any]:
        """The metadata about that batch."""
        batch = self.of(var, metadata)
        own: dict[Hashable, Any] = metadata[batch] if batch else metadata
        return own

    @staticmethod
    def add(layout: Layout, metadata: dict[Hashable, Any]) -> None:
        """Begin the metadata of a batch that ToBatch makes. It stands for the inputs' if they have none."""
        if metadata.setdefault((BATCH,), layout).sequences != layout.sequences:
            metadata.setdefault(OtherBatch(layout.sequences), {(): metadata[()], (BATCH,): layout})
