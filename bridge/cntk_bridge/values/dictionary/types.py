"""CNTKDictionary and DictionaryValue: named settings, and what every CNTK file consists of.

The codec is imported at its first use, so that a program that opens no file does not wait for protobuf.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np

from cntk_bridge.values.arguments import checked
from cntk_bridge.values.dictionary.plain_values import Boxed, SizeT, ValueType, plain, value_type

__all__ = [
    "CNTKDictionary",
    "DictionaryValue",
    "SizeT",
    "ValueType",
    "copied",
    "entry",
    "plain",
    "value_type",
]

Held = TypeVar("Held")
_NUMBERS = {ValueType.SizeT: SizeT, ValueType.Int: int, ValueType.Float: np.float32, ValueType.Double: float}


def entry(dictionary: Mapping[str, Any], key: str, kind: type[Held]) -> Held:
    """The value of a key that must be present, and of this class."""
    if isinstance(found := dictionary.get(key), kind):
        return found
    if key not in dictionary:
        raise ValueError(f"the entry '{key}' is missing")
    found = plain(found)
    if not isinstance(found, kind):
        raise ValueError(f"the entry '{key}' is of type {type(found).__name__}, not {kind.__name__}")
    return found


def _same(first: Any, second: Any) -> bool:
    first, second = plain(first), plain(second)
    kind = value_type(first)
    if kind != value_type(second):
        return False
    if kind == ValueType.Dictionary:
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if kind == ValueType.Vector:
        return len(first) == len(second) and all(map(_same, first, second))
    if kind == ValueType.NDArrayView:
        return first.DataType == second.DataType and np.array_equal(first, second)
    return bool(first == second)


def copied(value: Any) -> Any:
    """A plain value that shares nothing changeable with the original."""
    value = plain(value)
    kind = value_type(value)
    if kind == ValueType.Dictionary:
        return CNTKDictionary({key: copied(x) for key, x in value.items()})
    if kind == ValueType.Vector:
        return [*map(copied, value)]
    return value.DeepClone() if kind == ValueType.NDArrayView else value


class DictionaryValue(Boxed):
    """One value of a CNTKDictionary. In Python, a plain value serves as well."""

    __slots__ = ()
    Type: ClassVar[type[ValueType]] = ValueType

    def __init__(self, value: object = None, valueType: ValueType | None = None) -> None:
        """Hold a copy of a value.

        Args:
            valueType: The type to convert a number to: Int, SizeT, Float or Double.

        Raises:
            TypeError: A CNTKDictionary cannot hold such a value.
        """
        if valueType is not None and (type(valueType) is not ValueType or valueType not in _NUMBERS):
            raise TypeError(f"valueType must be Int, SizeT, Float or Double, not {valueType!r}.")
        self.value = copied(value) if valueType is None else _NUMBERS[valueType](value)

    @staticmethod
    @checked
    def TypeName(type: ValueType) -> str:
        """The name of a type of value, such as "SizeT"."""
        return ValueType(type).name.rstrip("_")

    @staticmethod
    @checked
    def Load(filename: str | os.PathLike[str]) -> DictionaryValue:
        """Read a file that Save wrote.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is damaged, or is not in CNTK's format.
        """
        from cntk_bridge.values.dictionary.codec import load

        return DictionaryValue(load(filename, "DictionaryValue"))

    @checked
    def Save(self, filename: str | os.PathLike[str]) -> None:
        """Write it to a file in CNTK's format."""
        from cntk_bridge.values.dictionary.codec import save

        save(self.value, filename, "DictionaryValue")

    def HasValue(self) -> bool:
        """Whether it holds anything."""
        return self.value is not None

    def AreEqual(self, other: DictionaryValue) -> bool:
        """Whether both hold the same type and value."""
        return _same(self, other)

    def AreNotEqual(self, other: DictionaryValue) -> bool:
        """Whether the types or the values differ."""
        return not _same(self, other)

    def __repr__(self) -> str:
        return f"DictionaryValue({self.value!r})"

    # This comes last because it hides the class ValueType from the annotations below it.
    def ValueType(self) -> ValueType:
        """The type of what it holds."""
        return value_type(self.value)


class CNTKDictionary(dict[str, Any]):
    """Values by name, such as the settings of an initialiser or the contents of a checkpoint.

    A value is a bool, a number, a string, an NDShape, an Axis, an NDArrayView, or a list or dictionary of
    values. In Python it is a dict of plain values, where int and SizeT are saved as CNTK's int and size_t,
    and numpy.float32 and float as its float and double.
    """

    def __init__(
        self, entries: Mapping[str, object] | Iterable[tuple[str, object]] = (), /, **named: object
    ) -> None:
        if isinstance(entries, str):
            raise TypeError(
                f"A CNTKDictionary is made from a dictionary or from pairs, not from {entries!r}."
            )
        super().__init__(entries, **named)

    @staticmethod
    @checked
    def Load(filename: str | os.PathLike[str]) -> CNTKDictionary:
        """Read a file that holds a dictionary, as every model and checkpoint does.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is damaged, or is not in CNTK's format.
        """
        from cntk_bridge.values.dictionary.codec import load

        loaded: CNTKDictionary = load(filename, dictionary=CNTKDictionary)
        return loaded

    @checked
    def Save(self, filename: str | os.PathLike[str]) -> None:
        """Write it to a file in CNTK's format."""
        from cntk_bridge.values.dictionary.codec import save

        save(self, filename)

    @checked
    def Add(self, key: str | Mapping[str, object], value: object = None) -> None:
        """Set one entry to a copy of a value, or add copies of all the entries of another dictionary.

        Raises:
            ValueError: The other dictionary has a key that this one has too.
        """
        if isinstance(key, str):
            self[key] = copied(value)
        elif value is not None:
            raise TypeError(f"Add takes a key and a value, or a dictionary alone, without {value!r}.")
        elif repeated := self.keys() & key.keys():
            raise ValueError(f"The dictionary already has the key '{min(repeated)}'.")
        else:
            self.update(copied(key))

    @checked
    def Equal(self, other: Mapping[str, object]) -> CNTKDictionary:
        """Replace its entries with copies of another's, and return it.

        Warning:
            This assigns, as it does in CNTK. To compare, use AreEqual.
        """
        entries = copied(other)
        self.clear()
        self.update(entries)
        return self

    @checked
    def Contains(self, key: str) -> bool:
        """Whether the key is present."""
        return key in self

    def Size(self) -> int:
        """The number of keys."""
        return len(self)

    @checked
    def AreEqual(self, other: Mapping[str, object]) -> bool:
        """Whether both have the same keys, with values of the same types and contents."""
        return _same(self, other)

    @checked
    def AreNotEqual(self, other: Mapping[str, object]) -> bool:
        """Whether any key, type or value differs."""
        return not _same(self, other)
