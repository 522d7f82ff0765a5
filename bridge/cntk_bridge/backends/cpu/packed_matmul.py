"""A cache-blocked GEMM on pre-packed weights. For a convolution it is an implicit GEMM.

A unit of work is a band of rows times one panel of the weights. The band stays in the second-level cache
from panel to panel, and a run of a panel's terms from one block of rows to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from cntk_bridge.backends.cpu.cores import second_level_cache_bytes
from cntk_bridge.backends.cpu.epilogue import Epilogue
from cntk_bridge.backends.cpu.microkernel import PANEL_HEIGHT, Microkernel
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.extents import Extent, ceil_div, factor, fixed, resolve, volume
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.routines import PackedMatmul
from cntk_bridge.jit.llvm import Memory, Val
from cntk_bridge.jit.loader import accumulators, vector_bytes

# So many terms are summed in registers at a time, which also keeps the chains of additions short.
_RUN = 512
_SHORTEST_BAND, _LONGEST_BAND = 48, 192
_LINE = 64


def packed_matmul(call: Call[PackedMatmul]) -> Native:
    rows, work = call.results[0].shape[0], factor(volume(call.shapes[1])) // 4
    return Native(_Writer(call).f, lambda counts: (resolve(rows, counts) * work, 2))


class _Writer:
    def __init__(self, call: Call[PackedMatmul]) -> None:
        self.f = f = Task(call.buffers)
        self._call = call
        self._a, self._b, self._c = (f.memory[x] for x in (*call.operands[:2], call.results[0]))
        self._epilogue = Epilogue(f, call)
        item = self._c.dtype.itemsize
        self._lanes = vector_bytes() // item
        panels, self._terms, self._width = fixed(call.shapes[1])
        self._columns = factor(call.results[0].shape[1])
        fills_registers = self._width // self._lanes * PANEL_HEIGHT >= accumulators() - 4
        self._height = PANEL_HEIGHT if fills_registers else 8
        # The terms are segments, each of which is contiguous in a.
        *outer, (length, _) = call.routine.terms
        self._segment = next(n for n in range(min(factor(length), _RUN), 0, -1) if factor(length) % n == 0)
        self._segment = self._segment if self._segment >= 64 else factor(length)
        self._segments = [*outer, (factor(length) // self._segment, self._segment)]

        rows = f.length(call.results[0].shape[0], call.counts)
        longest = min(
            max(second_level_cache_bytes() // 4 // (self._terms * item), _SHORTEST_BAND), _LONGEST_BAND
        )
        bands = (rows + (longest - 1)) // longest
        blocks = (rows + (self._height - 1)) // self._height
        self._places = Memory(f.scratch, INT64)  # where each row of the band begins in a
        self._sums = Memory(self._places.at(2 * _LONGEST_BAND), self._c.dtype)  # those of earlier runs
        first, end = f.share(bands * panels)
        with f.loop(first, end) as unit:
            band, panel = unit // panels, unit % panels
            self._top = blocks * band // bands * self._height
            self._rows = (blocks * (band + 1) // bands * self._height).min(rows) - self._top
            with f.when(unit.eq(first) | panel.eq(0)), f.loop(0, self._rows) as i:
                self._places[i] = self._place(self._top + i, call.routine.rows)
            self._panel(panel, panels)

    def _place(self, index: Val, axes: Sequence[tuple[Extent, int]]) -> Val:
        """Where the element with a flat index over the axes lies."""
        f, counts = self.f, self._call.counts
        place = f.const(0, INT64)
        for number, (length, step) in reversed([*enumerate(axes)]):
            n = f.length(length, counts)
            place += (index % n if number else index) * f.length(step, counts)
            index //= n
        return place

    def _panel(self, panel: Val, panels: int) -> None:
        """The last panel has code of its own, without the vectors that are only padding."""
        left = panel * self._width
        weights = self._b.offset(left * self._terms)
        for width in sorted({min(self._width, self._columns), self._columns - (panels - 1) * self._width}):
            with self.f.when((self._columns - left).min(self._width).eq(width)):
                self._strip(weights, left, width)

    def _strip(self, weights: Memory, left: Val, width: int) -> None:
        f, lanes, height = self.f, self._lanes, self._height
        segments = prod(factor(n) for n, _ in self._segments)
        run = ceil_div(segments, ceil_div(segments, max(_RUN // self._segment, 1)))
        offsets = range(0, width, lanes)
        a = self._a.offset(f.length(self._call.routine.offset, self._call.counts))
        with f.loop(0, segments, run) as first, f.loop(0, self._rows, height) as top:
            end = (first + run).min(segments)
            # Beyond the band's end, the last row is computed again.
            rows = [(top + i).min(self._rows - 1) for i in range(height)]
            starts = [(self._top + row) * self._columns for row in rows]
            with f.when(end.eq(segments)):
                self._prefetch_results(starts, left, width)
            block = Microkernel(f, self._c.dtype, height, [lanes] * len(offsets))
            places = [a.offset(self._places[row]) for row in rows]
            # Each block of rows asks for its share of the next run's weights, at most a line for each term.
            step = ((self._rows + (self._width * height - 1)) // self._rows).min(_LINE // a.dtype.itemsize)
            following = weights.offset(end * (self._segment * self._width))
            with f.loop(first, end) as segment:
                place = self._place(segment, self._segments)
                terms = [x.offset(place) for x in places]
                b = weights.offset(segment * (self._segment * self._width))
                later = following.offset((top // height * run + segment - first) * self._segment * step)
                with f.loop(0, self._segment) as term:
                    at = term * self._width
                    later.prefetch(term * step, level=2)
                    block.add_outer_product(
                        (x[term] for x in terms), [b.load(at + i, lanes) for i in offsets]
                    )
            results = block.results()
            if run < segments:
                results = self._with_earlier_runs(results, top, first > 0)
            with f.when(end.eq(segments)):
                self._write(results, starts, left, width)

    def _with_earlier_runs(self, results: list[list[Val]], top: Val, later: Val) -> list[list[Val]]:
        totals: list[list[Val]] = []
        for i, row in enumerate(results):
            memory = self._sums.offset((top + i) * self._width)
            totals.append([x + memory.load(j * x.lanes, x.lanes, later) for j, x in enumerate(row)])
            for j, total in enumerate(totals[-1]):
                memory.store(j * total.lanes, total)
        return totals

    def _prefetch_results(self, starts: Sequence[Val], left: Val, width: int) -> None:
        for memory in (self._c, *self._epilogue.matrices):
            for start in starts:
                for offset in range(0, width, _LINE // memory.dtype.itemsize):
                    memory.prefetch(start + left + offset, level=2)

    def _write(self, results: list[list[Val]], starts: Sequence[Val], left: Val, width: int) -> None:
        for start, row in zip(starts, results, strict=True):
            for offset, vector in zip(range(0, width, self._lanes), row, strict=True):
                if (lanes := width - offset) < self._lanes:
                    vector = vector.shuffle(range(lanes))
                self._c.store(start + left + offset, self._epilogue(vector, start, left + offset))
