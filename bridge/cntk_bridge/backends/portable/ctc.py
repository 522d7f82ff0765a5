"""The forward-backward algorithm of connectionist temporal classification."""

from __future__ import annotations

from math import inf
from typing import Any

from cntk_bridge.backends.portable.sequences import span
from cntk_bridge.backends.portable.writer import PortableWriter, as_index
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT64
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import Opcode


def _log_sum(w: PortableWriter, first: Any, *others: Any) -> Any:
    largest = first
    for term in others:
        largest = largest.max(term)
    shift = w.select(largest > -inf, largest, 0)
    total = w.function(Opcode.EXP, first - shift)
    for term in others:
        total = total + w.function(Opcode.EXP, term - shift)
    return shift + w.function(Opcode.LOG, total)


def ctc_paths(w: PortableWriter, call: Call, item: Any) -> None:
    """One of CTC's two passes over a table of steps by states: forwards for even items, else backwards.

    A cell gets the log probability of the paths that reach it, its own step included.
    """
    _, frames, states, tables, labels, deadlines, scores = w.operands
    paths, totals = w.results
    classes = factor(call.shapes[-1][1])
    sequence = as_index(w.operands[0][item])
    backwards = (item % 2).eq(1)
    (first_row, steps), (first_state, count) = span(frames, sequence), span(states, sequence)
    table = as_index(tables[sequence])
    way = w.select(backwards, w.const(-1, INT64), 1)

    def own(position: Any, length: Any) -> Any:
        return w.select(backwards, length - 1 - position, position)

    def place(t: Any, s: Any) -> Any:
        return (table + own(t, steps) * count + own(s, count)) * 2 + item % 2

    def earlier(t: Any, s: Any) -> Any:
        """Before the first step, all paths are in the first state."""
        found = w.cell(w.select(s.eq(0), w.const(0, FLOAT64), -inf))
        with w.when((t >= 0) & (s >= 0)):
            found.set(paths[place(t, s)])
        return found.get()

    with w.loop(0, steps) as t:
        with w.parallel_loop(0, count) as s:
            state = first_state + own(s, count)
            label = labels[state]
            # A path may skip a blank between two different labels.
            skips = label.ne(labels[w.select(s >= 2, state - way * 2, state)])
            leap = w.select(skips, earlier(t - 1, s - 2), -inf)
            reach = _log_sum(w, earlier(t - 1, s), earlier(t - 1, s - 1), leap)
            score = scores[(first_row + own(t, steps)) * classes + as_index(label)].to(FLOAT64)
            paths[place(t, s)] = w.select(own(t, steps) <= as_index(deadlines[state]), reach + score, -inf)
        w.barrier()
    with w.parallel_loop(0, 1):
        totals[item] = _log_sum(w, earlier(steps - 1, count - 1), earlier(steps - 1, count - 2))


def ctc_occupancy(w: PortableWriter, call: Call, row: Any) -> None:
    """For one step, the share of CTC's paths that goes through each class."""
    owners, frames, states, tables, labels, scores, paths, totals = w.operands
    (result,) = w.results
    classes = factor(call.shapes[5][1])
    sequence = as_index(owners[row])
    (first_row, _), (first_state, count) = span(frames, sequence), span(states, sequence)
    cells = as_index(tables[sequence]) + (row - first_row) * count
    total = totals[sequence * 2]
    with w.loop(row * classes, (row + 1) * classes) as i:
        result[i] = 0
    with w.loop(0, count) as s:
        at = row * classes + as_index(labels[first_state + s])
        both = paths[(cells + s) * 2] + paths[(cells + s) * 2 + 1]
        with w.when(both > -inf):
            share = w.function(Opcode.EXP, both - scores[at].to(FLOAT64) - total)
            result[at] = result[at] + share.to(call.results[0].dtype)
