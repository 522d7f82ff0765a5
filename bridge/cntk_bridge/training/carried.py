"""Recurrent state that goes from one divided minibatch to the next."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.nodes import Node
from cntk_bridge.runtime.runner import Memory
from cntk_bridge.training.communicator import DistributedCommunicator
from cntk_bridge.training.totals import joined
from cntk_bridge.values.device import DeviceDescriptor


class CarriedState:
    """Kept as an undivided step keeps it, so a sequence may go on in any part, and on any worker."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        # This worker's pieces of it. Most models never continue a sequence, so they are sent only on need.
        self._scattered: (
            tuple[Sequence[Mapping[Node, Array]], Mapping[Hashable, Any], DeviceDescriptor] | None
        )
        self._scattered = None

    def keep(
        self,
        parts: Sequence[Mapping[Node, Array]],
        facts: Mapping[Hashable, Any],
        device: DeviceDescriptor,
        scattered: bool,
    ) -> None:
        """`facts` describe what was divided. `scattered`: other workers have parts of that too."""
        self._scattered = (parts, facts, device) if scattered else None
        for node in parts[0] if parts and not scattered else ():
            if layout := facts.get(node.outputs[0].signature.axes):
                arrays = [part[node] for part in parts]
                self._memory[node] = joined(arrays, arrays[0].dtype, device), layout

    def collect(self, team: DistributedCommunicator, nodes: Sequence[Node]) -> None:
        """Fetch the other workers' pieces, if they have any."""
        if self._scattered:
            parts, facts, device = self._scattered
            own = [[device.backend.to_host(part[node]) for node in nodes] for part in parts]
            pieces = zip(
                *(part for theirs in team.gather(own, "carrying state") for part in theirs), strict=True
            )
            self.keep([dict(zip(nodes, map(np.concatenate, pieces), strict=True))], facts, device, False)
