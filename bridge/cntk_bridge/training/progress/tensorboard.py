"""Progress as TensorBoard's event files."""

from __future__ import annotations

import os
import weakref
from typing import Any

from cntk_bridge.files import FilePath
from cntk_bridge.training.distributed.communicator import MPICommunicator
from cntk_bridge.training.progress_writer import CountRange, ProgressWriter, SumRange


class TensorBoardProgressWriter(ProgressWriter):
    """Writes the average loss and metric as event files for `tensorboard --logdir`.

    With several workers, only the main one writes.

    Args:
        directory: The folder for the files. It is created if necessary.
        frequency: The number of training minibatches in each average.

    Raises:
        RuntimeError: The extra `cntk-bridge[tensorboard]` is not installed.
    """

    def __init__(self, directory: FilePath, frequency: int = 100) -> None:
        super().__init__(frequency)
        try:
            from tensorboard.summary import Writer  # optional, and slow to import
        except ImportError as error:
            raise RuntimeError(f"TensorBoard files need cntk-bridge[tensorboard]: {error}") from error
        self._directory = os.fspath(directory)
        self._open = Writer
        self._file: Any = None
        os.makedirs(self._directory, exist_ok=True)  # noqa: PTH103 - Path would take "" for "."

    def OnWriteTrainingUpdate(
        self, samples: CountRange, updates: CountRange, loss: SumRange, metric: SumRange
    ) -> None:
        """Write minibatch/loss and minibatch/metric."""
        count = samples[1] - samples[0]
        self._add(
            {
                "minibatch/loss": (loss[1] - loss[0]) / count,
                "minibatch/metric": (metric[1] - metric[0]) / count,
            }
        )

    def OnWriteTrainingSummary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: int
    ) -> None:
        """Write summary/loss and summary/metric."""
        if samples:
            self._add({"summary/loss": loss / samples, "summary/metric": metric / samples})

    def OnWriteTestSummary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: int
    ) -> None:
        """Write summary/test metric."""
        if samples:
            self._add({"summary/test metric": metric / samples}, self.TotalTrainingUpdates() or summaries)

    def Write(self, key: str, value: float) -> None:
        """Write a number under the tag `key`, at the current training minibatch."""
        self._add({key: value})

    def Close(self) -> None:
        """Close the file; a later write opens another. All that was written is already on disk."""
        if self._file:
            self._close()
            self._file = None

    def _add(self, numbers: dict[str, float], step: int | None = None) -> None:
        if MPICommunicator.cache_info().currsize and MPICommunicator().rank:
            return  # all workers have the same numbers
        if not self._file:
            self._file = self._open(self._directory)
            self._close = weakref.finalize(self, self._file.close)
        for tag, number in numbers.items():
            self._file.add_scalar(tag, number, step or self.TotalTrainingUpdates())
        self._file.flush()
