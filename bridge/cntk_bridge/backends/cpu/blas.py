"""Matrix products through OpenBLAS. It runs single-threaded: our own threads divide the work."""

from __future__ import annotations

import ctypes
import importlib.util
from collections.abc import Sequence
from functools import cache
from itertools import product
from math import prod
from pathlib import Path

from cntk_bridge.backends.cpu import jit
from cntk_bridge.backends.cpu.ir import Memory, Val
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.extents import resolve
from cntk_bridge.compiler.kernel import Call

_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112
_PREFIXES = {"float32": "s", "float64": "d"}
# A multiply-add in a product costs about this much less than an element of a simple loop.
_SPEED_UP = 4


@cache
def _load() -> ctypes.CDLL:
    # Importing the package would make its symbols global, and SciPy would then share our thread limit.
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise RuntimeError("matrix products need OpenBLAS: pip install scipy-openblas32")
    files = (Path(spec.origin).parent / "lib").glob("*openblas*")
    library = ctypes.CDLL(str(next(x for x in files if x.suffix in (".so", ".dylib", ".dll"))))
    library.scipy_openblas_set_num_threads(1)
    for name, dtype in product(("gemm", "gemv"), _PREFIXES):
        function = library[f"scipy_cblas_{_PREFIXES[dtype]}{name}"]
        jit.export(_symbol(name, dtype), ctypes.cast(function, ctypes.c_void_p).value or 0)
    return library


def _symbol(name: str, dtype: str) -> str:
    return f"bridge_{name}_{dtype}"


def matmul(call: Call) -> Native:
    """Each task takes a band of the result, cut across its longer side.

    With a second result, each of the two has the product over half the rows of b, and half the tasks.
    With a third operand, the product is multiplied by that and added to what the result holds.
    """
    _load()
    f, (transpose_a, transpose_b) = Task(call.buffers), call.routine.settings
    a, b, c = (f.memory[x] for x in (*call.operands[:2], call.results[0]))
    rows, terms = call.shapes[0][::-1] if transpose_a else call.shapes[0]
    sizes = rows, call.shapes[1][0 if transpose_b else 1], terms
    zero, one = f.const(0, c.dtype), f.const(1, c.dtype)
    scales = (f.memory[call.operands[2]][0], one) if call.operands[2:] else (one, zero)
    m, n, k = (f.length(extent, call.counts) for extent in sizes)
    if len(call.results) == 1:
        _band(f, (a, b, c), (m, n, k, k), scales, transpose_a, transpose_b)
    else:
        task, tasks = f.task, f.tasks
        with f.loop(0, 2) as half:
            # One task alone does both halves.
            first, end = tasks * half // 2, (tasks * (half + 1) // 2).max(1)
            with f.when((task >= first) & (task < end)):
                f.task, f.tasks = task - first, end - first
                start, result = (
                    k * half // 2,
                    f.select(half.eq(0), c.pointer, f.memory[call.results[1]].pointer),
                )
                parts = a.offset(start), b.offset(start * n), Memory(result, c.dtype)
                _band(f, parts, (m, n, k * (half + 1) // 2 - start, k), scales, False, False)
    return Native(f, lambda counts: (prod(resolve(extent, counts) for extent in sizes) // _SPEED_UP, 1))


def _band(
    f: Task,
    matrices: Sequence[Memory],
    sizes: Sequence[Val],
    scales: Sequence[Val],
    transpose_a: bool,
    transpose_b: bool,
) -> None:
    """`sizes` are the result's rows and columns, the terms of each sum, and the length of a row of a."""
    (a, b, c), (m, n, k, pitch) = matrices, sizes
    by_rows, zero = m >= n, f.const(0, "int64")
    begin, end = f.share(f.select(by_rows, m, n), 8)
    row, column = f.select(by_rows, begin, zero), f.select(by_rows, zero, begin)
    left = (a.at(row), m) if transpose_a else (a.at(row * pitch), pitch)
    right = (b.at(column * k), k) if transpose_b else (b.at(column), n)
    width, result = f.select(by_rows, n, end - begin), c.at(row * n + column)

    def blas(name: str, *arguments: Val | int) -> None:
        numbers = (f.const(x, "int32") if isinstance(x, int) else x for x in (_ROW_MAJOR, *arguments))
        f.call(_symbol(name, c.dtype), [x.to("int32") if x.dtype == "int64" else x for x in numbers])

    with f.when((begin < end) & m.eq(1)):  # gemm would first copy all of b
        shape = (_PLAIN, width, k) if transpose_b else (_TRANSPOSED, k, width)
        blas("gemv", *shape, scales[0], *right, left[0], 1, scales[1], result, 1)
    with f.when((begin < end) & m.ne(1)):
        flags = (_TRANSPOSED if flag else _PLAIN for flag in (transpose_a, transpose_b))
        height = f.select(by_rows, end - begin, m)
        blas("gemm", *flags, height, width, k, scales[0], *left, *right, scales[1], result, n)
