"""Picks the C# overload that a call means, and converts between its types and the binding's."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import IntEnum
from numbers import Integral, Real
from typing import Any

import numpy as np

from cntk_bridge import NDShape
from tools.csharp import table
from tools.record.connection import Connection, RecorderError, Remote


def _enum(name: str, members: list[table.Member]) -> type[IntEnum]:
    values = {}
    for member in members:
        key = "None_" if member.name == "None" else member.name
        values[key] = int(member.signature.split()[-1])
    return IntEnum(name, values)


TYPES = table.read()
ENUMS = {name: _enum(name, kind.members) for name, kind in TYPES.items() if kind.is_enum}
_LITERALS = {"true": True, "false": False, "null": None, '""': ""}


class Dictionary(dict[str, Any]):
    """A CNTKDictionary that came from CNTK, with the original if there is one, which keeps exact types."""

    original: Remote | None = None

    def Contains(self, key: str) -> bool:
        return key in self

    def Size(self) -> int:
        return len(self)


class _Mismatch(Exception):
    """An argument does not fit the overload that is being tried."""


def _require(condition: object) -> None:
    if not condition:
        raise _Mismatch


def is_a(value: object, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(value).__mro__)


def _container(name: str) -> tuple[str, list[str]]:
    """Whether a type is a "list", "pair" or "map", and of what."""
    if name.endswith("[]"):
        return "list", [name[:-2]]
    if generic := re.fullmatch(r"(\w+)<(.+)>", name):
        return {"IDictionary": "map", "Tuple": "pair"}.get(generic[1], "list"), table.split(generic[2])
    if name not in TYPES or not TYPES[name].is_container:
        return "", []
    elements = TYPES[name].elements
    if pair := re.fullmatch(r"KeyValuePair<(.+)>", elements[0]):
        elements = table.split(pair[1])
    if len(elements) == 1:
        return "list", elements
    return ("map" if "Map" in name else "pair"), elements


def bind(
    cntk: Connection, members: list[table.Member], given: tuple, named: dict
) -> tuple[table.Member, dict]:
    """The first overload that takes these arguments, and the arguments by name as the binding takes them."""
    # Python may leave out a `name` that C# insists on.
    for fallback in ({}, {"name": ""}):
        for member in members:
            names = [x.name for x in member.inputs]
            defaults = {x.name: _literal(x.default) for x in member.inputs if x.default}
            values = fallback | defaults | dict(zip(names, given, strict=False)) | named
            too_many = len(given) > len(names) or not set(named) <= set(names[len(given) :])
            too_few = any(name not in values for name in names)
            if too_many or too_few:
                continue
            with suppress(_Mismatch):
                return member, {x.name: to_binding(cntk, x.type, values[x.name]) for x in member.inputs}
    overloads = "\n".join(x.signature for x in members)
    raise RecorderError(f"No C# overload takes {given} and {named}:\n{overloads}")


def _literal(text: str) -> Any:
    kind, _, name = text.partition(".")
    return ENUMS[kind][name] if kind in ENUMS else _LITERALS[text]


def to_binding(cntk: Connection, kind: str, value: Any) -> Any:
    """An argument of the C# type `kind`, as the binding takes it."""
    container, elements = _container(kind)
    number = isinstance(value, Real) and not isinstance(value, bool | IntEnum)
    if value is None:
        _require(container or (kind in TYPES and kind not in ENUMS))
        return None
    if container == "map":
        _require(isinstance(value, Mapping))
        return {to_binding(cntk, elements[0], k): to_binding(cntk, elements[1], v) for k, v in value.items()}
    if kind == "byte[]":
        _require(isinstance(value, bytes | bytearray))
        return bytes(value)
    if container or kind == "NDShape":
        _require(isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping))
        if kind in ("T[]", "float[]", "double[]", "IEnumerable<T>"):
            _require(np.asarray(value).dtype.kind in "biuf")
            return np.ravel(value)
        if container == "pair":
            return tuple(to_binding(cntk, *pair) for pair in zip(elements, value, strict=True))
        items = [to_binding(cntk, elements[0] if container else "int", x) for x in value]
        return items if container else tuple(items[::-1])  # the binding reverses a tuple
    if kind in ENUMS:
        _require(isinstance(value, IntEnum) and type(value).__name__ == kind)
        return int(value)
    if kind == "bool":
        _require(isinstance(value, bool | np.bool_))
        return bool(value)
    if kind in ("int", "uint", "ulong"):
        _require(number and isinstance(value, Integral))
        return int(value)
    if kind in ("float", "double", "T"):
        _require(number)
        return float(value)
    if kind == "string":
        _require(isinstance(value, str | os.PathLike))
        return os.fspath(value)
    return _object(cntk, kind, value)


def _object(cntk: Connection, kind: str, value: Any) -> Remote:
    if kind == "CNTKDictionary" and isinstance(value, dict):
        return getattr(value, "original", None) or _dictionary(cntk, value)
    if kind == "Variable" and is_a(value, "Function"):
        return value.Output
    if kind == "Function" and is_a(value, "Variable"):
        return value.ToFunction()
    if kind in ("Parameter", "Constant") and type(value).__name__ == "Variable":
        return cntk("", kind, value)
    _require(isinstance(value, Remote) and is_a(value, kind))
    return value


def _dictionary(cntk: Connection, items: dict[str, Any]) -> Remote:
    made = cntk("", "Dictionary")
    for key, value in items.items():
        if isinstance(value, dict):
            value = cntk("", "DictionaryValueFromDict", _dictionary(cntk, value))
        cntk(made, "__setitem__", key, cntk("", "DictionaryValue", value))
    return made


def from_binding(cntk: Connection, kind: str, value: Any) -> Any:
    """A result of the C# type `kind`, as this package would return it."""
    container, elements = _container(kind)
    if value is None or isinstance(value, bytes | np.ndarray):
        return value
    if kind in ENUMS:
        return ENUMS[kind](value)
    if kind == "NDShape":
        return NDShape(value[::-1])
    if kind == "CNTKDictionary":
        return _dictionary_value(cntk, value)
    if container == "list":
        return [from_binding(cntk, elements[0], x) for x in value]
    return value


def _dictionary_value(cntk: Connection, value: Any) -> Any:
    if is_a(value, "CNTKDictionary"):
        found = _dictionary_value(cntk, {key: cntk(value, "__getitem__", key) for key in cntk(value, "keys")})
        found.original = value
        return found
    if isinstance(value, dict):
        return Dictionary({key: _dictionary_value(cntk, x) for key, x in value.items()})
    if isinstance(value, list):
        return [_dictionary_value(cntk, x) for x in value]
    if not isinstance(value, tuple):
        return value
    if not value or not isinstance(value[0], str):
        return NDShape(value[::-1])
    order, kind, which = value  # an axis
    return cntk("", "Axis", which) if kind == "static" else cntk("", "Axis", which, order == "ordered")
