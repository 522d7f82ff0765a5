"""The routines, as kernel launches."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.backends.cuda import implicit_gemm, indexing
from cntk_bridge.backends.cuda.launch import THREADS, CublasCall, Launch, each, real_length
from cntk_bridge.backends.cuda.portable import generate_portable
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.kernel import Call


def _matmul(call: Call[routines.Matmul]) -> list[Launch | CublasCall]:
    """A graph freezes cuBLAS's sizes, so unused rows are zeroed before they are summed over."""
    launches: list[Launch | CublasCall] = []
    if call.routine.transpose_a and isinstance(call.shapes[0][0], Dim):
        for operand in call.operands:
            length, count = real_length(operand.size, call)
            body = f"for (i64 j = {length} + i; j < end; j += {64 * THREADS}) data[j] = 0;"
            launches.append(each(64 * THREADS, {"data": operand, **count}, body, {"end": operand.size}))
    return [*launches, CublasCall(call)]


ROUTINES: dict[type[routines.Routine], Callable[[Call], list[Launch | CublasCall]]] = {
    routines.Unique: indexing.unique,
    routines.CountingSort: indexing.counting_sort,
    routines.Matmul: _matmul,
    routines.ImplicitGemm: implicit_gemm.implicit_gemm,
    **dict.fromkeys(PORTABLE, generate_portable),
}
