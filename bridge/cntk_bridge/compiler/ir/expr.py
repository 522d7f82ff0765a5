"""Scalar expressions inside a kernel, and the index arithmetic that keeps addresses simple."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir.dtypes import BOOL, INT64, DType
from cntk_bridge.compiler.ir.extents import Shape, factor
from cntk_bridge.compiler.ir.opcodes import Opcode


class Expr:
    """An immutable node; equal expressions are one object.

    `low` and `high` bound an index, both included.
    """

    __slots__ = ("__weakref__", "args", "attr", "dtype", "high", "low", "op", "vars")
    op: Opcode
    args: tuple[Expr, ...]
    dtype: DType
    attr: Any
    vars: frozenset[Expr]
    low: float
    high: float

    def __new__(cls, op: Opcode, args: tuple[Expr, ...], dtype: DType, attr: Hashable = None) -> Expr:
        key = (op, tuple(map(id, args)), dtype, attr)
        node = _nodes.get(key)
        if node is None:
            node = object.__new__(cls)
            node.op = op
            node.args = args
            node.dtype = dtype
            node.attr = attr
            node.vars = frozenset([node]) if op is Opcode.VAR else frozenset().union(*(x.vars for x in args))
            node.low, node.high = _bounds(node)
            with _adding:  # Another thread may have made the same node meanwhile.
                node = _nodes.setdefault(key, node)
        return node

    def __add__(self, other: Expr | int) -> Expr:
        return affine([(self, 1)], other) if isinstance(other, int) else affine([(self, 1), (other, 1)])

    def __mul__(self, other: int) -> Expr:
        return affine([(self, other)])

    def __floordiv__(self, divisor: int) -> Expr:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Expr:
        return _divide(self, divisor)[1]

    @property
    def extent(self) -> int:
        """How many values a loop variable of fixed range takes."""
        return int(self.high) + 1


_nodes: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_adding = threading.RLock()


def _bounds(node: Expr) -> tuple[float, float]:
    if node.op is Opcode.CONST:
        return node.attr, node.attr
    if node.op is Opcode.VAR:
        return 0, node.attr[1] - 1
    if node.op is Opcode.MOD:
        return 0, node.attr - 1
    if node.op is Opcode.FLOORDIV:
        high = node.args[0].high
        return 0, high if high == math.inf else max(high, 0) // node.attr
    if node.op is Opcode.AFFINE:
        steps, offset = node.attr
        ends = [sorted((x.low * step, x.high * step)) for x, step in zip(node.args, steps, strict=True)]
        return offset + sum(end[0] for end in ends), offset + sum(end[1] for end in ends)
    return (0 if node.dtype == INT64 else -math.inf), math.inf


def number(value: float, dtype: DType = INT64) -> Expr:
    # 1 and 1.0 would be one node, and whichever came first would be in the kernel cache's key.
    return Expr(Opcode.CONST, (), dtype, float(value) if dtype.is_float else int(value))


def variable(name: str, extent: float = math.inf) -> Expr:
    return number(0) if extent == 1 else Expr(Opcode.VAR, (), INT64, (name, extent))


def convert(x: Expr, dtype: DType) -> Expr:
    return x if x.dtype == dtype else Expr(Opcode.CAST, (x,), dtype)


def compare(op: Opcode, a: Expr, b: Expr) -> Expr:
    return Expr(op, (a, b), BOOL)


def select(condition: Expr | None, yes: Expr, no: Expr) -> Expr:
    """`yes` where the condition holds; None always holds."""
    return yes if condition is None else Expr(Opcode.WHERE, (condition, yes, no), yes.dtype)


def both(a: Expr | None, b: Expr | None) -> Expr | None:
    return Expr(Opcode.AND, (a, b), BOOL) if a and b else a or b


def terms(index: Expr) -> tuple[dict[Expr, int], int]:
    """An index as {atom: step} and an offset."""
    if index.op is Opcode.AFFINE:
        return dict(zip(index.args, index.attr[0], strict=True)), index.attr[1]
    return ({}, index.attr) if index.op is Opcode.CONST else ({index: 1}, 0)


def affine(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of index x step over the parts, plus an offset, in canonical form."""
    steps: dict[Expr, int] = {}
    for part, scale in parts:
        atoms, constant = terms(part)
        offset += constant * scale
        for atom, step in atoms.items():
            steps[atom] = steps.get(atom, 0) + step * scale
    for atom, step in steps.items():
        if atom.op is Opcode.MOD and step:  # (x // n) * n + x % n is x again
            whole = atom.args[0] // atom.attr
            if steps.get(whole) == step * atom.attr:
                rest = [(x, n) for x, n in steps.items() if x not in (atom, whole)]
                return affine([*rest, (atom.args[0], step)], offset)
    kept = sorted(((x, n) for x, n in steps.items() if n), key=lambda term: -abs(term[1]))
    if not kept:
        return number(offset)
    if len(kept) == 1 and kept[0][1] == 1 and not offset:
        return kept[0][0]
    return Expr(Opcode.AFFINE, tuple(x for x, _ in kept), INT64, (tuple(n for _, n in kept), offset))


