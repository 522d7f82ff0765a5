"""Recurrent state that goes from one minibatch to the next, across parts, workers and restarts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.nodes import Node
from cntk_bridge.ops.lowering_context import BatchMetadata
from cntk_bridge.runtime.runner import Memory
from cntk_bridge.serialization.reader import items
from cntk_bridge.training.accumulation.totals import joined
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.view import NDArrayView

# What each node left, in each part of a minibatch.
Parts = Sequence[Mapping[Node, Array]]


class CarriedState:
    """Kept as an undivided step keeps it, so a sequence may go on in any part, and on any worker."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        # This worker's pieces of it. Most models never continue a sequence, so they are sent only on need.
        self._scattered: tuple[Parts, BatchMetadata, DeviceDescriptor] | None = None

    def keep(self, parts: Parts, metadata: BatchMetadata, device: DeviceDescriptor, scattered: bool) -> None:
        """`metadata` describe what was divided. `scattered`: other workers have parts of that too."""
        self._scattered = (parts, metadata, device) if scattered else None
        for node in parts[0] if parts and not scattered else ():
            if layout := metadata.get(node.outputs[0].signature.axes):
                arrays = [part[node] for part in parts]
                self.memory[node] = joined(arrays, arrays[0].dtype, device), layout

    def collect(self, team: DistributedCommunicator, nodes: Sequence[Node]) -> None:
        """Fetch the other workers' pieces, if they have any."""
        if self._scattered:
            parts, metadata, device = self._scattered
            own = [[device.backend.to_host(part[node]) for node in nodes] for part in parts]
            pieces = zip(
                *(part for theirs in team.gather(own, "carrying state") for part in theirs), strict=True
            )
            self.keep([dict(zip(nodes, map(np.concatenate, pieces), strict=True))], metadata, device, False)

    def saved(self, team: DistributedCommunicator | None, nodes: Sequence[Node]) -> list[CNTKDictionary]:
        """A record for each node, empty if it has no state, for a checkpoint. Every worker must ask."""
        if team:
            self.collect(team, nodes)
        return [_record(*self.memory[node]) if node in self.memory else CNTKDictionary() for node in nodes]

    def restore(self, records: Sequence[CNTKDictionary], nodes: Sequence[Node]) -> None:
        self._scattered = None
        self.memory.clear()
        for node, record in zip(nodes, records, strict=False):
            if record:
                layout = Layout(items(record, "lengths", int), None, items(record, "lanes", int))
                self.memory[node] = entry(record, "data", NDArrayView).flat, layout


def _record(data: Array, layout: Layout) -> CNTKDictionary:
    lengths, lanes = ([*map(SizeT, x.tolist())] for x in (layout.lengths, layout.lanes))
    return CNTKDictionary(data=NDArrayView([data.size], data, CPU), lengths=lengths, lanes=lanes)
