"""The non-zero entries of a matrix, column after column, in host memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.values.arrays import whole_numbers
from cntk_bridge.values.layout import Numbers

ONE_HOT_SKIP = 2**32 - 1
_LARGEST = 2**31 - 1


class SparseData(NamedTuple):
    """Entries in order of column, then of row. The arrays are never written to, so they may be shared.

    One-hot data has neither owners nor values, but one index for each column: -1 if it is all zeros.
    """

    height: int
    columns: int
    dtype: np.dtype[Any]
    indices: Numbers  # each entry's row
    owners: Numbers | None = None  # each entry's column
    values: NDArray[Any] | None = None

    @staticmethod
    def one_hot(height: int, indices: Any, dtype: DTypeLike) -> SparseData:
        """A checked copy of the indices."""
        _check_height(height)
        given = whole_numbers(indices, "One-hot indices")
        if not _within(given, height):
            wrong = (given < -1) | ((given >= height) & (given != ONE_HOT_SKIP))
            if wrong.any():
                at = wrong.argmax()
                raise ValueError(f"The one-hot index {given[at]}, at {at}, is not within 0 to {height - 1}.")
        # The cast turns ONE_HOT_SKIP into -1.
        return SparseData(int(height), given.size, np.dtype(dtype), given.astype(np.int32))

    @staticmethod
    def from_csc(height: int, columns: int, col_starts: Any, rows: Any, values: NDArray[Any]) -> SparseData:
        """Checks compressed columns. Rows may come in any order, and repeated ones are summed."""
        _check_height(height)
        starts = whole_numbers(col_starts, "colStarts")
        rows = whole_numbers(rows, "rowIndices")
        if starts.size != columns + 1:
            raise ValueError(f"{columns} columns need {columns + 1} colStarts, not {starts.size}.")
        if rows.size != values.size:
            raise ValueError(f"There are {rows.size} rowIndices, but {values.size} nonZeroValues.")
        if starts[0] != 0 or starts[-1] != values.size:
            raise ValueError(
                f"colStarts must run from 0 to the number of values, {values.size}, "
                f"not from {starts[0]} to {starts[-1]}."
            )
        counts: NDArray[Any] = np.diff(starts.astype(np.int64))
        if (counts < 0).any():
            at = (counts < 0).argmax()
            raise ValueError(f"colStarts must not decrease, but {starts[at + 1]} follows {starts[at]}.")
        owners = np.arange(columns, dtype=np.int32).repeat(counts)
        if not _within(rows, height):
            at = ((rows < 0) | (rows >= height)).argmax()
            raise ValueError(
                f"The row index {rows[at]}, in column {owners[at]}, is not within 0 to {height - 1}."
            )
        return SparseData.from_entries(height, columns, rows.astype(np.int32), owners, values)

    @staticmethod
    def from_entries(
        height: int, columns: int, rows: Numbers, owners: Numbers, values: NDArray[Any]
    ) -> SparseData:
        """Takes over entries that are in range, sorting them and summing repeats where needed."""
        places = owners.astype(np.int64) * height + rows
        if (places[1:] <= places[:-1]).any():
            _, first, merged = np.unique(places, return_index=True, return_inverse=True)
            rows = rows[first]
            owners = owners[first]
            # A sum beyond the type's range becomes infinite, as a single such number does.
            with np.errstate(over="ignore"):
                values = np.bincount(merged, values).astype(values.dtype)
        return SparseData(height, columns, values.dtype, rows, owners, values)

    @staticmethod
    def from_dense(height: int, flat: NDArray[Any]) -> SparseData:
        places = np.flatnonzero(flat)
        owners, rows = (x.astype(np.int32) for x in np.divmod(places, height))
        return SparseData(height, flat.size // height, flat.dtype, rows, owners, flat[places])

    @staticmethod
    def zeros(height: int, columns: int, dtype: DTypeLike) -> SparseData:
        _check_height(height)
        none = np.empty(0, np.int32)
        return SparseData(height, columns, np.dtype(dtype), none, none, np.empty(0, dtype))

    @staticmethod
    def join(parts: Sequence[SparseData]) -> SparseData:
        """The columns of matrices of one height, side by side."""
        rows, owners, values = map(np.concatenate, zip(*(x.entries() for x in parts), strict=True))
        ends = np.cumsum([0, *(x.columns for x in parts)], dtype=np.int32)
        owners += ends[:-1].repeat([x.count_entries() for x in parts])
        return SparseData(parts[0].height, int(ends[-1]), values.dtype, rows, owners, values)

    @property
    def nbytes(self) -> int:
        each = 4 if self.owners is None else 8 + self.dtype.itemsize
        return self.indices.size * each

    def count_entries(self) -> int:
        return int(np.count_nonzero(self.indices >= 0)) if self.owners is None else self.owners.size

    def entries(self) -> tuple[Numbers, Numbers, NDArray[Any]]:
        """Rows, columns and values, for one-hot data too."""
        if self.owners is not None and self.values is not None:
            return self.indices, self.owners, self.values
        owners = np.flatnonzero(self.indices >= 0).astype(np.int32)
        return self.indices[owners], owners, np.ones(owners.size, self.dtype)

    def csc(self) -> tuple[Numbers, Numbers, NDArray[Any]]:
        """New column starts, rows and values."""
        rows, owners, values = self.entries()
        starts = np.searchsorted(owners, np.arange(self.columns + 1)).astype(np.int32)
        return starts, rows.copy(), values.copy()

    def dense(self) -> NDArray[Any]:
        """A new, flat array."""
        rows, owners, values = self.entries()
        matrix = np.zeros((self.columns, self.height), self.dtype)
        matrix[owners, rows] = values
        return matrix.ravel()

    def part(self, first: int, columns: int) -> SparseData:
        """A run of columns."""
        if columns == self.columns:
            return self
        if self.owners is None or self.values is None:
            return self._replace(columns=columns, indices=self.indices[first : first + columns])
        run = slice(*self.owners.searchsorted(np.array([first, first + columns], np.int32)))
        return SparseData(
            self.height, columns, self.dtype, self.indices[run], self.owners[run] - first, self.values[run]
        )

    def select(self, kept: NDArray[np.bool_]) -> SparseData:
        """The columns that are marked."""
        columns = int(np.count_nonzero(kept))
        if self.owners is None or self.values is None:
            return self._replace(columns=columns, indices=self.indices[kept])
        live = kept[self.owners]
        owners = np.cumsum(kept, dtype=np.int32)[self.owners[live]] - 1
        return SparseData(self.height, columns, self.dtype, self.indices[live], owners, self.values[live])

    def spread(self, kept: NDArray[np.bool_]) -> SparseData:
        """The reverse of `select`, with empty columns where there is no mark."""
        if self.owners is None:
            indices = np.full(kept.size, -1, np.int32)
            indices[kept] = self.indices
            return self._replace(columns=kept.size, indices=indices)
        return self._replace(columns=kept.size, owners=np.flatnonzero(kept)[self.owners].astype(np.int32))

    def with_height(self, height: int) -> SparseData:
        """The same elements in columns of another height."""
        if height == self.height:
            return self
        if self.columns * self.height // height > _LARGEST:
            raise ValueError(f"Sparse data cannot have more than {_LARGEST} columns.")
        rows, owners, values = self.entries()
        places = owners.astype(np.int64) * self.height + rows
        owners, rows = (x.astype(np.int32) for x in np.divmod(places, height))
        return SparseData(height, self.columns * self.height // height, self.dtype, rows, owners, values)


def _within(indices: NDArray[Any], height: int) -> bool:
    if indices.dtype == np.int32:  # seen as unsigned, a negative index is a large one: one pass will do
        return bool(indices.view(np.uint32).max(initial=0) < height)
    return bool(indices.min(initial=0) >= 0 and indices.max(initial=0) < height)


def _check_height(height: int) -> None:
    if not 0 < operator.index(height) <= _LARGEST:
        raise ValueError(f"The first dimension of sparse data must be from 1 to {_LARGEST}, not {height}.")
