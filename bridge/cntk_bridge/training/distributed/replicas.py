"""Keeps every worker's model and learners the same as the main worker's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cntk_bridge.api.function import Function
from cntk_bridge.serialization.reader import read_model
from cntk_bridge.serialization.restoring import Restoration
from cntk_bridge.serialization.writer import Model, model_dictionary
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary.types import CNTKDictionary


class Replicas:
    """Synchronises the workers before the first step, and again when `distributeAfterSamples` is reached."""

    def __init__(
        self,
        group: DistributedCommunicator,
        distribute_after: int,
        graph: Callable[[], Function],
        learners: Sequence[Learner],
    ) -> None:
        self._group = group
        self._distribute_after = distribute_after
        self._graph = graph
        self._learners = learners
        # Whether the workers were training together at the last synchronisation; None if one is needed.
        self._synced_as_group: bool | None = None

    def group_for_step(self, has_samples: Callable[[], bool]) -> DistributedCommunicator | None:
        """Synchronise if necessary, and return the process group, or None while each worker trains alone.

        `has_samples` also settles any parameter shapes that depend on the data.
        """
        due = self._learners[0].TotalNumberOfSamplesSeen() >= self._distribute_after
        states = self._group.all_gather((due, self._synced_as_group), "training on a minibatch")
        together = states[0][0]  # the main worker decides
        if any(synced != together for _, synced in states) and has_samples():
            self.copy_from_main()
            self._synced_as_group = together
        return self._group if together else None

    def mark_stale(self) -> None:
        """Force a synchronisation, as this worker may have missed an update that the others made."""
        self._synced_as_group = None

    def copy_from_main(self, first: Callable[[], Mapping[str, Any]] = dict) -> CNTKDictionary:
        """Run `first` on the main worker, then copy its model, learner state and that result to all."""
        from cntk_bridge.values.dictionary.codec import decode, encode

        graph = self._graph()
        group = self._group

        def describe() -> bytes:
            external = dict(first())
            model = model_dictionary(Model(graph.node, graph.Name, graph.Uid))
            states = [learner.CreateCheckpoint() for learner in self._learners]
            return b"".join(encode({"model": model, "learners": states, "external": external}))

        def adopt() -> None:
            try:
                restoration = Restoration(graph.node, read_model(sent["model"], CPU, graph.node).root)
                actions = [
                    x.restorer(state) for x, state in zip(self._learners, sent["learners"], strict=True)
                ]
            except ValueError as error:
                raise ValueError(f"The main worker has another model or other learners: {error}.") from error
            for action in (restoration.apply, *actions):
                action()

        sent = decode(group.broadcast_bytes(describe, "sending the model"), dictionary=CNTKDictionary)
        group.on_all(adopt if group.rank else lambda: None, "taking the model")
        result: CNTKDictionary = sent["external"]
        return result
