"""MinibatchSource: the public face of every reader."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, MutableMapping
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar, overload

from cntk_bridge.api.variable import Variable
from cntk_bridge.readers import checkpoint
from cntk_bridge.readers.batching import RawMinibatch, SourceState, decoded, whole_sequences
from cntk_bridge.readers.composite import open_files
from cntk_bridge.readers.config import (
    DEFAULT_WINDOW,
    FULL_DATA_SWEEP,
    INFINITELY_REPEAT,
    MinibatchSourceConfig,
    StreamConfiguration,
)
from cntk_bridge.readers.ctf.settings import CTFDeserializer
from cntk_bridge.readers.datasets import FileData
from cntk_bridge.readers.moments import Moments
from cntk_bridge.readers.prefetch import Prefetcher
from cntk_bridge.readers.streams import MinibatchData, StreamInformation
from cntk_bridge.readers.timeline import UNLIMITED, Request, Timeline
from cntk_bridge.readers.truncation import truncated_sequences
from cntk_bridge.readers.window import DataSet, SampleDecoder
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import CPU, DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import StorageFormat
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView

Minibatch = dict[StreamInformation, MinibatchData]
# A dictionary's type is invariant. This lets its values be pairs of views, None or a mixture.
Statistics = TypeVar("Statistics", bound=tuple[NDArrayView | None, NDArrayView | None] | None)

# A minibatch of fewer elements takes less time to copy than a thread does to start.
_PREFETCH_THRESHOLD = 2**21
_ELEMENTS_AT_ONCE = 2**20  # in a minibatch for ComputeInputPerDimMeansAndInvStdDevs
_HAS_WORKERS = "hasWorkers"


class MinibatchSource:
    """Reads a data set in minibatches of whole sequences, sweep after sweep.

    Make one with `TextFormatMinibatchSource`, `CNTKLib.CreateCompositeMinibatchSource` or
    `ArrayMinibatchSource`.
    """

    FullDataSweep = FULL_DATA_SWEEP
    """The limit that means one sweep."""
    InfinitelyRepeat = INFINITELY_REPEAT
    """The limit that means no limit."""
    DefaultRandomizationWindowInChunks = DEFAULT_WINDOW
    """The number of chunks that are shuffled together by default."""

    def __init__(self, data: DataSet, max_sweeps: int, max_samples: int, truncation: int = 0) -> None:
        max_sweeps = whole_number("maxSweeps", max_sweeps, 1)
        max_samples = whole_number("maxSamples", max_samples, 1)
        if INFINITELY_REPEAT not in (max_sweeps, max_samples):
            raise ValueError("Limit a MinibatchSource by maxSweeps or by maxSamples, not by both.")
        self._infinite = max_sweeps == max_samples == INFINITELY_REPEAT
        if FULL_DATA_SWEEP in (max_sweeps, max_samples):
            max_sweeps = 1
        self._streams = tuple(data.streams)
        dense = [x for x in self._streams if x.m_storageFormat == StorageFormat.Dense]
        sample_size = sum(stream.m_sampleLayout.TotalSize for stream in dense)
        decoders = data.file.decoders if isinstance(data, FileData) else {}
        self._prefetch_above = 0 if decoders else _PREFETCH_THRESHOLD // max(sample_size, 1)  # in samples
        self._timeline = Timeline(data, max_sweeps, max_samples)
        self._truncation = whole_number("truncationLength", truncation, 0)
        self._batches = Prefetcher(partial(_pack, self._truncation, decoders))
        self._data = data
        self._state = SourceState()
        self._has_workers = False
        self._lock = Lock()

    @staticmethod
    def GetFullDataSweep() -> int:
        """Return the limit that means one sweep."""
        return MinibatchSource.FullDataSweep

    @staticmethod
    def GetInfinitelyRepeat() -> int:
        """Return the limit that means no limit."""
        return MinibatchSource.InfinitelyRepeat

    @staticmethod
    def GetDefaultRandomizationWindowInChunks() -> int:
        """Return the number of chunks that are shuffled together by default."""
        return MinibatchSource.DefaultRandomizationWindowInChunks

    @staticmethod
    @checked
    def TextFormatMinibatchSource(
        dataFilePath: str | os.PathLike[str],
        streamConfigs: Iterable[StreamConfiguration],
        epochSize: int = INFINITELY_REPEAT,
        randomize: bool = True,
        randomizationWindow: int = DEFAULT_WINDOW,
        sampleBasedRandomizationWindow: bool = False,
    ) -> MinibatchSource:
        """Make a source that reads a file in CNTK's text format (CTF).

        Args:
            dataFilePath: The file.
            streamConfigs: The streams to read. Others in the file are skipped.
            epochSize: The number of samples after which the source ends. It may also be `FullDataSweep`,
                for one sweep, or `InfinitelyRepeat`.
            randomize: Whether to shuffle the sequences in each sweep.
            randomizationWindow: How many chunks, of 32 MiB each, are shuffled together.
            sampleBasedRandomizationWindow: Whether that window is counted in samples instead.

        Raises:
            FileNotFoundError: There is no such file.
            ValueError: It holds no samples. Malformed lines are reported by `GetNextMinibatch`.
        """
        config = MinibatchSourceConfig([CTFDeserializer(dataFilePath, streamConfigs)], randomize=False)
        config.MaxSamples = epochSize
        if randomize and sampleBasedRandomizationWindow:
            config.randomizationWindowInSamples = randomizationWindow
        elif randomize:
            config.randomizationWindowInChunks = randomizationWindow
        return CreateCompositeMinibatchSource(config)

    TextFormatMinibatchSourceInternal = TextFormatMinibatchSource

    @staticmethod
    @checked
    def ComputeInputPerDimMeansAndInvStdDevs(
        minibatchSource: MinibatchSource,
        computedMeanAndVariances: MutableMapping[StreamInformation, Statistics],
        device: DeviceDescriptor = CPU,
    ) -> None:
        """Compute the mean and 1 / standard deviation of each element of some streams.

        A source with a limit is read to its end. An endless one is read for one sweep, and does not move.

        Args:
            minibatchSource: The data.
            computedMeanAndVariances: An entry for each stream to measure. It is set to the pair of results;
                any views that it already has are filled in.
            device: The device for new views.
        """
        source = minibatchSource
        streams = list(computedMeanAndVariances)
        if unknown := [stream for stream in streams if stream not in source._streams]:
            raise ValueError(f"The source has no stream {unknown[0]!r}.")
        if source.IsInfinite():
            source = source.first_sweep()
        totals = {stream: Moments(stream) for stream in streams}
        sample_size = sum(stream.m_sampleLayout.TotalSize for stream in source._streams)
        request = Request(UNLIMITED, max(_ELEMENTS_AT_ONCE // sample_size, 256))
        while batch := source._next(request).streams:
            for stream, (data, _) in zip(source._streams, batch, strict=True):
                if stream in totals:
                    totals[stream].add(data)
        results: MutableMapping[StreamInformation, Any] = computedMeanAndVariances
        for stream, total in totals.items():
            results[stream] = total.views(results[stream], device)

    def IsInfinite(self) -> bool:
        """Return whether the source repeats its data for ever."""
        return self._infinite

    @checked
    def StreamInfo(self, key: str | Variable) -> StreamInformation:
        """Find a stream, which is the key of its data in each minibatch.

        Args:
            key: The stream's name, or a variable with the stream's shape, data type and sparseness.

        Raises:
            ValueError: No stream fits, or several do.
        """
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

    @overload
    def GetNextMinibatch(
        self, minibatchSizeInSamples: int, /, device: DeviceDescriptor | None = None
    ) -> Minibatch: ...

    @overload
    def GetNextMinibatch(
        self,
        minibatchSizeInSequences: int,
        minibatchSizeInSamples: int,
        /,
        device: DeviceDescriptor | None = None,
    ) -> Minibatch: ...

    @overload
    def GetNextMinibatch(
        self,
        minibatchSizeInSequences: int,
        minibatchSizeInSamples: int,
        numberOfWorkers: int,
        workerRank: int,
        /,
        device: DeviceDescriptor | None = None,
    ) -> Minibatch: ...

    def GetNextMinibatch(
        self, *arguments: int | DeviceDescriptor | None, device: DeviceDescriptor | None = None
    ) -> Minibatch:
        """Return the next minibatch: as many whole sequences as fit, but at least one.

        A minibatch can run on across the end of a sweep.

        Args:
            minibatchSizeInSequences: The most sequences, over all workers; 0 means any number.
            minibatchSizeInSamples: The most samples, over all workers. It may be 0 if sequences are limited.
            numberOfWorkers: The number of workers that share the data.
            workerRank: This worker's number, from 0.
            device: The device for the Values. Without it, the default device is used.

        Returns:
            The data of each stream. It is empty once the source has reached its limit.

        Raises:
            ValueError: The data is malformed. The message says where, and the position does not move.
        """
        if arguments and isinstance(last := arguments[-1], DeviceDescriptor):
            arguments = arguments[:-1]
            device = last
        else:
            if arguments and arguments[-1] is None:
                arguments = arguments[:-1]
            device = or_default(device)
        streams, sweep_end, _ = self._next(_request(*arguments))
        minibatch = {}
        for stream, (data, layout) in zip(self._streams, streams, strict=False):
            shape = stream.m_sampleLayout
            flat = data.with_height(shape[0]) if isinstance(data, SparseData) else data.ravel()
            value = Value.from_packed(flat, shape, layout, 2, device)
            counts = layout if isinstance(layout, Layout) else layout.packing
            minibatch[stream] = MinibatchData.unchecked(value, counts.sequences, counts.samples, sweep_end)
        return minibatch

    def _next(self, request: Request) -> RawMinibatch:
        with self._lock:
            if request.workers > 1:
                self._expect_workers()
            before = self._state.position.samples
            batch = self._batches.get(self._timeline, self._state, request)
            streams, _, self._state = batch
            if streams and self._state.position.samples - before > self._prefetch_above:
                self._batches.start(self._timeline, self._state, request)
        return batch

    def _expect_workers(self) -> None:
        self._has_workers = True
        if isinstance(self._data, FileData):
            self._data.file.expect_workers()

    def first_sweep(self) -> MinibatchSource:
        """Another source of the same data, which starts at the beginning and ends within one sweep."""
        source = MinibatchSource(self._timeline.data, 1, INFINITELY_REPEAT, self._truncation)
        source._timeline.max_samples = self._timeline.max_samples
        return source

    def sweeps_done(self) -> float:
        """The sweeps before the next minibatch. The fraction is an estimate."""
        return self._timeline.sweeps_before(self._state.position)

    def bookmark(self) -> SourceState:
        """Return where the next minibatch begins, for `rewind`. Unlike a checkpoint, it costs nothing."""
        return self._state

    def rewind(self, bookmark: SourceState) -> None:
        """Go back to a bookmark that was made since the last RestoreFromCheckpoint."""
        with self._lock:
            self._state = bookmark

    def GetCheckpointState(self) -> CNTKDictionary:
        """Return the position of the next minibatch, for `RestoreFromCheckpoint`."""
        with self._lock:
            state = checkpoint.save(self._timeline.data, self._state)
            if self._has_workers:
                state[_HAS_WORKERS] = True
            return state

    def RestoreFromCheckpoint(self, checkpointState: Mapping[str, object]) -> None:
        """Go to a saved position.

        Args:
            checkpointState: What `GetCheckpointState` returned on a source with the same data and settings.

        Raises:
            ValueError: It is not a source's state, or lies beyond this source's data.
        """
        with self._lock:
            self._batches.wait()
            if isinstance(checkpointState, dict) and _HAS_WORKERS in checkpointState:
                self._expect_workers()  # finding the position loads data, before any call has said so
            self._timeline, self._state = checkpoint.restore(self._data, self._timeline, checkpointState)


def CreateCompositeMinibatchSource(configuration: MinibatchSourceConfig) -> MinibatchSource:
    """Make a source that reads the files of one or more deserializers, matching their sequences by id.

    Args:
        configuration: The deserializers, and how to shuffle, limit and truncate their data.
    """
    limits = configuration.MaxSweeps, configuration.MaxSamples
    return MinibatchSource(open_files(configuration), *limits, configuration.truncationLength)


def _pack(
    steps: int,
    decoders: Mapping[int, SampleDecoder],
    timeline: Timeline,
    state: SourceState,
    request: Request,
) -> RawMinibatch:
    """Read the minibatch that follows a state. It changes nothing, so it can be prefetched."""
    first_sweep = state.position.sweep
    while True:
        at, lanes, draws = state
        if steps:
            batch = truncated_sequences(timeline, at, lanes, request, steps)
        else:
            batch = whole_sequences(timeline, at, request)
        if not decoders:
            return batch
        streams, _, state = decoded(batch, decoders, draws)
        if streams or not batch.streams:
            return RawMinibatch(streams, batch.sweep_end or at.sweep > first_sweep, state)
        # Every image of this minibatch was skipped, and an empty one would mean the end.
        if at.sweep > first_sweep + 1:
            raise ValueError("The MinibatchSource has no images that can be read.")


def _feeds(stream: StreamInformation, variable: Variable) -> bool:
    return (
        stream.m_sampleLayout == variable.Shape
        and stream.m_elementType == variable.DataType
        and (stream.m_storageFormat != StorageFormat.Dense) == variable.IsSparse
    )


@lru_cache(maxsize=64, typed=True)
def _request(*numbers: object) -> Request:
    """Check the numbers of any GetNextMinibatch overload."""
    match numbers:
        case [samples]:
            return Request(UNLIMITED, whole_number("minibatchSizeInSamples", samples, 1))
        case [sequences, samples]:
            return _request(sequences, samples, 1, 0)
        case [sequences, samples, workers, rank]:
            sequence_count = whole_number("minibatchSizeInSequences", sequences, 0)
            sample_count = whole_number("minibatchSizeInSamples", samples, 0 if sequence_count else 1)
            worker_count = whole_number("numberOfWorkers", workers, 1)
            own_rank = whole_number("workerRank", rank, 0, worker_count - 1)
            return Request(sequence_count or UNLIMITED, sample_count or UNLIMITED, worker_count, own_rank)
    raise TypeError(
        "GetNextMinibatch takes (samples), (sequences, samples) or (sequences, samples, workers, rank), "
        "then an optional device."
    )
