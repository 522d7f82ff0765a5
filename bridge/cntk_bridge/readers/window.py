"""Sequences that are in memory together, and the data sets that consist of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.samples import Indices, Samples, members, offsets_of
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


class Window:
    """A run of sequences with a column for each stream. `sizing` is the stream that defines their sizes."""

    def __init__(self, count: int, columns: Sequence[Column], sizing: int | None = None) -> None:
        self.count, self.columns, self._sizing = count, columns, sizing
        self._shard: tuple[range, Window] | None = None

    @cached_property
    def starts(self) -> Sequence[int]:
        """The samples before each sequence, and in all. A sequence counts as its longest stream."""
        columns = self.columns if self._sizing is None else [self.columns[self._sizing]]
        ragged = [column for column in columns if column.lengths is not None]
        if len(ragged) < 2:
            return ragged[0].starts if ragged else range(self.count + 1)
        return offsets_of(np.max([x.lengths for x in ragged if x.lengths is not None], axis=0)).data

    def reordered(self, order: Indices) -> Window:
        """Some of the sequences, in another order."""
        return Window(len(order), [column.reordered(order) for column in self.columns], self._sizing)

    def shard(self, places: range) -> Window:
        """The sequences at some places. The last answer is kept, as a worker asks again and again."""
        if len(places) == self.count:
            return self
        if self._shard is None or self._shard[0] != places:
            self._shard = places, self.reordered(np.arange(places.start, places.stop, places.step))
        return self._shard[1]


class DataSet(Protocol):
    """What a MinibatchSource deals out: each sweep is the same number of windows."""

    streams: Sequence[StreamInformation]
    windows: int
    slow: bool  # whether reading even a few samples takes long

    def window(self, sweep: int, index: int) -> Window:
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
