"""A GEMM that rounds both operands to bfloat16 as it goes, for weights in training and their gradients."""

from __future__ import annotations

from collections.abc import Iterator

from cntk_bridge.backends.cpu import bfloat16
from cntk_bridge.backends.cpu.blas_gemm import BlasGemm, Matrix
from cntk_bridge.backends.cpu.panel_gemm import BAND, Panel, PanelGemm
from cntk_bridge.backends.cpu.task import Task
from cntk_bridge.backends.cpu.transpose import transposed
from cntk_bridge.compiler.ir.dtypes import INT32, INT64
from cntk_bridge.jit.llvm import Memory, Number, Val

_LANES = 16


class Bfloat16Gemm(PanelGemm):
    """Either operand may be transposed. A band of the left one is packed once for all of a run's panels."""

    _TERMS_AT_ONCE = 2

    def __init__(self, f: Task, product: BlasGemm) -> None:
        super().__init__(f, product)
        self._scratch = Memory(f.scratch, INT32)  # A pair takes the place of one float.

    def _band(self, row: Val, pair: Val) -> Memory:
        """The band keeps the operand's order. It follows the two panels in the scratch memory."""
        place = pair * BAND + row if self._x.a.transposed else row * (self._run // 2) + pair
        return self._scratch.offset(place + 2 * self._run * self._width)

    def _prepare_band(self, now: Panel, top: Val, bottom: Val) -> None:
        f, a, rows = self._f, self._x.a.from_(top, now.first), bottom - top
        with f.when(now.left.eq(0)):
            if a.transposed:
                with f.loop(0, now.terms, 2) as term, f.loop(0, rows, _LANES) as row:
                    inside = f.vector(range(_LANES), INT64) < rows - row
                    self._band(row, term // 2).store(0, _across(a, term, now.terms, row, inside))
            else:
                with f.loop(0, rows) as row, f.loop(0, now.terms, 2 * _LANES) as term:
                    self._band(row, term // 2).store(0, _along(a, row, term, now.terms))

    def _factors(self, now: Panel, top: Val, rows: list[Val], step: Val) -> Iterator[Val]:
        return (self._band(row - top, step)[0] for row in rows)

    def _to_prefetch(self, term: Val, left: Val) -> Memory:
        if not self._x.b.transposed:
            return super()._to_prefetch(term, left)
        return self._x.b.from_(term - term % self._width, left + term % self._width).memory

    def _pack(self, panel: Panel, begin: Val, end: Val) -> None:
        """Terms are packed in groups, each by the call that has its last one."""
        f, b = self._f, self._x.b.from_(panel.first, panel.left)
        group = 2 * _LANES if b.transposed else 2
        stop = f.select(end.eq(panel.terms), end, end - end % group)
        with f.when(begin < end), f.loop(begin - begin % group, stop, group) as term:
            packed = panel.packed.offset(term // 2 * self._width)
            if b.transposed:
                last = self._x.columns - panel.left - 1
                with f.loop(0, self._width, _LANES) as at:
                    square = [_along(b, (at + i).min(last), term, panel.terms) for i in range(_LANES)]
                    for i, pairs in enumerate(transposed(square)):
                        packed.store(at + i * self._width, pairs)
            else:
                for offset, inside in zip(self._offsets, panel.masks, strict=True):
                    packed.store(offset, _across(b, term, panel.terms, offset, inside))


def _along(matrix: Matrix, line: Val, term: Val, terms: Val) -> Val:
    """A vector of pairs, where terms are neighbours in memory. Those past the end are zeros."""
    inside = term.f.vector(range(2 * _LANES), INT64) < terms - term
    return bfloat16.pairs_along(matrix.memory.load(line * matrix.pitch + term, 2 * _LANES, inside))


def _across(matrix: Matrix, term: Val, terms: Val, at: Number, inside: Val) -> Val:
    """The same, where each term is a row in memory."""
    even = matrix.memory.load(term * matrix.pitch + at, _LANES, inside)
    odd = matrix.memory.load((term + 1) * matrix.pitch + at, _LANES, inside & (term + 1 < terms))
    return bfloat16.pairs_across(even, odd)
