"""Dictionaries of plain values, to and from the bytes of a CNTK file."""

from __future__ import annotations

import io
import math
import os
import struct
from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from cntk_bridge.files import LEGACY_MARK, FilePath, opened, reading, write
from cntk_bridge.values.axis import BATCH, Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary.plain_values import SizeT, ValueType, plain, value_type
from cntk_bridge.values.dictionary.schema import message_class
from cntk_bridge.values.dictionary.splicing import Part, Splicer
from cntk_bridge.values.shape import FREE, NDShape, checked_shape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, StorageFormat, dtype_name
from cntk_bridge.values.view import NDArrayView

# Protobuf's limit. A larger file is a header, the message without its arrays' data, and then that data.
LARGEST_MESSAGE = 2**31 - 1
_HEADER = struct.Struct("<II")
_MAGIC = 0x636E746B
_ARRAY_OVERHEAD = 256  # at most what an array's data adds to the lengths of the messages around it
_DEEPEST = 30  # protobuf reads 100 nested messages, and a dictionary takes three
_VERSION = 2
# In a file above _SMALL_FILE bytes, protobuf sees a random token in the place of each large array.
_SMALL_FILE = 2**22
_LARGE_ARRAY = 2**16
_TOKEN_SIZE = 16
_DYNAMIC = BATCH.StaticAxisIndex(False)


@cache
def _packing(data_type: int) -> tuple[str, np.dtype[Any]]:
    """The field that holds elements of this type, and their form there."""
    kind = DataType(data_type)
    return kind.name, np.dtype(dtype_name(kind)).newbyteorder("<")


def encode(value: Any, kind: str = "Dictionary") -> list[Any]:
    """The parts of the file, in order. `kind` is the outermost message: Dictionary or DictionaryValue."""
    message = message_class(kind)()
    encoder = _Encoder()
    if kind == "Dictionary":
        encoder.dictionary(message, value, 0)
    else:
        encoder.value(message, value, 0)
    arrays = encoder.arrays
    if message.ByteSize() + sum(data.nbytes + _ARRAY_OVERHEAD for _, data in arrays) > LARGEST_MESSAGE:
        outline = message.SerializeToString()
        return [_HEADER.pack(_MAGIC, len(outline)), outline, *(data.data for _, data in arrays)]
    large = {}
    small_file = sum(data.nbytes for _, data in arrays) <= _SMALL_FILE
    for packed, data in arrays:
        if small_file or data.nbytes < _LARGE_ARRAY:
            packed.data = data.tobytes()
        else:
            packed.data = token = os.urandom(_TOKEN_SIZE)
            large[token] = data.data.cast("B")
    return _with_arrays(message, large)


def _with_arrays(message: Any, large: dict[bytes, memoryview]) -> list[Part]:
    """A message's bytes, with arrays in the place of the tokens that stand for them, in their order."""
    outline = message.SerializeToString()
    if not large:
        return [outline]
    places = [0]
    for token in large:
        places.append(outline.index(token, places[-1]))
    splicer = Splicer(
        lambda start, size: outline[start : start + size],
        lambda start, size: bisect_left(places, start) < bisect_left(places, start + size),
        lambda start, size: large[outline[start : start + size]],
    )
    return splicer.parts(message.DESCRIPTOR, 0, len(outline))


class _Encoder:
    """Fills in a message, except for the data of its arrays, which it lists."""

    def __init__(self) -> None:
        self.arrays: list[tuple[Any, NDArray[Any]]] = []  # each one's empty message, and its data

    def dictionary(self, message: Any, dictionary: dict[str, Any], depth: int) -> None:
        message.version = _VERSION
        for key, value in dictionary.items():
            if not isinstance(key, str):
                raise TypeError(f"A CNTKDictionary's keys must be strings, not {key!r}.")
            self.value(message.entries.add(key=key).value, value, depth + 1)

    def value(self, message: Any, value: Any, depth: int) -> None:
        if depth > _DEEPEST:
            raise ValueError(f"A file cannot hold dictionaries and lists nested more than {_DEEPEST} deep.")
        value = plain(value)
        kind = value_type(value)
        message.version = _VERSION
        message.type = kind
        if kind is ValueType.Dictionary:
            self.dictionary(message.Dictionary, value, depth)
        elif kind is ValueType.NDArrayView:
            self._view(message.NDArrayView, value)
        elif kind is ValueType.Vector:
            vector = message.Vector
            vector.SetInParent()
            for x in value:
                self.value(vector.values.add(), x, depth + 1)
        elif kind is ValueType.NDShape:
            message.NDShape.dimensions.extend([n if n < 2**63 else n - 2**64 for n in value])
        elif kind is ValueType.Axis:
            axis = message.Axis
            axis.index, axis.name, axis.ordered = value.key
        elif kind is ValueType.Int and not -(2**31) <= value < 2**31:
            raise ValueError(f"{value} does not fit in a file's 32-bit int; a count can be SizeT({value}).")
        elif value is not None:
            setattr(message, kind.name, value.item() if isinstance(value, np.generic) else value)

    def _view(self, message: Any, view: NDArrayView) -> None:
        message.data_type = data_type = view.DataType
        message.shape.SetInParent()
        message.shape.dimensions.extend(view.Shape)
        field, stored = _packing(data_type)
        self.arrays.append((getattr(message, field), np.ascontiguousarray(view.host, stored)))


