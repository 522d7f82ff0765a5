"""Matmuls, divided among tasks.

BLAS copies both operands into a layout of its own first. With few rows, or a small result, that is a good
part of its time, so those matmuls are generated code, which copies one operand while it multiplies. So are
those with large weights, for whose arrival from memory BLAS would wait.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from cntk_bridge.backends.cpu import blas
from cntk_bridge.backends.cpu.bfloat16_gemm import Bfloat16Gemm
from cntk_bridge.backends.cpu.blas_gemm import LONG_RUN, BlasGemm, Matrix, run_length
from cntk_bridge.backends.cpu.cores import second_level_cache_bytes
from cntk_bridge.backends.cpu.gemv import gemv
from cntk_bridge.backends.cpu.microkernel import AnyWidthTiling, Strip, multiply, tiling_class, write
from cntk_bridge.backends.cpu.panel_gemm import PanelGemm
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Cost, Reusable, Task
from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT64, INT64, DType
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Free, factor, is_constant, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.ir.routines import Gemm
from cntk_bridge.jit.llvm import Memory, Number, Val
from cntk_bridge.jit.loader import accumulators, vector_bytes

# A multiply-add in a matmul costs about this much less than an element of a simple loop.
_SPEED_UP = 4
# Beyond these, BLAS's blocking for the caches gains more than its copies cost.
_FEW_ROWS, _WEIGHT_BYTES, _GRADIENT_BYTES = 128, 4 << 20, 16 << 10
# So many terms are taken at a time, and their vectors are asked for so many terms ahead.
_TERMS, _AHEAD = 512, 16
# Larger weights, with sides in this range, are streamed past up to so many rows, so many terms at a time.
_STREAMED_ROWS, _STREAMS, _SHORTEST_STREAM, _LONGEST_STREAM = 64, 32, 256, 1 << 15
_LINE = 64
# A weight gradient's runs are shorter, as it has any number of terms.
_GRADIENT_RUN = 128
# With fewer rows or terms, memory takes the time, so rounding to bfloat16 gains nothing.
_ROUNDED_ROWS, _ROUNDED_TERMS = 32, 32


class _Operands(NamedTuple):
    """c = a b, or with a scale c += scale a b. `pitch` is the length of a row of a as it lies."""

    a: Memory
    b: Memory
    c: Memory
    rows: Val
    columns: Val
    terms: Val
    pitch: Val
    scale: Val | None


class _Form(NamedTuple):
    """All that a matmul's code depends on. The constant factors of its lengths are arguments."""

    dtype: DType
    transpose_a: bool
    transpose_b: bool
    operands: int
    results: int
    counts: tuple[Count, ...]
    lengths: tuple[Extent, ...]  # of rows, columns and terms, with 1 for each constant factor
    vectors: int  # the class of its width, or 0 if it is always left to BLAS
    streamed: bool  # whether b is too large for the caches
    large: bool  # whether nothing is transposed, and b is too large for a core's own caches
    long: bool  # whether it may have more terms than BLAS is given at a time
    bfloat16: bool


