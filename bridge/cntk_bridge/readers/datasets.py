"""Turns a deserializer into a DataSet: in file order or in CNTK's shuffled order, a window at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from threading import Lock

import numpy as np

from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.readers.chunks import Deserializer
from cntk_bridge.readers.config import DEFAULT_WINDOW
from cntk_bridge.readers.deferred import gathered_later
from cntk_bridge.readers.samples import Indices, indices_of_runs, offsets_of
from cntk_bridge.readers.shuffle import ChunkSizes, Randomization, Shuffle, shuffled
from cntk_bridge.readers.window import DataSet, Origins, SequenceWindow, gathered, sizing_stream


def data_set(file: Deserializer, randomization: Randomization, frames: bool = False) -> FileData:
    """Choose how the file is held in memory. With `frames`, a sequence of several samples is an error."""
    _, chunks, samples = randomization
    if not chunks and not samples:
        return _InOrder(file, randomization, frames)
    if file.chunks <= max(chunks, file.group) or (samples and file.chunk_sizes().samples.sum() <= samples):
        return _Resident(file, randomization, frames)
    return _Rolling(file, randomization, frames)


class FileData(DataSet):
    """The base of a file's data sets. Unless a subclass says otherwise, a window is a group of chunks."""

    def __init__(self, file: Deserializer, randomization: Randomization, frames: bool) -> None:
        self.file = file
        self.randomization = randomization
        self.frames = frames
        self.streams = [replace(x, m_id=i) for i, x in enumerate(file.streams)]
        self._sizing = sizing_stream(self.streams)
        self.windows = ceil_div(file.chunks, file.group)

    def load(self, chunks: Sequence[int]) -> tuple[SequenceWindow, Indices]:
        """Load some chunks. Return their sequences, and the number of sequences in each chunk."""
        keys, columns, counts, sizes = self.file.load(chunks)
        for stream, column in zip(self.streams, columns, strict=True):
            if self.frames and column.lengths is not None:
                raise ValueError(
                    f"Frame mode needs sequences of one sample, but {self.file.name} has one of "
                    f"{column.lengths.max()} in stream '{stream.m_name}'."
                )
        return SequenceWindow(len(keys), columns, self._sizing, sizes), counts

    def _group(self, order: Sequence[int], index: int) -> SequenceWindow:
        return self.load(order[index * self.file.group : (index + 1) * self.file.group])[0]


class _InOrder(FileData):
    """File order. A file that the default window could hold is loaded once."""

    def __init__(self, file: Deserializer, randomization: Randomization, frames: bool) -> None:
        super().__init__(file, randomization, frames)
        self._kept: dict[int, SequenceWindow] = {}

    def window(self, sweep: int, index: int) -> SequenceWindow:
        window = self._kept.get(index) or self._group(range(self.file.chunks), index)
        if self.windows <= DEFAULT_WINDOW:
            self._kept[index] = window
        return window


class _Resident(FileData):
    """A shuffled file that fits the randomisation window, and so stays in memory as one window."""

    def __init__(self, file: Deserializer, randomization: Randomization, frames: bool) -> None:
        super().__init__(file, randomization, frames)
        self.windows = 1

    @cached_property
    def _whole(self) -> tuple[SequenceWindow, ChunkSizes]:
        window, counts = self.load(range(self.file.chunks))
        counts = counts[counts > 0]
        samples = np.diff([window.starts[offset] for offset in offsets_of(counts).tolist()])
        return window, ChunkSizes(counts, samples)

    def window(self, sweep: int, index: int) -> SequenceWindow:
        window, chunk_sizes = self._whole
        if len(chunk_sizes.sequences) < 2:
            return window.reordered(shuffled(window.count, self.randomization.seed + sweep))
        shuffle = Shuffle(chunk_sizes, self.randomization, sweep)
        numbers, _ = indices_of_runs(offsets_of(chunk_sizes.sequences), shuffle.chunks)
        positions = shuffle.take(len(shuffle.chunks))
        window = window.reordered(numbers.take(positions))
        window.origins = Origins(positions, shuffle.starts)
        return window


class _Rolling(FileData):
    """A file larger than the window. Chunks are loaded as the window reaches them, and dropped behind it."""

    def __init__(self, file: Deserializer, randomization: Randomization, frames: bool) -> None:
        super().__init__(file, randomization, frames)
        self._lock = Lock()
        self._next: tuple[int, int, Shuffle] | None = None  # the sweep and window that the shuffle is at
        self._loaded: dict[int, SequenceWindow] = {}  # by the number of the group of shuffled chunks

    def window(self, sweep: int, index: int) -> SequenceWindow:
        with self._lock:
            shuffle, positions = self._positions(sweep, index)
            group = self.file.group
            order = shuffle.chunks.tolist()
            oldest = shuffle.begins[index * group] // group
            self._loaded = {number: x for number, x in self._loaded.items() if number >= oldest}
            edges = shuffle.starts[:-1:group]
            owners = edges.searchsorted(positions, "right") - 1
            numbers = np.flatnonzero(np.bincount(owners)).tolist()
            for number in numbers:
                if number not in self._loaded:
                    self._loaded[number] = self._group(order, number)
            # Malformed sequences were counted, but not loaded.
            counts = np.zeros(len(edges), np.int64)
            counts[numbers] = [self._loaded[number].count for number in numbers]
            offsets = positions - edges[owners]
            present = offsets < counts[owners]
            gather = partial(gathered_later, sizing=self._sizing) if self.file.defers else gathered
            window = gather({x: self._loaded[x] for x in numbers}, owners[present], offsets[present])
            window.origins = Origins(positions[present], shuffle.starts)
            return window

    def _positions(self, sweep: int, index: int) -> tuple[Shuffle, Indices]:
        """A window's shuffled positions. The shuffle only runs forward, so going back restarts it."""
        if self._next is None or self._next[0] != sweep or self._next[1] > index:
            self._next = (sweep, 0, Shuffle(self.file.chunk_sizes(), self.randomization, sweep))
            self._loaded = {}
        _, first, shuffle = self._next
        self._next = None
        for number in range(first, index + 1):
            positions = shuffle.take(min((number + 1) * self.file.group, self.file.chunks))
        self._next = sweep, index + 1, shuffle
        return shuffle, positions
