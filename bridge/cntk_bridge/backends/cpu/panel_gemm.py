"""A GEMM that packs its right operand as it goes. Unlike BLAS, it fetches one panel while it uses another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cntk_bridge.backends.cpu.blas_gemm import BlasGemm
from cntk_bridge.backends.cpu.microkernel import PANEL_HEIGHT, Microkernel, panel_bytes
from cntk_bridge.backends.cpu.task import Task
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.jit.llvm import Memory, Val
from cntk_bridge.jit.loader import vector_bytes

# A panel has up to so many bytes of terms. It serves a band of up to so many rows, a block of them at a time.
_RUN_BYTES, BAND = 2048, 288
_LINE = 64


class Panel(NamedTuple):
    """A run of terms in a strip of columns. `masks` says which lanes of each vector are inside the matrix."""

    first: Val
    terms: Val
    left: Val
    masks: list[Val]
    packed: Memory


class PanelGemm:
    """Writes the code for a product without transposes."""

    _TERMS_AT_ONCE = 1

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
        bands, blocks = ((x.rows + (n - 1)) // n for n in (BAND, PANEL_HEIGHT))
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
            self._prepare_band(now, top, (top + count * PANEL_HEIGHT).min(x.rows))
            with f.loop(0, count) as i:
                # Beyond the end, the last row is computed again.
                rows = [(top + i * PANEL_HEIGHT + j).min(x.rows - 1) for j in range(PANEL_HEIGHT)]
                wanted = following._replace(first=following.first + i * share)
                self._store(self._multiply(now, top, rows, wanted, share), now, rows)
                self._pack(following, i * share, ((i + 1) * share).min(following.terms))

    def _panel(self, number: Val) -> Panel:
        """Two buffers take turns."""
        x = self._x
        run, left = number // self._strips % self._runs, number % self._strips * self._width
        first = x.terms * run // self._runs
        masks = [
            self._f.vector(range(at, at + self._lanes), INT64) < x.columns - left for at in self._offsets
        ]
        packed = self._scratch.offset(number % 2 * (self._run * self._width))
        return Panel(first, x.terms * (run + 1) // self._runs - first, left, masks, packed)

    def _pack(self, panel: Panel, begin: Val, end: Val) -> None:
        with self._f.loop(begin, end) as term:
            row = self._x.b.from_(panel.first + term, panel.left).memory
            for at, mask in zip(self._offsets, panel.masks, strict=True):
                panel.packed.store(term * self._width + at, row.load(at, self._lanes, mask))

    def _prepare_band(self, now: Panel, top: Val, bottom: Val) -> None:
        """The left operand is read where it lies."""

    def _factors(self, now: Panel, top: Val, rows: list[Val], step: Val) -> Iterator[Val]:
        return (self._x.a.from_(row, now.first).memory[step] for row in rows)

    def _to_prefetch(self, term: Val, left: Val) -> Memory:
        """As many elements as a panel is wide, for each of its terms."""
        return self._x.b.from_(term, left).memory

    def _multiply(self, now: Panel, top: Val, rows: list[Val], wanted: Panel, share: Val) -> Microkernel:
        """Meanwhile prefetch a share of the wanted panel and the results, evenly, as a burst would stall."""
        f, x = self._f, self._x
        steps = (now.terms + (self._TERMS_AT_ONCE - 1)) // self._TERMS_AT_ONCE
        block = Microkernel(f, x.c.memory.dtype, PANEL_HEIGHT, [self._lanes] * len(self._offsets))
        pieces = share + PANEL_HEIGHT
        length = (steps + pieces - 1) // pieces
        with f.loop(0, pieces) as piece:
            weights = self._to_prefetch(wanted.first + piece, wanted.left)
            results = x.c.from_(rows[0] + piece - share, now.left).memory
            ahead = Memory(f.select(piece < share, weights.pointer, results.pointer), weights.dtype)
            for at in (*range(0, self._width, self._line), self._width - 1):  # A row may begin within a line.
                ahead.prefetch(at, level=2)
            with f.loop(piece * length, ((piece + 1) * length).min(steps)) as step:
                vectors = [now.packed.load(step * self._width + at, self._lanes) for at in self._offsets]
                block.add_outer_product(self._factors(now, top, rows, step), vectors)
        return block

    def _store(self, block: Microkernel, now: Panel, rows: list[Val]) -> None:
        """AVX2's masked stores are slow, so only the blocks at an edge use them."""
        f, x = self._f, self._x
        later = (now.first > 0) | bool(x.scale)
        at_edge = (now.left + self._width > x.columns) | (rows[0] + PANEL_HEIGHT > x.rows)
        for masked in (False, True):
            with f.when(at_edge if masked else at_edge ^ 1):
                for number, (row, sums) in enumerate(zip(rows, block.results(), strict=True)):
                    target = x.c.from_(row, now.left).memory
                    inside = rows[0] + number < x.rows
                    for at, mask, value in zip(self._offsets, now.masks, sums, strict=True):
                        total = target.load(at, self._lanes, mask & later if masked else later)
                        total += value * x.scale if x.scale else value
                        target.store(at, total, mask & inside if masked else None)
