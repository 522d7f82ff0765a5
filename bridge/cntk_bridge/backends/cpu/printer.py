"""Prints a kernel as vectorised LLVM code.

A task takes its rows a tile at a time and runs each loop over the tile, so that what one loop leaves
for the next is still in the nearest cache.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from math import prod

from cntk_bridge.backends.cpu import functions
from cntk_bridge.backends.cpu.ir import Cell, Memory, Val
from cntk_bridge.backends.cpu.jit import vector_bytes, vector_registers
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.backends.emitter import Emitter
from cntk_bridge.compiler import expr as e
from cntk_bridge.compiler.expr import Expr
from cntk_bridge.compiler.extents import resolve
from cntk_bridge.compiler.kernel import IDENTITY, Kernel, Loop, Range, Reduction, Store
from cntk_bridge.compiler.tensor import COMPARISONS, FUNCTIONS, ITEM_SIZE

_TILE_BYTES = 16384
_TILE_ROWS = 256
# How many vector registers a vertical reduction may keep its results in.
_ACCUMULATORS = 8
# How far ahead gathered rows are asked for.
_PREFETCH_BYTES, _PREFETCH_ROWS = 8192, 16
_CACHE_LINE = 64
_SHORTEST_PART = 32


def print_kernel(kernel: Kernel) -> Native:
    weight = sum(loop.work * _cost(loop) for loop in kernel.loops)
    uneven = any(loop.reduction and loop.reduction.segmented for loop in kernel.loops)
    # Each task of a sum over the batch reads the whole batch, so those are few.
    streams = any(x.reduction and not x.reduction.ranges[0].fixed for x in kernel.loops)
    shares = 0 if kernel.serial or kernel.rows == 1 else 16 if uneven else 1 if streams else 2
    return Native(_Printer(kernel).f, lambda counts: (resolve(kernel.rows, counts) * weight, shares))


def _cost(loop: Loop) -> int:
    return 1 + sum(8 if node.op in FUNCTIONS else node.op == "load" for node in e.parts(loop.roots())) // 2


def _halves(width: int, most: int = 1 << 30) -> list[tuple[int, int]]:
    """A width as offsets and powers of two. LLVM carries any other vector round a loop lane by lane."""
    whole, left = divmod(width, most)
    sizes = [most] * whole + [1 << bit for bit in reversed(range(left.bit_length())) if left >> bit & 1]
    return list(zip(accumulate(sizes, initial=0), sizes, strict=False))


def _sharing_axis(loop: Loop, ranges: list[Range]) -> Range | None:
    """In a sum of scalar x vector, the innermost axis along which the vector stays the same."""
    value, reduction = loop.stores[0].value, loop.reduction
    if not reduction or reduction.reducer != "sum" or not reduction.vertical or reduction.segmented:
        return None
    vectors = [x for x in value.args if loop.axes and loop.axes[-1] in x.vars]
    if value.op != "mul" or len(vectors) != 1:
        return None
    return next((span for span in reversed(ranges[:-1]) if span.var not in vectors[0].vars), None)


def _block_height(down: Range, most: int) -> int:
    """As many rows as fit in registers, or somewhat fewer if that leaves none over."""
    length = down.end.attr if down.fixed else 0
    return min((n for n in range(most, most * 2 // 3 - 1, -1)), key=lambda n: length % n > 0)


def _shifted(store: Store, var: Expr, distance: int, add: bool) -> Store:
    moved = e.substitution({var: var + distance}, [store.index, store.value])
    return Store(store.buffer, moved(store.index), moved(store.value), add=add)


def _whole(var: Expr) -> Range:
    return Range(var, e.number(0), e.number(var.extent))


def _gathered_row(load: Expr, var: Expr, bound: Container[Expr]) -> tuple[Expr, int] | None:
    """Where the row starts and its bytes, if the loops within `var` walk a row that loaded data picks."""
    steps, offset = e.terms(load.args[0])
    inner = [x for x in steps if x.op == "var" and x is not var and x not in bound]
    start = e.affine([(x, n) for x, n in steps.items() if x not in inner], offset)
    if not inner or not all(x is var or x in bound for x in start.vars):
        return None
    size = (e.affine((x, steps[x]) for x in inner).high + 1) * ITEM_SIZE[load.dtype]
    picked = any(x.op == "load" and var in x.vars for x in e.parts([start]))
    return (start, int(min(size, _PREFETCH_BYTES))) if picked and size >= _CACHE_LINE else None


class _Printer(Emitter[Val]):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.f = f = Task(kernel.buffers)
        self.memory = dict(f.memory)
        # The variable that runs across the lanes of a vector: itself, its first value, the lane count.
        self.vector: tuple[Expr, Val, int] | None = None
        row_bytes = sum(width * ITEM_SIZE[x.dtype] for x, width in kernel.private.items())
        tile = min(_TILE_ROWS, max(_TILE_BYTES // max(row_bytes, 1), 1))
        tile -= tile % 16 if tile > 16 else 0
        narrow = all(loop.work < 16 for loop in kernel.loops)
        first, self.last = f.share(self.value(kernel.row.end), 16 if narrow else 1)
        with f.loop(first, self.last, tile) as begin:
            self.tile = begin, (begin + tile).min(self.last)
            used = 0
            for buffer, width in kernel.private.items():
                start = Memory(f.scratch, "int32").at(used // 4)
                self.memory[buffer] = Memory(start, buffer.dtype).offset(begin * -width)
                used += -(-tile * width * ITEM_SIZE[buffer.dtype] // 64) * 64
            for loop in kernel.loops:
                with self.scope({}):
                    self._print(loop)

    def _print(self, loop: Loop) -> None:
        self.roots = list(loop.roots())
        wide = any(node.dtype == "float64" and node.vars for node in e.parts(self.roots))
        self.lanes = vector_bytes() // (8 if wide else 4)
        ranges = [self.kernel.row] * (self.kernel.rows != 1) + [_whole(axis) for axis in loop.axes]
        if loop.reduction and (shared := _sharing_axis(loop, ranges)):
            self._product(ranges, shared, loop.reduction, loop.stores[0])
        elif loop.reduction and loop.reduction.vertical and loop.axes:
            self._vertical(ranges, loop.reduction, loop.stores[0])
        elif loop.reduction:
            with self._nest(ranges):
                self._store(loop.stores[0], self._horizontal(loop.reduction, loop.stores[0].value))
        elif not ranges or (self.kernel.serial and not loop.axes):
            with self._nest(ranges):
                self._stores(loop)
        else:
            with self._nest(ranges[:-1]):
                self._across(ranges[-1], 2 * self.lanes, lambda: self._stores(loop))

    def _bounds(self, span: Range) -> tuple[Val, Val]:
        return self.tile if span is self.kernel.row else (self.value(span.begin), self.value(span.end))

    @contextmanager
    def _nest(self, ranges: Sequence[Range]) -> Iterator[None]:
        """Scalar loops, outermost first."""
        with ExitStack() as stack:
            for span in ranges:
                self.hoist(self.roots)
                position = stack.enter_context(self.f.loop(*self._bounds(span)))
                self._prefetch(span, position)
                stack.enter_context(self.scope({span.var: position}))
            yield

    def _prefetch(self, span: Range, position: Val) -> None:
        """Ask early for gathered rows, whose addresses the processor cannot guess."""
        rows = {}
        for load in e.parts(self.roots):
            if load.op == "load" and (found := _gathered_row(load, span.var, self.known)):
                rows[load.attr, found[0]] = found[1]
        if not rows or (span is not self.kernel.row and not span.end.vars):
            return
        if span is not self.kernel.row:  # segments lie end to end, up to that of the task's last row
            outer, self.known = self.known, ChainMap({self.kernel.row.var: self.last - 1})
            end, self.known = self.value(span.end), outer
        else:  # indices that this kernel computes exist only up to the end of the tile
            written = {store.buffer for loop in self.kernel.loops for store in loop.stores}
            own = any(x.op == "load" and x.attr in written for x in e.parts(start for _, start in rows))
            end = self.tile[1] if own else self.last
        distance = min(max(_PREFETCH_BYTES // sum(rows.values()), 1), _PREFETCH_ROWS)
        settings = [self.f.const(n, "int32") for n in (0, 2, 1)]  # read, into the second-level cache, data
        with self.scope({span.var: (position + distance).min(end - 1)}):
            for (buffer, start), size in rows.items():
                words = Memory(self.memory[buffer].at(self.value(start)), "int32")
                for offset in sorted({*range(0, size, _CACHE_LINE), size - 4}):
                    self.f.call("llvm.prefetch.p0", [words.at(offset // 4), *settings])

    @contextmanager
    def _lanes(self, var: Expr, first: Val, lanes: int) -> Iterator[None]:
        self.vector = var, first, lanes
        with self.scope({var: first if lanes == 1 else first + self.f.vector(range(lanes), "int64")}):
            yield
        self.vector = None

    def _across(self, span: Range, lanes: int, body: Callable[[], None], halving: bool = False) -> None:
        """Run the body over a range, `lanes` at a time and then on what is left."""
        for first, width in self._pieces(span, lanes):
            for offset, size in _halves(width) if halving else [(0, width)]:
                with self._lanes(span.var, first + offset, size):
                    body()

    def _pieces(self, span: Range, lanes: int) -> Iterator[tuple[Val, int]]:
        """The first position and the width of each piece; what the caller prints is put in a loop."""
        self.hoist(self.roots)
        begin, end = self._bounds(span)
        if span.fixed and span is not self.kernel.row:
            whole, left = divmod(span.end.attr, lanes)
            if whole == 1:
                yield begin, lanes
            elif whole:
                with self.f.loop(0, whole * lanes, lanes) as position:
                    yield position, lanes
            if left:
                yield self.f.const(whole * lanes, "int64"), left
        else:
            middle = end - (end - begin) % lanes
            for start, stop, step in ((begin, middle, lanes), (middle, end, 1)):
                with self.f.loop(start, stop, step) as position:
                    yield position, step

    def _stores(self, loop: Loop) -> None:
        for store in loop.stores:
            value = self.value(store.value)
            if store.buffer not in self.kernel.unstored:
                self._store(store, value)
            self.forward(store, value)

    def _store(self, store: Store, value: Val) -> None:
        index, lanes = self._address(store.index)
        memory, mask = self.memory[store.buffer], self.value(store.guard) if store.guard else None
        value = value.to(store.buffer.dtype).widen(lanes)
        memory.store(index, memory.load(index, lanes) + value if store.add else value, mask)

    def _address(self, index: Expr) -> tuple[Val, int]:
        """The first of consecutive positions, or else all of them, and how many there are."""
        if not self.vector or self.vector[0] not in index.vars:
            return self.value(index), 1
        var, first, lanes = self.vector
        if e.stride(index, var) == 1:
            return self.value(index + var * -1) + first, lanes
        return self.value(index), lanes

    def _horizontal(self, reduction: Reduction, value: Expr) -> Val:
        """Each lane gathers its own total along the last range; the lanes are combined at the end."""
        dtype, totals = reduction.accumulator(value.dtype), dict[int, Cell]()
        last = reduction.ranges[-1]
        lanes = self.lanes * (4 if not last.fixed or last.end.attr >= 8 * self.lanes else 1)
        left = [size for _, size in _halves(last.end.attr % lanes)] if last.fixed else [1]
        for size in [lanes] * (not last.fixed or last.end.attr >= lanes) + left:
            totals[size] = self.f.cell(self.f.const(IDENTITY[reduction.reducer], dtype, size))

        def body() -> None:
            total = totals[self.vector[2] if self.vector else 1]
            total.set(_combine(reduction, total.get(), self.value(value).to(dtype)))

        with self._nest(reduction.ranges[:-1]):
            self._across(last, lanes, body, halving=True)
        return _fold(reduction, [total.get() for total in totals.values()])

    def _vertical(self, ranges: list[Range], reduction: Reduction, store: Store) -> None:
        """Neighbouring results are reduced together: in registers if they fit, else where they belong."""
        across, dtype = ranges[-1], reduction.accumulator(store.value.dtype)
        identity = IDENTITY[reduction.reducer]
        with self._nest(ranges[:-1]):
            if across.var.extent > _ACCUMULATORS * self.lanes and reduction.segmented:
                self._across(
                    across, 2 * self.lanes, lambda: self._store(store, self.f.const(identity, dtype))
                )
                with self._nest(reduction.ranges):
                    adding = replace(store, add=True)
                    self._across(across, 2 * self.lanes, lambda: self._store(adding, self.value(store.value)))
                return
            for first, width in self._pieces(across, _ACCUMULATORS * self.lanes):
                totals = {
                    (first + offset, size): self.f.cell(self.f.const(identity, dtype, size))
                    for offset, size in _halves(width)
                }
                with self._nest(reduction.ranges):
                    self.hoist(self.roots)
                    for piece, total in totals.items():
                        with self._lanes(across.var, *piece):
                            total.set(_combine(reduction, total.get(), self.value(store.value).to(dtype)))
                for piece, total in totals.items():
                    with self._lanes(across.var, *piece):
                        self._store(store, total.get())

    def _product(self, ranges: list[Range], down: Range, reduction: Reduction, store: Store) -> None:
        """A sum of products, a block of registers at a time: each vector loaded serves several rows."""
        across, spans = ranges[-1], list(reduction.ranges)
        width = min(across.var.extent, 2 * self.lanes)
        height = _block_height(down, (vector_registers() - 4) // len(_halves(width, self.lanes)))
        # A sum over the batch is taken in parts, each over data that fits the cache, and added up in memory.
        outer: list[Range] = []
        if not spans[0].fixed and len(spans) > 1:
            outer.append(spans.pop(0))
            while len(spans) > 1 and prod(span.var.extent for span in spans[1:]) >= _SHORTEST_PART:
                outer.append(spans.pop(0))
            with self._nest(ranges[:-1]):
                self._across(across, width, lambda: self._store(store, self.f.const(0, store.buffer.dtype)))
        with self._nest(outer + [span for span in ranges[:-1] if span is not down]):
            for first, lanes in self._pieces(across, width):
                pieces = [(first + offset, size) for offset, size in _halves(lanes, self.lanes)]
                for top, rows in self._pieces(down, height):
                    with self.scope({down.var: top}):
                        stores = [_shifted(store, down.var, i, bool(outer)) for i in range(rows)]
                        self._block(stores, across.var, pieces, spans)

    def _block(
        self, stores: list[Store], var: Expr, pieces: list[tuple[Val, int]], spans: list[Range]
    ) -> None:
        totals = {
            (piece, store): self.f.cell(self.f.const(0, store.buffer.dtype, piece[1]))
            for piece in pieces
            for store in stores
        }
        roots, self.roots = self.roots, [store.value for store in stores]
        with self._nest(spans):
            factors = []
            for piece in pieces:
                with self._lanes(var, *piece):
                    factors.append(self.value(next(x for x in stores[0].value.args if var in x.vars)))
            for store in stores:
                scalar = self.value(next(x for x in store.value.args if var not in x.vars))
                for piece, vector in zip(pieces, factors, strict=True):
                    totals[piece, store].set(totals[piece, store].get() + scalar * vector)
        self.roots = roots
        for (piece, store), total in totals.items():
            with self._lanes(var, *piece):
                self._store(store, total.get())

    def emit(self, node: Expr) -> Val:
        f, op = self.f, node.op
        if op == "const":
            return f.const(node.attr, node.dtype)
        if op == "load":
            index, lanes = self._address(node.args[0])
            mask = self.value(node.args[1]) if len(node.args) > 1 else None
            if mask and mask.lanes > lanes:
                index, lanes = index.widen(mask.lanes), mask.lanes
            return self.memory[node.attr].load(index, lanes, mask)
        if op == "affine":
            scaled = (x if step == 1 else x * step for x, step in self.summands(node))
            return f.binary("add", reduce(Val.__add__, scaled), node.attr[1])
        args = [self.value(x) for x in node.args]
        if op in ("floordiv", "mod"):
            return f.binary("div" if op == "floordiv" else op, args[0], node.attr)
        if op == "cast":
            return args[0].to(node.dtype)
        if op == "where":
            return f.select(*args)
        if op == "neg":
            return args[0] * -1
        if op in FUNCTIONS:
            return functions.evaluate(op, *args)
        return f.compare(op, *args) if op in COMPARISONS else f.binary(op, *args)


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
