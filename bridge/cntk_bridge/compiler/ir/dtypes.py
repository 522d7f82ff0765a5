"""The types of elements."""

from __future__ import annotations

from enum import StrEnum


class DType(StrEnum):
    """A type, with its size and its names in generated code. As a string it is NumPy's name for it."""

    bits: int
    llvm: str
    c: str

    def __new__(cls, name: str, bits: int = 0, llvm: str = "", c: str = "") -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.bits = bits
        member.llvm = llvm
        member.c = c
        return member

    FLOAT32 = "float32", 32, "float", "float"
    FLOAT64 = "float64", 64, "double", "double"
    INT32 = "int32", 32, "i32", "int"
    INT64 = "int64", 64, "i64", "i64"
    # No tensor has these two: they exist only inside a kernel.
    BOOL = "bool", 1, "i1", "bool"
    PTR = "ptr", 64, "ptr", "void*"

    __repr__ = str.__repr__

    @property
    def itemsize(self) -> int:
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self is FLOAT32 or self is FLOAT64


FLOAT32, FLOAT64, INT32, INT64 = DType.FLOAT32, DType.FLOAT64, DType.INT32, DType.INT64
BOOL, PTR = DType.BOOL, DType.PTR
