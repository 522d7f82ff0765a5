"""Routines that organise lists of indices. Their results do not depend on the timing of threads."""

from __future__ import annotations

from collections.abc import Mapping
from string import Template

from cntk_bridge.backends.cuda.launch import (
    THREADS,
    Chain,
    Grid,
    Part,
    Sizes,
    each,
    real_length,
    routine_part,
)
from cntk_bridge.compiler.ir.extents import Extent, ceil_div, factor, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.ir.routines import Unique
from cntk_bridge.compiler.passes.gpu import MergeTopK

_MOST_SCAN_BLOCKS = 128
_WARPS = 1024

# A prefix sum of the sizes of items `j`. Each block has a stretch of them, and adds up all those before it
# for itself, which needs no second launch. $use sees where the item's elements begin, in `place`.
_PREFIX_SUM = Template("""
const i64 items = $items, begin = block * stretch, end = begin + stretch < items ? begin + stretch : items;
if (block && begin >= items) return;
int mine = 0, first, sum;
for (i64 j = threadIdx.x; j < begin; j += $threads) mine += $size;
sum_before<$threads>(mine, first);
for (i64 tile = begin; tile < end; tile += $threads, first += sum) {
    const i64 j = tile + threadIdx.x;
    int place = first + sum_before<$threads>(j < end ? $size : 0, sum);
    if (j < end) { $use }
}
if (end == items && threadIdx.x == 0) { $finish }""")

_MARK = Template("""
const int index = indices[i];
if (index >= 0 && index < $limit) atomicOr((unsigned*)marks + (index >> 5), 1u << (index & 31));""")

_READ_MARKS = """
for (unsigned bits = marks[j]; bits; bits &= bits - 1) {
    const int index = (int)j * 32 + lowest_bit(bits);
    found[place] = index;
    places[index] = place++;
}"""

_COUNT = Template("""
const int index = indices[i];
if (index >= 0 && index < $limit) atomicAdd(ends + index, 1);""")

# Each warp looks at every index, in order, and places those that are its own.
_PLACE = Template("""
const int lane = i % 32;
for (i64 first = 0; first < $length; first += 32) {
    const int index = first + lane < $length ? indices[first + lane] : -1;
    unsigned left = __ballot_sync(0xffffffffu, index >= 0 && index < $limit && index % $warps == i / 32);
    while (left) {
        const int next = __shfl_sync(0xffffffffu, index, lowest_bit(left)), place = ends[next];
        const unsigned same = __ballot_sync(0xffffffffu, index == next);
        __syncwarp(0xffffffffu);
        if (index == next) order[place + __popc(same & ((1u << lane) - 1))] = (int)(first + lane);
        if (lane == 0) ends[next] = place + __popc(same);
        __syncwarp(0xffffffffu);
        left &= ~same;
    }
}""")


# A candidate's rank among those of its group is its place in its own run, plus how many of each other run
# come before it. NaN counts as -inf, and the first of equals ranks higher.
_MERGE = Template("""
const i64 row = i / $candidates, at = i % $candidates, group = at / $group;
const auto index_at = [&](i64 place) { return (int)($index); };
const auto key = [&](int index) {
    const $T x = data[row * $width + index];
    return x == x ? x : ($T)__int_as_float(0xff800000);
};
const int own = index_at(at);
const $T mine = key(own);
const i64 end = (group + 1) * $group < $candidates ? (group + 1) * $group : $candidates;
i64 rank = 0;
for (i64 run = group * $group; run < end && rank < $kept; run += $run) {
    i64 low = run, high = run + $run < end ? run + $run : end;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const int other = index_at(middle);
        const $T theirs = key(other);
        if (theirs > mine || (theirs == mine && other < own)) low = middle + 1;
        else high = middle;
    }
    rank += low - run;
}
if (rank < $kept) result[row * $results + group * $kept + rank] = own;""")


def _prefix_sum(
    call: Call, items: Extent, buffers: Mapping[str, Buffer], size: str, use: str, finish: str = ""
) -> Part:
    def grids(sizes: Sizes) -> list[Grid]:
        tiles = max(ceil_div(resolve(items, sizes.capacities), THREADS), 1)
        per_block = ceil_div(tiles, _MOST_SCAN_BLOCKS)
        return [Grid(ceil_div(tiles, per_block), (per_block * THREADS,))]

    body = _PREFIX_SUM.substitute(
        items=real_length(items, call), threads=THREADS, size=size, use=use, finish=finish
    )
    return routine_part(call, buffers, body, grids, ["stretch"])


def unique(call: Call[Unique]) -> Chain:
    found, places, marks = call.results
    mark = _MARK.substitute(limit=real_length(call.routine.limit, call))
    buffers = {"marks": marks, "found": found, "places": places, "total": call.found}
    return [
        each(call, marks.size, {"marks": marks}, "marks[i] = 0;"),
        [each(call, x.size, {"indices": x, "marks": marks}, mark) for x in call.operands],
        _prefix_sum(call, marks.size, buffers, "__popc(marks[j])", _READ_MARKS, "total[0] = first;"),
    ]


def counting_sort(call: Call) -> Chain:
    """A stable counting sort: the positions in order of index, and where each index's run begins and ends."""
    (indices,), (order, begins, ends) = call.operands, call.results
    sizes = {"length": real_length(indices.size, call), "limit": real_length(ends.size, call)}
    buffers = {"indices": indices, "order": order, "begins": begins, "ends": ends}

    def warps(sizes: Sizes) -> list[Grid]:
        blocks = ceil_div(32 * min(resolve(ends.size, sizes.capacities), _WARPS), THREADS)
        return [Grid(blocks, (blocks * THREADS // 32,))]

    return [
        each(call, ends.size, buffers, "ends[i] = 0;"),
        each(call, indices.size, buffers, _COUNT.substitute(sizes)),
        _prefix_sum(call, ends.size, buffers, "ends[j]", "begins[j] = place;"),
        each(call, ends.size, buffers, "ends[i] = begins[i];"),
        routine_part(call, buffers, _PLACE.substitute(sizes, warps="(int)warps"), warps, ["warps"]),
    ]


def merge_top_k(call: Call[MergeTopK]) -> Chain:
    """A thread for each candidate."""
    routine = call.routine
    data, candidates = call.operands[0], call.operands[-1]
    buffers = {"data": data, "candidates": candidates, "result": call.results[0]}
    body = _MERGE.substitute(
        T=data.dtype.c,
        width=factor(call.shapes[0][1]),
        candidates=factor(call.shapes[-1][1]),
        results=factor(call.results[0].shape[1]),
        index="place" if candidates is data else f"candidates[row * {factor(call.shapes[-1][1])} + place]",
        run=routine.run,
        group=routine.run * routine.ways,
        kept=routine.kept,
    )
    return [each(call, candidates.size, buffers, body)]
