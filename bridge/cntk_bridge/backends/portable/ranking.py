"""LambdaRank and NDCG, over groups of neighbouring samples."""

from __future__ import annotations

from typing import Any

from cntk_bridge.backends.portable.writer import PortableWriter
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import Opcode


def _group_edge(w: PortableWriter, call: Call, item: Any, way: int) -> Any:
    """The first or the last sample of a run of equal numbers in the first operand."""
    groups = w.operands[0]
    last = w.length(call.shapes[0][0]) - 1
    edge = w.cell(item)

    def goes_on() -> Any:
        neighbour = (edge.get() + way).max(0).min(last)
        return neighbour.ne(edge.get()) & groups[neighbour].eq(groups[item])

    with w.while_(goes_on):
        edge.set(edge.get() + way)
    return edge.get()


def _outranks(w: PortableWriter, i: Any, j: Any) -> Any:
    """The higher score ranks first. A tie goes against the model: to the lower gain."""
    _, scores, gains = w.operands[:3]
    on_tie = (gains[i] < gains[j]) | (gains[i].eq(gains[j]) & (i < j))
    return w.select((scores[i] > scores[j]) | (scores[i] < scores[j]), scores[i] > scores[j], on_tie)


def group_ranks(w: PortableWriter, call: Call, item: Any) -> None:
    """A sample's rank in its group by score and by gain, and the group's first sample."""
    gains = w.operands[2]
    first = _group_edge(w, call, item, -1)
    by_score, by_gain = w.cell(w.const(0, INT32)), w.cell(w.const(0, INT32))
    with w.loop(first, _group_edge(w, call, item, 1) + 1) as j:
        better = (gains[j] > gains[item]) | (gains[j].eq(gains[item]) & (j < item))
        by_score.set(by_score.get() + _outranks(w, j, item).to(INT32))
        by_gain.set(by_gain.get() + better.to(INT32))
    for result, value in zip(w.results, (by_score.get(), by_gain.get(), first.to(INT32)), strict=True):
        result[item] = value


def lambda_gradients(w: PortableWriter, call: Call, item: Any) -> None:
    """The pull of a group's other samples on one: RankNet's gradient, times what a swap does to the DCG."""
    _, scores, gains, discounts = w.operands
    total = w.cell(w.const(0, call.results[0].dtype))
    with w.loop(_group_edge(w, call, item, -1), _group_edge(w, call, item, 1) + 1) as j:
        deficit = gains[j] - gains[item]
        lead = scores[item] - scores[j]
        odds = w.function(Opcode.EXP, w.select(deficit < 0, lead, lead * -1))
        total.set(total.get() + deficit * w.function(Opcode.ABS, discounts[item] - discounts[j]) / (odds + 1))
    w.results[0][item] = total.get()


def top_gains(w: PortableWriter, call: Call, item: Any) -> None:
    """At a group's first sample, the gain of its top-ranked one as a share of its highest gain; else 0."""
    (groups, _, gains), (result,) = w.operands, w.results
    result[item] = 0
    with w.when(item.eq(0) | groups[(item - 1).max(0)].ne(groups[item])):
        top, best = w.cell(item), w.cell(gains[item])
        with w.loop(item, _group_edge(w, call, item, 1) + 1) as j:
            top.set(w.select(_outranks(w, j, top.get()), j, top.get()))
            best.set(best.get().max(gains[j]))
        result[item] = w.select(best.get().eq(0), 0, gains[top.get()] / best.get())
