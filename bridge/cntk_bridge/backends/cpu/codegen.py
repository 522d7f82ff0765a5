"""Generates a kernel as LLVM code with explicit SIMD vectors.

A task takes its rows a tile at a time and runs each loop over the tile, so that what one loop leaves
for the next is still in cache.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from math import prod
from typing import NamedTuple

from cntk_bridge.backends.cpu.loop_nests import Cut, LoopNests, cover, halves
from cntk_bridge.backends.cpu.microkernel import Microkernel
from cntk_bridge.backends.cpu.summation import in_runs
from cntk_bridge.backends.cpu.task import Cost, Task
from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT64, INT32
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import ceil_div, resolve
from cntk_bridge.compiler.ir.kernel import IDENTITY, RUN_TERMS, Buffer, Kernel, Loop, Range, Reduction, Store
from cntk_bridge.compiler.ir.opcodes import FUNCTIONS, Opcode
from cntk_bridge.compiler.ir.symbolic import nominal
from cntk_bridge.jit.llvm import Cell, Memory, Number, Val
from cntk_bridge.jit.loader import accumulators, vector_bytes

_TILE_ROWS = 256
# A tile's private data fits the first-level cache; but a matmul across rows gains more from many rows.
_TILE_BYTES, _MATMUL_TILE_BYTES = 1 << 14, 1 << 17
# A matmul across rows takes this many at a time.
_BLOCK_ROWS = 4
_SHORTEST_PART = 32
# A matmul's terms cost so little that its runs must be longer, as those of BLAS are.
_MATMUL_RUN = 512
# An element of a simple loop costs so many of a matmul's multiply-adds.
_SIMPLE = 4
# A block's rows and vectors where its axis has a symbolic extent. Larger ones would leave more over.
_FREE_ROWS, _FREE_VECTORS = 6, 4


def generate_kernel(kernel: Kernel) -> Task:
    writer = _LlvmKernelWriter(kernel, kernel.buffers)
    f = writer.f
    unit, rows, starts = tiling(kernel)
    first, writer.last = f.share(writer.value(kernel.row.end), unit)
    with f.loop(first, writer.last, rows) as begin:
        writer.write_tile(begin, (begin + rows).min(writer.last), starts)
    return f


def generate_tile(kernel: Kernel, buffers: Sequence[Buffer], starts: Mapping[Buffer, Expr]) -> Task:
    """Code for one tile. It is given the tile's first row and its end in place of a task and their number."""
    writer = _LlvmKernelWriter(kernel, buffers)
    writer.last = writer.f.tasks
    writer.write_tile(writer.f.task, writer.last, {x: writer.value(at) for x, at in starts.items()})
    return writer.f


