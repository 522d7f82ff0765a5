"""Routines that find the largest elements of each row, and move elements by their indices in a row."""

from __future__ import annotations

from typing import Any

from cntk_bridge.backends.portable.writer import PortableRoutine, PortableWriter, as_index
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.dtypes import INT32, INT64
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.kernel import Call


class _Heap:
    """The indices of a row's largest elements so far, in the row's result. The top one ranks lowest."""

    def __init__(self, w: PortableWriter, data_start: Any, heap_start: Any) -> None:
        self._w, self._data_start, self._start = w, data_start, heap_start

    def __getitem__(self, place: Any) -> Any:
        return as_index(self._w.results[0][self._start + place])

    def __setitem__(self, place: Any, index: Any) -> None:
        self._w.results[0][self._start + place] = index.to(INT32)

    def element(self, index: Any) -> Any:
        return self._w.operands[0][self._data_start + index]

    def _ranks_below(self, first: Any, second: Any) -> Any:
        a, b = self.element(first), self.element(second)
        return (a < b) | (a.eq(b) & (first > second))

    def sift_down(self, start: Any, size: Any, index: Any) -> None:
        """Put an index at `start`, and move it down to its place among the first `size`."""
        w = self._w
        place, child = w.cell(start), w.cell(start * 2 + 1)
        with w.while_(lambda: child.get() < size):
            left = child.get()
            right = (left + 1).min(size - 1)
            lower = w.select(self._ranks_below(self[right], self[left]), right, left)
            moves = self._ranks_below(self[lower], index)
            with w.when(moves):
                self[place.get()] = self[lower]
                place.set(lower)
            child.set(w.select(moves, lower * 2 + 1, size))
        self[place.get()] = index


def _top_k(w: PortableWriter, call: Call, row: Any) -> None:
    """The indices of a row's k largest, in order; the first of equals ranks higher. O(n log k)."""
    n, k = factor(call.shapes[0][1]), factor(call.results[0].shape[1])
    heap = _Heap(w, row * n, row * k)
    size = w.const(k, INT64)
    top = w.const(0, INT64)
    with w.loop(0, k) as i:
        last = size - 1 - i
        heap.sift_down(last, size, last)
    with w.loop(k, n) as i, w.when(heap.element(i) > heap.element(heap[0])):
        heap.sift_down(top, size, i)
    with w.loop(1, k) as i:
        index = heap[size - i]
        heap[size - i] = heap[0]
        heap.sift_down(top, size - i, index)


def _take_along(w: PortableWriter, call: Call, row: Any) -> None:
    """The elements of a row at that row's indices."""
    (data, indices), (result,) = w.operands, w.results
    n, k = (factor(shape[1]) for shape in call.shapes)
    with w.parallel_loop(row * k, (row + 1) * k) as i:
        result[i] = data[row * n + as_index(indices[i])]


def _put_along(w: PortableWriter, call: Call, row: Any) -> None:
    """A row of zeros, but for the given elements at their distinct indices."""
    (data, indices), (result,) = w.operands, w.results
    n, k = factor(call.results[0].shape[1]), factor(call.shapes[1][1])
    with w.parallel_loop(row * n, (row + 1) * n) as i:
        result[i] = 0
    w.barrier()
    with w.parallel_loop(row * k, (row + 1) * k) as i:
        result[row * n + as_index(indices[i])] = data[i]


ROUTINES: dict[type[routines.Routine], PortableRoutine] = {
    routines.TopK: PortableRoutine(_top_k, 4),
    routines.TakeAlong: PortableRoutine(_take_along, 1, per_block=True),
    routines.PutAlong: PortableRoutine(_put_along, 1, per_block=True),
}
