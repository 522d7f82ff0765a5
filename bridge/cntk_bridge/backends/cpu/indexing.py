"""Routines that organise lists of indices."""

from __future__ import annotations

from typing import cast

from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT64, INT32, INT64
from cntk_bridge.compiler.ir.extents import factor, resolve
from cntk_bridge.compiler.ir.kernel import Call, Repeat
from cntk_bridge.compiler.ir.routines import OccursOnce, Unique

# Each index costs about as much as this many elements of a simple loop.
_INDEX_COST = 16


def _serial(call: Call, f: Task) -> Native:
    return Native(f, lambda counts: (_INDEX_COST * sum(resolve(x.size, counts) for x in call.operands), 0))


def unique(call: Call[Unique]) -> Native:
    """Marks the indices in a bitmap and reads them off in order, which is also the best order to visit."""
    f = Task(call.buffers)
    limit = call.routine.limit
    found, places, marks = (f.memory[x] for x in call.results)
    words = factor(call.results[2].size)
    with f.loop(0, words) as word:
        marks[word] = 0
    for buffer in call.operands:
        with f.loop(0, f.length(buffer.size, call.counts)) as i:
            index = f.memory[buffer][i]
            with f.when((index >= 0) & (index < limit)):
                marks[index >> 5] = marks[index >> 5] | (f.const(1, INT32) << (index & 31))
    count = f.cell(f.const(0, INT32))
    with f.loop(0, words) as word:
        bits = f.cell(marks[word])
        with f.while_(lambda: bits.get().ne(0)):
            rest = bits.get()
            index = word.to(INT32) * 32 + f.call("llvm.cttz.i32", [rest, f.const(1, BOOL)], rest)
            found[count.get()], places[index] = index, count.get()
            count.set(count.get() + 1)
            bits.set(rest & (rest - 1))
    f.memory[call.found][0] = count.get().to(FLOAT64)
    return _serial(call, f)


def occurs_once(call: Call[OccursOnce]) -> Native:
    """Keeps two bits for each index: whether it has been seen, and whether again."""
    f = Task(call.buffers)
    limit = call.routine.limit
    indices = f.memory[call.operands[0]]
    result, marks = (f.memory[x] for x in call.results)
    with f.loop(0, factor(call.results[1].size)) as word:
        marks[word] = 0
    for counting in (True, False):
        with f.loop(0, f.length(call.operands[0].size, call.counts)) as i:
            index, result[i] = indices[i], 0
            with f.when((index >= 0) & (index < limit)):
                word = marks[index >> 4]
                seen = f.const(1, INT32) << (index & 15) * 2
                if counting:
                    marks[index >> 4] = word | seen | (word & seen) << 1
                else:
                    result[i] = (word & seen << 1).eq(0).to(INT32)
    return _serial(call, f)


def counting_sort(call: Call) -> Native:
    """A stable counting sort: the positions in order of index, and where each index's run begins and ends."""
    f = Task(call.buffers)
    indices = f.memory[call.operands[0]]
    order, begins, ends = (f.memory[x] for x in call.results)
    count, limit = (f.length(x.size, call.counts) for x in (call.operands[0], call.results[1]))
    with f.loop(0, limit) as i:
        ends[i] = 0
    with f.loop(0, count) as i:
        index = indices[i].to(INT64)
        with f.when((index >= 0) & (index < limit)):
            ends[index] = ends[index] + 1
    total = f.cell(f.const(0, INT32))
    with f.loop(0, limit) as i:
        size = ends[i]
        begins[i] = ends[i] = total.get()
        total.set(total.get() + size)
    with f.loop(0, count) as i:
        index = indices[i].to(INT64)
        with f.when((index >= 0) & (index < limit)):
            place = ends[index]
            order[place], ends[index] = i.to(INT32), place + 1
    return _serial(call, f)


def next_time_step(call: Call) -> Native:
    """Sets a scan's scalars: as task 0 for its first time step, and as task 1 for the next."""
    f = Task(call.buffers)
    body = cast(Repeat, call.body)
    table = call.operands[0]
    cursor, time_steps = f.memory[body.cursor], f.memory[table]
    cursor[0] = at = f.select(f.task.eq(0), 0, cursor[0] + 2)
    cursor[1] = 0
    with f.when(at < f.length(table.size, call.counts)):
        f.memory[body.offset][0], f.memory[body.rows][0] = time_steps[at], time_steps[at + 1]
        cursor[1] = (time_steps[at + 1] > 0).to(INT64)
    return Native(f, lambda counts: (0, 0))
