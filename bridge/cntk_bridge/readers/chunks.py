"""Deserializer: a file that is loaded in chunks. Also its error budget, and the join of several by key."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.samples import Indices, offsets_of
from cntk_bridge.readers.shuffle import ChunkSizes
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column, SampleDecoder

CHUNK_BYTES = 32 * 2**20


class Chunk(NamedTuple):
    """Sequences in file order, with the keys by which other files refer to them."""

    keys: Indices
    columns: list[Column]
    counts: Indices  # of the sequences in each part that CNTK shuffles as a chunk
    sizes: Indices | None = None  # what each sequence counts as in a minibatch, if the file says so


class Deserializer(Protocol):
    """A file format's reader, which loads a few chunks at a time. `composite.py` lists those that exist."""

    name: str
    streams: Sequence[StreamInformation]
    chunks: int = 1
    group: int = 1  # how many chunks are worth loading together
    defers: bool = False  # whether `load` leaves the samples to be loaded when they are read

    @property
    def decoders(self) -> Mapping[int, SampleDecoder]:
        """For each stream whose column holds only numbers, what makes the samples."""
        return {}

    def load(self, chunks: Sequence[int]) -> Chunk:
        """The sequences of these chunks, end to end."""

    def expect_workers(self) -> None:
        """From now on only one worker's share will be read. A format that is slow to parse then defers."""
        self.defers = False

    def chunk_sizes(self) -> ChunkSizes:
        """Needed only if there are several chunks. It may count sequences that `load` skips."""
        raise TypeError(f"{self.name} is loaded whole, and has no chunk sizes.")


class DataFile:
    """A file that is read piece by piece, and must not change meanwhile."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = Path(name).absolute()
        with self.path.open("rb") as file:
            self._version = _version(file.fileno())
        self.size = self._version[0]

    def read_into(self, buffer: NDArray[Any], position: int) -> None:
        """Fill an array with the bytes from a position on."""
        with self.path.open("rb") as file:
            file.seek(position)
            if file.readinto(buffer.data) != buffer.nbytes or _version(file.fileno()) != self._version:
                raise OSError(f"{self.name} has changed since it was opened.")


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


class ErrorBudget:
    """Counts the malformed sequences of a source against maxErrors, each once however often it is read."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._count = 0
        self._places: set[Hashable] = set()
        self._lock = Lock()

    @property
    def allows_errors(self) -> bool:
        return self._most > 0

    def note(self, place: Hashable, count: int, describe: Callable[[int], str]) -> None:
        """Warn of `count` errors at a place, or raise if they exceed maxErrors. `describe(i)` words one."""
        with self._lock:
            if not count or place in self._places:
                return
            if self._count + count > self._most:
                excess = f" That is more errors than maxErrors, {self._most}." if self._most else ""
                raise ValueError(describe(self._most - self._count) + excess)
            self._count += count
            self._places.add(place)
        warnings.warn(
            f"Skipping {count} malformed part(s) of the data. The first: {describe(0)}", stacklevel=2
        )


def counts_among(kept: Indices, counts: Indices) -> Indices:
    """How many of the kept sequences, which are in order, each chunk has."""
    return np.diff(kept.searchsorted(offsets_of(counts)))


class JoinedDeserializer(Deserializer):
    """The first file's sequences whose keys are in all the others, loaded as one chunk."""

    def __init__(self, files: Sequence[Deserializer]) -> None:
        self._files = files
        self.name = " and ".join(file.name for file in files)
        self.streams = [x for file in files for x in file.streams]

    @property
    def decoders(self) -> Mapping[int, SampleDecoder]:
        decoders = {}
        first_stream = 0
        for file in self._files:
            for stream, decoder in file.decoders.items():
                decoders[first_stream + stream] = decoder
            first_stream += len(file.streams)
        return decoders

    def expect_workers(self) -> None:
        for file in self._files:
            file.expect_workers()
        self.defers = any(file.defers for file in self._files)

    def load(self, chunks: Sequence[int]) -> Chunk:
        parts = [file.load(range(file.chunks)) for file in self._files]
        kept = np.flatnonzero(np.all([np.isin(parts[0].keys, part.keys) for part in parts[1:]], axis=0))
        if not len(kept):
            raise ValueError(f"{self.name} have no sequence id in common.")
        keys = parts[0].keys[kept]
        columns = [column.reordered(kept) for column in parts[0].columns]
        for file, part in zip(self._files[1:], parts[1:], strict=True):
            known, indices, counts = np.unique(part.keys, return_index=True, return_counts=True)
            if counts.max() > 1:
                raise ValueError(
                    f"{file.name} has more than one sequence with the id {known[counts.argmax()]}, "
                    "so it cannot be joined with another file."
                )
            columns += [column.reordered(indices[known.searchsorted(keys)]) for column in part.columns]
        return Chunk(keys, columns, counts_among(kept, parts[0].counts))
