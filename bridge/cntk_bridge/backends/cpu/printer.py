"""Prints a kernel as vectorised LLVM code.

A task takes its rows a tile at a time and runs each loop over the tile, so that what one loop leaves
for the next is still in the nearest cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce

from cntk_bridge.backends.cpu import functions
from cntk_bridge.backends.cpu.ir import Cell, Memory, Val
from cntk_bridge.backends.cpu.jit import vector_bytes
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


def print_kernel(kernel: Kernel) -> Native:
    weight = sum(loop.work * _cost(loop) for loop in kernel.loops)
    uneven = any(loop.reduction and loop.reduction.segmented for loop in kernel.loops)
    shares = 0 if kernel.serial or kernel.rows == 1 else 16 if uneven else 2
    return Native(_Printer(kernel).f, lambda counts: (resolve(kernel.rows, counts) * weight, shares))


def _cost(loop: Loop) -> int:
    return 1 + sum(8 if node.op in FUNCTIONS else node.op == "load" for node in e.parts(loop.roots())) // 2


def _whole(var: Expr) -> Range:
    return Range(var, e.number(0), e.number(var.extent))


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
        first, last = f.share(self.value(kernel.row.end), 16 if narrow else 1)
        with f.loop(first, last, tile) as begin:
            self.tile = begin, (begin + tile).min(last)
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
        if loop.reduction and loop.reduction.vertical and loop.axes:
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
                stack.enter_context(self.scope({span.var: position}))
            yield

    @contextmanager
    def _lanes(self, var: Expr, first: Val, lanes: int) -> Iterator[None]:
        self.vector = var, first, lanes
        with self.scope({var: first if lanes == 1 else first + self.f.vector(range(lanes), "int64")}):
            yield
        self.vector = None

    def _across(self, span: Range, lanes: int, body: Callable[[], None]) -> None:
        """Run the body over a range, `lanes` at a time and then on what is left."""
        self.hoist(self.roots)
        begin, end = self._bounds(span)
        if span.fixed and span is not self.kernel.row:
            left = span.end.attr % lanes
            middle = self.f.const(span.end.attr - left, "int64")
            pieces = [(begin, middle, lanes)] * (span.end.attr >= lanes) + [(middle, end, left)] * (left > 0)
        else:
            middle = end - (end - begin) % lanes
            pieces = [(begin, middle, lanes), (middle, end, 1)]
        for start, stop, step in pieces:
            with self.f.loop(start, stop, step) as position, self._lanes(span.var, position, step):
                body()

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
        sizes = (min(lanes, last.end.attr), last.end.attr % lanes) if last.fixed else (lanes, 1)
        for size in filter(None, sizes):
            totals[size] = self.f.cell(self.f.const(IDENTITY[reduction.reducer], dtype, size))

        def body() -> None:
            total = totals[self.vector[2] if self.vector else 1]
            total.set(_combine(reduction, total.get(), self.value(value).to(dtype)))

        with self._nest(reduction.ranges[:-1]):
            self._across(last, lanes, body)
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

            def body() -> None:
                assert self.vector
                total = self.f.cell(self.f.const(identity, dtype, self.vector[2]))
                with self._nest(reduction.ranges):
                    total.set(_combine(reduction, total.get(), self.value(store.value).to(dtype)))
                self._store(store, total.get())

            self._across(across, _ACCUMULATORS * self.lanes, body)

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
        args = [self.value(x) for x in node.args]
        if op == "affine":
            scaled = (x * step for x, step in zip(args, node.attr[0], strict=True))
            return reduce(Val.__add__, scaled) + int(node.attr[1])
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
    """Combine all lanes of the vectors, halving the longest each time."""
    pieces: dict[int, Val] = {}
    while vectors:
        x = vectors.pop()
        size = 1 << (x.lanes.bit_length() - 1)
        if size != x.lanes:
            vectors += [x.shuffle(range(size)), x.shuffle(range(size, x.lanes))]
        else:
            pieces[size] = _combine(reduction, pieces[size], x) if size in pieces else x
        if not vectors and (size := max(pieces)) > 1:
            x = pieces.pop(size)
            vectors += [x.shuffle(range(size // 2)), x.shuffle(range(size // 2, size))]
    return pieces[1]
