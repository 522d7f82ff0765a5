"""TrainingSession: the training loop, with validation, checkpoints and callbacks."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from time import monotonic
from typing import NamedTuple, TypeVar

import numpy as np

from cntk_bridge.files import FilePath, prepare_to_write, reading
from cntk_bridge.readers.checkpoint import STATE_KEPT
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.serialization.reader import items
from cntk_bridge.training.session.display import SessionProgress
from cntk_bridge.training.session.inputs import Streams, match_streams
from cntk_bridge.training.session.state import Period, SessionState
from cntk_bridge.training.session.validation import Validation
from cntk_bridge.training.trainer import DataUnit, Trainer
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary, entry

T = TypeVar("T")
# Plain numbers, as they index the counts on every step.
_SWEEPS, _SAMPLES, _MINIBATCHES = map(int, (DataUnit.Sweep, DataUnit.Sample, DataUnit.Minibatch))
# Each look at the loss makes a GPU finish the steps that are queued.
_CHECKS = Period(256, DataUnit.Minibatch)
_EPOCH = Period(1, DataUnit.Sweep)
_NEVER = 2**62
_ADVICE = "Look for NaN or infinity in the data, lower the learning rate, or clip the gradients"


class StopReason(IntEnum):
    """Why a session's Train returned."""

    Limit = 0
    EndOfData = 1
    NoImprovement = 2
    Requested = 3
    ZeroLearningRate = 4
    Suspended = 5


class _Validating(NamedTuple):
    validation: Validation
    period: Period
    higher_is_better: bool
    patience: int
    path: FilePath | None  # of the best model


class _Checkpoints(NamedTuple):
    period: Period
    path: str


