"""A small writer of LLVM assembly, with typed values and structured control flow."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, PTR, DType

_SUFFIXES = {FLOAT32: "f32", FLOAT64: "f64", PTR: "p0"}  # in the names of intrinsics
_INTEGER = {"div": "udiv", "mod": "urem", "shr": "lshr"}
_ORDER = {"lt": ("olt", "slt"), "le": ("ole", "sle"), "eq": ("oeq", "eq"), "ne": ("une", "ne")}
# Stands for the function's name, which is the hash of its text.
NAME = "FUNCTION_NAME"


def _type(dtype: DType, lanes: int = 1) -> str:
    return dtype.llvm if lanes == 1 else f"<{lanes} x {dtype.llvm}>"


@dataclass(frozen=True, eq=False)
class Val:
    """A scalar or a vector. Operators emit instructions; division and remainder of integers are unsigned."""

    f: LlvmFunction
    text: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return _type(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        return ("" if self.lanes == 1 else f"v{self.lanes}") + _SUFFIXES.get(self.dtype, self.dtype.llvm)

    @property
    def floating(self) -> bool:
        return self.dtype.is_float

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, other: Number) -> Val:
        return self.f.binary("add", self, other)

    def __sub__(self, other: Number) -> Val:
        return self.f.binary("sub", self, other)

    def __rsub__(self, other: Number) -> Val:
        return self.f.binary("sub", other, self)

    def __mul__(self, other: Number) -> Val:
        return self.f.binary("mul", self, other)

    def __truediv__(self, other: Number) -> Val:
        return self.f.binary("div", self, other)

    __floordiv__ = __truediv__

    def __mod__(self, other: Number) -> Val:
        return self.f.binary("mod", self, other)

    def __and__(self, other: Number) -> Val:
        return self.f.binary("and", self, other)

    def __or__(self, other: Number) -> Val:
        return self.f.binary("or", self, other)

    def __xor__(self, other: Number) -> Val:
        return self.f.binary("xor", self, other)

    def __lshift__(self, other: Number) -> Val:
        return self.f.binary("shl", self, other)

    def __rshift__(self, other: Number) -> Val:
        return self.f.binary("shr", self, other)

    def __lt__(self, other: Number) -> Val:
        return self.f.compare("lt", self, other)

    def __le__(self, other: Number) -> Val:
        return self.f.compare("le", self, other)

    def __gt__(self, other: Number) -> Val:
        return self.f.compare("lt", other, self)

    def __ge__(self, other: Number) -> Val:
        return self.f.compare("le", other, self)

    def eq(self, other: Number) -> Val:
        return self.f.compare("eq", self, other)

    def ne(self, other: Number) -> Val:
        return self.f.compare("ne", self, other)

    def min(self, other: Number) -> Val:
        return self.f.select(self > other, other, self)

    def max(self, other: Number) -> Val:
        return self.f.select(self < other, other, self)

    def to(self, dtype: DType) -> Val:
        """The same number in another type."""
        if dtype == self.dtype:
            return self
        wider = dtype.bits > self.dtype.bits
        if self.floating:
            op = ("fpext" if wider else "fptrunc") if dtype.is_float else "fptosi"
        elif dtype.is_float:
            op = "uitofp" if self.dtype == BOOL else "sitofp"
        else:
            op = "zext" if self.dtype == BOOL else "sext" if wider else "trunc"
        return self.f.define(f"{op} {self} to {_type(dtype, self.lanes)}", dtype, self.lanes)

    def bits_as(self, dtype: DType) -> Val:
        return self.f.define(f"bitcast {self} to {_type(dtype, self.lanes)}", dtype, self.lanes)

    def lane(self, i: int) -> Val:
        return self if self.lanes == 1 else self.f.define(f"extractelement {self}, i32 {i}", self.dtype)

    def widen(self, lanes: int) -> Val:
        """A scalar repeated in every lane."""
        if lanes == self.lanes:
            return self
        one = self.f.define(f"insertelement <1 x {self.type}> poison, {self}, i32 0", self.dtype)
        kind = f"<1 x {self.type}>"
        text = f"shufflevector {kind} {one.text}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.f.define(text, self.dtype, lanes)

    def shuffle(self, picks: Sequence[int], other: Val | None = None) -> Val:
        """Lanes of this vector, followed by those of another."""
        if len(picks) == 1:
            return self.lane(picks[0])
        mask = self.f.vector(picks, INT32)
        return self.f.define(
            f"shufflevector {self}, {other or f'{self.type} poison'}, {mask}", self.dtype, len(picks)
        )


Number = Val | float


@dataclass(frozen=True)
class Memory:
    """Elements of one type, from a pointer on."""

    pointer: Val
    dtype: DType

    def at(self, index: Number) -> Val:
        f = self.pointer.f
        index = index.to(INT64) if isinstance(index, Val) else f.const(index, INT64)
        return f.define(f"getelementptr {_type(self.dtype)}, {self.pointer}, {index}", PTR, index.lanes)

    def offset(self, index: Number) -> Memory:
        return Memory(self.at(index), self.dtype)

    def __getitem__(self, index: Number) -> Val:
        return self.load(index, 1)

    def __setitem__(self, index: Number, value: Number) -> None:
        self.store(index, value if isinstance(value, Val) else self.pointer.f.const(value, self.dtype))

    def load(self, index: Number, lanes: int, mask: Val | None = None) -> Val:
        """Consecutive elements, or those at a vector of indices. Lanes that the mask leaves out are 0."""
        f = self.pointer.f
        address = self.at(index)
        if address.lanes == 1 and (mask is None or mask.lanes == 1):
            address = address if mask is None else f.select(mask, address, f.zeros(lanes))
            return f.define(f"load {_type(self.dtype, lanes)}, {address}, align 4", self.dtype, lanes)
        zero = f.const(0, self.dtype, lanes)
        mask = f.const(1, BOOL, lanes) if mask is None else mask.widen(lanes)
        name = f"llvm.masked.{'load' if address.lanes == 1 else 'gather'}.{zero.suffix}.{address.suffix}"
        return f.call(name, [address, f.const(4, INT32), mask, zero], zero)

    def prefetch(self, index: Number, level: int = 1) -> None:
        """Ask for an element to be brought into that level of the cache. It need not exist."""
        f = self.pointer.f
        f.call("llvm.prefetch.p0", [self.at(index), *(f.const(n, INT32) for n in (0, 4 - level, 1))])

    def store(self, index: Number, value: Val, mask: Val | None = None) -> None:
        f = self.pointer.f
        address = self.at(index)
        if mask is not None and mask.lanes == 1:
            with f.when(mask):
                self.store(index, value)
        elif mask is None and address.lanes == 1:
            f.line(f"store {value}, {address}, align 4")
        else:
            name = (
                f"llvm.masked.{'store' if address.lanes == 1 else 'scatter'}.{value.suffix}.{address.suffix}"
            )
            f.call(name, [value, address, f.const(4, INT32), mask or f.const(1, BOOL, value.lanes)])


@dataclass(frozen=True)
class Cell:
    """A mutable local, which LLVM keeps in registers."""

    pointer: Val
    like: Val

    def get(self) -> Val:
        return self.like.f.define(f"load {self.like.type}, {self.pointer}", self.like.dtype, self.like.lanes)

    def set(self, value: Number) -> None:
        self.like.f.line(f"store {self.like.f.match(self.like, value)[1]}, {self.pointer}")


class LlvmFunction:
    """One function that returns nothing, with the declarations it needs."""

    def __init__(self, *parameters: DType) -> None:
        self.parameters = [Val(self, f"%p{i}", dtype) for i, dtype in enumerate(parameters)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._count = 0

    def text(self) -> str:
        attributes = 'nounwind "min-legal-vector-width"="512"'
        head = f"define void @{NAME}({', '.join(map(str, self.parameters))}) {attributes} {{"
        return "\n".join([*self._declarations.values(), head, *self._entry, *self._lines, "ret void", "}"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def define(self, text: str, dtype: DType, lanes: int = 1) -> Val:
        name = "%" + self._fresh()
        self.line(f"{name} = {text}")
        return Val(self, name, dtype, lanes)

    def const(self, value: float, dtype: DType, lanes: int = 1) -> Val:
        if dtype.is_float:
            with np.errstate(over="ignore"):
                text = "0x" + struct.pack(">d", np.dtype(dtype).type(value)).hex()
        else:
            text = str(int(value))
        return Val(self, text if lanes == 1 else f"splat ({dtype.llvm} {text})", dtype, lanes)

    def zeros(self, count: int) -> Val:
        """The address of that many zeros, of any type."""
        name = f"@zeros{count}"
        self._declarations[name] = f"{name} = private constant [{count} x i64] zeroinitializer, align 64"
        return Val(self, name, PTR)

    def vector(self, values: Sequence[int], dtype: DType) -> Val:
        return Val(self, f"<{', '.join(f'{dtype.llvm} {x}' for x in values)}>", dtype, len(values))

    def match(self, *operands: Number, lanes: int = 1) -> list[Val]:
        """The operands with one type and one number of lanes."""
        values = [x for x in operands if isinstance(x, Val)]
        lanes = max(lanes, *(x.lanes for x in values))
        return [
            x.widen(lanes) if isinstance(x, Val) else self.const(x, values[0].dtype, lanes) for x in operands
        ]

    def binary(self, op: str, left: Number, right: Number) -> Val:
        a, b = self.match(left, right)
        name = f"f{op} contract" if a.floating else _INTEGER.get(op, op)
        return self.define(f"{name} {a}, {b.text}", a.dtype, a.lanes)

    def compare(self, op: str, left: Number, right: Number) -> Val:
        a, b = self.match(left, right)
        name = f"fcmp {_ORDER[op][0]}" if a.floating else f"icmp {_ORDER[op][1]}"
        return self.define(f"{name} {a}, {b.text}", BOOL, a.lanes)

    def select(self, condition: Val, yes: Number, no: Number) -> Val:
        a, b = self.match(yes, no, lanes=condition.lanes)
        # A vector mask becomes a blend; a scalar one could become a branch in an inner loop.
        return self.define(f"select {condition.widen(a.lanes)}, {a}, {b}", a.dtype, a.lanes)

    def call(self, callee: str | Val, arguments: Sequence[Val], result: Val | None = None) -> Val:
        """Call by name or through a pointer. `result` is any value of the type returned."""
        returned = result.type if result else "void"
        if isinstance(callee, str):
            self._declarations[callee] = (
                f"declare {returned} @{callee}({', '.join(x.type for x in arguments)})"
            )
        target = f"@{callee}" if isinstance(callee, str) else callee.text
        text = f"call {returned} {target}({', '.join(map(str, arguments))})"
        if result:
            return self.define(text, result.dtype, result.lanes)
        self.line(text)
        return self.const(0, INT32)

    def declare(self, name: str, signature: str) -> None:
        """Declare a function with types that a Val cannot have. `{}` in the signature stands for its name."""
        self._declarations[name] = "declare " + signature.format(f"@{name}")

    def intrinsic(self, name: str, *operands: Number) -> Val:
        values = self.match(*operands)
        return self.call(f"llvm.{name}.{values[0].suffix}", values, values[0])

    def cell(self, initial: Val) -> Cell:
        cell = Cell(Val(self, "%" + self._fresh(), PTR), initial)
        self._entry.append(f"{cell.pointer.text} = alloca {initial.type}")
        cell.set(initial)
        return cell

    @contextmanager
    def when(self, condition: Val, rarely: bool = False) -> Iterator[None]:
        inside, after = self._fresh(), self._fresh()
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' if rarely else ""
        self.line(f"br {condition}, label %{inside}, label %{after}{weights}\n{inside}:")
        yield
        self.line(f"br label %{after}\n{after}:")

    @contextmanager
    def while_(self, condition: Callable[[], Val]) -> Iterator[None]:
        head, inside, after = self._fresh(), self._fresh(), self._fresh()
        self.line(f"br label %{head}\n{head}:")
        self.line(f"br {condition()}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.line(f"br label %{head}\n{after}:")

    @contextmanager
    def loop(self, begin: Number, end: Number, step: Number = 1) -> Iterator[Val]:
        counter = self.cell(begin if isinstance(begin, Val) else self.const(begin, INT64))
        with self.while_(lambda: counter.get() < end):
            position = counter.get()
            yield position
            counter.set(position + step)