def _divide(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Quotient and remainder. They are exact wherever the index is not negative."""
    if divisor == 1:
        return index, number(0)
    if index.high < math.inf and index.low // divisor == index.high // divisor:
        same = int(index.low // divisor)
        return number(same), index + -same * divisor
    steps, offset = terms(index)
    whole = [(x, n // divisor) for x, n in steps.items() if n % divisor == 0]
    rest = affine([(x, n) for x, n in steps.items() if n % divisor], offset)
    if whole and rest.low >= 0:
        quotient, remainder = _divide(rest, divisor)
        return affine(whole) + quotient, remainder
    # With index = unit * coarse + fine and 0 <= fine < unit, only `coarse` has to be divided.
    for unit in sorted({math.gcd(step, divisor) for step in steps.values()} - {1}, reverse=True):
        fine = affine([(x, n) for x, n in steps.items() if n % unit], offset % unit)
        if fine.low >= 0 and fine.high < unit:
            coarse = affine([(x, n // unit) for x, n in steps.items() if n % unit == 0], offset // unit)
            quotient, remainder = _divide(coarse, divisor // unit)
            return quotient, remainder * unit + fine
    remainder = Expr(Opcode.MOD, (index,), INT64, divisor)
    if index.op is Opcode.FLOORDIV:
        return index.args[0] // (index.attr * divisor), remainder
    return Expr(Opcode.FLOORDIV, (index,), INT64, divisor), remainder


def flatten(coords: Sequence[Expr], shape: Shape) -> Expr:
    """The row-major position of the coordinates."""
    parts = []
    step = 1
    for coord, extent in zip(reversed(coords), reversed(shape), strict=True):
        parts.append((coord, step))
        step *= factor(extent)
    return affine(parts)


def unflatten(index: Expr, shape: Shape) -> tuple[Expr, ...]:
    """The coordinates of a row-major position."""
    coords = [number(0)] * len(shape)
    long = [axis for axis, extent in enumerate(shape) if extent != 1]
    for axis in reversed(long[1:]):
        index, coords[axis] = _divide(index, factor(shape[axis]))
    if long:
        coords[long[0]] = index
    return tuple(coords)


def stride(index: Expr, var: Expr) -> int | None:
    """How far an index moves when a variable grows by 1, or None if that varies."""
    steps, _ = terms(index)
    if any(var in atom.vars and atom is not var for atom in steps):
        return None
    return steps.get(var, 0)


def parts(roots: Iterable[Expr]) -> list[Expr]:
    """The roots and all their subexpressions, arguments first."""
    return postorder(roots, lambda node: node.args)


def substitution(changes: Mapping[Expr, Expr], roots: Iterable[Expr]) -> Callable[[Expr], Expr]:
    """A function that gives each of the roots with its variables replaced."""
    done = dict(changes)
    for node in parts(roots):
        if node not in done:
            args = tuple(done[x] for x in node.args)
            if args == node.args:
                done[node] = node
            elif node.op is Opcode.AFFINE:
                done[node] = affine(zip(args, node.attr[0], strict=True), node.attr[1])
            else:
                done[node] = Expr(node.op, args, node.dtype, node.attr)
    return done.__getitem__
