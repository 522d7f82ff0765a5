"""ProgressWriter, and CNTK's rules for when it is called."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.types import is_list

# A count or a sum as it was at the last write, and as it is now.
CountRange = tuple[int, int]
SumRange = tuple[float, float]
# Gives the sums since the last summary. It is called only for a write, because a GPU must finish first.
ReadSums = Callable[[], tuple[float, ...]]


class _UpdateCounter:
    """One writer's count of training updates, or of test updates."""

    def __init__(self, frequency: int, first: int) -> None:
        self._frequency = whole_number("A ProgressWriter's frequency", frequency, 0)
        self._first = whole_number("A ProgressWriter's number of first updates", first, 0)
        self.all_updates = self.summaries = 0
        self._reset()

    def _reset(self) -> None:
        self._samples = self._updates = 0
        self._written: tuple[float, ...] = (0, 0, 0.0, 0.0)
        self._began = time.monotonic()

    def update(self, samples: int, read: ReadSums) -> list[tuple[float, float]] | None:
        """If a write is due, each count and sum as it was at the last one and as it is now."""
        self._samples += samples
        self._updates += 1
        updates = self._updates
        self.all_updates += 1
        if self._frequency:
            due = updates % self._frequency == 0 or updates <= self._first
        else:
            due = updates.bit_count() == updates.bit_length()  # 1, 3, 7, 15...
        if not due:
            return None
        before = self._written
        self._written = (self._samples, updates, *read())
        return list(zip(before, self._written, strict=False))

    def summary(self, sums: Iterable[float]) -> tuple[float, ...]:
        self.summaries += 1
        milliseconds = int((time.monotonic() - self._began) * 1000)
        numbers = self._samples, self._updates, self.summaries, *sums, milliseconds
        self._reset()
        return numbers


class ProgressWriter:
    """Receives reports on training and testing. Subclass it, and override the methods that you need.

    Pass it to a Trainer or an Evaluator when that is made. An update is one minibatch, and counts and sums
    start again after each summary.

    Args:
        trainingUpdateWriteFrequency: Call `OnWriteTrainingUpdate` every this many minibatches. With 0, it is
            called after 1, 3, 7, 15 and so on.
        trainingFirstUpdatesToWrite: Also call it for each of this many first minibatches.
        testUpdateWriteFrequency: Call `OnWriteTestUpdate` every this many minibatches; 0 is as for training.
        testFirstUpdatesToWrite: Also call it for each of this many first minibatches.
        distributedSyncUpdateWriteFrequency: Ignored.
        distributedSyncFirstUpdatesToWrite: Ignored.
    """

    @checked
    def __init__(
        self,
        trainingUpdateWriteFrequency: int = 0,
        trainingFirstUpdatesToWrite: int = 0,
        testUpdateWriteFrequency: int = 0,
        testFirstUpdatesToWrite: int = 0,
        distributedSyncUpdateWriteFrequency: int = 0,
        distributedSyncFirstUpdatesToWrite: int = 0,
    ) -> None:
        self._training_counter = _UpdateCounter(trainingUpdateWriteFrequency, trainingFirstUpdatesToWrite)
        self._test_counter = _UpdateCounter(testUpdateWriteFrequency, testFirstUpdatesToWrite)
        self._foreign_overrides: dict[str, Callable[..., None]] = {}  # those of a C# subclass

    def OnWriteTrainingUpdate(
        self, samples: CountRange, updates: CountRange, loss: SumRange, metric: SumRange
    ) -> None:
        """Called at the training frequency. Each argument is a pair: its value at the last call, and now.

        Args:
            samples: The number of samples.
            updates: The number of minibatches.
            loss: The sum of the loss.
            metric: The sum of the metric.
        """

    def OnWriteTestUpdate(self, samples: CountRange, updates: CountRange, metric: SumRange) -> None:
        """Called at the test frequency. Each argument is a pair: its value at the last call, and now.

        Args:
            samples: The number of samples.
            updates: The number of minibatches.
            metric: The sum of the metric.
        """

    def OnWriteDistributedSyncUpdate(
        self, samples: CountRange, updates: CountRange, metric: SumRange
    ) -> None:
        """Never called. CNTK calls it only for block momentum, which is not supported."""

    def OnTrainingUpdateEnd(self) -> None:
        """Called after every training minibatch."""

    def OnWriteTrainingSummary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: int
    ) -> None:
        """Called by `Trainer.SummarizeTrainingProgress`, with the totals since the last summary.

        Args:
            samples: The number of samples.
            updates: The number of minibatches.
            summaries: This summary's number, from 1.
            loss: The sum of the loss.
            metric: The sum of the metric.
            milliseconds: The time that has passed.
        """

    def OnWriteTestSummary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: int
    ) -> None:
        """Called by `Evaluator.SummarizeTestProgress`, with the totals since the last summary.

        Args:
            samples: The number of samples.
            updates: The number of minibatches.
            summaries: This summary's number, from 1.
            metric: The sum of the metric.
            milliseconds: The time that has passed.
        """

    def Write(self, key: str, value: float) -> None:
        """Called with a learning rate or momentum that has changed, or a session's validation result."""

    def TotalTrainingUpdates(self) -> int:
        """Return the number of training minibatches that it has been told of."""
        return self._training_counter.all_updates

    def TotalTestUpdates(self) -> int:
        """Return the number of test minibatches that it has been told of."""
        return self._test_counter.all_updates


