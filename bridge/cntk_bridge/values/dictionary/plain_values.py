"""The plain Python values that a CNTK file can hold, and the type that each has there."""

from __future__ import annotations

import operator
from enum import IntEnum
from typing import Any

import numpy as np

from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.view import NDArrayView


class SizeT(int):
    """A whole number that files hold as CNTK's size_t. A plain int is held as a 32-bit int."""

    __slots__ = ()

    def __new__(cls, value: int) -> SizeT:
        if not 0 <= operator.index(value) < 2**64:
            raise ValueError(f"A size must be from 0 to 2^64 - 1, not {value}.")
        return super().__new__(cls, value)


class ValueType(IntEnum):
    """What a DictionaryValue holds."""

    None_ = 0
    Bool = 1
    Int = 2
    SizeT = 3
    Float = 4
    Double = 5
    String = 6
    NDShape = 7
    Axis = 8
    Vector = 9
    Dictionary = 10
    NDArrayView = 11
    TrainingParameterSchedule = 12


# A subclass comes before its base.
_CLASSES: dict[ValueType, tuple[type, ...]] = {
    ValueType.String: (str,),
    ValueType.None_: (type(None),),
    ValueType.Bool: (bool, np.bool_),
    ValueType.SizeT: (SizeT,),
    ValueType.Int: (int, np.integer),
    ValueType.Float: (np.float32,),
    ValueType.Double: (float,),
    ValueType.NDShape: (NDShape,),
    ValueType.Axis: (Axis,),
    ValueType.Vector: (list, tuple),
    ValueType.Dictionary: (dict,),
    ValueType.NDArrayView: (NDArrayView,),
}
_TYPES = {cls: kind for kind, classes in _CLASSES.items() for cls in classes}


class Boxed:
    """The base of DictionaryValue, which wraps one plain value."""

    __slots__ = ("value",)
    value: Any


def plain(value: Any) -> Any:
    """What a DictionaryValue holds; anything else as it is."""
    return value.value if isinstance(value, Boxed) else value


def value_type(value: object) -> ValueType:
    """The type that a plain value has in a file."""
    if type(value) in _TYPES:
        return _TYPES[type(value)]
    for kind, classes in _CLASSES.items():
        if isinstance(value, classes):
            return kind
    raise TypeError(f"A CNTKDictionary cannot hold a value of type {type(value).__name__}.")
