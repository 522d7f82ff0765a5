"""Routines that pick the largest elements of each row, and put elements back in their places."""

from __future__ import annotations

from string import Template

from cntk_bridge.backends.cuda.launch import Launch, Product, each, real_length
from cntk_bridge.compiler.kernel import Call

# A thread keeps its row's best in a heap whose top ranks lowest, and then sorts the heap.
_TOP_K = Template("""
if (i >= $rows) return;
const auto x = data + i * $n;
const auto values = all_values + i * $k;
const auto indices = all_indices + i * $k;
const auto below = [&](int at, auto value, int index) {
    return values[at] < value || (values[at] == value && indices[at] > index);
};
const auto sink = [&](int place, int size, auto value, int index) {
    for (int child; (child = 2 * place + 1) < size; place = child) {
        if (child + 1 < size && below(child + 1, values[child], indices[child])) ++child;
        if (!below(child, value, index)) break;
        values[place] = values[child];
        indices[place] = indices[child];
    }
    values[place] = value;
    indices[place] = index;
};
for (int j = $k - 1; j >= 0; --j) sink(j, $k, x[j], j);
for (int j = $k; j < $n; ++j) if (x[j] > values[0]) sink(0, $k, x[j], j);
for (int j = $k - 1; j > 0; --j) {
    const auto value = values[j];
    const int index = indices[j];
    values[j] = values[0];
    indices[j] = indices[0];
    sink(0, j, value, index);
}""")


def top_k(call: Call) -> list[Launch | Product]:
    """Each row's k largest, in order, and their indices; the first of equals ranks higher."""
    (rows, n), (k,), (values, indices) = call.shapes[0], call.routine.settings, call.results
    length, count = real_length(rows, call)
    buffers = {"data": call.operands[0], "all_values": values, "all_indices": indices, **count}
    return [each(rows, buffers, _TOP_K.substitute(rows=length, n=n, k=k))]


def spread(call: Call) -> list[Launch | Product]:
    """Rows of zeros, but for the given elements at their indices."""
    (values, indices), (result,), (n,) = call.operands, call.results, call.routine.settings
    (whole, count), (given, _) = (real_length(x.size, call) for x in (result, values))
    place = f"if (i < {given}) result[i / {call.shapes[0][1]} * {n} + indices[i]] = values[i];"
    return [
        each(result.size, {"result": result, **count}, f"if (i < {whole}) result[i] = 0;"),
        each(values.size, {"result": result, "values": values, "indices": indices, **count}, place),
    ]
