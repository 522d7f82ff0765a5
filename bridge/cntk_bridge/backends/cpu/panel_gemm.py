"""A GEMM that packs its right operand as it goes. Unlike BLAS, it fetches one panel while it uses another."""

from __future__ import annotations

from typing import NamedTuple

from cntk_bridge.backends.cpu.blas_gemm import BlasGemm
from cntk_bridge.backends.cpu.microkernel import PANEL_HEIGHT, Microkernel, panel_bytes
from cntk_bridge.backends.cpu.task import Task
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.jit.llvm import Memory, Val
from cntk_bridge.jit.loader import vector_bytes

# A panel has up to so many bytes of terms. It serves a band of up to so many rows, a block of them at a time.
_RUN_BYTES, _BAND = 2048, 288
_LINE = 64


class _Panel(NamedTuple):
    """A run of terms in a strip of columns. `masks` says which lanes of each vector are inside the matrix."""

    first: Val
    terms: Val
    left: Val
    masks: list[Val]
    packed: Memory


class PanelGemm:
    """Writes the code for a product without transposes or a scale."""

    def __init__(self, f: Task, product: BlasGemm) -> None:
        self._f, self._x = f, product
        self._scratch = Memory(f.scratch, product.c.memory.dtype)
        item = self._scratch.dtype.itemsize
        self._lanes, self._line, self._run = vector_bytes() // item, _LINE // item, _RUN_BYTES // item
        self._width = panel_bytes() // item
        self._offsets = range(0, self._width, self._lanes)
        self._runs = (product.terms + (self._run - 1)) // self._run
        self._strips = (product.columns + (self._width - 1)) // self._width

    def write(self) -> None:
        f, x = self._f, self._x
        bands, blocks = ((x.rows + (n - 1)) // n for n in (_BAND, PANEL_HEIGHT))
        zero = f.const(0, INT64)
        opening = self._panel(zero)
        self._pack(opening, zero, opening.terms)
        with f.loop(0, bands * self._runs * self._strips) as number:
            now, following = self._panel(number), self._panel(number + 1)
            band = number // (self._runs * self._strips)
            lowest = blocks * band // bands
            count = blocks * (band + 1) // bands - lowest
            top = lowest * PANEL_HEIGHT
            share = (following.terms + count - 1) // count
            with f.loop(0, count) as i:
                # Beyond the end, the last row is computed again.
                rows = [(top + i * PANEL_HEIGHT + j).min(x.rows - 1) for j in range(PANEL_HEIGHT)]
                wanted = following._replace(first=following.first + i * share)
                self._store(self._multiply(now, rows, wanted, share), now, rows)
                self._pack(following, i * share, ((i + 1) * share).min(following.terms))

    def _panel(self, number: Val) -> _Panel:
        """Two buffers take turns."""
        x = self._x
        run, left = number // self._strips % self._runs, number % self._strips * self._width
        first = x.terms * run // self._runs
        masks = [
            self._f.vector(range(at, at + self._lanes), INT64) < x.columns - left for at in self._offsets
        ]
        packed = self._scratch.offset(number % 2 * (self._run * self._width))
        return _Panel(first, x.terms * (run + 1) // self._runs - first, left, masks, packed)

    def _pack(self, panel: _Panel, begin: Val, end: Val) -> None:
        with self._f.loop(begin, end) as term:
            row = self._x.b.from_(panel.first + term, panel.left).memory
            for at, mask in zip(self._offsets, panel.masks, strict=True):
                panel.packed.store(term * self._width + at, row.load(at, self._lanes, mask))

    def _multiply(self, now: _Panel, rows: list[Val], wanted: _Panel, share: Val) -> Microkernel:
        """Meanwhile prefetch a share of the wanted panel and the results, evenly, as a burst would stall."""
        f, x = self._f, self._x
        left = [x.a.from_(row, now.first).memory for row in rows]
        block = Microkernel(f, self._scratch.dtype, PANEL_HEIGHT, [self._lanes] * len(self._offsets))
        pieces = share + PANEL_HEIGHT
        length = (now.terms + pieces - 1) // pieces
        with f.loop(0, pieces) as piece:
            weights = x.b.from_(wanted.first + piece, wanted.left).memory
            results = x.c.from_(rows[0] + piece - share, now.left).memory
            ahead = Memory(f.select(piece < share, weights.pointer, results.pointer), weights.dtype)
            for at in (*range(0, self._width, self._line), self._width - 1):  # A row may begin within a line.
                ahead.prefetch(at, level=2)
            with f.loop(piece * length, ((piece + 1) * length).min(now.terms)) as term:
                vectors = [now.packed.load(term * self._width + at, self._lanes) for at in self._offsets]
                block.add_outer_product((row[term] for row in left), vectors)
        return block

    def _store(self, block: Microkernel, now: _Panel, rows: list[Val]) -> None:
        """AVX2's masked stores are slow, so only the blocks at an edge use them."""
        f, x = self._f, self._x
        later = now.first > 0
        at_edge = (now.left + self._width > x.columns) | (rows[0] + PANEL_HEIGHT > x.rows)
        for masked in (False, True):
            with f.when(at_edge if masked else at_edge ^ 1):
                for number, (row, sums) in enumerate(zip(rows, block.results(), strict=True)):
                    target = x.c.from_(row, now.left).memory
                    inside = rows[0] + number < x.rows
                    for at, mask, value in zip(self._offsets, now.masks, sums, strict=True):
                        total = target.load(at, self._lanes, mask & later if masked else later) + value
                        target.store(at, total, mask & inside if masked else None)