def override(writer: ProgressWriter, name: str, method: Callable[..., None]) -> None:
    """Call this in place of one of the writer's methods, which stays there for `method` to call."""
    writer._foreign_overrides[name] = method


class ProgressWriters(list[ProgressWriter]):
    """The writers of a trainer, an evaluator or a learner.

    Calls to them are queued, and `call_due` makes them: users' code must not run while Ctrl+C is deferred.
    """

    def __init__(self, writers: Iterable[ProgressWriter] | None = None) -> None:
        self._values: dict[str, float] = {}
        self._due: deque[tuple[ProgressWriter, str, Sequence[Any]]] = deque()
        self.add(() if writers is None else writers)

    def add(self, writers: Iterable[ProgressWriter]) -> None:
        if not is_list(writers):
            raise TypeError(f"progressWriters must be a list, not a {type(writers).__name__}.")
        writers = list(writers)
        for writer in writers:
            if not isinstance(writer, ProgressWriter):
                raise TypeError(f"Expected a ProgressWriter, not {writer!r}.")
            if not hasattr(writer, "_training_counter"):
                raise TypeError(f"{type(writer).__name__}.__init__ must call super().__init__().")
        for writer in writers:
            if not any(writer is known for known in self):
                self.append(writer)

    def call_due(self) -> None:
        while self._due:
            writer, name, arguments = self._due.popleft()
            method = writer._foreign_overrides.get(name) or getattr(writer, name)
            method(*arguments)

    def trained(self, samples: int, read: ReadSums) -> None:
        for writer in self:
            if pairs := writer._training_counter.update(samples, read):
                self._due.append((writer, "OnWriteTrainingUpdate", pairs))
            self._due.append((writer, "OnTrainingUpdateEnd", ()))

    def tested(self, samples: int, total: float) -> None:
        for writer in self:
            if pairs := writer._test_counter.update(samples, lambda: (total,)):
                self._due.append((writer, "OnWriteTestUpdate", pairs))

    def summarize_training(self, sums: tuple[float, ...]) -> None:
        for writer in self:
            self._due.append((writer, "OnWriteTrainingSummary", writer._training_counter.summary(sums)))

    def summarize_test(self, total: float) -> None:
        for writer in self:
            self._due.append((writer, "OnWriteTestSummary", writer._test_counter.summary([total])))

    def write(self, key: str, value: float) -> None:
        self._due += [(writer, "Write", (key, value)) for writer in self]
        self.call_due()

    def write_change(self, name: str, value: float, minibatch_size: int) -> None:
        """Write a schedule's value, if it is not the last one written."""
        if self._values.get(name) != value:
            self._values[name] = value
            unit = f"{minibatch_size} samples" if minibatch_size else "minibatch"
            self.write(f"{name} per {unit}", value)

    def resume(self, updates: int, summaries: int) -> None:
        """Continue the counts of a restored run."""
        for writer in self:
            writer._training_counter.all_updates = updates
            writer._training_counter.summaries = summaries
