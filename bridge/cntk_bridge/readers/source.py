"""MinibatchSource: the public face of every reader."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from threading import Lock
from typing import Any

from cntk_bridge.api.variable import Variable
from cntk_bridge.readers import checkpoint
from cntk_bridge.readers.batching import PackedBatch, State, decoded, whole_sequences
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
from cntk_bridge.readers.prefetch import Ahead
from cntk_bridge.readers.streams import MinibatchData, StreamInformation
from cntk_bridge.readers.timeline import ANY, Request, Timeline
from cntk_bridge.readers.truncation import cut_sequences
from cntk_bridge.readers.window import DataSet, SampleDecoder
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import CPU, DeviceDescriptor, or_default
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import StorageFormat
from cntk_bridge.values.value import Value

Minibatch = dict[StreamInformation, MinibatchData]

# A minibatch of fewer elements is copied sooner than a thread is started.
_WORTH_A_THREAD = 2**21
_ELEMENTS_AT_ONCE = 2**20


class MinibatchSource:
    """Deals out a data set in minibatches of whole sequences, sweep after sweep."""

    FullDataSweep = FULL_DATA_SWEEP
    InfinitelyRepeat = INFINITELY_REPEAT
    DefaultRandomizationWindowInChunks = DEFAULT_WINDOW

    def __init__(self, data: DataSet, max_sweeps: int, max_samples: int, truncation: int = 0) -> None:
        limits = whole_number("maxSweeps", max_sweeps, 1), whole_number("maxSamples", max_samples, 1)
        if INFINITELY_REPEAT not in limits:
            raise ValueError("Limit a MinibatchSource by maxSweeps or by maxSamples, not by both.")
        self._infinite = min(limits) == INFINITELY_REPEAT
        self._streams = tuple(data.streams)
        dense = (
            x.m_sampleLayout.TotalSize for x in self._streams if x.m_storageFormat == StorageFormat.Dense
        )
        decoders = data.file.decoders if isinstance(data, FileData) else {}
        self._worth_a_thread = 0 if decoders else _WORTH_A_THREAD // max(sum(dense), 1)  # in samples
        self._timeline = Timeline(data, 1 if FULL_DATA_SWEEP in limits else limits[0], limits[1])
        self._truncation = whole_number("truncationLength", truncation, 0)
        self._batches = Ahead(partial(_pack, self._truncation, decoders))
        self._data, self._state = data, State()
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
        """Return the number of chunks that are shuffled together unless another is asked for."""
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
        """Read a file in CNTK's text format. The source ends after `epochSize` samples."""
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
        computedMeanAndVariances: dict[StreamInformation, Any],
        device: DeviceDescriptor = CPU,
    ) -> None:
        """Set each stream's entry to its (mean, 1 / standard deviation), over the rest of the source.

        Views that an entry has are filled in. An endless source gives one sweep, and stays where it is.
        """
        source, streams = minibatchSource, list(computedMeanAndVariances)
        if unknown := [stream for stream in streams if stream not in source._streams]:
            raise ValueError(f"The source has no stream {unknown[0]!r}.")
        if source.IsInfinite():
            source = source.first_sweep()
        totals = {stream: Moments(stream) for stream in streams}
        request = Request(
            ANY, max(_ELEMENTS_AT_ONCE // sum(x.m_sampleLayout.TotalSize for x in source._streams), 256)
        )
        while batch := source._next(request).streams:
            for stream, (data, _) in zip(source._streams, batch, strict=True):
                if stream in totals:
                    totals[stream].add(data)
        for stream, total in totals.items():
            computedMeanAndVariances[stream] = total.views(computedMeanAndVariances[stream], device)

    def IsInfinite(self) -> bool:
        """Tell whether the source repeats its data for ever."""
        return self._infinite

    @checked
    def StreamInfo(self, key: str | Variable) -> StreamInformation:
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
        then an optional device. Both sizes are limits, and one of them may be 0 for "any".
        Workers share them. A minibatch runs on across the end of a sweep.
        """
        if arguments and isinstance(last := arguments[-1], DeviceDescriptor):
            arguments, device = arguments[:-1], last
        else:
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

    def _next(self, request: Request) -> PackedBatch:
        with self._lock:
            before = self._state.position.samples
            batch = self._batches.get(self._timeline, self._state, request)
            streams, _, self._state = batch
            if streams and self._state.position.samples - before > self._worth_a_thread:
                self._batches.start(self._timeline, self._state, request)
        return batch

    def first_sweep(self) -> MinibatchSource:
        """Another source of the same data, which starts at the beginning and ends within one sweep."""
        source = MinibatchSource(self._timeline.data, 1, INFINITELY_REPEAT, self._truncation)
        source._timeline.max_samples = self._timeline.max_samples
        return source

    def sweeps_done(self) -> float:
        """The sweeps before the next minibatch. The fraction is an estimate."""
        return self._timeline.sweeps_before(self._state.position)

    def bookmark(self) -> State:
        """Return where the next minibatch begins, for `rewind`. Unlike a checkpoint, it costs nothing."""
        return self._state

    def rewind(self, bookmark: State) -> None:
        """Go back to a bookmark that was made since the last RestoreFromCheckpoint."""
        with self._lock:
            self._state = bookmark

    def GetCheckpointState(self) -> CNTKDictionary:
        """Return the position of the next minibatch, for RestoreFromCheckpoint."""
        with self._lock:
            return checkpoint.save(self._timeline.data, self._state)

    def RestoreFromCheckpoint(self, checkpointState: Mapping[str, Any]) -> None:
        """Go to a position that a source with the same data and settings has saved."""
        with self._lock:
            self._batches.wait()
            self._timeline, self._state = checkpoint.restore(self._data, self._timeline, checkpointState)


def CreateCompositeMinibatchSource(configuration: MinibatchSourceConfig) -> MinibatchSource:
    """Read the files of one or more deserializers, whose sequences are matched by id."""
    limits = configuration.MaxSweeps, configuration.MaxSamples
    return MinibatchSource(open_files(configuration), *limits, configuration.truncationLength)


def _pack(
    steps: int, decoders: Mapping[int, SampleDecoder], timeline: Timeline, state: State, request: Request
) -> PackedBatch:
    first_sweep = state.position.sweep
    while True:
        at, lanes, draws = state
        batch = (
            cut_sequences(timeline, at, lanes, request, steps)
            if steps
            else whole_sequences(timeline, at, request)
        )
        if not decoders:
            return batch
        streams, _, state = decoded(batch, decoders, draws)
        if streams or not batch.streams:
            return PackedBatch(streams, batch.sweep_end or at.sweep > first_sweep, state)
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
            return Request(ANY, whole_number("minibatchSizeInSamples", samples, 1))
        case [sequences, samples]:
            return _request(sequences, samples, 1, 0)
        case [sequences, samples, workers, rank]:
            sequence_count = whole_number("minibatchSizeInSequences", sequences, 0)
            sample_count = whole_number("minibatchSizeInSamples", samples, 0 if sequence_count else 1)
            worker_count = whole_number("numberOfWorkers", workers, 1)
            own_rank = whole_number("workerRank", rank, 0, worker_count - 1)
            return Request(sequence_count or ANY, sample_count or ANY, worker_count, own_rank)
    raise TypeError(
        "GetNextMinibatch takes (samples), (sequences, samples) or (sequences, samples, workers, rank), "
        "then an optional device."
    )
