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
    """They are made alike before the first step, and again when workers that began alone join up."""

    def __init__(
        self,
        team: DistributedCommunicator,
        alone_until: int,
        graph: Callable[[], Function],
        learners: Sequence[Learner],
    ) -> None:
        self._team, self._alone_until, self._graph, self._learners = team, alone_until, graph, learners
        # Whether the workers were training together when they were last made alike; None if they never were.
        self._joined: bool | None = None

    def team_for_step(self, has_samples: Callable[[], bool]) -> DistributedCommunicator | None:
        """None while each worker trains alone. `has_samples` also settles shapes that depend on the data."""
        due = self._learners[0].TotalNumberOfSamplesSeen() >= self._alone_until
        states = self._team.gather((due, self._joined), "training on a minibatch")
        together = states[0][0]
        if any(joined != together for _, joined in states) and has_samples():
            self.copy_from_main()
            self._joined = together
        return self._team if together else None

    def doubt(self) -> None:
        """This worker may have missed an update that the others made."""
        self._joined = None

    def copy_from_main(self, first: Callable[[], Mapping[str, Any]] = dict) -> CNTKDictionary:
        """Send what a checkpoint holds, once the main worker has done `first`, whose result all are given."""
        from cntk_bridge.values.dictionary.codec import decode, encode

        graph, team = self._graph(), self._team

        def describe() -> bytes:
            external = dict(first())
            model = model_dictionary(Model(graph.node, graph.Name, graph.Uid))
            states = [learner.CreateCheckpoint() for learner in self._learners]
            return b"".join(encode({"model": model, "learners": states, "external": external}))

        def adopt() -> None:
            try:
                restoration = Restoration(graph.node, read_model(sent["model"], CPU).root)
                actions = [
                    x.restorer(state) for x, state in zip(self._learners, sent["learners"], strict=True)
                ]
            except ValueError as error:
                raise ValueError(f"The main worker has another model or other learners: {error}.") from error
            for action in (restoration.apply, *actions):
                action()

        sent = decode(team.from_main(describe, "sending the model"), dictionary=CNTKDictionary)
        team.together(adopt if team.rank else lambda: None, "taking the model")
        result: CNTKDictionary = sent["external"]
        return result
