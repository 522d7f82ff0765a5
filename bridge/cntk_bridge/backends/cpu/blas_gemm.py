"""A matmul by BLAS, whose rounding error does not grow with the number of terms.

BLAS adds each of its partial sums straight to the result. That makes a long chain of additions out of a long
sum, and lets a small step round away if the result is a weight.
"""

from __future__ import annotations

from typing import NamedTuple

from cntk_bridge.backends.cpu import blas
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Task
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT64
from cntk_bridge.jit.llvm import Memory, Number, Val

# The terms that BLAS takes into one partial sum, at the least. For a small or thin result it may keep none.
_PARTIAL_SUM, _SMALL_RESULT = 256, 1 << 14
_SHORT_RUN, LONG_RUN = 128, 8192
_LANES = 16


def run_length(rows: Val, columns: Val) -> Val:
    """How many terms of a result of this size BLAS can be given at a time."""
    small = (rows * columns <= _SMALL_RESULT) | rows.eq(1) | columns.eq(1)
    return rows.f.select(small, rows.f.const(_SHORT_RUN, INT64), LONG_RUN)


class Matrix(NamedTuple):
    """`pitch` is the length of a row as it lies in memory, before any transposition."""

    memory: Memory
    pitch: Val
    transposed: bool = False

    def from_(self, row: Number, column: Number) -> Matrix:
        """The part that begins at this element."""
        slow, fast = (column, row) if self.transposed else (row, column)
        return self._replace(memory=self.memory.offset(self.pitch * slow + fast))

    @property
    def arguments(self) -> tuple[Val, Val]:
        return self.memory.pointer, self.pitch


class BlasGemm(NamedTuple):
    """c = a b, or with a scale c += scale a b."""

    a: Matrix
    b: Matrix
    c: Matrix
    rows: Val
    columns: Val
    terms: Val
    scale: Val | None = None

    def at_once(self, f: Task) -> None:
        a, b, c, rows, columns, terms, scale = self
        dtype = c.memory.dtype
        alpha = scale or f.const(1, dtype)
        beta = f.const(bool(scale), dtype)
        with f.when(rows.eq(1)):  # gemm would first copy all of b
            shape = (blas.PLAIN, columns, terms) if b.transposed else (blas.TRANSPOSED, terms, columns)
            vector = a.memory.pointer, a.pitch if a.transposed else 1
            blas.call(f, "gemv", dtype, *shape, alpha, *b.arguments, *vector, beta, c.memory.pointer, 1)
        with f.when(rows.ne(1)):
            flags = (blas.TRANSPOSED if x.transposed else blas.PLAIN for x in (a, b))
            operands = *a.arguments, *b.arguments
            blas.call(f, "gemm", dtype, *flags, rows, columns, terms, alpha, *operands, beta, *c.arguments)

    def in_runs(self, f: Task, run: Val) -> None:
        """Sum a tile of the result at a time in scratch memory, unless BLAS can do with a single run."""
        short = self.terms <= run
        if self.scale:
            short &= (self.terms <= _PARTIAL_SUM) & (self.rows > 1) & (self.columns > 1)
        with f.when(short):
            self.at_once(f)
        with f.when(short ^ 1):
            item = self.c.memory.dtype.itemsize
            several = self.terms > run
            # Several runs need a double for each element too. Square tiles are the least work for BLAS.
            room = f.select(several, f.const(SCRATCH_BYTES // 16, INT64), SCRATCH_BYTES // item)
            side = f.select(several, f.const(256, INT64), 512)
            height = _even_share(self.rows, side.max(room // self.columns))
            width = _even_share(self.columns, room // height)
            with f.loop(0, self.rows, height) as top, f.loop(0, self.columns, width) as left:
                tile = self._replace(
                    a=self.a.from_(top, 0),
                    b=self.b.from_(0, left),
                    c=self.c.from_(top, left),
                    rows=(self.rows - top).min(height),
                    columns=(self.columns - left).min(width),
                )
                tile._write(f, tile._sum(f, run))

    def _sum(self, f: Task, run: Val) -> Matrix:
        """The product, in scratch memory."""
        sums = Memory(f.scratch, self.c.memory.dtype)
        totals = Memory(f.scratch, FLOAT64).offset(SCRATCH_BYTES // 16)
        with f.loop(0, self.terms.max(1), run) as first:
            a = self.a.from_(0, first)
            b = self.b.from_(first, 0)
            terms = (self.terms - first).min(run)
            BlasGemm(a, b, Matrix(sums, self.columns), self.rows, self.columns, terms).at_once(f)
            with f.when(self.terms > run), f.loop(0, self.rows * self.columns, _LANES) as at:
                total = totals.load(at, _LANES, first > 0) + sums.load(at, _LANES).to(FLOAT64)
                totals.store(at, total)
                sums.store(at, total.to(sums.dtype), first + run >= self.terms)
        return Matrix(sums, self.columns)

    def _write(self, f: Task, sums: Matrix) -> None:
        whole = self.columns - self.columns % _LANES
        with f.loop(0, self.rows) as row:
            source, target = (x.from_(row, 0).memory for x in (sums, self.c))
            for begin, end, lanes in ((0, whole, _LANES), (whole, self.columns, 1)):
                with f.loop(begin, end, lanes) as at:
                    value = source.load(at, lanes)
                    target.store(at, target.load(at, lanes) + value * self.scale if self.scale else value)


def _even_share(length: Val, most: Val) -> Val:
    """The size of the fewest equal pieces, of at most that size, that cover a length."""
    pieces = (length + most - 1) // most
    return (length + pieces - 1) // pieces
