"""Scalar expressions inside a kernel, and the index arithmetic that keeps addresses simple."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast
from weakref import WeakValueDictionary

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir.dtypes import BOOL, INT64, DType
from cntk_bridge.compiler.ir.extents import Shape, factor, is_constant
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import Size, always, common_factor, exact_quotient, least, nominal


class Expr:
    """An immutable node; equal expressions are one object.

    `low` and `high` bound an index, both included. Until a kernel is finished, an index's steps, offset and
    divisors may be symbolic, and `symbolic` says whether any below the node is.
    """

    __slots__ = ("__weakref__", "args", "attr", "dtype", "high", "low", "op", "symbolic", "vars")
    op: Opcode
    args: tuple[Expr, ...]
    dtype: DType
    attr: Any
    vars: frozenset[Expr]
    low: float
    high: float
    symbolic: bool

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
            own = symbolic_sizes(node) if op in _WITH_SIZES else None
            node.symbolic = bool(own) or any(x.symbolic for x in args)
            node.low, node.high = _symbolic_bounds(node) if own else _bounds(node)
            with _adding:  # Another thread may have made the same node meanwhile.
                node = _nodes.setdefault(key, node)
        return node

    def __add__(self, other: Expr | int) -> Expr:
        return affine([(self, 1), (other, 1)]) if isinstance(other, Expr) else affine([(self, 1)], other)

    def __mul__(self, other: int) -> Expr:
        return affine([(self, other)])

    def __floordiv__(self, divisor: int) -> Expr:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: int) -> Expr:
        return _divide(self, divisor)[1]

    @property
    def extent(self) -> int:
        """How many values a loop variable takes, unless that depends on a count of samples."""
        extent: int = self.attr[1]
        return extent


_nodes: WeakValueDictionary[Hashable, Expr] = WeakValueDictionary()
_adding = threading.RLock()
_WITH_SIZES = frozenset({Opcode.AFFINE, Opcode.FLOORDIV, Opcode.MOD, Opcode.VAR})


def symbolic_sizes(node: Expr) -> list[int]:
    """Those in the node's own attribute."""
    if node.op is Opcode.AFFINE:
        return [n for n in (*node.attr[0], node.attr[1]) if type(n) is Size]
    n = node.attr[1] if node.op is Opcode.VAR else node.attr
    return [n] if type(n) is Size else []


def sizes_in(node: Expr) -> tuple[int, ...]:
    """The lengths, steps and offsets in a node's own attribute."""
    if node.op is Opcode.AFFINE:
        return *node.attr[0], node.attr[1]
    if node.op is Opcode.VAR:
        return (node.extent,) if node.extent != math.inf else ()
    return (
        (node.attr,) if node.dtype is INT64 and node.op in (Opcode.CONST, Opcode.FLOORDIV, Opcode.MOD) else ()
    )


def without_sizes(node: Expr, short: int) -> Hashable:
    """A node's attribute, but for those sizes that the shape of its code need not depend on."""
    if node.op is Opcode.AFFINE:
        return tuple(step == 1 for step in node.attr[0])
    if node.op is Opcode.VAR and node.extent != math.inf:
        return node.attr[0], min(node.extent, short + 1)
    return None if sizes_in(node) else cast(Hashable, node.attr)


def with_sizes(node: Expr, args: tuple[Expr, ...], sizes: Sequence[int]) -> Expr:
    """The node on other arguments, with others in place of `sizes_in`. Nothing is simplified."""
    if node.op is Opcode.AFFINE:
        return Expr(node.op, args, INT64, (tuple(sizes[:-1]), sizes[-1]))
    if node.op is Opcode.CONST and sizes:
        return number(sizes[0])
    if node.op is Opcode.VAR and sizes:
        return Expr(node.op, args, INT64, (node.attr[0], sizes[0]))
    return Expr(node.op, args, node.dtype, sizes[0] if sizes else node.attr)


def _symbolic_bounds(node: Expr) -> tuple[float, float]:
    if node.op is not Opcode.AFFINE:
        return 0, math.inf
    steps, offset = node.attr
    if all(x.low >= 0 and always(step) for x, step in zip(node.args, steps, strict=True)):
        return least(offset), math.inf
    return -math.inf, math.inf


def highest(index: Expr) -> int | None:
    """An upper bound, which may be symbolic, if there is one."""
    if index.high < math.inf:
        return int(index.high)
    if index.op is Opcode.VAR:
        return index.extent - 1 if index.symbolic else None
    if index.op is Opcode.MOD:
        return cast(int, index.attr) - 1
    if index.op is Opcode.FLOORDIV:
        high = highest(index.args[0])
        count = None if high is None else exact_quotient(high + 1, index.attr)
        return None if count is None else count - 1
    if index.op is not Opcode.AFFINE:
        return None
    steps, total = terms(index)
    for atom, step in steps.items():
        if always(step) and (high := highest(atom)) is not None:
            total += high * step
        elif not (always(-step) and atom.low >= 0):
            return None
    return total


def is_below(index: Expr, limit: int) -> bool:
    """Whether it is certain that index < limit."""
    high = highest(index)
    return high is not None and always(limit - 1 - high)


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
    if isinstance(value, Size):
        return convert(Expr(Opcode.AFFINE, (), INT64, ((), value)), dtype)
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
        if atom.op is Opcode.MOD and step != 0:  # (x // n) * n + x % n is x again
            whole = atom.args[0] // atom.attr
            if steps.get(whole) == step * atom.attr:
                rest = [(x, n) for x, n in steps.items() if x not in (atom, whole)]
                return affine([*rest, (atom.args[0], step)], offset)
    kept = sorted(((x, n) for x, n in steps.items() if n != 0), key=lambda term: -abs(nominal(term[1])))
    if not kept:
        return number(offset)
    if len(kept) == 1 and kept[0][1] == 1 and offset == 0:
        return kept[0][0]
    return Expr(Opcode.AFFINE, tuple(x for x, _ in kept), INT64, (tuple(n for _, n in kept), offset))


def _divide(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Quotient and remainder. They are exact wherever the index is not negative."""
    if divisor == 1:
        return index, number(0)
    if index.symbolic or isinstance(divisor, Size):
        if index.low >= 0 and is_below(index, divisor):
            return number(0), index
    elif index.high < math.inf and index.low // divisor == index.high // divisor:
        same = int(index.low // divisor)
        return number(same), index + -same * divisor
    steps, offset = terms(index)
    whole = {x: times for x, n in steps.items() if (times := exact_quotient(n, divisor)) is not None}
    moved = exact_quotient(offset, divisor) if isinstance(offset, Size) else None
    rest = affine([(x, n) for x, n in steps.items() if x not in whole], offset if moved is None else 0)
    if (whole or moved is not None) and rest.low >= 0:
        quotient, remainder = _divide(rest, divisor)
        return affine(whole.items(), 0 if moved is None else moved) + quotient, remainder
    # With index = unit * coarse + fine and 0 <= fine < unit, only `coarse` has to be divided.
    for unit in sorted({common_factor(step, divisor) for step in steps.values()} - {1}, key=nominal)[::-1]:
        even = {x: times for x, n in steps.items() if (times := exact_quotient(n, unit)) is not None}
        units = offset // unit if is_constant(unit) and is_constant(offset) else exact_quotient(offset, unit)
        units = 0 if units is None else units
        fine = affine([(x, n) for x, n in steps.items() if x not in even], offset - units * unit)
        if fine.low >= 0 and is_below(fine, unit):
            quotient, remainder = _divide(affine(even.items(), units), divisor // unit)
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