def matmul(call: Call[Gemm]) -> tuple[Reusable, Cost]:
    """Each task takes a band of the result, cut across its longer side.

    With a second result, each of the two has the product over half the rows of b, and half the tasks.
    With a third operand, the whole product is multiplied by that and added to what the result holds, unless
    the multiplier is 0.
    """
    blas.load()
    how, dtype = call.routine, call.results[0].dtype
    rows, terms = call.shapes[0][::-1] if how.transpose_a else call.shapes[0]
    lengths = rows, call.shapes[1][0 if how.transpose_b else 1], terms
    counts = {x: x if isinstance(x.key, Free) else Count(i) for i, x in enumerate(call.counts)}
    factors = [factor(n) if is_constant(factor(n)) else 1 for n in lengths]
    rest = [factor(n) // m for n, m in zip(lengths, factors, strict=True)]
    streamed = _is_streamed(call, lengths[1], terms)
    form = _Form(
        dtype,
        how.transpose_a,
        how.transpose_b,
        len(call.operands),
        len(call.results),
        tuple(counts.values()),
        tuple(
            Dim(counts[n.count], m) if isinstance(n, Dim) else m for n, m in zip(lengths, rest, strict=True)
        ),
        tiling_class(factor(lengths[1]), dtype) if streamed or _may_be_generated(call) else 0,
        streamed,
        _is_large(call, lengths[1], terms),
        not is_constant(terms) or factor(terms) > LONG_RUN,
        how.precision == "bfloat16",
    )

    def cost(counts: Mapping[Count, int]) -> tuple[int, int]:
        """Fetching the weights takes as long as multiplying a few rows by them."""
        rows, columns, terms = (resolve(extent, counts) for extent in lengths)
        return max(rows, _SPEED_UP) * columns * terms // _SPEED_UP, 1

    table = Buffer((3,), INT64, "array")
    buffers = [table, *call.operands, *call.results, *call.counts.values()]
    return Reusable(repr(form), partial(_generate, form), buffers, table, factors), cost


def _generate(form: _Form) -> Task:
    table = Buffer((3,), INT64)
    operands, results = ([Buffer((), form.dtype) for _ in range(n)] for n in (form.operands, form.results))
    counts = {x: Buffer((), FLOAT64) for x in form.counts}
    f = Task([table, *operands, *results, *counts.values()])
    a, b, c = (f.memory[x] for x in (*operands[:2], results[0]))
    m, n, k = (f.length(extent, counts) * f.memory[table][i] for i, extent in enumerate(form.lengths))
    scale = f.memory[operands[2]][0] if operands[2:] else None
    whole = _Operands(a, b, c, m, n, k, m if form.transpose_a else k, scale)
    if len(results) == 1:
        _band(f, form, whole)
    else:
        task, tasks = f.task, f.tasks
        with f.loop(0, 2) as half:
            # One task alone does both halves.
            first = tasks * half // 2
            end = (tasks * (half + 1) // 2).max(1)
            with f.when((task >= first) & (task < end)):
                f.task = task - first
                f.tasks = end - first
                start, stop = k * half // 2, k * (half + 1) // 2
                c = Memory(f.select(half.eq(0), c.pointer, f.memory[results[1]].pointer), c.dtype)
                _band(
                    f, form, whole._replace(a=a.offset(start), b=b.offset(start * n), c=c, terms=stop - start)
                )
    return f


def _may_be_generated(call: Call[Gemm]) -> bool:
    transpose_a, transpose_b = call.routine.transpose_a, call.routine.transpose_b
    width = call.shapes[1][1]
    size, item = (call.results[0] if transpose_a else call.operands[1]).size, call.results[0].dtype.itemsize
    if transpose_b or not is_constant(size) or factor(width) * item < vector_bytes():
        return False
    return factor(size) * item <= (_GRADIENT_BYTES if transpose_a else _WEIGHT_BYTES)


def _is_streamed(call: Call[Gemm], columns: Extent, terms: Extent) -> bool:
    if call.routine.transpose_a or not is_constant(columns) or not is_constant(terms):
        return False
    large = factor(columns) * factor(terms) * call.results[0].dtype.itemsize > _WEIGHT_BYTES
    return large and factor(columns) >= _SHORTEST_STREAM <= factor(terms) <= _LONGEST_STREAM


def _is_large(call: Call[Gemm], columns: Extent, terms: Extent) -> bool:
    weights = call.operands[1]
    if call.routine.transpose_a or call.routine.transpose_b or not is_constant(weights.size):
        return False
    large = factor(weights.size) * weights.dtype.itemsize > second_level_cache_bytes()
    return large and factor(columns) >= _SHORTEST_STREAM and factor(terms) <= _LONGEST_STREAM


def _band(f: Task, form: _Form, x: _Operands) -> None:
    transpose_a, transpose_b = form.transpose_a, form.transpose_b
    by_rows, all_rows = x.rows >= x.columns, x.rows
    begin, end = f.share(f.select(by_rows, x.rows, x.columns), 8)
    run = run_length(x.rows, x.columns)
    top, left = f.select(by_rows, begin, 0), f.select(by_rows, 0, begin)
    x = x._replace(
        a=x.a.offset(top if transpose_a else top * x.pitch),
        c=x.c.offset(top * x.columns),
        rows=f.select(by_rows, end - begin, x.rows),
    )
    right = f.select(by_rows, x.columns, end)
    by_blas = (begin < end) & x.scale.ne(0) if x.scale else begin < end
    a = Matrix(x.a, x.pitch, transpose_a)
    b = Matrix(x.b, x.terms if transpose_b else x.columns, transpose_b).from_(0, left)
    gemm = BlasGemm(a, b, Matrix(x.c, x.columns).from_(0, left), x.rows, right - left, x.terms, x.scale)
    if form.bfloat16:
        rounded = by_blas & (all_rows >= _ROUNDED_ROWS) & (x.terms >= _ROUNDED_TERMS)
        if x.scale:
            # Each run is added to the weights on its own, and too small a part of a step would be lost.
            rounded &= x.terms <= LONG_RUN
        by_blas ^= rounded
        with f.when(rounded):
            Bfloat16Gemm(f, gemm).write()
    if form.large:
        # With narrower vectors than AVX-512's, the multiplications take the time from fewer rows on.
        few = _STREAMED_ROWS // 4 if form.streamed and vector_bytes() < _LINE else _STREAMED_ROWS
        one, many = by_blas & x.rows.eq(1), by_blas & (x.rows > few)
        by_blas ^= one | many
        with f.when(one):
            gemv(f, x.a, b.memory, gemm.c.memory, x.terms, x.columns, gemm.columns)
        with f.when(many):
            PanelGemm(f, gemm).write()
    if form.streamed:
        own = by_blas & (x.rows > 1) & (x.rows <= _STREAMED_ROWS)
        by_blas ^= own
        with f.when(own):
            if transpose_b:
                _stream_transposed(f, x, left, right)
            else:
                _stream(f, x, AnyWidthTiling(x.columns, form.dtype, form.vectors), left, right)
    elif form.vectors:
        own = by_blas & (x.rows > 1) & (x.terms > 0) & (transpose_a or x.rows <= _FEW_ROWS)
        by_blas ^= own
        with f.when(own):
            columns = AnyWidthTiling(x.columns, form.dtype, form.vectors)
            for strip in columns.strips():
                with f.when((strip.starts[0] >= left) & (strip.starts[0] < right)):
                    (_gradient_strip if transpose_a else _strip)(f, x, strip, columns.height)
    with f.when(by_blas):
        if form.long:
            gemm.in_runs(f, run)
        else:
            gemm.at_once(f)


def _strip(f: Task, x: _Operands, strip: Strip, height: int) -> None:
    def keep(rows: list[Val], sums: list[list[Val]], later: Val) -> None:
        write([x.c.offset(row * x.columns) for row in rows], strip, sums, later)

    _blocks(f, x, strip, height, (x.pitch, 1), _TERMS, keep)


def _stream(f: Task, x: _Operands, columns: AnyWidthTiling, left: Val, right: Val) -> None:
    """Memory is quick only when it is read in order, so a few rows of b are taken from end to end."""
    with f.loop(0, x.terms, _STREAMS) as first:
        some = x._replace(
            a=x.a.offset(first), b=x.b.offset(first * x.columns), terms=(x.terms - first).min(_STREAMS)
        )
        for strip in columns.strips():

            def keep(rows: list[Val], sums: list[list[Val]], _: Val, strip: Strip = strip) -> None:
                write([x.c.offset(row * x.columns) for row in rows], strip, sums, first > 0)

            with f.when((strip.starts[0] >= left) & (strip.starts[0] < right)):
                _blocks(f, some, strip, columns.height, (x.pitch, 1), _STREAMS, keep, along_rows=True)


def _stream_transposed(f: Task, x: _Operands, left: Val, right: Val) -> None:
    """Dot products, of four rows of a with four of b at a time. The lanes are added up at the end."""
    dtype = x.c.dtype
    lanes, side = vector_bytes() // dtype.itemsize, 4 if accumulators() >= 16 else 3
    with f.loop(left, right, side) as column, f.loop(0, x.rows, side) as top:
        rows, columns = (
            [(at + i).min(end - 1) for i in range(side)] for at, end in ((top, x.rows), (column, right))
        )
        a, b = [x.a.offset(i * x.pitch) for i in rows], [x.b.offset(j * x.terms) for j in columns]
        sums = [[f.cell(f.const(0, dtype, lanes)) for _ in b] for _ in a]

        def add(at: Number, mask: Val | None = None) -> None:
            vectors = [row.load(at, lanes, mask) for row in b]
            for row, totals in zip(a, sums, strict=True):
                own = row.load(at, lanes, mask)
                for total, vector in zip(totals, vectors, strict=True):
                    total.set(total.get() + own * vector)

        whole = x.terms - x.terms % lanes
        ahead = x.b.offset((column + side + top // side % side) * x.terms)
        with f.loop(0, whole, lanes) as at:
            ahead.prefetch(at, level=2)
            add(at)
        add(whole, f.vector(range(lanes), INT64) < x.terms - whole)
        for i, totals in zip(rows, sums, strict=True):
            for j, total in zip(columns, totals, strict=True):
                x.c[i * x.columns + j] = _sum_of_lanes(total.get())


def _sum_of_lanes(vector: Val) -> Val:
    while (half := vector.lanes // 2) > 0:
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector


def _gradient_strip(f: Task, x: _Operands, strip: Strip, height: int) -> None:
    """The sum is over the samples, so its runs are added up in double before they meet the result."""
    totals = Memory(f.scratch, FLOAT64).offset(SCRATCH_BYTES // 16)

    def keep(rows: list[Val], sums: list[list[Val]], later: Val) -> None:
        wide = [[vector.to(FLOAT64) for vector in row] for row in sums]
        write([totals.offset(row * x.columns) for row in rows], strip, wide, later)

    _blocks(f, x, strip, height, (1, x.pitch), _GRADIENT_RUN, keep)
    with f.loop(0, x.rows) as row:
        sums = [vector.to(x.c.dtype) for vector in strip.read(totals.offset(row * x.columns))]
        write([x.c.offset(row * x.columns)], strip, [sums], f.const(bool(x.scale), BOOL), x.scale or 1)


def _blocks(
    f: Task,
    x: _Operands,
    strip: Strip,
    height: int,
    steps: tuple[Number, Number],
    run: int,
    keep: Callable[[list[Val], list[list[Val]], Val], None],
    along_rows: bool = False,
) -> None:
    """Give `keep` each block's rows, their sums over a run of terms, and whether an earlier run has gone.

    `steps` lead to the next row and the next term of a. The first block of rows leaves what it reads of b
    side by side, for the others. It prefetches the later terms or, with `along_rows`, the later strips.
    """
    panel = Memory(f.scratch, x.b.dtype)
    width = len(strip.starts) * strip.lanes
    row_step, term_step = steps
    with f.loop(0, x.terms, run) as first:

        def copying(term: Val) -> list[Val]:
            row = x.b.offset((first + term) * x.columns)
            if along_rows:
                for at in range(2 * width, 3 * width, _LINE // row.dtype.itemsize):
                    row.prefetch(strip.starts[0] + at, level=2)
            else:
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
            keep(rows, multiply(left, term_step, right, (x.terms - first).min(run), strip), first > 0)

        block(f.const(0, INT64), copying)
        with f.loop(height, x.rows, height) as top:
            block(top, copied)
