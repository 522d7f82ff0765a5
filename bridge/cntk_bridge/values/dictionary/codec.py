"""Dictionaries of plain values, to and from the bytes of a CNTK file."""

from __future__ import annotations

import io
import math
import os
import struct
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from cntk_bridge.files import LEGACY_MARK, FilePath, opened, reading, write
from cntk_bridge.values.axis import BATCH, Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary.schema import message_class
from cntk_bridge.values.dictionary.splicing import Part, Splicer
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, ValueType, plain, value_type
from cntk_bridge.values.shape import FREE, NDShape, checked_shape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, StorageFormat, dtype_name
from cntk_bridge.values.view import NDArrayView

# Protobuf's limit. A larger file is a header, the message without its arrays' data, and then that data.
LARGEST_MESSAGE = 2**31 - 1
_HEADER, _MAGIC = struct.Struct("<II"), 0x636E746B
_ARRAY_OVERHEAD = 256  # at most what an array's data adds to the lengths of the messages around it
_DEEPEST = 30  # protobuf reads 100 nested messages, and a dictionary takes three
_VERSION = 2
# Unless the file is small, protobuf is given a random token in the place of an array of so many bytes.
_LARGE_ARRAY, _TOKEN_SIZE = 2**16, 16
# Parsing entries one at a time copies their arrays twice more, so it pays only for many small records.
_SMALL_FILE, _SMALL_RECORD = 2**22, 2**14
_LONGEST_SHARED = 2**10  # longer entries are mostly arrays, and not worth hashing
_STRING, _FIELDS = int(ValueType.String), {kind: kind.name for kind in ValueType}
_DYNAMIC = BATCH.StaticAxisIndex(False)


@cache
def _packing(data_type: int) -> tuple[str, np.dtype[Any]]:
    """The field that holds elements of this type, and their form there."""
    kind = DataType(data_type)
    return kind.name, np.dtype(dtype_name(kind)).newbyteorder("<")


def encode(value: Any, kind: str = "Dictionary") -> list[Any]:
    """The parts of the file, in order. `kind` is the outermost message: Dictionary or DictionaryValue."""
    message, encoder = message_class(kind)(), _Encoder()
    (encoder.dictionary if kind == "Dictionary" else encoder.value)(message, value, 0)
    arrays = encoder.arrays
    if message.ByteSize() + sum(data.nbytes + _ARRAY_OVERHEAD for _, data in arrays) > LARGEST_MESSAGE:
        outline = message.SerializeToString()
        return [_HEADER.pack(_MAGIC, len(outline)), outline, *(data.data for _, data in arrays)]
    large, small_file = {}, sum(data.nbytes for _, data in arrays) <= _SMALL_FILE
    for packed, data in arrays:
        if small_file or data.nbytes < _LARGE_ARRAY:
            packed.data = data.tobytes()
        else:
            packed.data = token = os.urandom(_TOKEN_SIZE)
            large[token] = data.data.cast("B")
    return _with_arrays(message, large)


def _with_arrays(message: Any, large: dict[bytes, memoryview]) -> list[Part]:
    """A message's bytes, with arrays in the place of the tokens that stand for them, in their order."""
    outline, places = message.SerializeToString(), [0]
    if not large:
        return [outline]
    for token in large:
        places.append(outline.index(token, places[-1]))
    splicer = Splicer(
        lambda start, size: outline[start : start + size],
        lambda start, size: bisect_left(places, start) < bisect_left(places, start + size),
        lambda start, size: large[outline[start : start + size]],
    )
    return splicer.parts(message.DESCRIPTOR, 0, len(outline))


