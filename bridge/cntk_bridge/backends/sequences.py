"""The serial routines behind operations on whole sequences and on groups of samples.

A span is a row of two numbers: where a sequence begins in an array, and its length.
"""

from __future__ import annotations

from math import inf
from typing import Any

from cntk_bridge.backends import top_k
from cntk_bridge.backends.serial import Serial, Writer, whole
from cntk_bridge.compiler import routines
from cntk_bridge.compiler.dtypes import FLOAT32, FLOAT64, INT32, INT64
from cntk_bridge.compiler.extents import factor
from cntk_bridge.compiler.kernel import Call
from cntk_bridge.compiler.opcodes import Opcode


def _span(spans: Any, item: Any) -> tuple[Any, Any]:
    return whole(spans[item * 2]), whole(spans[item * 2 + 1])


def _sequence_max(w: Writer, call: Call, item: Any) -> None:
    (spans, x), (result,), width = w.operands, w.results, factor(call.shapes[1][1])
    start, length = _span(spans, item)
    with w.spread(0, width) as i:
        result[item * width + i] = -inf
    with w.loop(start, start + length) as row, w.spread(0, width) as i:
        new, best = x[row * width + i], result[item * width + i]
        result[item * width + i] = w.select((new > best) | new.ne(new), new, best)


def _log_sum(w: Writer, first: Any, *others: Any) -> Any:
    largest = first
    for term in others:
        largest = largest.max(term)
    shift = w.select(largest > -inf, largest, 0)
    total = w.function(Opcode.EXP, first - shift)
    for term in others:
        total = total + w.function(Opcode.EXP, term - shift)
    return shift + w.function(Opcode.LOG, total)


def _alignments(w: Writer, call: Call, item: Any) -> None:
    """One of CTC's two passes over a table of steps by states: forwards for even items, else backwards.

    A cell gets the log probability of the paths that reach it, its own step included.
    """
    _, frames, states, tables, labels, deadlines, scores = w.operands
    (paths, totals), classes = w.results, factor(call.shapes[-1][1])
    sequence, backwards = whole(w.operands[0][item]), (item % 2).eq(1)
    (first_row, steps), (first_state, count) = _span(frames, sequence), _span(states, sequence)
    table, way = whole(tables[sequence]), w.select(backwards, w.const(-1, INT64), 1)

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
        with w.spread(0, count) as s:
            state = first_state + own(s, count)
            label = labels[state]
            # A path may skip a blank between two different labels.
            skips = label.ne(labels[w.select(s >= 2, state - way * 2, state)])
            leap = w.select(skips, earlier(t - 1, s - 2), -inf)
            reach = _log_sum(w, earlier(t - 1, s), earlier(t - 1, s - 1), leap)
            score = scores[(first_row + own(t, steps)) * classes + whole(label)].to(FLOAT64)
            paths[place(t, s)] = w.select(own(t, steps) <= whole(deadlines[state]), reach + score, -inf)
        w.meet()
    with w.spread(0, 1):
        totals[item] = _log_sum(w, earlier(steps - 1, count - 1), earlier(steps - 1, count - 2))


def _occupancy(w: Writer, call: Call, row: Any) -> None:
    """For one step, the share of CTC's paths that goes through each class."""
    owners, frames, states, tables, labels, scores, paths, totals = w.operands
    (result,), classes, sequence = w.results, factor(call.shapes[5][1]), whole(owners[row])
    (first_row, _), (first_state, count) = _span(frames, sequence), _span(states, sequence)
    cells, total = whole(tables[sequence]) + (row - first_row) * count, totals[sequence * 2]
    with w.loop(row * classes, (row + 1) * classes) as i:
        result[i] = 0
    with w.loop(0, count) as s:
        at, both = (
            row * classes + whole(labels[first_state + s]),
            paths[(cells + s) * 2] + paths[(cells + s) * 2 + 1],
        )
        with w.when(both > -inf):
            share = w.function(Opcode.EXP, both - scores[at].to(FLOAT64) - total)
            result[at] = result[at] + share.to(call.results[0].dtype)


