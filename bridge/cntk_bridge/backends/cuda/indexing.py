"""Routines that organise lists of indices. Their results do not depend on the timing of threads."""

from __future__ import annotations

from cntk_bridge.backends.cuda.launch import THREADS, CublasCall, Launch, each, real_length
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.routines import Unique

_MARK = """
const int index = i < LENGTH ? indices[i] : -1;
if (index >= 0 && index < LIMIT && !(marks[index >> 5] >> (index & 31) & 1))
    atomicOr((unsigned*)marks + (index >> 5), 1u << (index & 31));"""

# One block reads the marks off in order. Each thread takes a run of words.
_READ_MARKS = f"""
const i64 run = (WORDS + {THREADS - 1}) / {THREADS};
const i64 begin = i * run, end = begin + run < WORDS ? begin + run : WORDS;
int mine = 0;
for (i64 word = begin; word < end; ++word) mine += __popc(marks[word]);
int place = sum_before<{THREADS}>(mine);
for (i64 word = begin; word < end; ++word)
    for (unsigned bits = marks[word]; bits; bits &= bits - 1) {{
        const int index = (int)word * 32 + lowest_bit(bits);
        found[place] = index;
        places[index] = place++;
    }}
if (i == {THREADS - 1}) total[0] = place;"""

_COUNT = """
const int index = i < LENGTH ? indices[i] : -1;
if (index >= 0 && index < LIMIT) atomicAdd(ends + index, 1);"""

_OFFSETS = f"""
const i64 run = (LIMIT + {THREADS - 1}) / {THREADS};
const i64 begin = i * run, end = begin + run < LIMIT ? begin + run : LIMIT;
int mine = 0;
for (i64 j = begin; j < end; ++j) mine += ends[j];
int place = sum_before<{THREADS}>(mine);
for (i64 j = begin; j < end; ++j) {{
    const int size = ends[j];
    begins[j] = ends[j] = place;
    place += size;
}}"""

# Each warp looks at every index, in order, and places those that are its own.
_WARPS = 256
_PLACE = f"""
const int lane = i % 32;
for (i64 first = 0; first < LENGTH; first += 32) {{
    const int index = first + lane < LENGTH ? indices[first + lane] : -1;
    unsigned left = __ballot_sync(0xffffffffu, index >= 0 && index < LIMIT && index % {_WARPS} == i / 32);
    while (left) {{
        const int next = __shfl_sync(0xffffffffu, index, lowest_bit(left)), place = ends[next];
        const unsigned same = __ballot_sync(0xffffffffu, index == next);
        __syncwarp(0xffffffffu);
        if (index == next) order[place + __popc(same & ((1u << lane) - 1))] = (int)(first + lane);
        if (lane == 0) ends[next] = place + __popc(same);
        __syncwarp(0xffffffffu);
        left &= ~same;
    }}
}}"""


def unique(call: Call[Unique]) -> list[Launch | CublasCall]:
    limit, (found, places, marks) = call.routine.limit, call.results
    launches: list[Launch | CublasCall] = [
        each(marks.size, {"marks": marks}, f"if (i < {marks.size}) marks[i] = 0;")
    ]
    for indices in call.operands:
        length, count = real_length(indices.size, call)
        body = _MARK.replace("LENGTH", length).replace("LIMIT", str(limit))
        launches.append(each(indices.size, {"indices": indices, "marks": marks, **count}, body))
    buffers = {"marks": marks, "found": found, "places": places, "total": call.found}
    return [*launches, each(THREADS, buffers, _READ_MARKS.replace("WORDS", str(factor(marks.size))))]


def counting_sort(call: Call) -> list[Launch | CublasCall]:
    """A stable counting sort: the positions in order of index, and where each index's run begins and ends."""
    (indices,), (order, begins, ends) = call.operands, call.results
    length, count = real_length(indices.size, call)
    limit, height = real_length(ends.size, call, "height")
    buffers = {"indices": indices, "order": order, "begins": begins, "ends": ends, **count, **height}
    steps = [
        (ends.size, "if (i < LIMIT) ends[i] = 0;"),
        (indices.size, _COUNT),
        (THREADS, _OFFSETS),
        (32 * _WARPS, _PLACE),
    ]
    return [
        each(items, buffers, body.replace("LENGTH", length).replace("LIMIT", limit)) for items, body in steps
    ]
