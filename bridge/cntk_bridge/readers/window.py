"""Sequences that are in memory together, and the data sets that consist of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.chance import Draws
from cntk_bridge.readers.samples import Data, Indices, Samples, join, members, offsets_of, stored
from cntk_bridge.readers.streams import StreamInformation


class Column:
    """One stream's sequences. Without lengths, each sample is a sequence."""

    def __init__(self, samples: Samples, lengths: NDArray[Any] | None = None) -> None:
        self.samples = samples
        self.lengths = None if lengths is None or (lengths == 1).all() else lengths
        self._offsets = None if self.lengths is None else offsets_of(self.lengths)
        # Each sequence's first sample. A memoryview gives plain ints, and sooner than an array.
        self.starts: Sequence[int] = range(2**62) if self._offsets is None else self._offsets.data

    def reordered(self, order: Indices) -> Column:
        """Some of the sequences, in another order."""
        if self._offsets is None:
            return Column(self.samples.reordered(order))
        rows, lengths = members(self._offsets, order)
        return Column(self.samples.reordered(rows), lengths)

    def take(self, order: Indices) -> tuple[Data, Indices]:
        """A copy of some of the sequences' samples, and the sequences' lengths."""
        if self._offsets is None:
            return self.samples.read(order), np.ones(len(order), np.int64)
        rows, lengths = members(self._offsets, order)
        return self.samples.read(rows), lengths


class Origins(NamedTuple):
    """Where a window's sequences lay among the shuffled chunks, and where each of those chunks starts."""

    positions: Indices
    starts: Indices


class Share(NamedTuple):
    """One worker's sequences of a window."""

    places: Sequence[int]
    window: SequenceWindow
    by_chunk: bool


class SequenceWindow:
    """A run of sequences with a column for each stream.

    A sequence counts as its entry in `sizes`, or else as the stream `sizing`, or else as its longest stream.
    """

    def __init__(
        self, count: int, columns: Sequence[Column], sizing: int | None = None, sizes: Indices | None = None
    ) -> None:
        self.count, self.columns, self._sizing, self._sizes = count, columns, sizing, sizes
        self.origins: Origins | None = None
        self._share: tuple[tuple[int, int, int], Share] | None = None

    @cached_property
    def starts(self) -> Sequence[int]:
        """The samples before each sequence, and in all."""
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

    def share(self, workers: int, rank: int, first: int) -> Share:
        """Workers are dealt shuffled chunks in turn, if each can have one, or else sequences from `first`.

        The last answer is kept, as a worker asks again and again.
        """
        by_chunk = self.origins is not None and len(self.origins.starts) > workers
        key = workers, rank, 0 if by_chunk else first
        if self._share is None or self._share[0] != key:
            places = np.arange(first, self.count, workers)
            if self.origins and by_chunk:
                chunks = self.origins.starts.searchsorted(self.origins.positions, "right") - 1
                places = np.flatnonzero(chunks % workers == rank)
            self._share = key, Share(places.data, self.reordered(places), by_chunk)
        return self._share[1]


def gathered(windows: Mapping[int, SequenceWindow], owners: Indices, offsets: Indices) -> SequenceWindow:
    """A copy of sequences from several windows. Each is given by its window's number and its offset there."""
    # NumPy sorts narrow numbers in linear time.
    by_owner = owners.astype(np.min_scalar_type(max(windows))).argsort(kind="stable")
    edges = offsets_of(np.bincount(owners, minlength=max(windows) + 1))
    parts = [(window, offsets[by_owner[edges[x] : edges[x + 1]]]) for x, window in sorted(windows.items())]
    first, columns = parts[0][0], []
    for stream in range(len(first.columns)):
        data, lengths = map(
            list, zip(*(window.columns[stream].take(own) for window, own in parts), strict=True)
        )
        columns.append(Column(stored(join(data)), np.concatenate(lengths)))
    sizes = [window._sizes[own] for window, own in parts if window._sizes is not None]
    order = np.empty_like(by_owner)
    order[by_owner] = np.arange(len(order))
    return SequenceWindow(
        len(order), columns, first._sizing, np.concatenate(sizes) if sizes else None
    ).reordered(order)


class SampleDecoder(Protocol):
    """Makes the samples of a stream whose column holds only their numbers, as each minibatch needs them."""

    def decode(self, numbers: Sequence[int], draws: Draws) -> tuple[NDArray[Any], list[int], Draws]:
        """The samples, their places among the numbers, and the random streams after them.

        Samples that cannot be read are left out, as far as maxErrors allows.
        """


class DataSet(Protocol):
    """What a MinibatchSource deals out: each sweep is the same number of windows."""

    streams: Sequence[StreamInformation]
    windows: int

    def window(self, sweep: int, index: int) -> SequenceWindow:
        """The same sequences in the same order, whenever it is asked."""


def sizing_stream(streams: Sequence[StreamInformation]) -> int | None:
    """Checks that the streams go together, and finds the one that defines the minibatch size."""
    names = [stream.m_name for stream in streams]
    if not names:
        raise ValueError("A MinibatchSource needs at least one stream.")
    if len(set(names)) < len(names):
        raise ValueError(f"Two streams have the name '{max(names, key=names.count)}'.")
    sizing = [place for place, stream in enumerate(streams) if stream.m_definesMbSize]
    if len(sizing) > 1:
        both = " and ".join(f"'{names[place]}'" for place in sizing)
        raise ValueError(f"Only one stream may define the minibatch size, but {both} do.")
    return sizing[0] if sizing else None
