"""Sequences whose lengths are known, and whose samples are loaded only when they are read.

Workers must agree on the order of all sequences, for which lengths are enough. Each reads only its share.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.samples import Data, Indices, Rows, Samples, join, offsets_of, stored
from cntk_bridge.readers.window import Column, SequenceWindow, gathered

# Gives some sequences, by their numbers. The flag says that the rest of their chunks will be wanted too.
Load = Callable[[Indices, bool], Column]


class _DeferredSamples(Samples):
    def __init__(self, load: Load, numbers: Indices) -> None:
        self._load = load
        self._numbers = numbers

    @cached_property
    def _samples(self) -> Samples:
        return self._load(self._numbers, False).samples

    def read(self, rows: Rows) -> Data:
        return self._samples.read(rows)


class DeferredColumn(Column):
    """Selecting from it loads nothing. The first read loads all of the selection."""

    def __init__(self, load: Load, numbers: Indices, lengths: NDArray[Any] | None) -> None:
        super().__init__(_DeferredSamples(load, numbers), lengths)
        self._load = load
        self._numbers = numbers

    def reordered(self, order: Indices) -> Column:
        lengths = None if self.lengths is None else self.lengths.take(order)
        return DeferredColumn(self._load, self._numbers.take(order), lengths)

    def take(self, order: Indices) -> tuple[Data, Indices]:
        # Only a rolling window copies sequences out, a few from each chunk at a time.
        return self._load(self._numbers.take(order), True).take(np.arange(len(order)))


class DeferredChunks:
    """Some chunks of a file, and those of their sequences that have been loaded so far.

    `load` is given a chunk's position among them and a mask of its sequences. It returns each stream's
    samples of those sequences.
    """

    def __init__(
        self,
        counts: Indices,
        lengths: Sequence[Indices],
        load: Callable[[int, NDArray[np.bool_]], list[Data]],
    ) -> None:
        self._counts = counts
        self._lengths = [None if (x == 1).all() else x for x in lengths]
        self._load = load
        self._lock = Lock()
        self._places = np.full(counts.sum(), -1)  # of each sequence among the loaded ones
        self._order = np.empty(0, np.int64)  # the reverse
        self._data: list[list[Data]] = [[] for _ in lengths]
        self._loaded: list[Column] = []

    def columns(self) -> list[Column]:
        numbers = np.arange(len(self._places))
        return [
            DeferredColumn(partial(self._column, stream), numbers, lengths)
            for stream, lengths in enumerate(self._lengths)
        ]

    def _column(self, stream: int, numbers: Indices, whole_chunks: bool) -> Column:
        with self._lock:
            missing = numbers[self._places.take(numbers) < 0]
            if len(missing):
                self._add(missing, whole_chunks)
            return self._loaded[stream].reordered(self._places.take(numbers))

    def _add(self, numbers: Indices, whole_chunks: bool) -> None:
        wanted = np.zeros(len(self._places), bool)
        wanted[numbers] = True
        parts = []
        edges = offsets_of(self._counts)
        for chunk, own in enumerate(np.split(wanted, edges[1:-1])):
            if own.any():
                if whole_chunks:
                    own[:] = self._places[edges[chunk] : edges[chunk + 1]] < 0
                parts.append(self._load(chunk, own))
        order = np.concatenate([self._order, np.flatnonzero(wanted)])
        data = [[join([*before, *(part.pop(0) for part in parts)])] for before in self._data]
        self._loaded = [
            Column(stored(samples), None if lengths is None else lengths.take(order))
            for (samples,), lengths in zip(data, self._lengths, strict=True)
        ]
        self._data, self._order = data, order
        self._places[order] = np.arange(len(order))


def gathered_later(
    windows: Mapping[int, SequenceWindow], owners: Indices, offsets: Indices, sizing: int | None
) -> SequenceWindow:
    """Like `gathered`, for windows of a text file. Only the sequences that are read are copied."""
    last: list[tuple[Indices, SequenceWindow]] = []  # the streams of a selection are copied together

    def load(stream: int, numbers: Indices, _: bool) -> Column:
        if not last or not np.array_equal(last[0][0], numbers):
            own = owners.take(numbers)
            needed = {number: windows[number] for number in np.flatnonzero(np.bincount(own)).tolist()}
            last[:] = [(numbers, gathered(needed, own, offsets.take(numbers)))]
        return last[0][1].columns[stream]

    first = next(iter(windows.values()))
    lengths = np.ones((len(first.columns), len(owners)), np.int64)
    for number, window in windows.items():
        for column, known in zip(window.columns, lengths, strict=True):
            if column.lengths is not None:
                own = np.flatnonzero(owners == number)
                known[own] = column.lengths.take(offsets.take(own))
    numbers = np.arange(len(owners))
    columns = [DeferredColumn(partial(load, stream), numbers, x) for stream, x in enumerate(lengths)]
    return SequenceWindow(len(owners), columns, sizing)