class _Encoder:
    """An entry whose value is the very object that an earlier one had is copied, not encoded again."""

    def __init__(self) -> None:
        self.arrays: list[tuple[Any, NDArray[Any]]] = []  # each one's empty message, and its data
        # An entry is known by its key, its value's id and its depth.
        self._seen: dict[tuple[str, int, int], Any] = {}  # the value, kept so that its id is not used again
        self._encoded: dict[tuple[str, int, int], bytes] = {}  # a dictionary of that entry alone

    def dictionary(self, message: Any, dictionary: dict[str, Any], depth: int) -> None:
        message.version, encoded, repeats = _VERSION, self._encoded, b""
        for key, value in dictionary.items():
            if known := encoded.get(mark := (key, id(value), depth)):
                repeats += known  # messages end to end are read as one
            elif mark in self._seen:
                self._entry(alone := message_class("Dictionary")(), key, value, depth)
                repeats += encoded.setdefault(mark, alone.SerializeToString())
            else:
                if repeats:
                    message.MergeFromString(repeats)
                repeats, arrays = b"", len(self.arrays)
                self._entry(message, key, value, depth)
                if len(self.arrays) == arrays:
                    self._seen[mark] = value
        if repeats:
            message.MergeFromString(repeats)

    def _entry(self, message: Any, key: str, value: Any, depth: int) -> None:
        if not isinstance(key, str):
            raise TypeError(f"A CNTKDictionary's keys must be strings, not {key!r}.")
        self.value(message.entries.add(key=key).value, value, depth + 1)

    def value(self, message: Any, value: Any, depth: int) -> None:
        if depth > _DEEPEST:
            raise ValueError(f"A file cannot hold dictionaries and lists nested more than {_DEEPEST} deep.")
        if type(value) is str:  # most of what is not a repeat
            message.version, message.type, message.String = _VERSION, _STRING, value
            return
        kind = value_type(value := plain(value))
        message.version, message.type = _VERSION, kind
        if kind is ValueType.Dictionary:
            self.dictionary(message.Dictionary, value, depth)
        elif kind is ValueType.NDArrayView:
            self._view(message.NDArrayView, value)
        elif kind is ValueType.Vector:
            vector = message.Vector
            vector.SetInParent()
            add = vector.values.add
            for x in value:
                self.value(add(), x, depth + 1)
        elif kind is ValueType.NDShape:
            message.NDShape.dimensions.extend([n if n < 2**63 else n - 2**64 for n in value])
        elif kind is ValueType.Axis:
            axis = message.Axis
            axis.index, axis.name, axis.ordered = value.key
        elif kind is ValueType.Int and not -(2**31) <= value < 2**31:
            raise ValueError(f"{value} does not fit in a file's 32-bit int; a count can be SizeT({value}).")
        elif value is not None:
            setattr(message, _FIELDS[kind], value.item() if isinstance(value, np.generic) else value)

    def _view(self, message: Any, view: NDArrayView) -> None:
        message.data_type = data_type = view.DataType
        message.shape = _encoded_shape(view.Shape)
        field, stored = _packing(data_type)
        self.arrays.append((getattr(message, field), np.ascontiguousarray(view.host, stored)))


@lru_cache(maxsize=1024)
def _encoded_shape(shape: NDShape) -> bytes:
    encoded: bytes = message_class("NDShape")(dimensions=shape).SerializeToString()
    return encoded


def decode(source: FilePath | bytes, kind: str = "Dictionary", share: bool = False) -> Any:
    """What a file, or its bytes, holds. Arrays are on the CPU.

    Most of a model's entries are repeats. With `share` they may be decoded once, into one object, so the
    caller must change no list or dictionary. Arrays are never shared.
    """
    with opened(source) as file:
        return _Decoder(file).read(kind, share)


