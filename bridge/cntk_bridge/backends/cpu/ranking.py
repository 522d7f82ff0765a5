"""Routines that pick the largest elements of each row, and put elements back in their places."""

from __future__ import annotations

from cntk_bridge.backends.cpu.ir import Memory, Val
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.extents import resolve
from cntk_bridge.compiler.kernel import Call

# Looking at one element costs about as much as this many elements of a simple loop.
_ELEMENT_COST = 4


def _ranks_below(value: Val, index: Val, other: Val, other_index: Val) -> Val:
    return (value < other) | (value.eq(other) & (index > other_index))


def _sink(f: Task, values: Memory, indices: Memory, start: Val, size: Val, value: Val, index: Val) -> None:
    """Put an element at `start` of a heap whose top ranks lowest, and move it down to its place."""
    place, child = f.cell(start), f.cell(start * 2 + 1)
    with f.while_(lambda: child.get() < size):
        left = child.get()
        right = (left + 1).min(size - 1)
        lower = f.select(
            _ranks_below(values[right], indices[right], values[left], indices[left]), right, left
        )
        moves = _ranks_below(values[lower], indices[lower], value, index)
        with f.when(moves):
            values[place.get()], indices[place.get()] = values[lower], indices[lower]
            place.set(lower)
        child.set(f.select(moves, lower * 2 + 1, size))
    values[place.get()], indices[place.get()] = value, index


def top_k(call: Call) -> Native:
    """Each row's k largest, in order, and their indices; the first of equals ranks higher. O(n log k)."""
    f, (rows, width), (k,) = Task(call.buffers), call.shapes[0], call.routine.settings
    n, size, top = f.length(width, call.counts), f.const(k, "int64"), f.const(0, "int64")
    with f.loop(*f.share(f.length(rows, call.counts))) as row:
        x = f.memory[call.operands[0]].offset(row * n)
        values, indices = (f.memory[result].offset(row * k) for result in call.results)
        with f.loop(0, k) as i:
            last = (k - 1) - i
            _sink(f, values, indices, last, size, x[last], last.to("int32"))
        with f.loop(k, n) as i, f.when(x[i] > values[0]):
            _sink(f, values, indices, top, size, x[i], i.to("int32"))
        with f.loop(1, k) as i:
            last = k - i
            value, index = values[last], indices[last]
            values[last], indices[last] = values[0], indices[0]
            _sink(f, values, indices, top, last, value, index)
    return Native(f, lambda counts: (_ELEMENT_COST * resolve(call.operands[0].size, counts), 1))


def spread(call: Call) -> Native:
    """Rows of zeros, but for the given elements at their indices."""
    f, (rows, width), (n,) = Task(call.buffers), call.shapes[0], call.routine.settings
    values, indices = (f.memory[x] for x in call.operands)
    k = f.length(width, call.counts)
    with f.loop(*f.share(f.length(rows, call.counts))) as row:
        result = f.memory[call.results[0]].offset(row * n)
        with f.loop(0, n) as i:
            result[i] = 0
        with f.loop(row * k, (row + 1) * k) as i:
            result[indices[i].to("int64")] = values[i]
    return Native(f, lambda counts: (resolve(call.results[0].size, counts), 1))
