"""The samples of one stream, which can be read in any order."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.sparse import SparseData

Indices = NDArray[np.int64]
Rows = slice | Indices  # a slice has a start and a stop, and no step
Data = NDArray[Any] | SparseData  # an array has a sample to a row
_BLOCK = 512  # sparse samples gathered at a time


class Samples(ABC):
    """Numbered samples, which never change."""

    @abstractmethod
    def read(self, rows: Rows) -> Data:
        """Return a copy of some of the samples."""

    def reordered(self, rows: Indices) -> Samples:
        """Select some of the samples, in any order."""
        return Reordered(self, rows)


class Reordered(Samples):
    """Other samples, seen through a list of their numbers."""

    def __init__(self, samples: Samples, rows: Indices) -> None:
        self._samples = samples
        self._rows = rows

    def read(self, rows: Rows) -> Data:
        return self._samples.read(self._rows[rows])


class Dense(Samples):
    """The rows of an array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.data = array

    def read(self, rows: Rows) -> Data:
        return self.data[rows].copy() if isinstance(rows, slice) else self.data.take(rows, 0)


class Sparse(Samples):
    """The columns of a sparse matrix."""

    def __init__(self, data: SparseData) -> None:
        self.data = data
        if data.owners is not None:
            self._starts = data.owners.searchsorted(np.arange(data.columns + 1, dtype=np.int32))

    def read(self, rows: Rows) -> SparseData:
        height, _, dtype, indices, owners, values = self.data
        if owners is None or values is None:
            chosen = indices[rows].copy()
            return SparseData(height, len(chosen), dtype, chosen)
        if isinstance(rows, slice):
            run = slice(self._starts.item(rows.start), self._starts.item(rows.stop))
            entries = indices[run].copy(), owners[run] - rows.start, values[run].copy()
            return SparseData(height, rows.stop - rows.start, dtype, *entries)
        begins = self._starts.take(rows)
        counts = self._starts[1:].take(rows) - begins
        owners = np.arange(len(rows), dtype=np.int32).repeat(counts)
        new_indices = np.empty_like(owners)
        new_values = np.empty(len(owners), dtype)
        done = 0
        # A block at a time, as the positions of all the entries would take more memory than the entries.
        for first in range(0, len(rows), _BLOCK):
            positions = runs_from(begins[first : first + _BLOCK], counts[first : first + _BLOCK])
            run = slice(done, done + len(positions))
            new_indices[run] = indices.take(positions)
            new_values[run] = values.take(positions)
            done = run.stop
        return SparseData(height, len(rows), dtype, new_indices, owners, new_values)

    def reordered(self, rows: Indices) -> Samples:
        # One large gather costs much less than one for each minibatch.
        return Sparse(self.read(rows))


def stored(data: Data) -> Samples:
    """Wrap data as Samples, without copying it."""
    return Sparse(data) if isinstance(data, SparseData) else Dense(data)


def compact(data: SparseData) -> SparseData:
    """The one-hot form, which is quicker to read and to train on, if every column has a single 1."""
    if data.owners is None or data.values is None or data.owners.size != data.columns:
        return data
    one_hot = (data.values == 1).all() and (data.owners[1:] != data.owners[:-1]).all()
    return data._replace(owners=None, values=None) if one_hot else data


def join(parts: list[Any]) -> Data:
    """Concatenate samples. The list is emptied on the way, so that the data is never held twice."""
    first = parts[0]
    if len(parts) == 1:
        return first  # type: ignore[no-any-return]
    if isinstance(first, SparseData):
        if any(part.owners is not None for part in parts):
            return SparseData.join(parts)
        indices = np.concatenate([part.indices for part in parts])
        return first._replace(columns=len(indices), indices=indices)
    whole = np.empty((sum(map(len, parts)), *first.shape[1:]), first.dtype)
    end = len(whole)
    while parts:
        part = parts.pop()
        whole[end - len(part) : end] = part
        end -= len(part)
    return whole


def offsets_of(lengths: NDArray[Any]) -> Indices:
    """The exclusive prefix sum of the lengths, followed by their total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def indices_of_runs(offsets: Indices, runs: Indices) -> tuple[Indices, Indices]:
    """The concatenated indices of the chosen runs, whose bounds `offsets` has, and the runs' lengths."""
    begins = offsets.take(runs)
    lengths = offsets[1:].take(runs) - begins
    return runs_from(begins, lengths), lengths


def runs_from(begins: Indices, lengths: Indices, step: int = 1) -> Indices:
    """Concatenate `begin + step * arange(length)` for each begin and length."""
    positions = (begins - offsets_of(lengths)[:-1] * step).repeat(lengths)
    positions += np.arange(0, len(positions) * step, step)
    return positions
