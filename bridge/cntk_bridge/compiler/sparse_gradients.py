"""Recognises sums of scattered rows, so that a table's gradient never has to be dense."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Dim, Extent
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, const, nodes, reshape, unshaped, zeros_like


class RowSum(NamedTuple):
    """A tensor, seen as a table of `height` rows: `rest` plus the (index, rows) pairs scattered in."""

    rest: Tensor
    height: Extent
    pairs: tuple[tuple[Tensor, Tensor], ...]


def uniform(x: Tensor) -> Tensor | None:
    """The one number that fills a tensor, if it plainly is one number."""
    if x.op is Opcode.CONST:
        return const(x.attr, (), x.dtype)
    source = x.sources[0] if x.op is Opcode.EXPAND else x
    return reshape(source, ()) if source.size == 1 else None


def _combine(node: Tensor, known: dict[Tensor, RowSum]) -> RowSum | None:
    if node.op is Opcode.SCATTER_ADD:
        flat = (
            (index, reshape(rows, (index.shape[0], p.row_width(rows)))) for index, rows in p.scattered(node)
        )
        return RowSum(node.sources[0], node.shape[0], tuple(flat))
    sums = [known.get(source) for source in node.sources]
    heights = {part.height for part in sums if part}
    if len(heights) != 1:
        return None
    (height,) = heights
    first, *others = (part or RowSum(x, height, ()) for x, part in zip(node.sources, sums, strict=True))
    if node.op is Opcode.RESHAPE:
        return first._replace(rest=reshape(first.rest, node.shape))
    if node.op is Opcode.NEG:
        return _scaled(first, const(-1, (), node.dtype))
    if node.op in (Opcode.ADD, Opcode.SUB):
        second = others[0] if node.op is Opcode.ADD else _scaled(others[0], const(-1, (), node.dtype))
        return RowSum(first.rest + second.rest, height, first.pairs + second.pairs)
    if node.op is Opcode.MUL:
        for part, other in zip(sums, node.sources[::-1], strict=True):
            if part and (scale := uniform(other)):
                return _scaled(part, scale)
    return None


def _scaled(part: RowSum, scale: Tensor) -> RowSum:
    rest = part.rest if part.rest.is_const(0) else apply(Opcode.MUL, part.rest, scale)
    return RowSum(rest, part.height, tuple((index, rows * scale) for index, rows in part.pairs))


def as_row_sum(x: Tensor) -> RowSum | None:
    """`x` as a RowSum, if it is a linear combination that involves scattered rows."""
    linear = (Opcode.RESHAPE, Opcode.NEG, Opcode.ADD, Opcode.SUB, Opcode.MUL)
    known: dict[Tensor, RowSum] = {}
    for node in postorder([x], lambda node: node.sources if node.op in linear else ()):
        if part := _combine(node, known):
            known[node] = part
    return known.get(x)


class Touched:
    """The distinct rows that a RowSum adds to, and the total added to each."""

    def __init__(self, part: RowSum, height: int) -> None:
        self._shape = (height, p.row_width(part.pairs[0][1]))
        self.index, places = p.unique([index for index, _ in part.pairs], height)
        sums = const(0, (self.index.shape[0], self._shape[1]), part.rest.dtype)
        pairs = ((p.gather(places, index, -1), rows) for index, rows in part.pairs)
        self.sums = p.scatter_add(sums, *pairs)

    def read(self, table: Tensor) -> Tensor:
        return p.gather(reshape(table, self._shape), self.index)

    def write(self, table: Tensor, rows: Tensor) -> Tensor:
        return reshape(p.put(reshape(table, self._shape), self.index, rows), table.shape)

    def spread(self, rows: Tensor, like: Tensor) -> Tensor:
        """A table that is 0 but for these rows. It is read through their places, so is never in memory."""
        places = p.coordinate(self.index.shape, 0, INT32)
        slots = p.put(const(-1, self._shape[:1], INT32), self.index, places)
        return reshape(p.gather(p.materialize(rows), slots), like.shape)


def touched(x: Tensor) -> Touched | None:
    """The rows of `x` that can differ from 0, if it is nothing but scattered rows."""
    part = as_row_sum(x)
    if part and part.rest is zeros_like(x) and isinstance(part.height, int):
        return Touched(part, part.height)
    return None


def added_in_place(target: Tensor, value: Tensor) -> RowSum | None:
    """`value` as a RowSum, if it is `target` plus scattered rows."""
    part = as_row_sum(value)
    return part if part and unshaped(part.rest) is target else None


def once_for_each_row(linear: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A linear map of each row of `x`. A row that was looked up is mapped once, however common."""
    lookup = unshaped(x)
    if (
        lookup.op is not Opcode.GATHER
        or lookup.shape != x.shape
        or lookup.attr
        or not isinstance(x.shape[0], Dim)
    ):
        return linear(x)
    table, index = lookup.sources
    if not isinstance(table.shape[0], int) or any(node.op is Opcode.DELAY for node in nodes([index])):
        return linear(x)
    found, places = p.unique([index], table.shape[0])
    return p.gather(linear(p.gather(table, found)), p.gather(places, index, -1))
