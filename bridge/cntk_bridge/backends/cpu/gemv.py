"""One row times weights too large for a core's own caches, where fetching them takes all the time."""

from __future__ import annotations

from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Task
from cntk_bridge.compiler.ir.dtypes import INT32, INT64
from cntk_bridge.jit.llvm import Memory, Val
from cntk_bridge.jit.loader import vector_bytes

# The terms are summed in so many parts, for so many columns at a time, with so many rows of weights at once.
_PARTS, _BAND, _STREAMS = 8, 4096, 8


def gemv(f: Task, a: Memory, b: Memory, c: Memory, terms: Val, pitch: Val, columns: Val) -> None:
    """c = a b. Weights that meet a zero, as half do after a ReLU, are not read.

    Each call takes the parts in the opposite order to the last, so in a recurrence it starts with those that
    are still in cache. They are added up in one order.
    """
    lanes = vector_bytes() // c.dtype.itemsize
    sums = Memory(f.scratch, c.dtype)
    nonzero = Memory(sums.at(_PARTS * _BAND), INT32)
    turn = Memory(f.scratch, INT64).offset(SCRATCH_BYTES // 8 - 1)
    turn[0] = backwards = turn[0] & 1 ^ 1
    with f.loop(0, columns, _BAND) as left:
        width = (columns - left).min(_BAND)
        with f.loop(0, _PARTS) as number:
            part = number ^ backwards * (_PARTS - 1)
            count = f.cell(f.const(0, INT64))
            with f.loop(terms * part // _PARTS, terms * (part + 1) // _PARTS) as term:
                nonzero[count.get()] = term.to(INT32)
                count.set(count.get() + a[term].ne(0).to(INT64))
            own = sums.offset(part * _BAND)
            with f.loop(0, width, lanes) as at:
                own.store(at, f.const(0, c.dtype, lanes))
            _add_rows(f, a, b.offset(left), own, nonzero, count.get(), pitch, width)
        with f.loop(0, width, lanes) as at:
            first, *others = (sums.load(at + part * _BAND, lanes) for part in range(_PARTS))
            c.store(left + at, sum(others, first), f.vector(range(lanes), INT64) < width - at)


def _add_rows(
    f: Task, a: Memory, b: Memory, sums: Memory, terms: Memory, count: Val, pitch: Val, width: Val
) -> None:
    lanes = vector_bytes() // sums.dtype.itemsize
    with f.loop(0, count, _STREAMS) as first:
        now = [terms[(first + i).min(count - 1)].to(INT64) for i in range(_STREAMS)]
        factors = [a.load(term, 1, first + i < count) for i, term in enumerate(now)]
        pointers = (
            f.select(first + i < count, b.at(term * pitch), f.zeros(_BAND)) for i, term in enumerate(now)
        )
        rows = [Memory(x, b.dtype) for x in pointers]

        def add(at: Val, mask: Val | None = None) -> None:
            total = sums.load(at, lanes)
            for factor, row in zip(factors, rows, strict=True):
                total += factor * row.load(at, lanes, mask)
            sums.store(at, total)

        whole = width - width % lanes
        with f.loop(0, whole, lanes) as at:
            add(at)
        with f.when(whole < width):
            add(whole, f.vector(range(lanes), INT64) < width - whole)
