"""Loop nests and expressions of one kernel, in scalars and in SIMD vectors."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import accumulate
from math import inf
from typing import NamedTuple

from cntk_bridge.backends.cpu.task import Task
from cntk_bridge.backends.emitter import Emitter
from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import INT32, INT64
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.kernel import Buffer, Kernel, Range, Store
from cntk_bridge.compiler.ir.opcodes import COMPARISONS, FUNCTIONS, Opcode
from cntk_bridge.jit import math_functions
from cntk_bridge.jit.llvm import Memory, Val

# How far ahead gathered rows are asked for.
_PREFETCH_BYTES, _PREFETCH_ROWS = 8192, 16
_CACHE_LINE = 64
_FREE_ROW_BYTES = 256  # what is asked for of a row of symbolic length

Cut = Callable[[int], list[tuple[int, int]]]  # from a width to offsets and sizes


class Strip(NamedTuple):
    """Neighbouring results that are reduced together."""

    first: Val
    width: int
    vectors: list[tuple[Val, int]]  # each one's start and lanes
    repeated: int  # the lanes of the last that are those of the one before, if they are added to memory


def halves(width: int, most: int = 1 << 30) -> list[tuple[int, int]]:
    """A width as offsets and powers of two. LLVM carries any other vector round a loop lane by lane."""
    whole, left = divmod(width, most)
    sizes = [most] * whole + [1 << bit for bit in reversed(range(left.bit_length())) if left >> bit & 1]
    return list(zip(accumulate(sizes, initial=0), sizes, strict=False))


def cover(width: int, lanes: int, extent: int, most: int = 1 << 30) -> list[tuple[int, int]]:
    """As `halves`, for the end of a row of that extent. What whole vectors leave takes one, reaching back."""
    left = width % lanes
    size = 1 << (left - 1).bit_length()
    if not left:
        return halves(width, most)
    if size > extent:
        return cover(width, size // 2, extent)
    return [*halves(width - left, most), (width - size, size)]


def _gathered_row(load: Expr, var: Expr, bound: Container[Expr]) -> tuple[Expr, int] | None:
    """Where the row starts and its bytes, if the loops within `var` walk a row that loaded data picks."""
    steps, offset = e.terms(load.args[0])
    inner = [x for x in steps if x.op is Opcode.VAR and x is not var and x not in bound]
    start = e.affine([(x, n) for x, n in steps.items() if x not in inner], offset)
    if not inner or not all(x is var or x in bound for x in start.vars):
        return None
    size = (e.affine((x, steps[x]) for x in inner).high + 1) * load.dtype.itemsize
    size = size if size < inf else _FREE_ROW_BYTES
    picked = any(x.op is Opcode.LOAD and var in x.vars for x in e.parts([start]))
    return (start, int(min(size, _PREFETCH_BYTES))) if picked and size >= _CACHE_LINE else None


class LoopNests(Emitter[Val]):
    last: Val  # where the task's rows end
    tile: tuple[Val, Val]  # the rows that loops run over now
    lanes: int  # of a whole vector in the present loop
    roots: list[Expr]  # what the innermost loop will need

    def __init__(self, kernel: Kernel, buffers: Sequence[Buffer]) -> None:
        super().__init__()
        self.kernel = kernel
        self.f = Task(buffers)
        self.memory = dict(self.f.memory)
        # The variable that runs across the lanes of a vector: itself, its first value, the lane count.
        self.vector: tuple[Expr, Val, int] | None = None
        # In the last vector of a range of symbolic length, the lanes that lie within it.
        self.inside: Val | None = None

    def _bounds(self, span: Range) -> tuple[Val, Val]:
        return self.tile if span is self.kernel.row else (self.value(span.begin), self.value(span.end))

    @contextmanager
    def _nest(self, ranges: Sequence[Range], piece: tuple[Val, int] | None = None) -> Iterator[None]:
        """Scalar loops, outermost first. `piece` is the first and the count of the columns that they read."""
        with ExitStack() as stack:
            for span in ranges:
                self.hoist(self.roots)
                position = stack.enter_context(self.f.loop(*self._bounds(span)))
                self._prefetch(span, position, piece)
                stack.enter_context(self.scope({span.var: position}))
            yield

    def _prefetch(self, span: Range, position: Val, piece: tuple[Val, int] | None) -> None:
        """Ask early for gathered rows, whose addresses the processor cannot guess."""
        rows = {}
        for load in e.parts(self.roots):
            if load.op is Opcode.LOAD and (found := _gathered_row(load, span.var, self.known)):
                rows[load.attr, found[0]] = found[1]
        if not rows or (span is not self.kernel.row and not span.end.vars):
            return
        if span is not self.kernel.row:  # segments lie end to end, up to that of the task's last row
            outer = self.known
            self.known = ChainMap({self.kernel.row.var: self.last - 1})
            end = self.value(span.end)
            self.known = outer
        else:  # indices that this kernel computes exist only up to the end of the tile
            written = {store.buffer for loop in self.kernel.loops for store in loop.stores}
            own = any(x.op is Opcode.LOAD and x.attr in written for x in e.parts(start for _, start in rows))
            end = self.tile[1] if own else self.last
        distance = min(max(_PREFETCH_BYTES // sum(rows.values()), 1), _PREFETCH_ROWS)
        with self.scope({span.var: (position + distance).min(end - 1)}):
            for (buffer, start), size in rows.items():
                row = self.memory[buffer].offset(self.value(start))
                if piece:
                    row = row.offset(piece[0])
                    size = piece[1] * buffer.dtype.itemsize
                words = Memory(row.pointer, INT32)
                for offset in sorted({*range(0, size, _CACHE_LINE), size - 4}):
                    words.prefetch(offset // 4, level=2)

    @contextmanager
    def _lanes(self, var: Expr, first: Val, lanes: int) -> Iterator[None]:
        self.vector = var, first, lanes
        with self.scope({var: first if lanes == 1 else first + self.f.vector(range(lanes), INT64)}):
            yield
        self.vector = None

    def _across(self, span: Range, lanes: int, body: Callable[[], None], cut: Cut | None = None) -> None:
        """Run the body over a range, `lanes` at a time and then on what is left, which `cut` may divide."""
        for first, width in self._vectors(span, lanes):
            for offset, size in cut(width) if cut else [(0, width)]:
                with self._lanes(span.var, first + offset, size):
                    body()

    def _vectors(self, span: Range, width: int) -> Iterator[tuple[Val, int]]:
        """As `_pieces`. What whole pieces leave of a symbolic length is taken in masked vectors."""
        if span is self.kernel.row or not span.var.symbolic:
            yield from self._pieces(span, width)
            return
        yield from self._pieces(span, width, whole=True)
        end = self.value(span.end)
        with self.f.loop(end - end % width, end, self.lanes) as position:
            self.inside = self.f.vector(range(self.lanes), INT32) < (end - position).to(INT32)
            yield position, self.lanes
            self.inside = None

    def _strips(self, span: Range, width: int, most: int, may_overlap: bool) -> Iterator[Strip]:
        """The vectors, of at most so many lanes, that cover each piece of a range."""
        if not (span.var.symbolic and may_overlap):
            for first, n in self._vectors(span, width):
                found = cover(n, self.lanes, span.var.extent, most)
                vectors = [(first + offset, size) for offset, size in found]
                yield Strip(first, n, vectors, sum(size for _, size in found) - n)
            return
        # Each number of vectors has its own code. The last vector reaches back, so only a lone one is masked.
        self.hoist(self.roots)
        end, lanes = self.value(span.end), self.lanes
        with self.f.loop(0, end, width) as first:
            left = (end - first).min(width)
            for n in range(lanes, width + 1, lanes):
                with self.f.when((left > n - lanes) & (left <= n)):
                    starts = [first + offset for offset in range(0, n, lanes)]
                    if n == lanes:
                        self.inside = self.f.vector(range(lanes), INT32) < left.to(INT32)
                    else:
                        starts[-1] = starts[-1].min(end - lanes)
                    yield Strip(first, n, [(start, lanes) for start in starts], 0)
                    self.inside = None

    def _mask(self, guard: Expr | None, lanes: int) -> Val | None:
        """Where an access of so many lanes may touch memory."""
        mask = self.value(guard) if guard else None
        if self.inside and (lanes > 1 or (mask and mask.lanes > 1)):
            return self.inside & mask if mask else self.inside
        return mask

    def _pieces(self, span: Range, lanes: int, whole: bool = False) -> Iterator[tuple[Val, int]]:
        """The first position and the width of each piece; what the caller generates is put in a loop.

        `whole` promises that a range of run-time length leaves nothing over.
        """
        self.hoist(self.roots)
        begin, end = self._bounds(span)
        if span.fixed and span is not self.kernel.row:
            count, left = divmod(span.end.attr, lanes)
            if count == 1:
                yield begin, lanes
            elif count:
                with self.f.loop(0, count * lanes, lanes) as position:
                    yield position, lanes
            if left:
                yield self.f.const(count * lanes, INT64), left
        else:
            middle = end - (end - begin) % lanes
            runs = [(begin, middle, lanes)] if whole else [(begin, middle, lanes), (middle, end, 1)]
            for start, stop, step in runs:
                with self.f.loop(start, stop, step) as position:
                    yield position, step

    def _store(self, store: Store, value: Val) -> None:
        index, lanes = self._address(store.index)
        memory = self.memory[store.buffer]
        mask = self._mask(store.guard, lanes)
        value = value.to(store.buffer.dtype).widen(lanes)
        memory.store(index, memory.load(index, lanes, self.inside) + value if store.add else value, mask)

    def _address(self, index: Expr) -> tuple[Val, int]:
        """The first of consecutive positions, or else all of them, and how many there are."""
        if not self.vector or self.vector[0] not in index.vars:
            return self.value(index), 1
        var, first, lanes = self.vector
        if e.stride(index, var) == 1:
            return self.value(index + var * -1) + first, lanes
        return self.value(index), lanes

    def _load(self, buffer: Buffer, position: Expr, guard: Expr | None = None) -> Val:
        index, lanes = self._address(position)
        mask = self._mask(guard, lanes)
        if mask and mask.lanes > lanes:
            index = index.widen(mask.lanes)
            lanes = mask.lanes
        return self.memory[buffer].load(index, lanes, mask)

    def emit(self, node: Expr) -> Val:
        f, op = self.f, node.op
        if op is Opcode.CONST:
            return f.const(node.attr, node.dtype)
        if op is Opcode.LOAD:
            return self._load(node.attr, *node.args)
        if op is Opcode.WHERE and node.args[2] is e.number(0, node.dtype):
            # A gathered row or zeros: choosing the address saves choosing in every vector.
            condition, value, _ = node.args
            plain = (
                value.op is Opcode.LOAD and value not in self.known and value.args[1:] in ((), (condition,))
            )
            if plain and self.value(condition).lanes == 1:
                return self._load(value.attr, value.args[0], condition)
        if op is Opcode.AFFINE:
            scaled = (x if step == 1 else x * step for x, step in self.summands(node))
            return f.binary("add", reduce(Val.__add__, scaled), node.attr[1])
        args = [self.value(x) for x in node.args]
        if op in (Opcode.FLOORDIV, Opcode.MOD):
            return f.binary("div" if op is Opcode.FLOORDIV else "mod", args[0], node.attr)
        if op is Opcode.CAST:
            return args[0].to(node.dtype)
        if op is Opcode.WHERE:
            return f.select(*args)
        if op is Opcode.NEG:
            return args[0] * -1
        if op in FUNCTIONS:
            return math_functions.evaluate(op, *args)
        return f.compare(op, *args) if op in COMPARISONS else f.binary(op, *args)
