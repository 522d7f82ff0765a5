"""The routines, as kernel launches."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.backends.cuda import indexing, windows
from cntk_bridge.backends.cuda.launch import THREADS, Launch, Product, each, real_length
from cntk_bridge.backends.cuda.serial import serial
from cntk_bridge.backends.sequences import SERIAL
from cntk_bridge.compiler import routines
from cntk_bridge.compiler.extents import Dim
from cntk_bridge.compiler.kernel import Call


def _matmul(call: Call[routines.Matmul]) -> list[Launch | Product]:
    """A graph freezes cuBLAS's sizes, so unused rows are zeroed before they are summed over."""
    launches: list[Launch | Product] = []
    if call.routine.transpose_a and isinstance(call.shapes[0][0], Dim):
        for operand in call.operands:
            length, count = real_length(operand.size, call)
            body = f"for (i64 j = {length} + i; j < end; j += {64 * THREADS}) data[j] = 0;"
            launches.append(each(64 * THREADS, {"data": operand, **count}, body, {"end": operand.size}))
    return [*launches, Product(call)]


ROUTINES: dict[type[routines.Routine], Callable[[Call], list[Launch | Product]]] = {
    routines.Unique: indexing.distinct,
    routines.CountingSort: indexing.buckets,
    routines.Matmul: _matmul,
    routines.ImplicitGemm: windows.window_product,
    **dict.fromkeys(SERIAL, serial),
}
