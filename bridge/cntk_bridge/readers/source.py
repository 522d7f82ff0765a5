"""MinibatchSource: CNTK's rules for sizes, sweeps, limits and workers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.arguments import whole_number
from cntk_bridge.readers.streams import MinibatchData, StreamInformation
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.types import StorageFormat
from cntk_bridge.values.value import Value

if TYPE_CHECKING:
    from cntk_bridge.model.variable import Variable

Minibatch = dict[StreamInformation, MinibatchData]


class MinibatchSource(ABC):
    """Deals out a data set in minibatches, sweep after sweep.

    A subclass supplies the samples of a sweep through `_read`. Each sample is a sequence of one step.
    """

    FullDataSweep = 2**64 - 2
    InfinitelyRepeat = 2**64 - 1

    def __init__(self, streams: Sequence[StreamInformation], max_sweeps: int, max_samples: int) -> None:
        self._streams = tuple(streams)
        self._max_sweeps = whole_number("maxSweeps", max_sweeps, 1)
        self._max_samples = whole_number("maxSamples", max_samples, 1)
        if self.InfinitelyRepeat not in (max_sweeps, max_samples):
            raise ValueError("Limit a MinibatchSource by maxSweeps or by maxSamples, not by both.")
        if self.FullDataSweep in (max_sweeps, max_samples):
            self._max_sweeps = 1
        self._position = 0  # samples dealt out so far, over all sweeps and workers
        self._lock = Lock()

    @abstractmethod
    def _sweep_size(self) -> int:
        """Return the number of samples in one sweep."""

    @abstractmethod
    def _read(self, sweep: int, start: int, stop: int) -> Sequence[NDArray[np.float32]]:
        """Return samples `start` to `stop` of a sweep: an array for each stream, a sample to a row."""

    @staticmethod
    def GetFullDataSweep() -> int:
        """Return the limit that means one sweep."""
        return MinibatchSource.FullDataSweep

    @staticmethod
    def GetInfinitelyRepeat() -> int:
        """Return the limit that means no limit."""
        return MinibatchSource.InfinitelyRepeat

    def IsInfinite(self) -> bool:
        """Tell whether the source repeats its data for ever."""
        return self._max_sweeps == self._max_samples == self.InfinitelyRepeat

    def StreamInfo(self, key: "str | Variable") -> StreamInformation:
        """Find the stream with this name, or the only one with this variable's shape, type and format."""
        if isinstance(key, str):
            wanted = f"the name '{key}'"
            found = [stream for stream in self._streams if stream.m_name == key]
        else:
            wanted = f"the shape, type and format of variable '{key.Name}'"
            found = [stream for stream in self._streams if _feeds(stream, key)]
        if len(found) != 1:
            streams = ", ".join(stream.AsString() for stream in self._streams)
            how_many = "More than one" if found else "No"
            raise ValueError(f"{how_many} stream has {wanted}. The streams are {streams}.")
        return found[0]

    def GetNextMinibatch(
        self, *arguments: int | DeviceDescriptor, device: DeviceDescriptor | None = None
    ) -> Minibatch:
        """Return the next minibatch, which is empty once the limit is reached.

        The arguments are `(samples)`, `(sequences, samples)` or `(sequences, samples, workers, rank)`,
        then an optional device. Of two sizes the smaller counts, and one of them may be 0 for "any".
        Workers share that size. A minibatch runs on across the end of a sweep.
        """
        if arguments and isinstance(last := arguments[-1], DeviceDescriptor):
            arguments, device = arguments[:-1], last
        size, workers, rank = _request(arguments)
        with self._lock:
            start = self._position
            limit = min(self._max_samples, self._max_sweeps * self._sweep_size())
            stop = min(start + max(size, workers), limit)
            arrays = self._read_across_sweeps(start, stop) if start + rank < stop else None
            self._position = stop
        if arrays is None:
            return {}
        device = device or DeviceDescriptor.UseDefaultDevice()
        count = len(range(start + rank, stop, workers))
        sweep_end = stop // self._sweep_size() > start // self._sweep_size()
        return {
            stream: MinibatchData(
                Value.CreateBatch(stream.m_sampleLayout, array[rank::workers], device), count, sweep_end
            )
            for stream, array in zip(self._streams, arrays, strict=True)
        }

    def _read_across_sweeps(self, start: int, stop: int) -> Sequence[NDArray[np.float32]]:
        size = self._sweep_size()
        parts = [
            self._read(sweep, max(start - sweep * size, 0), min(stop - sweep * size, size))
            for sweep in range(start // size, (stop - 1) // size + 1)
        ]
        return parts[0] if len(parts) == 1 else [np.concatenate(part) for part in zip(*parts, strict=True)]


def _feeds(stream: StreamInformation, variable: "Variable") -> bool:
    return (
        stream.m_sampleLayout == variable.Shape
        and stream.m_elementType == variable.DataType
        and (stream.m_storageFormat != StorageFormat.Dense) == variable.IsSparse
    )


def _request(numbers: Sequence[object]) -> tuple[int, int, int]:
    """Turn the numbers of any GetNextMinibatch overload into (size, workers, rank)."""
    match numbers:
        case [samples]:
            return whole_number("minibatchSizeInSamples", samples, 1), 1, 0
        case [sequences, samples]:
            return _request([sequences, samples, 1, 0])
        case [sequences, samples, workers, rank]:
            sequence_count = whole_number("minibatchSizeInSequences", sequences, 0)
            sample_count = whole_number("minibatchSizeInSamples", samples, 0 if sequence_count else 1)
            worker_count = whole_number("numberOfWorkers", workers, 1)
            size = min(count for count in (sequence_count, sample_count) if count)
            return size, worker_count, whole_number("workerRank", rank, 0, worker_count - 1)
    raise TypeError(
        "GetNextMinibatch takes (samples), (sequences, samples) or (sequences, samples, workers, rank), "
        "then an optional device."
    )