class _Decoder:
    """Nothing is allocated on the file's word: every size is first compared with the bytes that are there."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._data_follows = False
        self._end = 0  # of what has been accounted for
        # The start and size of the data that a token stands for.
        self._large: dict[bytes, tuple[int, int]] = {}
        self._shared: dict[bytes, tuple[str, Any]] = {}
        self._parse_entry = message_class("Entry").FromString
        self._arrays = 0

    def read(self, kind: str, share: bool) -> Any:
        try:
            message = self._parse(kind, share)
            value = self._dictionary(message) if kind == "Dictionary" else self._value(message)
        except DecodeError:
            raise ValueError("it is cut short, damaged or not in the CNTKv2 format") from None
        if not message.version or self._end < self._size:
            raise ValueError("it is damaged or not in the CNTKv2 format")
        return value

    def _parse(self, kind: str, share: bool) -> Any:
        start, self._end = self._find_message()
        least = _LARGE_ARRAY if self._size > _SMALL_FILE else math.inf
        splicer = Splicer(self._read, lambda _, size: size >= least, self._token)
        data = b"".join(splicer.parts(message_class(kind).DESCRIPTOR, start, self._end))
        if share and len(data) <= _SMALL_FILE:
            message = message_class(kind, shallow=True).FromString(data)
            if len(data) <= _SMALL_RECORD * sum(len(x.value.Vector.values) for x in message.entries):
                return message
            del message  # so that its memory is used again
        return message_class(kind).FromString(data)

    def _read(self, start: int, size: int) -> bytes:
        self._file.seek(start)
        return self._file.read(size)

    def _token(self, start: int, size: int) -> bytes:
        self._large[token := os.urandom(_TOKEN_SIZE)] = start, size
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
        entries, shared = message.entries[:], self._shared.get
        if entries and type(entries[0]) is bytes:
            return dict([(len(x) <= _LONGEST_SHARED and shared(x)) or self._entry(x) for x in entries])
        return CNTKDictionary([(x.key, self._value(x.value)) for x in entries])

    def _entry(self, data: bytes) -> tuple[str, Any]:
        message, arrays = self._parse_entry(data), self._arrays
        entry = message.key, self._value(message.value)
        if self._arrays == arrays and len(data) <= _LONGEST_SHARED:
            self._shared[data] = entry
        return entry

    def _value(self, message: Any) -> Any:
        if (kind := message.type) == _STRING:
            return message.String
        # As in CNTK, a value of a type from some later version is read as no value.
        return _READERS[kind](self, message) if kind in _READERS else None

    def _vector(self, message: Any) -> list[Any]:
        return [self._value(x) for x in message.values[:]]

    def _view(self, message: Any) -> NDArrayView:
        self._arrays += 1
        shape, field, stored, needed = _array_form(message.shape, message.data_type, message.storage)
        data = getattr(message, field).data
        start, size = self._large.get(data, (0, len(data))) if len(data) == _TOKEN_SIZE else (0, len(data))
        if self._data_follows and not data:
            start, size = self._end, min(needed, self._size - self._end)
            self._end += size
        if size == needed and start:
            array = CPU.backend.empty(size // stored.itemsize, stored)
            self._file.seek(start)
            size, array = self._file.readinto(array), array.astype(stored.type, copy=False)
        elif size == needed:
            array = np.frombuffer(data, stored).astype(stored.type)
        if size != needed:
            raise ValueError(f"an array of shape {shape} needs {needed} bytes, but has {size}")
        return NDArrayView.over(Storage(array, CPU), shape)


@lru_cache(maxsize=1024)
def _array_form(
    encoded_shape: bytes, data_type: int, storage: int
) -> tuple[NDShape, str, np.dtype[Any], int]:
    """An array's shape, the field and the form of its elements, and their size in bytes."""
    shape, (field, stored) = _shape(message_class("NDShape").FromString(encoded_shape)), _packing(data_type)
    if storage != StorageFormat.Dense or min(shape, default=0) < 0:
        raise ValueError(f"it has an array, of shape {shape}, that is not dense and of a definite size")
    return shape, field, stored, math.prod(shape) * stored.itemsize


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
    ValueType.NDShape: lambda decoder, x: _shape(x.NDShape),
    ValueType.Axis: lambda decoder, x: _axis(x.Axis),
    ValueType.Vector: lambda decoder, x: decoder._vector(x.Vector),
    ValueType.Dictionary: lambda decoder, x: decoder._dictionary(x.Dictionary),
    ValueType.NDArrayView: lambda decoder, x: decoder._view(x.NDArrayView),
}


def save(value: Any, path: FilePath, kind: str = "Dictionary") -> None:
    write(path, encode(value, kind))


def load(path: FilePath, kind: str = "Dictionary") -> Any:
    with reading(path):
        return decode(path, kind)
