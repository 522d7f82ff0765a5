"""The recurrent state that truncated sequences carry from one minibatch to the next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.nodes import Node
from cntk_bridge.ops.lowering_context import BatchMetadata
from cntk_bridge.runtime.runner import Memory
from cntk_bridge.serialization.reader import items
from cntk_bridge.training.accumulation.sparse_totals import concatenate
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.view import NDArrayView

# For each micro-batch, the state that each recurrent node left.
States = Sequence[Mapping[Node, Array]]


class RecurrentState:
    """Stored as for a whole minibatch, so a sequence may continue in any micro-batch, on any worker."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        # This worker's shard of the state. Most models never continue a sequence, so it is sent on demand.
        self._shard: tuple[States, BatchMetadata, DeviceDescriptor] | None = None

    def keep(self, states: States, metadata: BatchMetadata, device: DeviceDescriptor, sharded: bool) -> None:
        """Store a step's state. `metadata` is that of the batch, which other workers shared if `sharded`."""
        self._shard = (states, metadata, device) if sharded else None
        if sharded or not states:
            return
        for node in states[0]:
            if layout := metadata.get(node.outputs[0].signature.axes):
                arrays = [state[node] for state in states]
                self.memory[node] = concatenate(arrays, arrays[0].dtype, device), layout

    def gather(self, group: DistributedCommunicator, nodes: Sequence[Node]) -> None:
        """If the state is sharded over the workers, assemble all of it on each."""
        if not self._shard:
            return
        states, metadata, device = self._shard
        own = [[device.backend.to_host(state[node]) for node in nodes] for state in states]
        micro_batches = [arrays for worker in group.all_gather(own, "carrying state") for arrays in worker]
        by_node = zip(*micro_batches, strict=True)
        whole = {node: np.concatenate(arrays) for node, arrays in zip(nodes, by_node, strict=True)}
        self.keep([whole], metadata, device, sharded=False)

    def saved(self, group: DistributedCommunicator | None, nodes: Sequence[Node]) -> list[CNTKDictionary]:
        """A checkpoint record for each node, empty if it has no state. Every worker must call this."""
        if group:
            self.gather(group, nodes)
        return [_record(*self.memory[node]) if node in self.memory else CNTKDictionary() for node in nodes]

    def restore(self, records: Sequence[CNTKDictionary], nodes: Sequence[Node]) -> None:
        self._shard = None
        self.memory.clear()
        for node, record in zip(nodes, records, strict=False):
            if record:
                layout = Layout(items(record, "lengths", int), None, items(record, "lanes", int))
                self.memory[node] = entry(record, "data", NDArrayView).flat, layout


def _record(data: Array, layout: Layout) -> CNTKDictionary:
    lengths = [SizeT(length) for length in layout.lengths.tolist()]
    lanes = [SizeT(lane) for lane in layout.lanes.tolist()]
    return CNTKDictionary(data=NDArrayView([data.size], data, CPU), lengths=lengths, lanes=lanes)
