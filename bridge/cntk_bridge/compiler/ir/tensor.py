"""The node of a formula, and elementwise arithmetic on it. Shapes are row-major."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.compiler.ir.extents import Extent, Shape, factor, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import NeedsNumber, Size


class Tensor:
    """An immutable node. Equal formulas are one object, which removes common subexpressions."""

    __slots__ = ("__weakref__", "attr", "dtype", "op", "shape", "sources")
    op: Opcode
    sources: tuple[Tensor, ...]
    shape: Shape
    dtype: DType
    attr: Any

    def __new__(
        cls, op: Opcode, sources: tuple[Tensor, ...], shape: Shape, dtype: DType, attr: Hashable = None
    ) -> Tensor:
        # Keys hold ids, as freeing a deep graph through the table's callbacks would recurse.
        key = (op, tuple(map(id, sources)), shape, dtype, attr)
        node = _nodes.get(key)
        if node is None:
            node = object.__new__(cls)
            node.op = op
            node.sources = sources
            node.shape = shape
            node.dtype = dtype
            node.attr = attr
            with _adding:  # Another thread may have made the same node meanwhile.
                node = _nodes.setdefault(key, node)
        return node

    @property
    def size(self) -> Extent:
        return volume(self.shape)

    def is_const(self, value: float) -> bool:
        return self.op is Opcode.CONST and self.attr == value

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.shape}, {self.dtype})"

    def __neg__(self) -> Tensor:
        return apply(Opcode.NEG, self)

    def __add__(self, other: Operand) -> Tensor:
        return apply(Opcode.ADD, self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return apply(Opcode.ADD, other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return apply(Opcode.SUB, self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return apply(Opcode.SUB, other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return apply(Opcode.MUL, self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return apply(Opcode.MUL, other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return apply(Opcode.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return apply(Opcode.DIV, other, self)

    def __lt__(self, other: Operand) -> Tensor:
        return apply(Opcode.LT, self, other)

    def __le__(self, other: Operand) -> Tensor:
        return apply(Opcode.LE, self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return apply(Opcode.LT, other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return apply(Opcode.LE, other, self)

    def eq(self, other: Operand) -> Tensor:
        return apply(Opcode.EQ, self, other)

    def ne(self, other: Operand) -> Tensor:
        return apply(Opcode.NE, self, other)


Operand = Tensor | float
_nodes: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()
_adding = threading.RLock()


def nodes(roots: Iterable[Tensor]) -> list[Tensor]:
    """The roots and all below them, sources first."""
    return postorder(roots, lambda node: node.sources)


def require_numbers(roots: Iterable[Tensor]) -> None:
    """Specialise the plan to the free lengths that these tensors depend on, if there are any."""
    sizes = (n for x in nodes(roots) for n in (*map(factor, x.shape), x.attr))
    if found := [n for n in sizes if isinstance(n, Size)]:
        raise NeedsNumber(*found)


def with_sources(node: Tensor, sources: Iterable[Tensor]) -> Tensor:
    """The same primitive on other operands of the same shapes."""
    sources = tuple(sources)
    if sources == node.sources:
        return node
    if node.op is Opcode.RESHAPE:
        return origins.replaced(node, reshape(sources[0], node.shape))
    return origins.replaced(node, Tensor(node.op, sources, node.shape, node.dtype, node.attr))


def const(value: float, shape: Shape, dtype: DType) -> Tensor:
    return Tensor(Opcode.CONST, (), shape, dtype, value + 0)  # + 0 keeps -0.0 from standing in for 0.0


def zeros_like(x: Tensor) -> Tensor:
    return const(0, x.shape, x.dtype)


def reshape(x: Tensor, shape: Iterable[Extent]) -> Tensor:
    shape = tuple(shape)
    if volume(shape) != x.size:
        raise ValueError(f"cannot reshape {x.shape} to {shape}")
    if x.op is Opcode.CONST:
        return const(x.attr, shape, x.dtype)
    x = unshaped(x)
    return x if x.shape == shape else Tensor(Opcode.RESHAPE, (x,), shape, x.dtype)


def unshaped(x: Tensor) -> Tensor:
    """The tensor that a reshape stands for."""
    return x.sources[0] if x.op is Opcode.RESHAPE else x


def expand(x: Tensor, shape: Shape) -> Tensor:
    """Repeat axes of length 1, and missing leading axes, to fill the shape."""
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    if x.shape == shape:
        return x
    if any(have not in (1, want) for have, want in zip(x.shape, shape, strict=True)):
        raise ValueError(f"cannot broadcast {x.shape} to {shape}")
    if x.op is Opcode.CONST:
        return const(x.attr, shape, x.dtype)
    return Tensor(Opcode.EXPAND, x.sources if x.op is Opcode.EXPAND else (x,), shape, x.dtype)


def apply(op: Opcode, *operands: Operand) -> Tensor:
    """An elementwise primitive, with NumPy's broadcasting. `pow` needs a positive base."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    dtype = tensors[-1].dtype
    rank = max(len(x.shape) for x in tensors)
    if any(x.dtype != dtype for x in tensors):
        raise TypeError(f"{op} mixes {' and '.join(x.dtype for x in tensors)}")
    padded = [(1,) * (rank - len(x.shape)) + x.shape for x in tensors]
    shape = tuple(next((n for n in lengths if n != 1), 1) for lengths in zip(*padded, strict=True))
    sources = tuple(expand(x, shape) if isinstance(x, Tensor) else const(x, shape, dtype) for x in operands)
    neutral = {Opcode.ADD: 0, Opcode.SUB: 0, Opcode.MUL: 1, Opcode.DIV: 1}.get(op)
    if neutral is not None and sources[1].is_const(neutral):
        return sources[0]
    if op in (Opcode.ADD, Opcode.MUL) and neutral is not None and sources[0].is_const(neutral):
        return sources[1]
    return Tensor(op, sources, shape, dtype)


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    return apply(Opcode.WHERE, condition, yes, no)


def maximum(a: Tensor, b: Operand) -> Tensor:
    """The larger; `b` on a tie or a NaN."""
    return where(a > b, a, b)


def minimum(a: Tensor, b: Operand) -> Tensor:
    """The smaller; `b` on a tie or a NaN."""
    return where(a < b, a, b)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """Convert; a float must be within the range of the integer type it goes to."""
    return x if x.dtype == dtype else Tensor(Opcode.CAST, (x,), x.shape, dtype)
