"""The GEMM microkernel: a block of a matmul's result, kept in SIMD registers.

A row is covered by whole vectors. The last one overlaps its neighbour if need be, and so do the last rows
of a block, so that no remainder needs code of its own. What overlaps is computed twice, alike.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from cntk_bridge.backends.cpu.bfloat16 import add_products
from cntk_bridge.compiler.ir.dtypes import INT64, DType
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.jit.llvm import LlvmFunction, Memory, Number, Val
from cntk_bridge.jit.loader import accumulators, vector_bytes

# The most vectors side by side in a block; a few more would save little, and lengthen the code.
_WIDEST = 4
_MANY_VECTORS = 6
PANEL_HEIGHT = 6


@dataclass(frozen=True)
class Strip:
    """Neighbouring vectors of a row: the number of the first, and the column at which each starts."""

    first: Val
    starts: list[Val]
    lanes: int

    def read(self, row: Memory) -> list[Val]:
        return [row.load(start, self.lanes) for start in self.starts]

    def packed(self, panels: Memory, terms: Number, term: Val) -> tuple[Memory, range]:
        """A term's vectors, where each strip of a matrix lies in one piece."""
        width = len(self.starts) * self.lanes
        return panels.offset(self.first * terms * self.lanes + term * width), range(0, width, self.lanes)


class VectorTiling:
    """How a row of some width, at least one vector's, is cut up."""

    def __init__(self, f: LlvmFunction, width: int, dtype: DType) -> None:
        self._f, self._width = f, width
        self.lanes = vector_bytes() // dtype.itemsize
        self.vectors = ceil_div(width, self.lanes)
        self.height = _height(self.vectors)

    def each_vector(self, part: tuple[Val, Val] | None = None) -> Iterator[Val]:
        """Where each vector starts. What the caller generates is put in a loop, unless they are one strip.

        `part` is the first vector and the end of some whole strips.
        """
        last = self._width - self.lanes
        if self.vectors <= 2:
            yield from (self._f.const(start, INT64) for start in sorted({0, last}))
        else:
            ends = (x * self.lanes for x in part or (0, self.vectors))
            with self._f.loop(next(ends), next(ends), self.lanes) as start:
                yield start.min(last) if self._width % self.lanes else start

    def strips_starting_in(self, begin: Val, end: Val) -> tuple[Val, Val]:
        """Where the strips that start among these vectors begin and end."""
        starts = [x for run in _runs(self.vectors, _widest(self.height)) for x in range(*run)]

        def rounded_up(vector: Val) -> Val:
            found = self._f.const(self.vectors, INT64)
            for start in reversed(starts):
                found = self._f.select(vector <= start, start, found)
            return found

        return rounded_up(begin), rounded_up(end)

    def strips(self) -> Iterator[Strip]:
        """Strips of nearly equal widths, so the last has both vectors that overlap. Also put in loops."""
        last = self._width - self.lanes if self._width % self.lanes else None
        return _strips(self._f, _runs(self.vectors, _widest(self.height)), self.lanes, last)


class AnyWidthTiling:
    """As `VectorTiling`, for code that serves all widths of one `tiling_class`."""

    def __init__(self, width: Val, dtype: DType, vectors: int) -> None:
        self._width, self._vectors = width, vectors
        self.lanes = vector_bytes() // dtype.itemsize
        self.height = _height(vectors)

    def strips(self) -> Iterator[Strip]:
        f, widest = self._width.f, _widest(self.height)
        runs: Sequence[tuple[Number, Number, int]]
        if self._vectors < _MANY_VECTORS:
            runs = _runs(self._vectors, widest)
        else:  # So many can always be divided into strips of the two largest widths.
            vectors = (self._width + (self.lanes - 1)) // self.lanes
            middle = (vectors - (vectors + (widest - 1)) // widest * (widest - 1)) * widest
            runs = [(0, middle, widest), (middle, vectors, widest - 1)]
        yield from _strips(f, runs, self.lanes, self._width - self.lanes)


def panel_bytes() -> int:
    """The width of a block of six rows: 2 vectors with 16 registers, and 4 with 32."""
    return _widest(PANEL_HEIGHT) * vector_bytes()


def tiling_class(width: int, dtype: DType) -> int:
    return min(ceil_div(width * dtype.itemsize, vector_bytes()), _MANY_VECTORS)


def _height(vectors: int) -> int:
    """Eight sums must be under way to keep two multipliers busy."""
    return 4 if vectors > 1 else 8


def _widest(height: int) -> int:
    return min(accumulators() // height, _WIDEST)


def _runs(vectors: int, widest: int) -> Sequence[tuple[int, int, int]]:
    """Where strips of one width begin and end, and that width. The widths are nearly equal."""
    size, wider = divmod(vectors, ceil_div(vectors, widest))
    middle = wider * (size + 1)
    return [run for run in ((0, middle, size + 1), (middle, vectors, size)) if run[0] < run[1]]


def _strips(
    f: LlvmFunction, runs: Iterable[tuple[Number, Number, int]], lanes: int, last: Number | None
) -> Iterator[Strip]:
    """`last` is where a row's last vector starts, if it may have to reach back."""
    for begin, end, step in runs:
        with f.loop(begin, end, step) as first:
            starts = [(first + i) * lanes for i in range(step)]
            if last is not None:
                starts[-1] = starts[-1].min(last)
            yield Strip(first, starts, lanes)


class Microkernel:
    """A block of a matmul's result in registers: rows of vectors with these numbers of lanes."""

    def __init__(self, f: LlvmFunction, dtype: DType, rows: int, lanes: Sequence[int]) -> None:
        self._sums = [[f.cell(f.const(0, dtype, n)) for n in lanes] for _ in range(rows)]
        self.cells = [cell for row in self._sums for cell in row]

    def add_outer_product(self, scalars: Iterable[Val], vectors: Sequence[Val]) -> None:
        """Add one term. Give the scalars lazily, so that only one at a time takes a register.

        Integers stand for two terms in bfloat16.
        """
        for scalar, row in zip(scalars, self._sums, strict=True):
            for total, vector in zip(row, vectors, strict=True):
                total.set(
                    total.get() + scalar * vector
                    if scalar.floating
                    else add_products(total.get(), scalar, vector)
                )

    def results(self) -> list[list[Val]]:
        return [[total.get() for total in row] for row in self._sums]


def multiply(
    left: Sequence[Memory], step: Number, right: Callable[[Val], list[Val]], terms: Number, strip: Strip
) -> list[list[Val]]:
    """For each row of `left`, whose terms are `step` apart, its sum of products with a strip's vectors."""
    f = strip.first.f
    block = Microkernel(f, left[0].dtype, len(left), [strip.lanes] * len(strip.starts))
    with f.loop(0, terms) as term:
        vectors = right(term)
        at = term * step
        block.add_outer_product((row[at] for row in left), vectors)
    return block.results()


def write(
    rows: Sequence[Memory], strip: Strip, block: list[list[Val]], add: Val | None = None, scale: Number = 1
) -> None:
    """Store a block; or, given `add`, its multiple, on top of what is there where `add` holds."""
    if add:  # all is read before any is written, as parts may overlap
        block = [
            [
                new * scale + row.load(start, strip.lanes, add)
                for start, new in zip(strip.starts, sums, strict=True)
            ]
            for row, sums in zip(rows, block, strict=True)
        ]
    for row, sums in zip(rows, block, strict=True):
        for start, vector in zip(strip.starts, sums, strict=True):
            row.store(start, vector)