class TrainingSession:
    """Trains on a source. An input that `streams` leaves out reads the stream of its own name."""

    def __init__(
        self, trainer: Trainer, source: MinibatchSource, minibatchSize: int, streams: Streams | None = None
    ) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError(f"Expected a Trainer, not {trainer!r}.")
        self._trainer, self._source = trainer, source
        self._size = whole_number("minibatchSize", minibatchSize, 1)
        criteria = filter(None, (trainer.LossFunction(), trainer.EvaluationFunction()))
        self._streams = match_streams(source, criteria, streams)
        self._state = SessionState()
        self._validating: _Validating | None = None
        self._checkpoints: _Checkpoints | None = None
        self._callbacks: list[tuple[Callable[[], object], Period]] = []
        self._progress: SessionProgress | None = None
        self._running = self._suspended = False
        self._up_to_date = False  # whether what is in memory is as good as the checkpoint
        self.ShowProgress = True

    @checked
    def ValidateEvery(
        self,
        count: int,
        unit: DataUnit,
        validation: Validation,
        higherIsBetter: bool,
        patience: int = 0,
        bestModelPath: FilePath | None = None,
    ) -> None:
        """Validate that often, and at the end. After `patience` validations that are not the best, stop."""
        patience = whole_number("patience", patience, 0)
        self._validating = _Validating(
            validation,
            Period(count, unit),
            higherIsBetter,
            patience,
            bestModelPath,
        )

    def CheckpointEvery(self, count: int, unit: DataUnit, path: FilePath) -> None:
        """Save a checkpoint that often, and at the end. If `path` has one, Train carries on from it."""
        before, self._checkpoints = self._checkpoints, _Checkpoints(Period(count, unit), os.fspath(path))
        self._up_to_date &= bool(before and before.path == self._checkpoints.path)

    def CallEvery(self, count: int, unit: DataUnit, callback: Callable[[], object]) -> None:
        """Call a function that often: after any validation, and before any checkpoint."""
        if not callable(callback):
            raise TypeError(f"Expected a function without arguments, not {callback!r}.")
        self._callbacks.append((callback, Period(count, unit)))

    def Stop(self) -> None:
        """From a callback, end training, also for a program that is started again on the checkpoint."""
        self._state.stopped = True

    def Suspend(self) -> None:
        """From a callback, save a checkpoint and return from Train, to go on later as if without a break."""
        self._suspended = True

    @property
    def Epochs(self) -> int:
        """The sweeps that it has finished."""
        return self._state.counts[_SWEEPS]

    @property
    def Samples(self) -> int:
        """The samples that it has trained on, counted as the source counts a minibatch's size."""
        return self._state.counts[_SAMPLES]

    @property
    def Iterations(self) -> int:
        """The minibatches that it has trained on."""
        return self._state.counts[_MINIBATCHES]

    @property
    def LastValidation(self) -> list[float]:
        """Each metric at the last validation; empty before the first."""
        return list(self._state.figures)

    @property
    def BestValidation(self) -> float:
        """The first metric at its best; NaN before the first validation."""
        return self._state.best

    @property
    def BestIteration(self) -> int:
        """The iteration after which the first metric was at its best."""
        return self._state.best_at

    @property
    def UserState(self) -> CNTKDictionary:
        """For callbacks to keep what must survive a restart: it is part of each checkpoint."""
        return self._state.user

    def Resume(self) -> bool:
        """Restore the checkpoint, if there is one, so that rates can be changed before Train goes on."""
        path = self._checkpoints and self._checkpoints.path
        if self._running:
            raise RuntimeError("A session cannot resume while it is training.")
        if found := bool(path and self._on_main(Path(path).exists)):
            self._restore(str(path))
        self._up_to_date = True
        return found

    @uninterrupted
    def _restore(self, path: str) -> None:
        external = self._trainer.RestoreFromCheckpoint(path)
        with reading(path, "resume from"):
            if "session" not in external:
                raise ValueError("no session wrote it, so it has no position in the data")
            state = SessionState.restored(entry(external, "session", CNTKDictionary))
            self._source.RestoreFromCheckpoint(entry(external, "source", CNTKDictionary))
            self._trainer.restore_recurrent_state(items(external, "carried", CNTKDictionary))
        state.user = self._state.user.Equal(state.user)  # callbacks may hold on to it
        self._state = state
        self._trainer.writers.resume(self.Iterations, self.Epochs)
        self._keep_if_best()  # the process may have died between the checkpoint and this

    def Train(self, count: int, unit: DataUnit, device: DeviceDescriptor | None = None) -> StopReason:
        """Train until the session has seen that many sweeps, samples or minibatches, over all its runs."""
        limit, device = Period(count, unit), or_default(device)
        if self._running:
            raise RuntimeError("This session is already training.")
        self._on_main(self._check_paths)
        resumed = not self._up_to_date and self.Resume()
        communicator = self._trainer.communicator
        if self.ShowProgress and not (communicator and communicator.rank):
            self._progress = SessionProgress(self._trainer, self._source, self._state.counts, limit)
            if resumed:
                self._progress.display.say(f"Resumed from the checkpoint of iteration {self.Iterations:,}")
        try:
            self._running, self._up_to_date, self._suspended = True, False, False
            reason = self._run(limit, device)
            if self._progress:
                self._progress.draw(last=True)
            self._up_to_date, self._state.stopped = True, False
            return reason
        finally:
            progress, self._running, self._progress = self._progress, False, None
            if progress:
                progress.display.close()

    def _check_paths(self) -> None:
        """A fault in them should show now, and not after hours of training."""
        given = (x.path for x in (self._checkpoints, self._validating) if x)
        paths = [path for path in given if path is not None]
        paths += [f"{self._checkpoints.path}.ckp"] if self._checkpoints else []
        if len({Path(path).resolve() for path in paths}) < len(paths):
            raise ValueError(f"The best model would overwrite the checkpoint '{paths[0]}'.")
        for path in paths:
            prepare_to_write(path)

    def _run(self, limit: Period, device: DeviceDescriptor) -> StopReason:
        counts, reason = self._state.counts, self._reason(limit)
        self._loss, self._finite_at = self._trainer.tally(), self.Iterations
        self._summarized_at = self.Iterations
        while reason is None:
            periods = [limit, _CHECKS, *(x.period for x in (self._validating, self._checkpoints) if x)]
            periods += [period for _, period in self._callbacks] + [_EPOCH] * bool(self._trainer.writers)
            ends = {period: period.next_end(counts) for period in periods}
            pauses = [
                min((n for x, n in ends.items() if x.unit == unit), default=_NEVER) for unit in DataUnit
            ]
            reason = self._steps(pauses, limit.length if limit.unit == DataUnit.Sample else _NEVER, device)
            due = {period for period, end in ends.items() if counts[period.unit] >= end}
            reason = self._attend(due, limit, reason, device)
        return reason

    def _steps(self, pauses: list[int], last_sample: int, device: DeviceDescriptor) -> StopReason | None:
        """Train until a count reaches its pause. Only this runs on every step, so it does little."""
        trainer, source, size, counts = self._trainer, self._source, self._size, self._state.counts
        progress, places = self._progress, None
        sizing = next((stream for stream in self._streams.values() if stream.m_definesMbSize), None)
        sweep, (sweep_pause, sample_pause, minibatch_pause) = int(source.sweeps_done()), pauses
        bookmark = source.bookmark()

        def count() -> None:
            nonlocal sweep, bookmark
            bookmark = source.bookmark()
            counts[_SAMPLES] += minibatch[sizing].numberOfSamples if sizing else samples
            counts[_MINIBATCHES] += 1
            if data.sweepEnd:  # a large minibatch can end several
                before, sweep = sweep, int(source.sweeps_done())
                counts[_SWEEPS] += max(sweep - before, 1)

        try:
            while True:
                left = last_sample - counts[_SAMPLES]
                minibatch = source.GetNextMinibatch(size if size < left else left, device)
                if not minibatch:
                    return StopReason.EndOfData
                if places is None:  # a stream's place is found sooner than its hash
                    places = [(x.var, [*minibatch].index(stream)) for x, stream in self._streams.items()]
                values, samples, streams = {}, 0, [*minibatch.values()]
                for var, place in places:
                    data = streams[place]
                    values[var] = data.data
                    if data.numberOfSamples > samples:
                        samples = data.numberOfSamples
                if not trainer.step(values, data.sweepEnd, device, True, count):
                    return StopReason.ZeroLearningRate
                if data.sweepEnd and counts[_SWEEPS] >= sweep_pause:
                    return None
                if counts[_MINIBATCHES] >= minibatch_pause or counts[_SAMPLES] >= sample_pause:
                    return None
                if progress and monotonic() >= progress.display.next_drawing:
                    progress.draw()
                    if not trainer.communicator:  # workers must all stop at the same step
                        self._check_loss()
        except BaseException:
            source.rewind(bookmark)  # a minibatch that was read and not trained on is not lost
            raise

    def _attend(
        self, due: set[Period], limit: Period, reason: StopReason | None, device: DeviceDescriptor
    ) -> StopReason | None:
        """Do what is due. The checkpoint comes after all that can change the course of training."""
        state, validating, checkpoints = self._state, self._validating, self._checkpoints
        if _CHECKS in due:
            self._check_loss()
        if _EPOCH in due:
            self._summarize()
        if validating and validating.period in due:
            self._validate(validating, device, last=False)
        if callbacks := [callback for callback, period in self._callbacks if period in due]:
            wishes = self._on_all(lambda: self._call(callbacks))
            state.stopped, self._suspended = map(any, zip(*wishes, strict=True))
        reason = self._reason(limit) if reason is None else reason
        if reason is None and self._suspended:
            reason = StopReason.Suspended
        elif reason is not None:
            self._summarize()
            if validating and state.validated_at != self.Iterations:
                self._validate(validating, device, last=True)
        # A new best model always has a checkpoint, so that a restart finds the two in agreement.
        if reason is not None or self._is_best() or (checkpoints and checkpoints.period in due):
            self._check_loss()
            self._check_parameters()
            if checkpoints:
                position = CNTKDictionary(self._source.GetCheckpointState() | {STATE_KEPT: True})
                # Only a source that cuts sequences has lanes, and sequences that go on.
                carried = self._trainer.recurrent_state() if position.get("lanes") else []
                external = {"session": state.saved(), "source": position, "carried": carried}
                self._trainer.SaveCheckpoint(checkpoints.path, external)
            self._keep_if_best()
        elif self._progress and monotonic() >= self._progress.display.next_drawing:
            self._progress.draw()
        return reason

    def _reason(self, limit: Period) -> StopReason | None:
        if self._state.stopped:
            return StopReason.Requested
        if self._validating and 0 < self._validating.patience <= self._state.since_best:
            return StopReason.NoImprovement
        return StopReason.Limit if self._state.counts[limit.unit] >= limit.length else None

    def _summarize(self) -> None:
        if self._trainer.writers and self._summarized_at != self.Iterations:
            self._summarized_at = self.Iterations
            self._trainer.SummarizeTrainingProgress()

    def _call(self, callbacks: list[Callable[[], object]]) -> tuple[bool, bool]:
        for callback in callbacks:
            callback()
        return self._state.stopped, self._suspended

    def _validate(self, validating: _Validating, device: DeviceDescriptor, last: bool) -> None:
        self._check_loss()
        names = validating.validation.Names
        figures = validating.validation.Measure(device, self._trainer.communicator)
        if math.isnan(figures[0]):
            self._check_parameters()
            raise self._failure(
                f"the validation's {names[0]} is NaN. Its data may hold one, "
                "or a ranked group may not have exactly one positive"
            )
        self._state.judge(figures, validating.higher_is_better, last)
        for name, figure in zip(names, figures, strict=True):
            self._trainer.writers.write(f"validation/{name}", figure)
        if self._progress:
            self._progress.validated(names, figures, self._state.best_at == self.Iterations)

    def _is_best(self) -> bool:
        keeps = self._validating and self._validating.path is not None
        return bool(keeps and 0 < self._state.best_at == self.Iterations)

    def _keep_if_best(self) -> None:
        if self._validating and (path := self._validating.path) and self._is_best():
            model = self._trainer.Model() or self._trainer.LossFunction()
            self._on_main(lambda: model.Save(path))

    def _check_loss(self) -> None:
        """The sum has every step in it, so one bad step between two looks is seen too."""
        if not math.isfinite(loss := self._loss.read()):
            steps = f"from {self._finite_at + 1:,} to {self.Iterations:,}"
            raise self._failure(f"the loss was {loss} in an iteration {steps}. {_ADVICE}")
        self._finite_at = self.Iterations

    def _check_parameters(self) -> None:
        """The last update can ruin them although the loss, which is from before it, was finite."""
        for learner in self._trainer.ParameterLearners():
            for parameter in learner.Parameters():
                if not np.isfinite(parameter.Value().host).all():
                    raise self._failure(f"{parameter} is no longer finite. {_ADVICE}")

    def _failure(self, cause: str) -> FloatingPointError:
        kept = " No checkpoint has been written since." * bool(self._checkpoints)
        return FloatingPointError(f"Training stopped after iteration {self.Iterations:,}: {cause}.{kept}")

    def _on_main(self, action: Callable[[], T]) -> T:
        communicator = self._trainer.communicator
        return communicator.on_main(action, "a session's files") if communicator else action()

    def _on_all(self, action: Callable[[], T]) -> list[T]:
        communicator = self._trainer.communicator
        return communicator.together(action, "a session's callbacks") if communicator else [action()]
