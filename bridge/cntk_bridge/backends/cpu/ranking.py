"""Routines that find the largest elements of each row, and move elements by their indices in a row."""

from __future__ import annotations

from cntk_bridge.backends.cpu.ir import Memory, Val
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.extents import resolve
from cntk_bridge.compiler.kernel import Call

# Ranking one element costs about as much as this many elements of a simple loop.
_ELEMENT_COST = 4


def _sink(f: Task, x: Memory, heap: Memory, start: Val, size: Val, index: Val) -> None:
    """Put an index at `start` of a heap whose top ranks lowest, and move it down to its place."""

    def below(a: Val, b: Val) -> Val:
        return (x[a] < x[b]) | (x[a].eq(x[b]) & (a > b))

    place, child = f.cell(start), f.cell(start * 2 + 1)
    with f.while_(lambda: child.get() < size):
        left = child.get()
        right = (left + 1).min(size - 1)
        lower = f.select(below(heap[right], heap[left]), right, left)
        moves = below(heap[lower], index)
        with f.when(moves):
            heap[place.get()] = heap[lower]
            place.set(lower)
        child.set(f.select(moves, lower * 2 + 1, size))
    heap[place.get()] = index


def top_k(call: Call) -> Native:
    """The indices of each row's k largest, in order; the first of equals ranks higher. O(n log k)."""
    f, (rows, width), (k,) = Task(call.buffers), call.shapes[0], call.routine.settings
    n, size, top = f.length(width, call.counts), f.const(k, "int64"), f.const(0, "int64")
    with f.loop(*f.share(f.length(rows, call.counts))) as row:
        x, heap = f.memory[call.operands[0]].offset(row * n), f.memory[call.results[0]].offset(row * k)
        with f.loop(0, k) as i:
            last = (k - 1) - i
            _sink(f, x, heap, last, size, last.to("int32"))
        with f.loop(k, n) as i, f.when(x[i] > x[heap[0]]):
            _sink(f, x, heap, top, size, i.to("int32"))
        with f.loop(1, k) as i:
            index = heap[k - i]
            heap[k - i] = heap[0]
            _sink(f, x, heap, top, k - i, index)
    return Native(f, lambda counts: (_ELEMENT_COST * resolve(call.operands[0].size, counts), 1))


def _move(call: Call, spreads: bool) -> Native:
    f, (rows, width), (n,) = Task(call.buffers), call.shapes[1], call.routine.settings
    given, indices, result = (f.memory[x] for x in (*call.operands, *call.results))
    k = f.length(width, call.counts)
    with f.loop(*f.share(f.length(rows, call.counts))) as row:
        if spreads:
            with f.loop(row * n, (row + 1) * n) as i:
                result[i] = 0
        with f.loop(row * k, (row + 1) * k) as i:
            place = row * n + indices[i].to("int64")
            result[place if spreads else i] = given[i if spreads else place]
    return Native(f, lambda counts: (resolve(call.results[0].size, counts), 1))


def pick(call: Call) -> Native:
    """The elements of each row at that row's indices."""
    return _move(call, spreads=False)


def spread(call: Call) -> Native:
    """Rows of zeros, but for the given elements at their distinct indices."""
    return _move(call, spreads=True)
