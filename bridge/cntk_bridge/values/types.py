"""Element types and storage formats, and what may stand for a flag or a list."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, DType


class DataType(IntEnum):
    """The type of an element. Float and Double can be computed with."""

    Unknown = 0
    Float = 1
    Double = 2
    UChar = 3
    Float16 = 4
    Int8 = 5
    Int16 = 6


class StorageFormat(IntEnum):
    """How the elements of an array are laid out."""

    Dense = 0
    SparseCSC = 1
    SparseBlockCol = 2


_NAMES: dict[DataType, DType] = {DataType.Float: FLOAT32, DataType.Double: FLOAT64}


def dtype_name(data_type: DataType) -> DType:
    """The compiler's record for a data type, which NumPy also takes as a dtype."""
    if not isinstance(data_type, int):
        raise TypeError(f"Expected a DataType, such as DataType.Float, not {data_type!r}.")
    if data_type not in _NAMES:
        raise NotImplementedError(
            f"DataType.{DataType(data_type).name} is not supported; use Float or Double."
        )
    return _NAMES[data_type]


def as_flag(name: str, value: object) -> bool:
    """Refuse anything but a bool. A misplaced argument would otherwise silently count as true."""
    if type(value) is not bool and type(value) is not np.bool_:
        raise TypeError(f"{name} must be True or False, not {reprlib.repr(value)}.")
    return bool(value)


def is_list(value: object) -> bool:
    """Whether it can stand for one of C#'s lists. A string or a dictionary is a misplaced argument."""
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def type_of(data: Any) -> DataType:
    """The type that data gets when none is asked for: Double for an array of float64, else Float."""
    dtype = getattr(data, "dtype", None)
    # NumPy's types are compared by code, because float64 equals None. PyTorch's have only a name.
    code = getattr(dtype, "char", None)
    double = code == "d" if code else str(dtype) == "torch.float64"
    return DataType.Double if double else DataType.Float
