"""Sequences that are in memory together, and the data sets that consist of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.random_stream import RandomStreams
from cntk_bridge.readers.samples import Data, Indices, Samples, indices_of_runs, join, offsets_of, stored
from cntk_bridge.readers.streams import StreamInformation


class Column:
    """One stream's sequences. Without lengths, each sample is a sequence."""

    def __init__(self, samples: Samples, lengths: NDArray[Any] | None = None) -> None:
        self.samples = samples
        self.lengths = None if lengths is None or (lengths == 1).all() else lengths
        self._offsets = None if self.lengths is None else offsets_of(self.lengths)
        # Each sequence's first sample. Indexing a memoryview gives plain ints, faster than an array does.
        self.starts: Sequence[int] = range(2**62) if self._offsets is None else self._offsets.data

    def reordered(self, order: Indices) -> Column:
        """Some of the sequences, in another order."""
        if self._offsets is None:
            return Column(self.samples.reordered(order))
        rows, lengths = indices_of_runs(self._offsets, order)
        return Column(self.samples.reordered(rows), lengths)

    def take(self, order: Indices) -> tuple[Data, Indices]:
        """A copy of some of the sequences' samples, and the sequences' lengths."""
        if self._offsets is None:
            return self.samples.read(order), np.ones(len(order), np.int64)
        rows, lengths = indices_of_runs(self._offsets, order)
        return self.samples.read(rows), lengths


class Origins(NamedTuple):
    """Where a window's sequences lay among the shuffled chunks, and where each of those chunks starts."""

    positions: Indices
    starts: Indices


class WorkerShare(NamedTuple):
    """One worker's sequences of a window."""

    indices: Sequence[int]
    window: SequenceWindow
    by_chunk: bool


class SequenceWindow:
    """Sequences that are in memory together, with a Column for each stream.

    Toward a minibatch's size, a sequence counts as its entry in `sizes`; without those, as its length in the
    stream `sizing`; and without that, as its length in its longest stream.
    """

    def __init__(
        self, count: int, columns: Sequence[Column], sizing: int | None = None, sizes: Indices | None = None
    ) -> None:
        self.count = count
        self.columns = columns
        self._sizing = sizing
        self._sizes = sizes
        self.origins: Origins | None = None
        self._share: tuple[tuple[int, int, int], WorkerShare] | None = None

    @cached_property
    def starts(self) -> Sequence[int]:
        """The number of samples before each sequence, followed by the total."""
        if self._sizes is not None:
            return offsets_of(self._sizes).data
        columns = self.columns if self._sizing is None else [self.columns[self._sizing]]
        ragged = [column for column in columns if column.lengths is not None]
        if len(ragged) < 2:
            return ragged[0].starts if ragged else range(self.count + 1)
        return offsets_of(np.max([x.lengths for x in ragged if x.lengths is not None], axis=0)).data

    def reordered(self, order: Indices) -> SequenceWindow:
        """Some of the sequences, in another order."""
        sizes = None if self._sizes is None else self._sizes.take(order)
        return SequenceWindow(
            len(order), [column.reordered(order) for column in self.columns], self._sizing, sizes
        )

    def share(self, workers: int, rank: int, first: int) -> WorkerShare:
        """One worker's sequences. The last answer is cached, as it is needed for every minibatch.

        Workers take the shuffled chunks in turn. With too few chunks they take sequences in turn, and
        this worker's begin at `first`.
        """
        by_chunk = self.origins is not None and len(self.origins.starts) > workers
        key = workers, rank, 0 if by_chunk else first
        if self._share is None or self._share[0] != key:
            indices = np.arange(first, self.count, workers)
            if self.origins and by_chunk:
                chunks = self.origins.starts.searchsorted(self.origins.positions, "right") - 1
                indices = np.flatnonzero(chunks % workers == rank)
            self._share = key, WorkerShare(indices.data, self.reordered(indices), by_chunk)
        return self._share[1]


def gathered(windows: Mapping[int, SequenceWindow], owners: Indices, offsets: Indices) -> SequenceWindow:
    """A copy of sequences from several windows. Each is given by its window's number and its offset there."""
    # NumPy sorts narrow numbers in linear time.
    by_owner = owners.astype(np.min_scalar_type(max(windows))).argsort(kind="stable")
    edges = offsets_of(np.bincount(owners, minlength=max(windows) + 1))
    parts = [(window, offsets[by_owner[edges[x] : edges[x + 1]]]) for x, window in sorted(windows.items())]
    first = parts[0][0]
    columns = []
    for stream in range(len(first.columns)):
        taken = [window.columns[stream].take(own) for window, own in parts]
        lengths = np.concatenate([own_lengths for _, own_lengths in taken])
        data = [samples for samples, _ in taken]
        del taken  # so that `join` can free each piece as it goes
        columns.append(Column(stored(join(data)), lengths))
    sizes = [window._sizes[own] for window, own in parts if window._sizes is not None]
    order = np.empty_like(by_owner)
    order[by_owner] = np.arange(len(order))
    joined = SequenceWindow(len(order), columns, first._sizing, np.concatenate(sizes) if sizes else None)
    return joined.reordered(order)


class SampleDecoder(Protocol):
    """Makes the samples of a stream whose column holds only their numbers, as each minibatch needs them."""

    def decode(
        self, numbers: Sequence[int], draws: RandomStreams
    ) -> tuple[NDArray[Any], list[int], RandomStreams]:
        """The samples, their indices among the numbers, and the random streams after them.

        Samples that cannot be read are left out, as far as maxErrors allows.
        """


class DataSet(Protocol):
    """What a MinibatchSource reads. Every sweep is the same number of windows."""

    streams: Sequence[StreamInformation]
    windows: int

    def window(self, sweep: int, index: int) -> SequenceWindow:
        """Load a window. Equal arguments must always give the same sequences in the same order."""


def sizing_stream(streams: Sequence[StreamInformation]) -> int | None:
    """Checks that the streams go together, and finds the one that defines the minibatch size."""
    names = [stream.m_name for stream in streams]
    if not names:
        raise ValueError("A MinibatchSource needs at least one stream.")
    if len(set(names)) < len(names):
        raise ValueError(f"Two streams have the name '{max(names, key=names.count)}'.")
    sizing = [index for index, stream in enumerate(streams) if stream.m_definesMbSize]
    if len(sizing) > 1:
        both = " and ".join(f"'{names[index]}'" for index in sizing)
        raise ValueError(f"Only one stream may define the minibatch size, but {both} do.")
    return sizing[0] if sizing else None
