"""The numbers, strings, shapes and matrices that a version 1 file is a sequence of."""

from __future__ import annotations

import io
import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.serialization.structure import check_sample_size
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import NDShape, checked_shape
from cntk_bridge.values.types import DataType, dtype_name

_FIRST_LOOK = 256  # bytes; more than most names have
_COMPRESSED_COLUMNS, _COMPRESSED_ROWS = 6, 7


def marker(text: str) -> bytes:
    return f"{text}\0".encode("utf-16-le")


class BinaryReader:
    """Checks every size in the file against the bytes that are left before it allocates anything."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        file.seek(0)

    def _require(self, size: int) -> int:
        if size > self._size - self._file.tell():
            raise ValueError("it is cut short or damaged")
        return size

    def _peek(self, size: int) -> bytes:
        data = self._file.read(size)
        self._file.seek(-len(data), io.SEEK_CUR)
        return data

    def numbers(self, codes: str) -> tuple[Any, ...]:
        """A number for each of `struct`'s format characters."""
        layout = f"<{codes}"
        return struct.unpack(layout, self._file.read(self._require(struct.calcsize(layout))))

    def number(self, code: str) -> Any:
        return self.numbers(code)[0]

    def _array(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        stored = np.dtype(dtype).newbyteorder("<")
        size = self._require(count * stored.itemsize)
        array: NDArray[Any] = CPU.backend.empty(count, stored)
        if self._file.readinto(array.data) != size:
            raise ValueError("it was cut short while it was being read")
        return array.astype(stored.type, copy=False)

    def vector(self, dtype: DTypeLike, count_code: str = "Q") -> list[Any]:
        """A count, and so many numbers."""
        found: list[Any] = self._array(self.number(count_code), dtype).tolist()
        return found

    def flags(self) -> list[bool]:
        return [*map(bool, self.vector(np.uint8))]

    def string(self) -> str:
        size = _FIRST_LOOK
        while True:
            data = self._peek(size)
            end = data.find(b"\0\0")
            while end > 0 and end % 2:
                end = data.find(b"\0\0", end + 1)
            if end >= 0:
                return self._file.read(end + 2)[:end].decode("utf-16-le", "replace")
            self._require(size)
            size *= 2

    def is_next(self, text: str, after: int = 0) -> bool:
        """Whether a string is next, or comes after so many bytes."""
        expected = marker(text)
        return self._peek(after + len(expected))[after:] == expected

    def accept(self, text: str) -> bool:
        """Whether a marker is next. If so, it is passed."""
        return self.is_next(text) and bool(self.string())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self._require(len(marker(text)))
            raise ValueError(f"it is damaged: the marker {text} is missing at byte {self._file.tell()}")

    def shape(self, may_be_image: bool = False) -> NDShape:
        """The earliest files have an image's width, height and channels instead, in 64 bits each."""
        head = self._peek(8)
        if may_be_image and any(head[:4]) and head[4:] == bytes(4):
            width, height, channels = self.numbers("qqq")
            if min(height, channels) < 0:
                raise ValueError("it has an image of a negative size")
            return NDShape((channels, width, height))
        return checked_shape(self.vector(np.uint32, "I"))

    def first_matrix_type(self) -> DataType:
        """The element type of the next matrix, for files that do not say it for each node."""
        wanted = marker("BMAT")
        size = _FIRST_LOOK
        while len(data := self._peek(size)) == size and wanted not in data[:-1]:
            size *= 4
        return DataType.Double if data.partition(wanted)[2][:1] == b"\x08" else DataType.Float

    def matrix(self, data_type: DataType) -> NDArray[Any]:
        """The elements, column after column."""
        kind = self.number("c")
        dtype = np.dtype(dtype_name(data_type))
        self.expect("BMAT")
        if kind not in (b"d", b"s") or self.number("Q") != dtype.itemsize:
            raise ValueError(f"it has a matrix that is neither dense nor sparse {data_type.name} data")
        self.string()  # a name that nothing uses
        layout = self.number("i")
        if kind == b"s":
            elements = self._sparse_matrix(layout, dtype)
        else:
            rows, columns = self.numbers("QQ")
            elements = self._array(rows * columns, dtype)
        self.expect("EMAT")
        return elements

    def _sparse_matrix(self, layout: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        count, columns, rows = self.numbers("QQQ")
        if layout not in (_COMPRESSED_COLUMNS, _COMPRESSED_ROWS) or not rows * columns:
            raise ValueError("it has a sparse matrix that is empty or of an unknown layout")
        check_sample_size("a sparse matrix", (rows, columns))
        dense = np.zeros((columns, rows), dtype)
        lines = dense if layout == _COMPRESSED_COLUMNS else dense.T
        if count:
            values = self._array(count, dtype)
            indices = self._array(count, np.uint64)
            starts = self._array(len(lines) + 1, np.uint64)
            in_order = starts[0] == 0 and starts[-1] == count and (starts[:-1] <= starts[1:]).all()
            if not in_order or indices.max() >= lines.shape[1]:
                raise ValueError("it has a sparse matrix whose indices do not fit its size")
            lines[np.arange(len(lines)).repeat(np.diff(starts).astype(np.intp)), indices] = values
        return dense.ravel()
