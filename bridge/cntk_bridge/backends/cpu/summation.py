"""Keeps the rounding error of a long sum in float near that of a pairwise sum."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate

from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Task
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT64
from cntk_bridge.jit.llvm import Cell, Memory


class _LongSums:
    """Sums in registers that are moved to doubles in memory after each run of terms.

    A sum that ends within its first run, as most of a table's rows do, costs only the counting.
    """

    def __init__(self, f: Task, totals: Iterable[Cell], run: int) -> None:
        self._f = f
        self._run = run
        self._totals = list(totals)
        # A kernel's private buffers take the start of the scratch memory.
        memory = Memory(f.scratch, FLOAT64).offset(SCRATCH_BYTES // 16)
        starts = accumulate((total.like.lanes for total in self._totals), initial=0)
        self._earlier = [memory.offset(start) for start, _ in zip(starts, self._totals, strict=False)]
        self._terms = f.cell(f.const(0, INT64))

    def count(self) -> None:
        """Call after adding a term to each sum."""
        terms = self._terms.get() + 1
        self._terms.set(terms)
        with self._f.when((terms % self._run).eq(0), rarely=True):
            with self._f.when(terms.eq(self._run)):
                for total, earlier in zip(self._totals, self._earlier, strict=True):
                    earlier.store(0, self._f.const(0, FLOAT64, total.like.lanes))
            for total, earlier in zip(self._totals, self._earlier, strict=True):
                earlier.store(0, earlier.load(0, total.like.lanes) + total.get().to(FLOAT64))
                total.set(0)

    def finish(self) -> None:
        """Leave the whole sums in the registers."""
        with self._f.when(self._terms.get() >= self._run, rarely=True):
            for total, earlier in zip(self._totals, self._earlier, strict=True):
                total.set((earlier.load(0, total.like.lanes) + total.get().to(FLOAT64)).to(FLOAT32))


@contextmanager
def in_runs(f: Task, totals: Iterable[Cell], run: int, needed: bool) -> Iterator[Callable[[], None]]:
    """Encloses the loops of some sums. Gives what to call after adding a term to each."""
    if needed:
        sums = _LongSums(f, totals, run)
        yield sums.count
        sums.finish()
    else:
        yield lambda: None