def decode(
    source: FilePath | bytes, kind: str = "Dictionary", dictionary: type[dict[str, Any]] = dict
) -> Any:
    """What a file, or its bytes, holds. Arrays are on the CPU, and dictionaries are of the given class."""
    with opened(source) as file:
        return _Decoder(file, dictionary).read(kind)


class _Decoder:
    """Reads one file. It checks each size that the file states against its length before allocating."""

    def __init__(self, file: io.BufferedIOBase, dictionary: type[dict[str, Any]]) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)
        self._dictionary_class = dictionary
        self._data_follows = False  # whether the arrays' data comes after the message
        self._end = 0  # where the part of the file that has been read ends
        # The start and size of the data that a token stands for.
        self._large: dict[bytes, tuple[int, int]] = {}

    def read(self, kind: str) -> Any:
        try:
            message = self._parse(kind)
            value = self._dictionary(message) if kind == "Dictionary" else self._value(message)
        except DecodeError:
            raise ValueError("it is cut short, damaged or not in the CNTKv2 format") from None
        if not message.version or self._end < self._size:
            raise ValueError("it is damaged or not in the CNTKv2 format")
        return value

    def _parse(self, kind: str) -> Any:
        start, self._end = self._find_message()
        least = _LARGE_ARRAY if self._size > _SMALL_FILE else math.inf
        splicer = Splicer(self._read, lambda _, size: size >= least, self._token)
        data = b"".join(splicer.parts(message_class(kind).DESCRIPTOR, start, self._end))
        return message_class(kind).FromString(data)

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def _token(self, start: int, size: int) -> bytes:
        token = os.urandom(_TOKEN_SIZE)
        self._large[token] = start, size
        return token

    def _find_message(self) -> tuple[int, int]:
        """Where the message starts and ends."""
        if not self._size:
            raise ValueError("it is empty")
        head = self._read(0, _HEADER.size)
        if head == LEGACY_MARK:
            raise ValueError(
                "it is a model in CNTK's version 1 format, which has no dictionary; use Function.Load"
            )
        magic, length = _HEADER.unpack(head.ljust(_HEADER.size))
        self._data_follows = magic == _MAGIC
        start, length = (_HEADER.size, length) if self._data_follows else (0, self._size)
        if length > min(self._size - start, LARGEST_MESSAGE):
            raise ValueError("it is cut short or not in the CNTKv2 format")
        return start, start + length

    def _dictionary(self, message: Any) -> dict[str, Any]:
        return self._dictionary_class((x.key, self._value(x.value)) for x in message.entries)

    def _value(self, message: Any) -> Any:
        # As in CNTK, a value of a type from some later version is read as no value.
        reader = _READERS.get(message.type)
        return reader(self, message) if reader else None

    def _vector(self, message: Any) -> list[Any]:
        return [self._value(x) for x in message.values]

    def _view(self, message: Any) -> NDArrayView:
        shape = _shape(message.shape)
        field, stored = _packing(message.data_type)
        if message.storage != StorageFormat.Dense or min(shape, default=0) < 0:
            raise ValueError(f"it has an array, of shape {shape}, that is not dense and of a definite size")
        needed = math.prod(shape) * stored.itemsize
        data = getattr(message, field).data
        start, size = self._place_of(data, needed)
        if size == needed and start is None:
            array = np.frombuffer(data, stored).astype(stored.type)
        elif size == needed and start is not None:
            array = CPU.backend.empty(size // stored.itemsize, stored)
            self._file.seek(start)
            size = self._file.readinto(array)
            array = array.astype(stored.type, copy=False)
        if size != needed:
            raise ValueError(f"an array of shape {shape} needs {needed} bytes, but has {size}")
        return NDArrayView.over(Storage(array, CPU), shape)

    def _place_of(self, data: bytes, needed: int) -> tuple[int | None, int]:
        """Where in the file an array's data starts, or None if it is `data` itself; and its size."""
        if self._data_follows and not data:
            start = self._end
            self._end = min(start + needed, self._size)
            return start, self._end - start
        if len(data) == _TOKEN_SIZE and data in self._large:
            return self._large[data]
        return None, len(data)


def _shape(message: Any) -> NDShape:
    return checked_shape([n if n >= FREE else n + 2**64 for n in message.dimensions[:]])


def _axis(message: Any) -> Axis:
    return Axis(message.name, message.ordered) if message.index == _DYNAMIC else Axis(message.index)


_READERS: dict[int, Callable[[_Decoder, Any], Any]] = {
    ValueType.Bool: lambda decoder, x: x.Bool,
    ValueType.Int: lambda decoder, x: x.Int,
    ValueType.SizeT: lambda decoder, x: SizeT(x.SizeT),
    ValueType.Float: lambda decoder, x: np.float32(x.Float),
    ValueType.Double: lambda decoder, x: x.Double,
    ValueType.String: lambda decoder, x: x.String,
    ValueType.NDShape: lambda decoder, x: _shape(x.NDShape),
    ValueType.Axis: lambda decoder, x: _axis(x.Axis),
    ValueType.Vector: lambda decoder, x: decoder._vector(x.Vector),
    ValueType.Dictionary: lambda decoder, x: decoder._dictionary(x.Dictionary),
    ValueType.NDArrayView: lambda decoder, x: decoder._view(x.NDArrayView),
}


def save(value: Any, path: FilePath, kind: str = "Dictionary") -> None:
    write(path, encode(value, kind))


def load(path: FilePath, kind: str = "Dictionary", dictionary: type[dict[str, Any]] = dict) -> Any:
    with reading(path):
        return decode(path, kind, dictionary)