def _edit_distance(w: Writer, call: Call[routines.EditDistance], item: Any) -> None:
    """The number of edits on the cheapest way between two lists of tokens, then their lengths.

    Negative tokens are left out. The table is filled by antidiagonals, of which three are kept.
    """
    (spans, *given), (result, kept, costs, edits) = w.operands, w.results
    substitution, deletion, insertion = (
        call.routine.substitution,
        call.routine.deletion,
        call.routine.insertion,
    )
    start, length = _span(spans, item)
    with w.spread(0, 1):
        for side, tokens in enumerate(given):
            count = w.cell(w.const(0, INT64))
            with w.loop(start, start + length) as i, w.when(tokens[i] >= 0):
                kept[(start + count.get()) * 2 + side] = tokens[i]
                count.set(count.get() + 1)
            result[item * 3 + 1 + side] = count.get().to(INT32)
        result[item * 3] = result[item * 3 + 1].max(result[item * 3 + 2])
    w.meet()
    m, n = whole(result[item * 3 + 1]), whole(result[item * 3 + 2])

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
        with w.spread((diagonal - n).max(1), (diagonal - 1).min(m) + 1) as i:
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
        w.meet()


def _group_edge(w: Writer, call: Call, item: Any, way: int) -> Any:
    """The first or the last sample of a run of equal numbers in the first operand."""
    groups, last, edge = w.operands[0], w.length(call.shapes[0][0]) - 1, w.cell(item)

    def goes_on() -> Any:
        neighbour = (edge.get() + way).max(0).min(last)
        return neighbour.ne(edge.get()) & groups[neighbour].eq(groups[item])

    with w.while_(goes_on):
        edge.set(edge.get() + way)
    return edge.get()


def _outranks(w: Writer, i: Any, j: Any) -> Any:
    """The higher score ranks first. A tie goes against the model: to the lower gain."""
    _, scores, gains = w.operands[:3]
    on_tie = (gains[i] < gains[j]) | (gains[i].eq(gains[j]) & (i < j))
    return w.select((scores[i] > scores[j]) | (scores[i] < scores[j]), scores[i] > scores[j], on_tie)


def _group_ranks(w: Writer, call: Call, item: Any) -> None:
    """A sample's rank in its group by score and by gain, and the group's first sample."""
    gains, first = w.operands[2], _group_edge(w, call, item, -1)
    by_score, by_gain = w.cell(w.const(0, INT32)), w.cell(w.const(0, INT32))
    with w.loop(first, _group_edge(w, call, item, 1) + 1) as j:
        better = (gains[j] > gains[item]) | (gains[j].eq(gains[item]) & (j < item))
        by_score.set(by_score.get() + _outranks(w, j, item).to(INT32))
        by_gain.set(by_gain.get() + better.to(INT32))
    for result, value in zip(w.results, (by_score.get(), by_gain.get(), first.to(INT32)), strict=True):
        result[item] = value


def _lambdas(w: Writer, call: Call, item: Any) -> None:
    """The pull of a group's other samples on one: RankNet's gradient, times what a swap does to the DCG."""
    _, scores, gains, discounts = w.operands
    total = w.cell(w.const(0, call.results[0].dtype))
    with w.loop(_group_edge(w, call, item, -1), _group_edge(w, call, item, 1) + 1) as j:
        deficit, lead = gains[j] - gains[item], scores[item] - scores[j]
        odds = w.function(Opcode.EXP, w.select(deficit < 0, lead, lead * -1))
        total.set(total.get() + deficit * w.function(Opcode.ABS, discounts[item] - discounts[j]) / (odds + 1))
    w.results[0][item] = total.get()


def _group_tops(w: Writer, call: Call, item: Any) -> None:
    """At a group's first sample, the gain of its top-ranked one as a share of its highest gain; else 0."""
    (groups, _, gains), (result,) = w.operands, w.results
    result[item] = 0
    with w.when(item.eq(0) | groups[(item - 1).max(0)].ne(groups[item])):
        top, best = w.cell(item), w.cell(gains[item])
        with w.loop(item, _group_edge(w, call, item, 1) + 1) as j:
            top.set(w.select(_outranks(w, j, top.get()), j, top.get()))
            best.set(best.get().max(gains[j]))
        result[item] = w.select(best.get().eq(0), 0, gains[top.get()] / best.get())


SERIAL: dict[type[routines.Routine], Serial] = {
    **top_k.ROUTINES,
    routines.SequenceMax: Serial(_sequence_max, 2, team=True),
    routines.CtcPaths: Serial(_alignments, 64, team=True),
    routines.CtcOccupancy: Serial(_occupancy, 16),
    routines.EditDistance: Serial(_edit_distance, 64, team=True),
    routines.GroupRanks: Serial(_group_ranks, 64),
    routines.LambdaGradients: Serial(_lambdas, 256),
    routines.TopGains: Serial(_group_tops, 8),
}
