"""Turns each stored tensor into a stage: a loop over rows with its formula inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, prod

from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32, INT64
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import Dim, Extent, Shape, counts_in, factor, is_constant, volume
from cntk_bridge.compiler.ir.kernel import ROW_WORK, WINDOW_TERMS, Buffer, Call, Loop, Range, Reduction, Store
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.symbolic import Size, exact_quotient
from cntk_bridge.compiler.ir.tensor import Tensor, cast, nodes, reshape, unshaped, where, with_sources
from cntk_bridge.compiler.passes.in_place import is_in_place
from cntk_bridge.compiler.schedule.inlining import Coords, Inliner
from cntk_bridge.compiler.schedule.materialization import materialized
from cntk_bridge.compiler.target import Target

# A vertical reduction keeps this many results side by side, however long it is.
_SIDE_BY_SIDE = 64
# The most multiplications in a row of a matmul, so that even one sample has work for several threads.
_MATMUL_ROW = 1 << 19
_BANDS = range(56, 11, -1)
# A row with fewer elements than this leaves SIMD lanes idle.
_VECTOR = 16


@dataclass(eq=False)
class Stage:
    """A loop with one store. `width` is how many consecutive elements of the buffer a row owns."""

    rows: Extent
    row: Range
    loop: Loop
    width: int | None
    overwrites: bool = False  # whether it writes over what earlier stages put in the buffer
    beside: frozenset[Extent] = frozenset()  # stages over these counts touch other rows of every array

    @property
    def store(self) -> Store:
        return self.loop.stores[0]

    @cached_property
    def loads(self) -> dict[Buffer, list[Expr]]:
        found: dict[Buffer, list[Expr]] = {}
        for node in e.parts([self.row.end, *self.loop.roots()]):
            if node.op is Opcode.LOAD:
                found.setdefault(node.attr, []).append(node)
        return found

    @property
    def symbolic(self) -> bool:
        """Whether it depends on a free length."""
        return any(x.symbolic for x in (*self.row, *self.loop.axes, *self.loop.roots()))

    def guarded(self, guard: Expr) -> Stage:
        """The same stage, which writes only where this holds too."""
        store = replace(self.store, guard=e.both(guard, self.store.guard))
        return replace(self, loop=replace(self.loop, stores=[store]))

    def split(self) -> tuple[Stage, Stage]:
        """Two stages that do the same through a temporary: all the reads, then all the writes."""
        axes = self.loop.axes
        buffer = Buffer((self.rows, *(axis.extent for axis in axes)), self.store.value.dtype)
        index = e.flatten((self.row.var, *axes), buffer.shape)
        first = Loop(axes, [Store(buffer, index, self.store.value)])
        second = Loop(axes, [replace(self.store, value=Expr(Opcode.LOAD, (index,), buffer.dtype, buffer))])
        return replace(self, loop=first, width=first.size, overwrites=False), replace(self, loop=second)


def _inner_extents(shape: Shape, room: int, shortest: int) -> list[int]:
    """The trailing lengths that make up one row, holding at most `room` elements if possible.

    A symbolic one is taken only if the row would otherwise have fewer than `shortest` elements.
    """
    inner: list[int] = []
    for extent in reversed([n for n in shape if n != 1]):
        if isinstance(extent, Dim):
            break
        if isinstance(extent, Size):
            if prod(inner) < shortest and room > 1:
                inner.insert(0, extent)
            break
        if extent > room:
            if not inner and room > 1:
                # Cut the last axis into equal pieces, or keep it whole if they would be too short.
                piece = next(n for n in range(room, 0, -1) if extent % n == 0)
                inner.append(piece if piece >= min(room, 8) else extent)
            break
        inner.insert(0, extent)
        room //= extent
    return inner


class StageBuilder:
    """The stages and calls of a program, producers first. Updates are kept apart, in `updates`."""

    def __init__(self, program: Program, target: Target) -> None:
        self._symbolic_loops = target.generates_matmul
        self.steps: list[Stage | Call] = []
        self.updates: list[Stage] = []
        partial = {old: unshaped(new) for old, new in program.updates.items() if is_in_place(old, new)}
        whole = {old: new for old, new in program.updates.items() if old not in partial}
        allowed = _updates_allowed(program)
        if allowed:  # a routine adds nothing when its last operand, the multiplier, is 0
            for old, new in partial.items():
                if new.op is Opcode.CUSTOM_CALL:
                    *factors, scale = new.sources
                    partial[old] = with_sources(new, [*factors, where(cast(allowed, scale.dtype), scale, 0)])
        first = [allowed] if allowed else []
        written = [*whole.values(), *(x for new in partial.values() for x in new.sources[1:])]
        # An output must not be an outside array itself, which an update may overwrite.
        outputs = [
            _copy(x) if unshaped(x).op in (Opcode.ARRAY, Opcode.SCALAR) else x for x in program.outputs
        ]
        operands = [x for new in partial.values() if new.op is Opcode.CUSTOM_CALL for x in new.sources[1:]]
        stored = materialized([*first, *outputs, *operands], written)
        self.inline = Inliner(stored)
        for node in nodes([*first, *outputs, *written]):
            if node in stored and node.op not in (Opcode.ARRAY, Opcode.SCALAR, Opcode.EXTRA_RESULT):
                self.steps += self._compute(node, self.inline.buffer(node))
        for old, new in whole.items():
            self.updates.append(self._fill(self.inline.buffer(old), new))
        for old, new in partial.items():
            if new.op is Opcode.CUSTOM_CALL:
                self.steps.append(self._call(new, new.sources[1:], old))
            elif new.op is Opcode.PUT_DISJOINT:
                self.updates += self._put_beside(self.inline.buffer(old), new)
            else:
                self.updates += self._write_rows(self.inline.buffer(old), new)
        if allowed and program.errors:
            guard = e.compare(Opcode.NE, self.inline.value(allowed, ()), e.number(0, allowed.dtype))
            errors = self.inline.buffer(program.errors)
            self.updates = [x if x.store.buffer is errors else x.guarded(guard) for x in self.updates]
        self.outputs = [(self.inline.buffer(x), x.shape) for x in outputs]
        origins.staged(self.inline.buffers, stored, program.updates)

    def _compute(self, node: Tensor, buffer: Buffer) -> Sequence[Stage | Call]:
        if node.op is Opcode.CUSTOM_CALL:
            return [self._call(node, node.sources, node)]
        if node.op is Opcode.REDUCE:
            return [self._reduce(node, buffer)]
        if node.op is Opcode.SEGMENT_SUM:
            return [self._segment_sum(node, buffer)]
        if node.op is Opcode.CONCAT:
            return self._concat(node, buffer)
        if node.op in (Opcode.PUT, Opcode.SCATTER_ADD):
            return [self._fill(buffer, node.sources[0]), *self._write_rows(buffer, node)]
        return [self._fill(buffer, node, self.inline.formula)]

    def _stage(self, shape: Shape, store: Callable[[Coords], Store], room: int = ROW_WORK) -> Stage:
        return self._stage_over(
            shape, _inner_extents(shape, room, _VECTOR if self._symbolic_loops else 0), store
        )

    def _stage_over(self, shape: Shape, inner: Sequence[int], store: Callable[[Coords], Store]) -> Stage:
        size = volume(shape)
        rows = Dim(size.count, size.factor // prod(inner)) if isinstance(size, Dim) else size // prod(inner)
        row = self._range("row", rows)
        axes = tuple(e.variable(f"a{i}", n) for i, n in enumerate(inner))
        coords = e.unflatten(e.flatten((row.var, *axes), (rows, *inner)), shape)
        return Stage(rows, row, Loop(axes, [store(coords)]), prod(inner))

    def _range(self, name: str, extent: Extent) -> Range:
        var = e.variable(name, inf if isinstance(extent, Dim) else extent)
        return Range(var, e.number(0), self.inline.length(extent))

    def _fill(
        self, buffer: Buffer, node: Tensor, read: Callable[[Tensor, Coords], Expr] | None = None
    ) -> Stage:
        value = read or self.inline.value
        return self._store_all(node, buffer, lambda at: value(node, at), ROW_WORK)

    def _store_all(self, node: Tensor, buffer: Buffer, value: Callable[[Coords], Expr], room: int) -> Stage:
        return self._stage(node.shape, lambda at: Store(buffer, e.flatten(at, node.shape), value(at)), room)

    def _reduce(self, node: Tensor, buffer: Buffer) -> Stage:
        source = node.sources[0]
        reducer, axes = node.attr
        ranges = {axis: self._range(f"k{i}", source.shape[axis]) for i, axis in enumerate(axes)}
        terms = {axis: span.var for axis, span in ranges.items()}
        if not self._symbolic_loops and not all(is_constant(source.shape[axis]) for axis in axes[1:]):
            # Only the first range may have a run-time length there, so it stands for all.
            lengths = tuple(source.shape[axis] for axis in axes)
            ranges = {axes[0]: self._range("k0", volume(lengths))}
            terms = dict(zip(axes, e.unflatten(ranges[axes[0]].var, lengths), strict=True))
        reduction = Reduction(reducer, tuple(ranges.values()), volume(source.shape[axes[-1] + 1 :]) != 1)

        def store(at: Coords) -> Store:
            value = self.inline.value(source, tuple(terms.get(i, x) for i, x in enumerate(at)))
            return Store(buffer, e.flatten(at, node.shape), value)

        room = max(ROW_WORK // reduction.work, _SIDE_BY_SIDE if reduction.vertical else 1)
        if reduction.vertical and p.is_matmul(node):
            # Each factor serves a block of results, so a row holds many; but few rows cannot be shared out.
            size = node.size
            share = _MATMUL_ROW // reduction.work if not is_constant(size) else factor(size) // 8
            room = min(ROW_WORK, max(share, 4 * _SIDE_BY_SIDE))
        elif reduction.vertical and len(axes) > 1 and reduction.work <= WINDOW_TERMS:
            room = ROW_WORK  # Its rows are then those of the elementwise stages around it, and they can fuse.
        matrix = _matrix_extents(node) if self._symbolic_loops and p.is_matmul(node) else []
        if len(matrix) < 2 and all(map(is_constant, matrix)):
            stage = self._stage(node.shape, store, room)
        else:
            stage = self._stage_over(node.shape, matrix, store)
        stage.loop.reduction = reduction
        return stage

    def _segment_sum(self, node: Tensor, buffer: Buffer) -> Stage:
        rows, order, begins, ends = node.sources
        var = e.variable("k0")
        ranges = []

        def value(at: Coords) -> Expr:
            begin, end = (e.convert(self.inline.value(x, at[:1]), INT64) for x in (begins, ends))
            ranges.append(Range(var, begin, end))
            return self.inline.value(rows, (e.convert(self.inline.value(order, (var,)), INT64), *at[1:]))

        # A loop has one range for all its points, so it must not span several rows of the result.
        stage = self._store_all(node, buffer, value, _row_room(node))
        stage.loop.reduction = Reduction("sum", tuple(ranges), True)
        return stage

    def _concat(self, node: Tensor, buffer: Buffer) -> list[Stage]:
        stages = []
        start = 0
        for part in node.sources:

            def store(at: Coords, part: Tensor = part, start: int = start) -> Store:
                moved = [x + start if axis == node.attr else x for axis, x in enumerate(at)]
                return Store(buffer, e.flatten(moved, node.shape), self.inline.value(part, at))

            stage = self._stage(part.shape, store)
            width = exact_quotient(factor(node.size), factor(stage.rows))
            stage.width = width if width is not None and stage.store.index // width is stage.row.var else None
            stages.append(stage)
            start += factor(part.shape[node.attr])
        return stages

    def _write_rows(self, buffer: Buffer, node: Tensor) -> list[Stage]:
        stages = []
        add = node.op is Opcode.SCATTER_ADD
        for index, rows in p.scattered(node):

            def store(at: Coords, index: Tensor = index, rows: Tensor = rows) -> Store:
                row, valid = self.inline.row_of(index, at[0], node.shape[0])
                return Store(
                    buffer, e.flatten((row, *at[1:]), node.shape), self.inline.value(rows, at), valid, add
                )

            stage = self._stage(rows.shape, store, _row_room(rows))
            # A dropped index has no row of its own, and repeated ones share theirs.
            stages.append(
                replace(stage, width=None if add or stage.store.guard else stage.width, overwrites=True)
            )
        return stages

    def _put_beside(self, buffer: Buffer, node: Tensor) -> list[Stage]:
        """A put, and another for the samples that a mask picks, whose rows nothing else touches."""
        table, found, sums, index, rows, mask = node.sources

        def store(at: Coords) -> Store:
            place = e.flatten((self.inline.row_of(index, at[0], node.shape[0])[0], *at[1:]), node.shape)
            picked = e.compare(Opcode.NE, self.inline.value(mask, at[:1]), e.number(0, mask.dtype))
            return Store(buffer, place, self.inline.value(rows, at), picked)

        own = self._stage(rows.shape, store, _row_room(rows))
        return [replace(own, beside=node.attr), *self._write_rows(buffer, p.put(table, found, sums))]

    def _call(self, node: Tensor, operands: Sequence[Tensor], first: Tensor) -> Call:
        """`first` says where the first result goes."""
        results = [first, *(p.extra_result(node, i) for i in range(len(node.attr.extras)))]
        sizes = [x.size for x in (*operands, *results)]
        buffer = self.inline.buffer
        counts = {count: buffer(p.scalar(count)) for count in counts_in([*sizes, *node.attr.lengths])}
        return Call(
            node.attr, [*map(buffer, operands)], [*map(buffer, results)], [x.shape for x in operands], counts
        )


def _row_room(x: Tensor) -> int:
    """The room with which a loop stays within one position of the leading axis."""
    width = p.row_width(x)
    return min(ROW_WORK, width) if is_constant(width) else ROW_WORK


def _matrix_extents(node: Tensor) -> list[int]:
    """For a batch of matmuls, the lengths of each one's result. Its rows can share what they load."""
    a, b = (x.sources[0].shape for x in node.sources[0].sources)
    batch = [axis for axis, n in enumerate(node.shape) if n != 1 and a[axis] == b[axis]]
    extents = [factor(n) for n in node.shape[batch[-1] + 1 :] if n != 1] if batch else []
    if len(extents) == 2 and is_constant(rows := extents[0]):  # Bands of them leave work for several threads.
        extents[0] = next((n for n in _BANDS if rows % n == 0), rows)
    return extents


def _updates_allowed(program: Program) -> Tensor | None:
    """For a program that keeps error records, 1 if there is no error and else 0."""
    if program.errors is None:
        return None
    worst = p.reduce("max", program.updates[program.errors], [-1])
    return p.materialize(cast(reshape(worst, ()).eq(-inf), INT32))


def _copy(x: Tensor) -> Tensor:
    return Tensor(Opcode.CAST, (x,), x.shape, x.dtype)
