"""Finds what first made a session's loss not finite, by training again from a copy of an earlier state.

By the time that a session sees such a loss, the updates have spoilt the parameters and hidden the cause.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from time import perf_counter

import numpy as np

from cntk_bridge.api.variable import Variable
from cntk_bridge.graph.nodes import Node
from cntk_bridge.graph.walk import Primitives
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.serialization.attributes import SEED, set_stream_position, stream_position
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.training.trainer import Trainer
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.view import NDArrayView

# Copies may take this share of the training time, and this much memory.
_TIME_SHARE = 0.002
_MOST_BYTES = 256 << 20


class _Snapshot:
    """All that the following steps depend on. It is exact, so on the CPU they give the same bits again."""

    def __init__(
        self, trainer: Trainer, source: MinibatchSource, views: list[NDArrayView], random: list[Node]
    ) -> None:
        self._source = source
        self._bookmark = source.bookmark()
        self._values = [(view, view.DeepClone(CPU)) for view in views]
        self._positions = {node: stream_position(node) for node in random}
        self._progress = [(learner, learner.progress()) for learner in trainer.ParameterLearners()]
        self.memory = copy.copy(trainer.memory)

    def are_finite(self, count: int) -> bool:
        """Whether the first arrays are."""
        return all(np.isfinite(saved.host).all() for _, saved in self._values[:count])

    @uninterrupted
    def restore(self) -> None:
        self._source.rewind(self._bookmark)
        for view, saved in self._values:
            view.CopyFrom(saved)
        for node, position in self._positions.items():
            set_stream_position(node, position)
        for learner, progress in self._progress:
            learner.set_progress(*progress)


class Replay:
    def __init__(
        self,
        trainer: Trainer,
        source: MinibatchSource,
        size: int,
        streams: Mapping[Variable, StreamInformation],
    ) -> None:
        self._trainer = trainer
        self._source = source
        self._size = size
        self._streams = streams
        criteria = filter(None, (trainer.LossFunction(), trainer.EvaluationFunction()))
        variables = Primitives([x.var for x in criteria]).variables
        self._stored = [var for var in variables if var.stored]
        self._random = [var.owner for var in variables if var.owner and SEED in var.owner.attributes]
        self._snapshot: _Snapshot | None = None
        self._iteration = 0  # that of the snapshot
        self._rates: dict[int, list[TrainingParameterScheduleDouble]] = {}  # by the iteration they follow
        self._next_copy = 0.0

    def forget(self) -> None:
        self._snapshot = None

    def keep(self, iteration: int) -> None:
        """Copy the present state, if it is finite and the time has come."""
        if self._trainer.has_blocks:  # one worker could not repeat what all of them did
            return
        began = perf_counter()
        if began < self._next_copy or any(var.signature.shape.HasUnboundDimension for var in self._stored):
            return
        with suppress(MemoryError):
            snapshot = self._take()
            parameters = sum(len(x.Parameters()) for x in self._trainer.ParameterLearners())
            if snapshot and snapshot.are_finite(parameters):
                self._snapshot, self._iteration, self._rates = snapshot, iteration, {}
        self._next_copy = began + (perf_counter() - began) / _TIME_SHARE

    def note_rates(self, iteration: int) -> None:
        """Callbacks have run, and may have set other schedules."""
        if self._snapshot:
            rates = [x.GetLearningRateSchedule() for x in self._trainer.ParameterLearners()]
            last = next(reversed(self._rates.values()), None)
            if not last or not all(map(TrainingParameterScheduleDouble.AreEqual, last, rates)):
                self._rates[iteration] = rates

    def _take(self) -> _Snapshot | None:
        learners = self._trainer.ParameterLearners()
        parameters = [x.var for learner in learners for x in learner.Parameters()]
        views = [var.stored_value() for var in dict.fromkeys([*parameters, *self._stored])]
        views += [view for learner in learners for view in learner.state_views()]
        views = [view for view in views if not view.IsReadOnly]
        if sum(view.nbytes for view in views) > _MOST_BYTES:
            return None
        return _Snapshot(self._trainer, self._source, views, self._random)

    def diagnose(self, last: int, device: DeviceDescriptor) -> str | None:
        """What went wrong in the iterations up to `last`, if they can be repeated. It changes nothing."""
        earlier, now = self._snapshot, self._snapshot and self._take()
        if not earlier or not now:
            return None
        trainer = self._trainer
        learners = [x.local for x in trainer.ParameterLearners()]
        try:
            with ExitStack() as quiet:
                for learner in learners:
                    quiet.enter_context(learner.without_writers())
                earlier.restore()
                again = Trainer(None, trainer.LossFunction(), trainer.EvaluationFunction(), learners)
                again.Subdivisions = trainer.Subdivisions
                again.memory.update(earlier.memory)
                return self._first_fault(again, last, device)
        except (MemoryError, ValueError):  # the error that is being explained matters more
            return None
        finally:
            now.restore()

    def _first_fault(self, trainer: Trainer, last: int, device: DeviceDescriptor) -> str | None:
        for done in range(self._iteration, last):
            for learner, rate in zip(trainer.ParameterLearners(), self._rates.get(done, ()), strict=False):
                learner.SetLearningRateSchedule(rate)
            if not (minibatch := self._source.GetNextMinibatch(self._size, device)):
                break
            data = {x: minibatch[stream] for x, stream in self._streams.items()}
            if finding := trainer.FindNonFinite(data, device):
                return f"In iteration {done + 1:,}: {finding}"
            trainer.TrainMinibatch(data, device)
        return None
