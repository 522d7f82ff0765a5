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

from cntk_bridge.api.function import Key
from cntk_bridge.files import FilePath, prepare_to_write, reading
from cntk_bridge.readers.checkpoint import STATE_KEPT
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.serialization.reader import items
from cntk_bridge.training.distributed.communicator import on_all_workers, on_main_worker
from cntk_bridge.training.session.display import SessionProgress
from cntk_bridge.training.session.inputs import Streams, match_streams
from cntk_bridge.training.session.replay import Replay
from cntk_bridge.training.session.state import Period, SessionState
from cntk_bridge.training.session.validation import Validation
from cntk_bridge.training.trainer import DataUnit, Trainer
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary, entry

T = TypeVar("T")
# Plain ints index the counts faster than the enum does, which matters on every step.
_SWEEPS = int(DataUnit.Sweep)
_SAMPLES = int(DataUnit.Sample)
_MINIBATCHES = int(DataUnit.Minibatch)
# The loss is checked for NaN only this often, as reading it waits for a GPU.
_LOSS_CHECKS = Period(256, DataUnit.Minibatch)
_EPOCH = Period(1, DataUnit.Sweep)
_NEVER = 2**62
_ADVICE = "Look for NaN or infinity in the data, lower the learning rate, or clip the gradients"
_NO_DIAGNOSIS = "To find the operation at fault, set Trainer.CheckFinite and train again."


class StopReason(IntEnum):
    """Why `TrainingSession.Train` returned.

    Attributes:
        Limit: The number of sweeps, samples or minibatches was reached.
        EndOfData: The source has no more data.
        NoImprovement: The validation's patience ran out.
        Requested: A callback called `Stop`.
        ZeroLearningRate: Every learner's rate is 0.
        Suspended: A callback called `Suspend`.
    """

    Limit = 0
    EndOfData = 1
    NoImprovement = 2
    Requested = 3
    ZeroLearningRate = 4
    Suspended = 5


class _ValidationSettings(NamedTuple):
    validation: Validation
    period: Period
    higher_is_better: bool
    patience: int
    path: FilePath | None  # of the best model


class _CheckpointSettings(NamedTuple):
    period: Period
    path: str


