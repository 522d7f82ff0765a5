"""Routines that find the largest elements of each row, and move elements by their indices in a row."""

from __future__ import annotations

from string import Template

from cntk_bridge.backends.cuda.launch import Launch, Product, each, real_length
from cntk_bridge.compiler.kernel import Call

# A thread keeps its row's best in a heap whose top ranks lowest, and then sorts the heap.
_TOP_K = Template("""
if (i >= $rows) return;
const auto x = data + i * $n;
int* const heap = result + i * $k;
const auto below = [&](int a, int b) { return x[a] < x[b] || (x[a] == x[b] && a > b); };
const auto sink = [&](int place, int size, int index) {
    for (int child; (child = 2 * place + 1) < size; place = child) {
        if (child + 1 < size && below(heap[child + 1], heap[child])) ++child;
        if (!below(heap[child], index)) break;
        heap[place] = heap[child];
    }
    heap[place] = index;
};
for (int j = $k - 1; j >= 0; --j) sink(j, $k, j);
for (int j = $k; j < $n; ++j) if (x[j] > x[heap[0]]) sink(0, $k, j);
for (int j = $k - 1; j > 0; --j) {
    const int index = heap[j];
    heap[j] = heap[0];
    sink(0, j, index);
}""")


def top_k(call: Call) -> list[Launch | Product]:
    """The indices of each row's k largest, in order; the first of equals ranks higher."""
    (rows, n), (k,) = call.shapes[0], call.routine.settings
    length, count = real_length(rows, call)
    buffers = {"data": call.operands[0], "result": call.results[0], **count}
    return [each(rows, buffers, _TOP_K.substitute(rows=length, n=n, k=k))]


def _move(call: Call, statement: str) -> Launch:
    (given, indices), (n,) = call.operands, call.routine.settings
    length, count = real_length(indices.size, call)
    body = f"if (i >= {length}) return;\nconst i64 place = i / {call.shapes[1][1]} * {n} + indices[i];\n"
    buffers = {"given": given, "indices": indices, "result": call.results[0], **count}
    return each(indices.size, buffers, body + statement)


def pick(call: Call) -> list[Launch | Product]:
    """The elements of each row at that row's indices."""
    return [_move(call, "result[i] = given[place];")]


def spread(call: Call) -> list[Launch | Product]:
    """Rows of zeros, but for the given elements at their distinct indices."""
    (result,) = call.results
    length, count = real_length(result.size, call)
    clear = each(result.size, {"result": result, **count}, f"if (i < {length}) result[i] = 0;")
    return [clear, _move(call, "result[place] = given[i];")]
