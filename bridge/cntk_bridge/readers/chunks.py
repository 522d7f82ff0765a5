"""Files as data sets: joined by key, cut into windows that fit in memory, and shuffled."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from cntk_bridge.readers.samples import Indices
from cntk_bridge.readers.shuffle import shuffled
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column, Window, sizing_stream


class Chunk(NamedTuple):
    """Sequences in file order, with the keys by which other files refer to them."""

    keys: Indices
    columns: list[Column]


class Deserializer(Protocol):
    """Data that can be loaded a few chunks at a time."""

    name: str
    streams: Sequence[StreamInformation]
    chunks: int
    slow: bool

    def load(self, chunks: Sequence[int]) -> Chunk:
        """The sequences of these chunks, end to end."""


class Errors:
    """Counts the malformed sequences of a source against maxErrors, each once however often it is read."""

    def __init__(self, most: int) -> None:
        self._most, self._count = most, 0
        self._places: set[Hashable] = set()

    def note(self, place: Hashable, count: int, describe: Callable[[int], str]) -> None:
        """Warn that a part of a file has `count` of them, or raise for the first that is one too many."""
        if not count or place in self._places:
            return
        if self._count + count > self._most:
            excess = f" That is more errors than maxErrors, {self._most}." if self._most else ""
            raise ValueError(describe(self._most - self._count) + excess)
        self._count += count
        self._places.add(place)
        warnings.warn(f"Skipping {count} malformed sequence(s). The first: {describe(0)}", stacklevel=2)


class Joined:
    """The first file's sequences whose keys are in all the others, as one chunk."""

    chunks = 1

    def __init__(self, files: Sequence[Deserializer]) -> None:
        self._files, self.name = files, " and ".join(file.name for file in files)
        self.streams: Sequence[StreamInformation] = [x for file in files for x in file.streams]
        self.slow = any(file.slow for file in files)

    def load(self, chunks: Sequence[int]) -> Chunk:
        parts = [file.load(range(file.chunks)) for file in self._files]
        kept = np.flatnonzero(np.all([np.isin(parts[0].keys, part.keys) for part in parts[1:]], axis=0))
        if not len(kept):
            raise ValueError(f"{self.name} have no sequence id in common.")
        keys, columns = parts[0].keys[kept], [column.reordered(kept) for column in parts[0].columns]
        for file, part in zip(self._files[1:], parts[1:], strict=True):
            known, places, counts = np.unique(part.keys, return_index=True, return_counts=True)
            if counts.max() > 1:
                raise ValueError(
                    f"{file.name} has more than one sequence with the id {known[counts.argmax()]}, "
                    "so it cannot be joined with another file."
                )
            columns += [column.reordered(places[known.searchsorted(keys)]) for column in part.columns]
        return Chunk(keys, columns)


class Chunked:
    """A deserializer's data set. `room` is the window in chunks.

    Data that fits the window is loaded once. Other data comes half a window at a time, as the next
    half is loaded meanwhile.
    """

    def __init__(
        self,
        file: Deserializer,
        shuffle: bool,
        seed: int,
        room: int,
        check: Callable[[Window], None] | None = None,
    ) -> None:
        self._file, self._shuffle, self._seed, self._check = file, shuffle, seed, check
        self.streams: Sequence[StreamInformation] = [replace(x, m_id=i) for i, x in enumerate(file.streams)]
        self._sizing, self.slow = sizing_stream(self.streams), file.slow
        self._fits = file.chunks <= room
        self._group = 1 if not shuffle else file.chunks if self._fits else max(room // 2, 1)
        self.windows = -(-file.chunks // self._group)
        self._kept: dict[int, Window] = {}

    def window(self, sweep: int, index: int) -> Window:
        window = self._kept.get(index) or self._load(sweep, index)
        if self.slow:
            columns = [Column(x.samples.in_sweep(self._seed + sweep), x.lengths) for x in window.columns]
            window = Window(window.count, columns, self._sizing)
        if not self._shuffle:
            return window
        return window.reordered(shuffled(window.count, self._seed + sweep + (index << 32)))

    def _load(self, sweep: int, index: int) -> Window:
        order = list(range(self._file.chunks))
        if self._shuffle and not self._fits:
            order = shuffled(len(order), self._seed + sweep).tolist()
        keys, columns = self._file.load(order[index * self._group : (index + 1) * self._group])
        window = Window(len(keys), columns, self._sizing)
        if self._check:
            self._check(window)
        if self._fits:
            self._kept[index] = window
        return window