class TrainingSession:
    """A training loop with progress, validation, early stopping, checkpoints and callbacks.

    Set it up with `ValidateEvery`, `CheckpointEvery` and `CallEvery`, then call `Train`.

    Args:
        trainer: The Trainer that makes each step.
        source: The training data.
        minibatchSize: The number of samples in a minibatch, over all workers together.
        streams: The stream, or its name, that each input variable reads. An input that is left out reads the
            stream with its own name.

    Attributes:
        ShowProgress: Whether `Train` shows its progress on standard error. It is true at first.
    """

    def __init__(
        self,
        trainer: Trainer,
        source: MinibatchSource,
        minibatchSize: int,
        streams: Streams[Key] | None = None,
    ) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError(f"Expected a Trainer, not {trainer!r}.")
        self._trainer = trainer
        self._source = source
        self._size = whole_number("minibatchSize", minibatchSize, 1)
        criteria = filter(None, (trainer.LossFunction(), trainer.EvaluationFunction()))
        self._streams = match_streams(source, criteria, streams)
        self._state = SessionState()
        self._replay = Replay(trainer, source, self._size, self._streams)
        self._validating: _ValidationSettings | None = None
        self._checkpoints: _CheckpointSettings | None = None
        self._callbacks: list[tuple[Callable[[], object], Period]] = []
        self._progress: SessionProgress | None = None
        self._running = self._suspended = False
        self._up_to_date = False  # whether the state in memory is at least as new as the checkpoint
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
        """Validate at this interval, and when training ends.

        Args:
            count: The length of the interval.
            unit: What `count` counts.
            validation: What to measure. Its first metric decides which model is the best.
            higherIsBetter: True for a metric such as accuracy, and false for one such as an error rate.
            patience: Stop after this many validations in a row without a new best. With 0, never stop.
            bestModelPath: Where to save the model whenever it is the best so far.
        """
        patience = whole_number("patience", patience, 0)
        self._validating = _ValidationSettings(
            validation, Period(count, unit), higherIsBetter, patience, bestModelPath
        )

    def CheckpointEvery(self, count: int, unit: DataUnit, path: FilePath) -> None:
        """Save a checkpoint at this interval, and when training ends.

        Args:
            count: The length of the interval.
            unit: What `count` counts.
            path: Where to save it. If a checkpoint is already there, `Train` resumes from it.
        """
        checkpoints = _CheckpointSettings(Period(count, unit), os.fspath(path))
        if not self._checkpoints or self._checkpoints.path != checkpoints.path:
            self._up_to_date = False
        self._checkpoints = checkpoints

    def CallEvery(self, count: int, unit: DataUnit, callback: Callable[[], object]) -> None:
        """Call a function at this interval: after any validation, and before any checkpoint.

        Args:
            count: The length of the interval.
            unit: What `count` counts.
            callback: A function without arguments. It may call `Stop` or `Suspend`.
        """
        if not callable(callback):
            raise TypeError(f"Expected a function without arguments, not {callback!r}.")
        self._callbacks.append((callback, Period(count, unit)))

    def Stop(self) -> None:
        """End training, from a callback. A program that restarts from the checkpoint also stops at once."""
        self._state.stopped = True

    def Suspend(self) -> None:
        """Pause training, from a callback. `Train` saves any checkpoint and returns, and can go on later."""
        self._suspended = True

    @property
    def Epochs(self) -> int:
        """The number of sweeps that have been finished."""
        return self._state.counts[_SWEEPS]

    @property
    def Samples(self) -> int:
        """The number of samples trained on, counted as the source counts a minibatch's size."""
        return self._state.counts[_SAMPLES]

    @property
    def Iterations(self) -> int:
        """The number of minibatches trained on."""
        return self._state.counts[_MINIBATCHES]

    @property
    def LastValidation(self) -> list[float]:
        """Each metric at the last validation. It is empty before the first."""
        return list(self._state.figures)

    @property
    def BestValidation(self) -> float:
        """The best value of the first metric so far. It is NaN before the first validation."""
        return self._state.best

    @property
    def BestIteration(self) -> int:
        """The iteration after which the first metric was at its best."""
        return self._state.best_at

    @property
    def UserState(self) -> CNTKDictionary:
        """A dictionary that is saved in each checkpoint, for callbacks' state that must survive a restart."""
        return self._state.user

    def Resume(self) -> bool:
        """Restore the checkpoint now, so that you can change rates before `Train`, which otherwise does it.

        Returns:
            Whether there was a checkpoint.
        """
        path = self._checkpoints and self._checkpoints.path
        if self._running:
            raise RuntimeError("A session cannot resume while it is training.")
        found = bool(path and self._on_main(Path(path).exists))
        if found:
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
        state.user = self._state.user.Equal(state.user)  # copied in place, as callbacks may hold it
        self._state = state
        self._trainer.writers.resume(self.Iterations, self.Epochs)
        self._keep_if_best()  # the process may have died after the checkpoint, before it saved the model

    def Train(self, count: int, unit: DataUnit, device: DeviceDescriptor | None = None) -> StopReason:
        """Train until a limit is reached or something else stops it. Any checkpoint is resumed first.

        Args:
            count: The limit. It includes earlier calls, and training before the checkpoint.
            unit: What `count` counts.
            device: The device to compute on. Without it, the default device is used.

        Returns:
            Why training stopped.

        Raises:
            FloatingPointError: The loss, a parameter or the validation is no longer finite. The last
                checkpoint is kept, and the message names the operation that first made such a number.
        """
        limit = Period(count, unit)
        device = or_default(device)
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
            self._running = True
            self._up_to_date = self._suspended = False
            reason = self._run(limit, device)
            if self._progress:
                self._progress.draw(last=True)
            self._up_to_date = True
            self._state.stopped = False
            return reason
        finally:
            progress = self._progress
            self._running = False
            self._progress = None
            self._replay.forget()  # the program may change anything before it trains again
            if progress:
                progress.display.close()

    def _check_paths(self) -> None:
        """Find a bad path now, and not after hours of training."""
        given = (x.path for x in (self._checkpoints, self._validating) if x)
        paths = [path for path in given if path is not None]
        if self._checkpoints:
            paths.append(f"{self._checkpoints.path}.ckp")
        if len({Path(path).resolve() for path in paths}) < len(paths):
            raise ValueError(f"The best model would overwrite the checkpoint '{paths[0]}'.")
        for path in paths:
            prepare_to_write(path)

    def _run(self, limit: Period, device: DeviceDescriptor) -> StopReason:
        counts = self._state.counts
        reason = self._stop_reason(limit)
        self._device = device
        self._loss = self._trainer.running_loss()
        self._finite_at = self._summarized_at = self.Iterations
        last_sample = limit.length if limit.unit == DataUnit.Sample else _NEVER
        while reason is None:
            self._replay.keep(self.Iterations)
            ends = {period: period.next_end(counts) for period in self._periods(limit)}
            pauses = [_NEVER for _ in DataUnit]
            for period, end in ends.items():
                pauses[period.unit] = min(pauses[period.unit], end)
            reason = self._train_until(pauses, last_sample, device)
            due = {period for period, end in ends.items() if counts[period.unit] >= end}
            reason = self._run_due_tasks(due, limit, reason, device)
        return reason

    def _periods(self, limit: Period) -> list[Period]:
        """Every period at whose end there is something to do."""
        periods = [limit, _LOSS_CHECKS]
        periods += [settings.period for settings in (self._validating, self._checkpoints) if settings]
        periods += [period for _, period in self._callbacks]
        if self._trainer.writers:
            periods.append(_EPOCH)
        return periods

    def _train_until(
        self, pauses: list[int], last_sample: int, device: DeviceDescriptor
    ) -> StopReason | None:
        """Train until the count of any DataUnit reaches its entry in `pauses`. This is the hot loop."""
        trainer = self._trainer
        source = self._source
        size = self._size
        counts = self._state.counts
        progress = self._progress
        sweep_pause, sample_pause, minibatch_pause = pauses
        size_stream = next((stream for stream in self._streams.values() if stream.m_definesMbSize), None)
        positions = None
        sweep = int(source.sweeps_done())
        bookmark = source.bookmark()

        def count() -> None:
            nonlocal sweep, bookmark
            bookmark = source.bookmark()
            counts[_SAMPLES] += minibatch[size_stream].numberOfSamples if size_stream else samples
            counts[_MINIBATCHES] += 1
            if data.sweepEnd:  # a large minibatch can end several
                before = sweep
                sweep = int(source.sweeps_done())
                counts[_SWEEPS] += max(sweep - before, 1)

        try:
            while True:
                left = last_sample - counts[_SAMPLES]
                minibatch = source.GetNextMinibatch(size if size < left else left, device)
                if not minibatch:
                    return StopReason.EndOfData
                if positions is None:  # indexing by position is faster than hashing each stream
                    positions = [
                        (x.var, list(minibatch).index(stream)) for x, stream in self._streams.items()
                    ]
                values = {}
                samples = 0
                streams = [*minibatch.values()]
                for var, position in positions:
                    data = streams[position]
                    values[var] = data.data
                    if data.numberOfSamples > samples:
                        samples = data.numberOfSamples
                if not trainer.step(values, data.sweepEnd, device, is_global=True, on_update=count):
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

    def _run_due_tasks(
        self, due: set[Period], limit: Period, reason: StopReason | None, device: DeviceDescriptor
    ) -> StopReason | None:
        """Summarise, validate, call back and save. The checkpoint is last, to record what those change."""
        state = self._state
        validating = self._validating
        checkpoints = self._checkpoints
        if _LOSS_CHECKS in due:
            self._check_loss()
        if _EPOCH in due:
            self._summarize()
        if validating and validating.period in due:
            self._validate(validating, device, last=False)
        if callbacks := [callback for callback, period in self._callbacks if period in due]:
            group = self._trainer.communicator
            requests = on_all_workers(group, lambda: self._call(callbacks), "a session's callbacks")
            self._replay.note_rates(self.Iterations)
            state.stopped = any(stopped for stopped, _ in requests)
            self._suspended = any(suspended for _, suspended in requests)
        if reason is None:
            reason = self._stop_reason(limit)
        if reason is None and self._suspended:
            reason = StopReason.Suspended
        elif reason is not None:
            self._trainer.finish_block()
            self._summarize()
            if validating and state.validated_at != self.Iterations:
                self._validate(validating, device, last=True)
        # A new best model always has a checkpoint, so that a restart finds the two in agreement.
        if reason is not None or self._is_best() or (checkpoints and checkpoints.period in due):
            self._check_loss()
            self._check_parameters()
            if checkpoints:
                self._save_checkpoint(checkpoints.path)
            self._keep_if_best()
        elif self._progress and monotonic() >= self._progress.display.next_drawing:
            self._progress.draw()
        return reason

    def _save_checkpoint(self, path: str) -> None:
        position = CNTKDictionary(self._source.GetCheckpointState() | {STATE_KEPT: True})
        # Only a source that truncates sequences has lanes, and only then is there recurrent state to keep.
        recurrent_state = self._trainer.recurrent_state() if position.get("lanes") else []
        external = {"session": self._state.saved(), "source": position, "carried": recurrent_state}
        self._trainer.SaveCheckpoint(path, external)

    def _stop_reason(self, limit: Period) -> StopReason | None:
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

    def _validate(self, validating: _ValidationSettings, device: DeviceDescriptor, last: bool) -> None:
        self._check_loss()
        self._trainer.finish_block()
        names = validating.validation.Names
        figures = validating.validation.Measure(device, self._trainer.communicator)
        if math.isnan(figures[0]):
            self._check_parameters()
            raise self._failure(
                f"the validation's {names[0]} is NaN. Its data may hold one, "
                "or a ranked group may not have exactly one positive",
                in_training=False,
            )
        self._state.record_validation(figures, validating.higher_is_better, last)
        for name, figure in zip(names, figures, strict=True):
            self._trainer.writers.write(f"validation/{name}", figure)
        if self._progress:
            self._progress.validated(names, figures, self._state.best_at == self.Iterations)

    def _is_best(self) -> bool:
        keeps = self._validating and self._validating.path is not None
        return bool(keeps and 0 < self._state.best_at == self.Iterations)

    def _keep_if_best(self) -> None:
        path = self._validating.path if self._validating else None
        if path and self._is_best():
            model = self._trainer.Model() or self._trainer.LossFunction()
            self._on_main(lambda: model.Save(path))

    def _check_loss(self) -> None:
        """The running total includes every step, so one bad step between two checks is found too."""
        loss = self._loss.read()
        if not math.isfinite(loss):
            steps = f"from {self._finite_at + 1:,} to {self.Iterations:,}"
            raise self._failure(f"the loss was {loss} in an iteration {steps}. {_ADVICE}")
        self._finite_at = self.Iterations

    def _check_parameters(self) -> None:
        """The last update can make parameters non-finite although the loss before it was finite."""
        for learner in self._trainer.ParameterLearners():
            for parameter in learner.Parameters():
                if not np.isfinite(parameter.Value().host).all():
                    raise self._failure(f"{parameter} is no longer finite. {_ADVICE}")

    def _failure(self, cause: str, in_training: bool = True) -> FloatingPointError:
        kept = " No checkpoint has been written since." if self._checkpoints else ""
        message = f"Training stopped after iteration {self.Iterations:,}: {cause}.{kept}"
        if in_training:
            message += f"\n{self._replay.diagnose(self.Iterations, self._device) or _NO_DIAGNOSIS}"
        return FloatingPointError(message)

    def _on_main(self, action: Callable[[], T]) -> T:
        return on_main_worker(self._trainer.communicator, action, "a session's files")
