"""The Levenshtein distance between two sequences of tokens."""

from __future__ import annotations

from typing import Any

from cntk_bridge.backends.portable.sequences import span
from cntk_bridge.backends.portable.writer import PortableWriter, as_index
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32, INT64
from cntk_bridge.compiler.ir.kernel import Call


def edit_distance(w: PortableWriter, call: Call[routines.EditDistance], item: Any) -> None:
    """The number of edits on the cheapest way between two lists of tokens, then their lengths.

    Negative tokens are left out. The table is filled by antidiagonals, of which three are kept.
    """
    (spans, *given), (result, kept, costs, edits) = w.operands, w.results
    substitution, deletion, insertion = (
        call.routine.substitution,
        call.routine.deletion,
        call.routine.insertion,
    )
    start, length = span(spans, item)
    with w.parallel_loop(0, 1):
        for side, tokens in enumerate(given):
            count = w.cell(w.const(0, INT64))
            with w.loop(start, start + length) as i, w.when(tokens[i] >= 0):
                kept[(start + count.get()) * 2 + side] = tokens[i]
                count.set(count.get() + 1)
            result[item * 3 + 1 + side] = count.get().to(INT32)
        result[item * 3] = result[item * 3 + 1].max(result[item * 3 + 2])
    w.barrier()
    m, n = as_index(result[item * 3 + 1]), as_index(result[item * 3 + 2])

    def place(i: Any, j: Any) -> Any:
        return (start + (i - 1).max(0)) * 3 + (i + j) % 3

    def cell(i: Any, j: Any, penalty: Any) -> tuple[Any, Any]:
        cost = w.cell(i.to(FLOAT32) * deletion + j.to(FLOAT32) * insertion)
        count = w.cell((i + j).to(INT32))
        with w.when((i > 0) & (j > 0)):
            cost.set(costs[place(i, j)])
            count.set(edits[place(i, j)])
        return cost.get() + penalty, count.get()

    with w.loop(2, m + n + 1) as diagonal:
        with w.parallel_loop((diagonal - n).max(1), (diagonal - 1).min(m) + 1) as i:
            j = diagonal - i
            same = kept[(start + i - 1) * 2].eq(kept[(start + j - 1) * 2 + 1])
            both = cell(i - 1, j - 1, w.select(same, w.const(0, FLOAT32), substitution))
            deleted, inserted = cell(i - 1, j, deletion), cell(i, j - 1, insertion)
            take_both = same | ((both[0] <= deleted[0]) & (both[0] <= inserted[0]))
            cost, count = (
                w.select(take_both, a, w.select(deleted[0] < inserted[0], b, c))
                for a, b, c in zip(both, deleted, inserted, strict=True)
            )
            costs[place(i, j)] = cost
            edits[place(i, j)] = count = w.select(same, count, count + 1)
            with w.when(i.eq(m) & j.eq(n)):
                result[item * 3] = count
        w.barrier()
