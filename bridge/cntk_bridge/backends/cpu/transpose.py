"""Transposes blocks of SIMD vectors in registers, so that every cache line is read and written whole."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.cpu.task import Cost, Reusable, Task
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT64, DType
from cntk_bridge.compiler.ir.extents import factor, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.ir.routines import Transpose
from cntk_bridge.jit.llvm import Val
from cntk_bridge.jit.loader import vector_bytes

# The table begins with these words. Lists of offsets follow, so one function serves every permutation.
_READ, _WRITTEN, _MATRICES, _SOURCE_SAMPLE, _RESULT_SAMPLE, _HEAD = range(6)
# So many rows are read along together: each is a stream for the processor's prefetcher.
_BAND = 32


def _offsets(axes: Iterable[int], lengths: Sequence[int], steps: Sequence[int]) -> NDArray[np.int64]:
    """Of every element over the axes, the first of which is the fastest."""
    offsets = np.zeros(1, np.int64)
    for axis in axes:
        offsets = np.add.outer(np.arange(lengths[axis]) * steps[axis], offsets).ravel()
    return offsets


def transpose(call: Call[Transpose]) -> tuple[Reusable, Cost]:
    how, (source,), (result,) = call.routine, call.operands, call.results
    lengths, steps = [factor(n) for n, _ in how.axes], [step for _, step in how.axes]
    result_steps = [prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
    others = [
        x for x in reversed(range(len(lengths))) if x not in (*how.read_together, *how.written_together)
    ]
    lists = (
        _offsets(how.read_together, lengths, result_steps),
        _offsets(how.written_together, lengths, steps),
        _offsets(others, lengths, steps) + how.offset,
        _offsets(others, lengths, result_steps),
    )
    sizes = np.concatenate([[*map(len, lists[:3]), factor(source.size), factor(result.size)], *lists])
    table, counted = Buffer((len(sizes),), INT64, "array"), bool(call.counts)
    generate = partial(_generate, result.dtype, counted)
    buffers = [table, source, result, *call.counts.values()]
    code = Reusable(f"transpose {result.dtype} {counted}", generate, buffers, table, sizes.tolist())
    return code, lambda counts: (2 * resolve(result.size, counts), 2)


def transposed(rows: Sequence[Val]) -> Sequence[Val]:
    """A square of vectors. Interleaving the two halves once for each bit of the side transposes it."""
    side, half = len(rows), len(rows) // 2
    picks = [[i + start + side * second for i in range(half) for second in (0, 1)] for start in (0, half)]
    for _ in range(side.bit_length() - 1):
        rows = [rows[i].shuffle(pick, rows[i + half]) for i in range(half) for pick in picks]
    return rows


def _generate(dtype: DType, counted: bool) -> Task:
    buffers = [Buffer((), x) for x in (INT64, dtype, dtype, FLOAT64)][: 3 + counted]
    f = Task(buffers)
    table, source, result, *count = f.memory.values()
    lanes = vector_bytes() // dtype.itemsize
    read, written, matrices = table[_READ], table[_WRITTEN], table[_MATRICES]
    result_rows = table.offset(_HEAD)
    source_rows = result_rows.offset(read)
    source_matrices = source_rows.offset(written)
    bands = (written + (_BAND - 1)) // _BAND
    with f.loop(*f.share(bands * matrices * (count[0][0].to(INT64) if counted else 1))) as unit:
        top, matrix, sample = unit % bands * _BAND, unit // bands % matrices, unit // bands // matrices
        a = source.offset(sample * table[_SOURCE_SAMPLE] + source_matrices[matrix])
        b = result.offset(sample * table[_RESULT_SAMPLE] + source_matrices[matrices + matrix])
        with f.loop(0, read, lanes) as left, f.loop(top, (top + _BAND).min(written), lanes) as row:
            # The last blocks reach back, and write the same elements again.
            left, row = left.min(read - lanes), row.min(written - lanes)
            block = [a.load(source_rows[row + i] + left, lanes) for i in range(lanes)]
            for i, vector in enumerate(transposed(block)):
                b.store(result_rows[left + i] + row, vector)
    return f
