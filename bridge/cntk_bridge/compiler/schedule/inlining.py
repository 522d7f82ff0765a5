"""The scalar expression for one element of a tensor, down to loads from buffers."""

from __future__ import annotations

from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import BOOL, INT32, INT64
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Free
from cntk_bridge.compiler.ir.kernel import Buffer
from cntk_bridge.compiler.ir.opcodes import COMPARISONS, Opcode
from cntk_bridge.compiler.ir.routines import Unique
from cntk_bridge.compiler.ir.symbolic import always
from cntk_bridge.compiler.ir.tensor import Tensor, unshaped
from cntk_bridge.compiler.ir.views import reach

Coords = tuple[Expr, ...]


class Inliner:
    """Builds expressions by inlining all that is not materialised.

    Where a `guard` is false the coordinates may be out of range: nothing is loaded there.
    """

    def __init__(self, stored: set[Tensor]) -> None:
        self._stored = stored
        self.buffers: dict[Tensor, Buffer] = {}
        self._values: dict[tuple[Tensor, Coords, Expr | None], Expr] = {}

    def buffer(self, node: Tensor) -> Buffer:
        node = unshaped(node)
        if node not in self.buffers:
            buffer = self.buffers[node] = Buffer(node.shape, node.dtype)
            if node.op is Opcode.ARRAY:
                buffer.kind, buffer.key = "array", node.attr
            elif node.op is Opcode.SCALAR:
                found = isinstance(node.attr, Count) and node.attr.among
                buffer.kind = "temporary" if found else "scalar"
                buffer.key = node.attr
        return self.buffers[node]

    def length(self, extent: Extent) -> Expr:
        if isinstance(extent, Dim):
            return e.convert(self._load(p.scalar(extent.count), (), None), INT64) * extent.factor
        return e.number(extent)

    def free_length(self, number: int) -> Expr:
        return self.length(Dim(Count(Free(number))))

    def value(self, node: Tensor, at: Coords, guard: Expr | None = None) -> Expr:
        key = (node, at, guard)
        if key not in self._values:
            self._values[key] = (self._load if node in self._stored else self.formula)(node, at, guard)
        return self._values[key]

    def _load(self, node: Tensor, at: Coords, guard: Expr | None) -> Expr:
        if node.size == 1:
            return Expr(Opcode.LOAD, (e.number(0),), node.dtype, self.buffer(node))
        index = e.flatten(at, node.shape)
        return Expr(Opcode.LOAD, (index, guard) if guard else (index,), node.dtype, self.buffer(node))

    def formula(self, node: Tensor, at: Coords, guard: Expr | None = None) -> Expr:
        """An element computed from the node's sources, even if the node is stored."""
        if node.op is Opcode.CONST:
            return e.number(node.attr, node.dtype)
        if node.op is Opcode.COORDINATE:
            return e.convert(at[node.attr], node.dtype)
        source = node.sources[0]
        if node.op is Opcode.MATERIALIZE:
            return self.value(source, at, guard)
        if node.op is Opcode.RESHAPE:
            return self.value(source, e.unflatten(e.flatten(at, node.shape), source.shape), guard)
        if node.op is Opcode.EXPAND:
            kept = (e.number(0) if n == 1 else x for x, n in zip(at, source.shape, strict=True))
            return self.value(source, tuple(kept), guard)
        if node.op is Opcode.VIEW:
            return self._view(node, at, guard)
        if node.op is Opcode.GATHER:
            row, valid = self.row_of(node.sources[1], at[0], source.shape[0], guard)
            return e.select(valid, self.value(source, (row, *at[1:]), guard), e.number(node.attr, node.dtype))
        return _elementwise(node, tuple(self.value(x, at, guard) for x in node.sources))

    def _view(self, node: Tensor, at: Coords, guard: Expr | None) -> Expr:
        source = node.sources[0]
        reads, fill = node.attr
        coords = []
        inside = None
        for read, extent in zip(reads, source.shape, strict=True):
            scaled = e.affine([(at[axis], step) for axis, step in read.terms], read.offset)
            if not isinstance(extent, Dim):  # an axis of samples is only ever read as it stands
                last = (extent - 1) * read.divisor
                # Bounds on symbolic coordinates are loose, so the view's own shape is asked too.
                low, high = reach(read, node.shape) if scaled.symbolic else (-1, last + 1)
                if scaled.low < 0 and not always(low):
                    inside = e.both(inside, e.compare(Opcode.LE, e.number(0), scaled))
                if not e.is_below(scaled, last + 1) and not always(last - high):
                    inside = e.both(inside, e.compare(Opcode.LE, scaled, e.number(last)))
            if (left := scaled % read.divisor) is not e.number(0):
                inside = e.both(inside, e.compare(Opcode.EQ, left, e.number(0)))
            coords.append(e.number(0) if extent == 1 else scaled // read.divisor)
        value = self.value(source, tuple(coords), e.both(guard, inside))
        return e.select(inside, value, e.number(fill, node.dtype))

    def row_of(
        self, index: Tensor, position: Expr, height: Extent, guard: Expr | None = None
    ) -> tuple[Expr, Expr | None]:
        """A row that is always safe to touch, and whether it is the one that the index asks for."""
        row = self.value(index, (position,), guard)
        if isinstance(index.attr, Unique) and index.attr.limit == height:
            return e.convert(row, INT64), None
        zero = e.number(0, INT32)
        end = e.convert(self.length(height), INT32)
        valid = e.both(e.compare(Opcode.LE, zero, row), e.compare(Opcode.LT, row, end))
        return e.convert(e.select(valid, row, zero), INT64), valid


def _elementwise(node: Tensor, args: tuple[Expr, ...]) -> Expr:
    if node.op is Opcode.CAST:
        return e.convert(args[0], node.dtype)
    if node.op in COMPARISONS:
        return e.convert(e.compare(node.op, *args), node.dtype)
    if node.op is Opcode.WHERE:
        return e.select(_truth(args[0]), args[1], args[2])
    return Expr(node.op, args, node.dtype)


def _truth(x: Expr) -> Expr:
    if x.op is Opcode.CAST and x.args[0].dtype == BOOL:
        return x.args[0]
    return e.compare(Opcode.NE, x, e.number(0, x.dtype))
