"""Dictionaries of plain values, to and from the bytes of a CNTK file."""

from __future__ import annotations

import io
import math
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from cntk_bridge.formats.files import FilePath, reading, write
from cntk_bridge.formats.schema import new_message
from cntk_bridge.graph.axis import BATCH, Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary import CNTKDictionary, SizeT, ValueType, plain, value_type
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, StorageFormat, dtype_name
from cntk_bridge.values.view import NDArrayView

# Protobuf's limit. A larger file is a header, the message without its arrays' data, and then that data.
LARGEST_MESSAGE = 2**31 - 1
_HEADER, _MAGIC = struct.Struct("<II"), 0x636E746B
_ARRAY_OVERHEAD = 256  # at most what an array's data adds to the lengths of the messages around it
_V1_MARK = "BCN\0".encode("utf-16-le")
_DEEPEST = 30  # protobuf reads 100 nested messages, and a dictionary takes three
_MOST_AXES = 32
_VERSION = 2
_Arrays = list[tuple[Any, NDArray[Any]]]


def encode(value: Any, kind: str = "Dictionary") -> list[Any]:
    """The parts of the file, in order. `kind` is the outermost message: Dictionary or DictionaryValue."""
    message = new_message(kind)
    arrays: _Arrays = []
    (_put_dictionary if kind == "Dictionary" else _put)(message, value, arrays, 0)
    if message.ByteSize() + sum(data.nbytes + _ARRAY_OVERHEAD for _, data in arrays) > LARGEST_MESSAGE:
        outline = message.SerializeToString()
        return [_HEADER.pack(_MAGIC, len(outline)), outline, *(data.data for _, data in arrays)]
    for packed, data in arrays:
        packed.parts.append(data.tobytes())
    return [message.SerializeToString()]


def _put_dictionary(message: Any, dictionary: dict[str, Any], arrays: _Arrays, depth: int) -> None:
    message.version = _VERSION
    for key, value in dictionary.items():
        if not isinstance(key, str):
            raise TypeError(f"A CNTKDictionary's keys must be strings, not {key!r}.")
        _put(message.entries.add(key=key).value, value, arrays, depth + 1)


def _put(message: Any, value: Any, arrays: _Arrays, depth: int) -> None:
    if depth > _DEEPEST:
        raise ValueError(f"A file cannot hold dictionaries and lists nested more than {_DEEPEST} deep.")
    value = plain(value)
    kind = value_type(value)
    message.version, message.type = _VERSION, kind
    match kind:
        case ValueType.None_:
            pass
        case ValueType.Int if not -(2**31) <= value < 2**31:
            raise ValueError(f"{value} does not fit in a file's 32-bit int; a count can be SizeT({value}).")
        case ValueType.NDShape:
            message.NDShape.dimensions.extend(value)
        case ValueType.Axis:
            axis = message.Axis
            axis.index, axis.name, axis.ordered = value.StaticAxisIndex(False), value.Name, value.IsOrdered
        case ValueType.Vector:
            message.Vector.SetInParent()
            for x in value:
                _put(message.Vector.values.add(), x, arrays, depth + 1)
        case ValueType.Dictionary:
            _put_dictionary(message.Dictionary, value, arrays, depth)
        case ValueType.NDArrayView:
            view = message.NDArrayView
            view.data_type = value.DataType
            view.shape.dimensions.extend(value.Shape)
            data = np.asarray(value, _stored_type(value.DataType)).ravel()
            arrays.append((getattr(view, value.DataType.name), data))
        case _:
            setattr(message, kind.name, value.item() if isinstance(value, np.generic) else value)


def _stored_type(data_type: DataType) -> np.dtype[Any]:
    return np.dtype(dtype_name(data_type)).newbyteorder("<")


def decode(source: FilePath | bytes, kind: str = "Dictionary") -> Any:
    """What a file, or its bytes, holds. Arrays are on the CPU."""
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        return _Decoder(file).read(kind)


class _Decoder:
    """Nothing is allocated on the file's word: every size is first compared with the bytes that are there."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, io.SEEK_END)
        self._data_follows = False

    def read(self, kind: str) -> Any:
        message = new_message(kind)
        try:
            message.ParseFromString(self._file.read(self._find_message()))
        except DecodeError:
            raise ValueError("it is cut short, damaged or not in the CNTKv2 format") from None
        value = self._dictionary(message) if kind == "Dictionary" else self._value(message)
        if not message.version or self._left():
            raise ValueError("it is damaged or not in the CNTKv2 format")
        return value

    def _left(self) -> int:
        return self._size - self._file.tell()

    def _find_message(self) -> int:
        """Go to the start of the message, and give its length."""
        if not self._size:
            raise ValueError("it is empty")
        self._file.seek(0)
        start = self._file.read(_HEADER.size)
        if start == _V1_MARK:
            raise NotImplementedError("it is in CNTK's version 1 format; load and save it once with CNTK 2")
        magic, length = _HEADER.unpack(start.ljust(_HEADER.size))
        self._data_follows = magic == _MAGIC
        if not self._data_follows:
            self._file.seek(0)
            length = self._size
        if length > min(self._left(), LARGEST_MESSAGE):
            raise ValueError("it is cut short or not in the CNTKv2 format")
        return int(length)

    def _dictionary(self, message: Any) -> CNTKDictionary:
        return CNTKDictionary((x.key, self._value(x.value)) for x in message.entries)

    def _value(self, message: Any) -> Any:
        if not ValueType.None_ <= message.type <= ValueType.NDArrayView:
            raise ValueError(f"it has a value of the unknown type {message.type}")
        kind = ValueType(message.type)
        held: Any = getattr(message, kind.name, None)
        match kind:
            case ValueType.SizeT:
                return SizeT(held)
            case ValueType.Float:
                return np.float32(held)
            case ValueType.NDShape:
                return _shape(held)
            case ValueType.Axis:
                dynamic = held.index == BATCH.StaticAxisIndex(False)
                return Axis(held.name, held.ordered) if dynamic else Axis(held.index)
            case ValueType.Vector:
                return [*map(self._value, held.values)]
            case ValueType.Dictionary:
                return self._dictionary(held)
            case ValueType.NDArrayView:
                return self._view(held)
        return held

    def _view(self, message: Any) -> NDArrayView:
        shape, data_type = _shape(message.shape), DataType(message.data_type)
        stored = _stored_type(data_type)
        if message.storage != StorageFormat.Dense or min(shape, default=0) < 0:
            raise ValueError(f"it has an array, of shape {shape}, that is not dense and of a definite size")
        needed = math.prod(shape) * stored.itemsize
        data = b"".join(getattr(message, data_type.name).parts)
        if self._data_follows and not data:
            data = self._file.read(min(needed, self._left()))
        if len(data) != needed:
            raise ValueError(f"an array of shape {shape} needs {needed} bytes, but has {len(data)}")
        return NDArrayView.over(Storage.copy_of(np.frombuffer(data, stored), data_type, CPU), shape)


def _shape(message: Any) -> NDShape:
    if len(message.dimensions) > _MOST_AXES:
        raise ValueError(f"it has a shape of {len(message.dimensions)} axes")
    return NDShape([*message.dimensions])


def save(value: Any, path: FilePath, kind: str = "Dictionary") -> None:
    write(path, encode(value, kind))


def load(path: FilePath, kind: str = "Dictionary") -> Any:
    with reading(path):
        return decode(path, kind)
