"""ProgressWriter, and CNTK's rules for when it is called."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.types import is_list

Counts = tuple[int, int]
Totals = tuple[float, float]
# Gives the sums since the last summary. It is called only for a write, because a GPU must finish first.
ReadSums = Callable[[], tuple[float, ...]]


class _Series:
    """One writer's count of training updates, or of test updates."""

    def __init__(self, frequency: int, first: int) -> None:
        self._frequency = whole_number("A ProgressWriter's frequency", frequency, 0)
        self._first = whole_number("A ProgressWriter's number of first updates", first, 0)
        self.all_updates = self.summaries = 0
        self._start_again()

    def _start_again(self) -> None:
        self._samples = self._updates = 0
        self._written: tuple[float, ...] = (0, 0, 0.0, 0.0)
        self._began = time.monotonic()

    def update(self, samples: int, read: ReadSums) -> list[tuple[float, float]] | None:
        """If a write is due, each count and sum as it was at the last one and as it is now."""
        self._samples += samples
        self._updates = updates = self._updates + 1
        self.all_updates += 1
        if self._frequency:
            due = updates % self._frequency == 0 or updates <= self._first
        else:
            due = updates.bit_count() == updates.bit_length()  # 1, 3, 7, 15...
        if not due:
            return None
        before, self._written = self._written, (self._samples, updates, *read())
        return list(zip(before, self._written, strict=False))

    def summary(self, sums: Iterable[float]) -> tuple[float, ...]:
        self.summaries += 1
        milliseconds = int((time.monotonic() - self._began) * 1000)
        numbers = self._samples, self._updates, self.summaries, *sums, milliseconds
        self._start_again()
        return numbers


class ProgressWriter:
    """Told how training and testing go; override what you need. A frequency of 0 means 1, 3, 7, 15..."""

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
        self._training_series = _Series(trainingUpdateWriteFrequency, trainingFirstUpdatesToWrite)
        self._test_series = _Series(testUpdateWriteFrequency, testFirstUpdatesToWrite)
        self._foreign_overrides: dict[str, Callable[..., None]] = {}

    def OnWriteTrainingUpdate(self, samples: Counts, updates: Counts, loss: Totals, metric: Totals) -> None:
        """Samples, updates, summed loss and summed metric: each as it was at the last write, and is now."""

    def OnWriteTestUpdate(self, samples: Counts, updates: Counts, metric: Totals) -> None:
        """Samples, updates and summed metric: each as it was at the last write, and is now."""

    def OnWriteDistributedSyncUpdate(self, samples: Counts, updates: Counts, metric: Totals) -> None:
        """Never called: CNTK calls it only for block momentum."""

    def OnTrainingUpdateEnd(self) -> None:
        """Called after every training minibatch."""

    def OnWriteTrainingSummary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: int
    ) -> None:
        """Samples, updates, this summary's number, summed loss, summed metric and milliseconds."""

    def OnWriteTestSummary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: int
    ) -> None:
        """Samples, updates, this summary's number, summed metric and milliseconds."""

    def Write(self, key: str, value: float) -> None:
        """A named number: a learning rate or momentum that has changed, or a session's validation figure."""

    def TotalTrainingUpdates(self) -> int:
        """The training minibatches that it has been told of."""
        return self._training_series.all_updates

    def TotalTestUpdates(self) -> int:
        """The test minibatches that it has been told of."""
        return self._test_series.all_updates


def override(writer: ProgressWriter, name: str, method: Callable[..., None]) -> None:
    """Call this in place of one of the writer's methods, which stays there for `method` to call."""
    writer._foreign_overrides[name] = method


class Writers(list[ProgressWriter]):
    """The writers of a trainer, an evaluator or a learner.

    Counting only queues what is due, for `call_due`: the user's code must not run while signals wait.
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
            if not hasattr(writer, "_training_series"):
                raise TypeError(f"{type(writer).__name__}.__init__ must call super().__init__().")
        self[:] = {id(writer): writer for writer in (*self, *writers)}.values()

    def call_due(self) -> None:
        while self._due:
            writer, name, arguments = self._due.popleft()
            (writer._foreign_overrides.get(name) or getattr(writer, name))(*arguments)

    def trained(self, samples: int, read: ReadSums) -> None:
        for writer in self:
            if pairs := writer._training_series.update(samples, read):
                self._due.append((writer, "OnWriteTrainingUpdate", pairs))
            self._due.append((writer, "OnTrainingUpdateEnd", ()))

    def tested(self, samples: int, total: float) -> None:
        for writer in self:
            if pairs := writer._test_series.update(samples, lambda: (total,)):
                self._due.append((writer, "OnWriteTestUpdate", pairs))

    def summarize_training(self, sums: tuple[float, ...]) -> None:
        for writer in self:
            self._due.append((writer, "OnWriteTrainingSummary", writer._training_series.summary(sums)))

    def summarize_test(self, total: float) -> None:
        for writer in self:
            self._due.append((writer, "OnWriteTestSummary", writer._test_series.summary([total])))

    def write(self, key: str, value: float) -> None:
        self._due += [(writer, "Write", (key, value)) for writer in self]
        self.call_due()

    def write_change(self, name: str, value: float, minibatch_size: int) -> None:
        """Write a schedule's value, if it is not the last one written."""
        if self._values.get(name) != value:
            self._values[name] = value
            self.write(f"{name} per {f'{minibatch_size} samples' if minibatch_size else 'minibatch'}", value)

    def resume(self, updates: int, summaries: int) -> None:
        """Number what follows as an unbroken run would."""
        for writer in self:
            writer._training_series.all_updates, writer._training_series.summaries = updates, summaries
