"""Matrix products, divided among tasks.

BLAS copies both operands into a layout of its own first. With few rows, or a small result, that is a good
part of its time, so those products are generated code, which copies one operand while it multiplies.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cntk_bridge.backends.cpu import blas
from cntk_bridge.backends.cpu.blocks import Columns, Strip, multiply, write
from cntk_bridge.backends.cpu.ir import Memory, Val
from cntk_bridge.backends.cpu.jit import vector_bytes
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.extents import Count, Dim, factor, resolve
from cntk_bridge.compiler.kernel import Call
from cntk_bridge.compiler.tensor import ITEM_SIZE

# A multiply-add in a product costs about this much less than an element of a simple loop.
_SPEED_UP = 4
# Beyond these, BLAS's blocking for the caches gains more than its copies cost.
_FEW_ROWS, _WEIGHT_BYTES, _GRADIENT_BYTES = 128, 4 << 20, 16 << 10
# So many terms are taken at a time, and their vectors are asked for so many terms ahead.
_TERMS, _AHEAD = 512, 16


class _Product(NamedTuple):
    """c = a b, or with a scale c += scale a b. `pitch` is the length of a row of a as it lies."""

    a: Memory
    b: Memory
    c: Memory
    rows: Val
    columns: Val
    terms: Val
    pitch: Val
    scale: Val | None


def matmul(call: Call) -> Native:
    """Each task takes a band of the result, cut across its longer side.

    With a second result, each of the two has the product over half the rows of b, and half the tasks.
    With a third operand, the product is multiplied by that and added to what the result holds.
    """
    f, (transpose_a, transpose_b) = Task(call.buffers), call.routine.settings
    a, b, c = (f.memory[x] for x in (*call.operands[:2], call.results[0]))
    rows, terms = call.shapes[0][::-1] if transpose_a else call.shapes[0]
    sizes = rows, call.shapes[1][0 if transpose_b else 1], terms
    m, n, k = (f.length(extent, call.counts) for extent in sizes)
    scale = f.memory[call.operands[2]][0] if call.operands[2:] else None
    whole = _Product(a, b, c, m, n, k, m if transpose_a else k, scale)
    if len(call.results) == 1:
        _band(f, call, whole)
    else:
        task, tasks = f.task, f.tasks
        with f.loop(0, 2) as half:
            # One task alone does both halves.
            first, end = tasks * half // 2, (tasks * (half + 1) // 2).max(1)
            with f.when((task >= first) & (task < end)):
                f.task, f.tasks = task - first, end - first
                start, stop = k * half // 2, k * (half + 1) // 2
                c = Memory(f.select(half.eq(0), c.pointer, f.memory[call.results[1]].pointer), c.dtype)
                _band(
                    f, call, whole._replace(a=a.offset(start), b=b.offset(start * n), c=c, terms=stop - start)
                )

    def cost(counts: Mapping[Count, int]) -> tuple[int, int]:
        """Fetching the weights takes as long as multiplying a few rows by them."""
        rows, columns, terms = (resolve(extent, counts) for extent in sizes)
        return max(rows, _SPEED_UP) * columns * terms // _SPEED_UP, 1

    return Native(f, cost)


def _may_be_generated(call: Call) -> bool:
    (transpose_a, transpose_b), (_, width) = call.routine.settings, call.shapes[1]
    size, item = (call.results[0] if transpose_a else call.operands[1]).size, ITEM_SIZE[call.results[0].dtype]
    if transpose_b or isinstance(size, Dim) or factor(width) * item < vector_bytes():
        return False
    return size * item <= (_GRADIENT_BYTES if transpose_a else _WEIGHT_BYTES)


def _band(f: Task, call: Call, x: _Product) -> None:
    transpose_a, transpose_b = call.routine.settings
    by_rows = x.rows >= x.columns
    begin, end = f.share(f.select(by_rows, x.rows, x.columns), 8)
    top, left = f.select(by_rows, begin, 0), f.select(by_rows, 0, begin)
    x = x._replace(
        a=x.a.offset(top if transpose_a else top * x.pitch),
        c=x.c.offset(top * x.columns),
        rows=f.select(by_rows, end - begin, x.rows),
    )
    right = f.select(by_rows, x.columns, end)
    by_blas = begin < end
    if _may_be_generated(call):
        own = by_blas & (x.rows > 1) & (x.terms > 0) & (transpose_a or x.rows <= _FEW_ROWS)
        by_blas ^= own
        with f.when(own):
            columns = Columns(f, factor(call.shapes[1][1]), x.c.dtype)
            for strip in columns.strips():
                with f.when((strip.starts[0] >= left) & (strip.starts[0] < right)):
                    _strip(f, x, strip, columns.height, transpose_a)
    with f.when(by_blas):
        _by_blas(f, x, left, right - left, transpose_a, transpose_b)


def _strip(f: Task, x: _Product, strip: Strip, height: int, transpose_a: bool) -> None:
    """The first block of rows leaves what it reads of b side by side, for the others."""
    panel, width = Memory(f.scratch, x.b.dtype), len(strip.starts) * strip.lanes
    row_step, term_step = (1, x.pitch) if transpose_a else (x.pitch, 1)
    with f.loop(0, x.terms, _TERMS) as first:

        def copying(term: Val) -> list[Val]:
            row = x.b.offset((first + term) * x.columns)
            row.offset(x.columns * _AHEAD).prefetch(strip.starts[0] + (width - 1))
            vectors = strip.read(row)
            for i, vector in enumerate(vectors):
                panel.store(term * width + i * strip.lanes, vector)
            return vectors

        def copied(term: Val) -> list[Val]:
            return [panel.load(term * width + at, strip.lanes) for at in range(0, width, strip.lanes)]

        def block(top: Val, right: Callable[[Val], list[Val]]) -> None:
            rows = [(top + i).min(x.rows - 1) for i in range(height)]
            left = [x.a.offset(row * row_step + first * term_step) for row in rows]
            sums = multiply(left, term_step, right, (x.terms - first).min(_TERMS), strip)
            add = f.const(1, "bool") if x.scale else first > 0
            write([x.c.offset(row * x.columns) for row in rows], strip, sums, add, x.scale or 1)

        block(f.const(0, "int64"), copying)
        with f.loop(height, x.rows, height) as top:
            block(top, copied)


def _by_blas(f: Task, x: _Product, left: Val, width: Val, transpose_a: bool, transpose_b: bool) -> None:
    dtype = x.c.dtype
    alpha, beta = x.scale or f.const(1, dtype), f.const(bool(x.scale), dtype)
    b = (x.b.at(left * x.terms), x.terms) if transpose_b else (x.b.at(left), x.columns)
    with f.when(x.rows.eq(1)):  # gemm would first copy all of b
        shape = (blas.PLAIN, width, x.terms) if transpose_b else (blas.TRANSPOSED, x.terms, width)
        step = x.pitch if transpose_a else 1
        blas.call(f, "gemv", dtype, *shape, alpha, *b, x.a.pointer, step, beta, x.c.at(left), 1)
    with f.when(x.rows.ne(1)):
        flags = (blas.TRANSPOSED if flag else blas.PLAIN for flag in (transpose_a, transpose_b))
        sizes, a = (x.rows, width, x.terms), (x.a.pointer, x.pitch)
        blas.call(f, "gemm", dtype, *flags, *sizes, alpha, *a, *b, beta, x.c.at(left), x.columns)
