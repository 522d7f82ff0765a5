"""The routines, as kernel launches."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cntk_bridge.backends.cuda import implicit_gemm, indexing
from cntk_bridge.backends.cuda.launch import (
    THREADS,
    Chain,
    CublasCall,
    Grid,
    Part,
    Sizes,
    real_length,
    routine_part,
)
from cntk_bridge.backends.cuda.portable import generate_portable
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.extents import Dim, ceil_div, counts_in, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.passes.gpu import MergeTopK
from cntk_bridge.compiler.passes.implicit_gemm import PaddedImplicitGemm

_MOST_ZEROING_BLOCKS = 1024


def _matmul(call: Call[routines.Matmul]) -> Chain:
    """A graph freezes cuBLAS's sizes, so unused rows are zeroed before they are summed over."""
    rows = call.shapes[0][0]
    if not call.routine.transpose_a or not isinstance(rows, Dim):
        return [CublasCall(call)]
    return [[_zero_unused(x, rows, call) for x in call.operands], CublasCall(call)]


def _zero_unused(operand: Buffer, rows: Dim, call: Call) -> Part:
    def grids(sizes: Sizes) -> list[Grid]:
        end = resolve(operand.size, sizes.capacities)
        blocks = min(ceil_div(end, 8 * THREADS), _MOST_ZEROING_BLOCKS)
        return [Grid(blocks, (end, blocks * THREADS))] if sizes.padded or rows.count.among else []

    # With only the counts that it needs, it is the same for each matmul that has this operand.
    own = replace(call, counts={count: call.counts[count] for count in counts_in([operand.size])})
    body = f"for (i64 j = {real_length(operand.size, own)} + i; j < end; j += step) data[j] = 0;"
    return routine_part(own, {"data": operand}, body, grids, ["end", "step"])


ROUTINES: dict[type[routines.Routine], Callable[[Call], Chain]] = {
    routines.Unique: indexing.unique,
    routines.CountingSort: indexing.counting_sort,
    MergeTopK: indexing.merge_top_k,
    routines.Matmul: _matmul,
    routines.HostCall: lambda call: [],  # its work is done in the pause after it
    PaddedImplicitGemm: implicit_gemm.implicit_gemm,
    **dict.fromkeys(PORTABLE, generate_portable),
}