def kernel_cost(kernel: Kernel) -> Cost:
    weight = sum(_terms(loop) * _cost(loop, kernel) for loop in kernel.loops)
    uneven = any(loop.reduction and loop.reduction.segmented for loop in kernel.loops)
    # Each task of a sum over the batch reads the whole batch, so those are few.
    # So are those of a matmul across rows, which each read all the weights.
    streams = any(
        x.reduction and (x.reduction.ranges[0].counts_samples or _sharing_axis(x, kernel) is kernel.row)
        for x in kernel.loops
    )
    if kernel.serial or kernel.rows == 1:
        shares = 0
    elif uneven:
        shares = 16
    else:
        shares = 1 if streams else 2
    return lambda counts: (resolve(kernel.rows, counts) * (resolve(weight, counts) // _SIMPLE), shares)


def _terms(loop: Loop) -> int:
    return loop.size * (loop.reduction.terms if loop.reduction else 1)


def _cost(loop: Loop, kernel: Kernel) -> int:
    """That of one term, in multiply-adds of a matmul."""
    if _sharing_axis(loop, kernel):
        return 1
    steps = sum(8 if node.op in FUNCTIONS else node.op is Opcode.LOAD for node in loop.parts)
    return _SIMPLE * (1 + steps // 2)


def _ranges(loop: Loop, kernel: Kernel) -> list[Range]:
    return loop.ranges if kernel.rows == 1 else [kernel.row, *loop.ranges]


def _sharing_axis(loop: Loop, kernel: Kernel) -> Range | None:
    """In a sum of scalar x vector, the innermost axis along which the vector stays the same."""
    value, reduction = loop.stores[0].value, loop.reduction
    if not reduction or reduction.reducer != "sum" or not reduction.vertical or reduction.segmented:
        return None
    vectors = [x for x in value.args if loop.axes and loop.axes[-1] in x.vars]
    if value.op is not Opcode.MUL or len(vectors) != 1:
        return None
    return next(
        (span for span in reversed(_ranges(loop, kernel)[:-1]) if span.var not in vectors[0].vars), None
    )


def _shifted(store: Store, var: Expr, distance: int, add: bool) -> Store:
    moved = e.substitution({var: var + distance}, [store.index, store.value])
    return Store(store.buffer, moved(store.index), moved(store.value), add=add)


class Tiling(NamedTuple):
    """How a kernel's rows are taken."""

    unit: int  # each task begins at a multiple of this
    rows: int  # of one tile
    starts: dict[Buffer, int]  # where each private buffer lies in the scratch memory, in words


def tiling(kernel: Kernel) -> Tiling:
    blocked = any(_sharing_axis(loop, kernel) is kernel.row for loop in kernel.loops)
    # Tasks take whole microkernel blocks, or whole SIMD vectors where those run across rows.
    short_rows = all(loop.work < 16 for loop in kernel.loops)
    unit = _BLOCK_ROWS if blocked else 16 if short_rows else 1
    row_bytes = [width * x.dtype.itemsize for x, width in kernel.private.items()]
    rows = min(_TILE_ROWS, (_MATMUL_TILE_BYTES if blocked else _TILE_BYTES) // max(sum(row_bytes), 1))
    rows -= rows % (16 if rows > 16 else unit if rows > unit else 1)
    starts = accumulate((ceil_div(rows * n, 64) * 16 for n in row_bytes), initial=0)
    return Tiling(unit, rows, dict(zip(kernel.private, starts, strict=False)))


class _LlvmKernelWriter(LoopNests):
    def write_tile(self, begin: Val, end: Val, starts: Mapping[Buffer, Number]) -> None:
        kernel = self.kernel
        self.tile = begin, end
        for buffer, width in kernel.private.items():
            start = Memory(self.f.scratch, INT32).at(starts[buffer])
            step = self.value(kernel.widths[buffer]) if kernel.widths else width
            self.memory[buffer] = Memory(start, buffer.dtype).offset(begin * step * -1)
        for loop in kernel.loops:
            with self.scope({}):
                self._print(loop)

    def _print(self, loop: Loop) -> None:
        self.roots = list(loop.roots())
        wide = any(node.dtype == FLOAT64 and node.vars for node in loop.parts)
        self.lanes = vector_bytes() // (8 if wide else 4)
        ranges = _ranges(loop, self.kernel)
        if loop.reduction and (shared := _sharing_axis(loop, self.kernel)):
            self._matmul(ranges, shared, loop.reduction, loop.stores[0])
        elif loop.reduction and loop.reduction.vertical and loop.axes:
            self._vertical(ranges, loop.reduction, loop.stores[0])
        elif loop.reduction:
            with self._nest(ranges):
                self._store(loop.stores[0], self._horizontal(loop.reduction, loop.stores[0].value))
        elif not ranges or (self.kernel.serial and not loop.axes):
            with self._nest(ranges):
                self._stores(loop)
        else:
            with self._nest(ranges[:-1]), self._unless_idle(loop, ranges[-1].var):
                self._across(ranges[-1], 2 * self.lanes, lambda: self._stores(loop), self._cut(loop))

    def _cut(self, loop: Loop) -> Cut | None:
        """Vectors of odd widths are slow, above all with masks. Most loops can repeat elements instead."""
        read = {load.attr for load in loop.loads() if load.attr.kind == "array"}
        if loop.axes and not any(store.add or store.buffer in read for store in loop.stores):
            return partial(cover, lanes=self.lanes, extent=loop.axes[-1].extent)
        return halves if any(len(load.args) > 1 for load in loop.loads()) else None

    @contextmanager
    def _unless_idle(self, loop: Loop, var: Expr) -> Iterator[None]:
        """Skip the innermost loop where one guard rules out all that it stores."""
        guard, *others = {x.guard for x in loop.stores if x.buffer not in self.kernel.unstored} or {None}
        if others or guard is None or var in guard.vars:
            yield
        else:
            with self.f.when(self.value(guard)), self.scope({guard: self.f.const(1, BOOL)}):
                yield

    def _stores(self, loop: Loop) -> None:
        for store in loop.stores:
            value = self.value(store.value)
            if store.buffer not in self.kernel.unstored:
                self._store(store, value)
            self.forward(store, value)

    def _horizontal(self, reduction: Reduction, value: Expr) -> Val:
        """Each lane gathers its own total along the last range; the lanes are combined at the end."""
        dtype = value.dtype
        totals = dict[int, Cell]()
        last = reduction.ranges[-1]
        lanes = self.lanes * (4 if not last.fixed or last.end.attr >= 8 * self.lanes else 1)
        left = [size for _, size in halves(last.end.attr % lanes)] if last.fixed else [1]
        left = [self.lanes] if last.var.symbolic else left
        has_whole_vectors = not last.fixed or last.end.attr >= lanes
        for size in [lanes, *left] if has_whole_vectors else left:
            totals[size] = self.f.cell(self.f.const(IDENTITY[reduction.reducer], dtype, size))

        long = reduction.needs_runs(dtype, max(totals))
        with in_runs(self.f, totals.values(), RUN_TERMS, long) as count, self._nest(reduction.ranges[:-1]):

            def body() -> None:
                total = totals[self.vector[2] if self.vector else 1]
                combined = _combine(reduction, total.get(), self.value(value))
                total.set(self.f.select(self.inside, combined, total.get()) if self.inside else combined)
                count()

            self._across(last, lanes, body, halves)
        return _fold(reduction, [total.get() for total in totals.values()])

    def _vertical(
        self, ranges: list[Range], reduction: Reduction, store: Store, run: int = RUN_TERMS
    ) -> None:
        """Neighbouring results are reduced together, as many at a time as fit in registers."""
        across = ranges[-1]
        dtype = store.value.dtype
        identity = IDENTITY[reduction.reducer]
        with self._nest(ranges[:-1]):
            most = (_FREE_VECTORS if across.var.symbolic else accumulators()) * self.lanes
            for first, width, vectors, _ in self._strips(across, most, 1 << 30, may_overlap=True):
                totals = {piece: self.f.cell(self.f.const(identity, dtype, piece[1])) for piece in vectors}
                with (
                    in_runs(self.f, totals.values(), run, reduction.needs_runs(dtype, run=run)) as count,
                    self._nest(reduction.ranges, (first, width)),
                ):
                    self.hoist(self.roots)
                    for piece, total in totals.items():
                        with self._lanes(across.var, *piece):
                            total.set(_combine(reduction, total.get(), self.value(store.value)))
                    count()
                for piece, total in totals.items():
                    with self._lanes(across.var, *piece):
                        self._store(store, total.get())

    def _matmul(self, ranges: list[Range], down: Range, reduction: Reduction, store: Store) -> None:
        """A sum of products, a block of registers at a time: each vector loaded serves several rows."""
        if down is not self.kernel.row:
            width = self._width(ranges[-1], 2)
            most = accumulators() // len(cover(width, self.lanes, width, self.lanes))
            # Somewhat fewer rows than fit are better if that leaves none over.
            if down.fixed:
                height = min(range(most, most * 2 // 3 - 1, -1), key=lambda n: down.var.extent % n > 0)
            else:
                height = min(most, _FREE_ROWS)
            self._blocks(ranges, down, reduction, store, height, width)
            return
        begin, end = self.tile
        middle = end - (end - begin) % _BLOCK_ROWS
        self.tile = begin, middle
        vectors = accumulators() // _BLOCK_ROWS
        if not ranges[-1].fixed:
            vectors = min(vectors, _FREE_VECTORS)
        elif ceil_div(ranges[-1].var.extent, self.lanes) % vectors == 1:
            vectors -= 1  # A last block of a single vector would leave the multipliers idle.
        self._blocks(ranges, down, reduction, store, _BLOCK_ROWS, vectors * self.lanes)
        self.tile = middle, end
        self._vertical(ranges, reduction, store, _MATMUL_RUN)
        self.tile = begin, end

    def _width(self, across: Range, vectors: int) -> int:
        return min(across.var.extent, vectors * self.lanes) if across.fixed else vectors * self.lanes

    def _blocks(
        self, ranges: list[Range], down: Range, reduction: Reduction, store: Store, height: int, width: int
    ) -> None:
        across = ranges[-1]
        spans = list(reduction.ranges)
        # A sum over the batch is taken in parts, each over data that fits the cache, and added up in memory.
        outer: list[Range] = []
        if spans[0].counts_samples and len(spans) > 1:
            outer.append(spans.pop(0))
            while len(spans) > 1 and nominal(prod(span.var.extent for span in spans[1:])) >= _SHORTEST_PART:
                outer.append(spans.pop(0))
            with self._nest(ranges[:-1]):
                self._across(across, width, lambda: self._store(store, self.f.const(0, store.buffer.dtype)))
        with self._nest(outer + [span for span in ranges[:-1] if span.var is not down.var]):
            for _, _, pieces, repeated in self._strips(across, width, self.lanes, may_overlap=not outer):
                for top, rows in self._pieces(down, height, whole=down is self.kernel.row):
                    with self.scope({down.var: top}):
                        stores = [_shifted(store, down.var, i, bool(outer)) for i in range(rows)]
                        self._block(stores, across.var, pieces, spans, repeated)

    def _block(
        self, stores: list[Store], var: Expr, pieces: list[tuple[Val, int]], spans: list[Range], repeated: int
    ) -> None:
        """`repeated` lanes of the last piece are those of the one before."""
        dtype = stores[0].value.dtype
        long = Reduction("sum", tuple(spans), True).needs_runs(dtype, run=_MATMUL_RUN)
        block = Microkernel(self.f, dtype, len(stores), [lanes for _, lanes in pieces])
        roots = self.roots
        self.roots = [store.value for store in stores]
        with in_runs(self.f, block.cells, _MATMUL_RUN, long) as count, self._nest(spans):
            vectors = []
            for piece in pieces:
                with self._lanes(var, *piece):
                    vectors.append(self.value(next(x for x in stores[0].value.args if var in x.vars)))
            scalars = (next(x for x in store.value.args if var not in x.vars) for store in stores)
            block.add_outer_product(map(self.value, scalars), vectors)
            count()
        self.roots = roots
        for store, row in zip(stores, block.results(), strict=True):
            for piece, value in zip(pieces, row, strict=True):
                if store.add and repeated and piece is pieces[-1]:
                    value = self.f.select(self.f.vector(range(piece[1]), INT32) < repeated, 0, value)
                with self._lanes(var, *piece):
                    self._store(store, value)


def _combine(reduction: Reduction, total: Val, value: Val) -> Val:
    if reduction.reducer in ("sum", "prod"):
        return total + value if reduction.reducer == "sum" else total * value
    return total.max(value) if reduction.reducer == "max" else total.min(value)


def _fold(reduction: Reduction, vectors: list[Val]) -> Val:
    """Combine all lanes of vectors whose widths are powers of two, widest first."""
    total = vectors.pop(0)
    while vectors or total.lanes > 1:
        if vectors and vectors[0].lanes == total.lanes:
            total = _combine(reduction, total, vectors.pop(0))
        else:
            half = total.lanes // 2
            total = _combine(reduction, total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
    return total
