"""Matrix products through OpenBLAS. It runs single-threaded: our own threads divide the work."""

from __future__ import annotations

import ctypes
import importlib.util
from functools import cache
from math import prod
from pathlib import Path

from cntk_bridge.backends.cpu import jit
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.extents import resolve
from cntk_bridge.compiler.kernel import Call

_ROW_MAJOR, _PLAIN, _TRANSPOSED = 101, 111, 112
_GEMM = {"float32": "scipy_cblas_sgemm", "float64": "scipy_cblas_dgemm"}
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
    for name in _GEMM.values():
        jit.export("bridge_" + name, ctypes.cast(library[name], ctypes.c_void_p).value or 0)
    return library


def matmul(call: Call) -> Native:
    """Each task takes a band of the result, cut across its longer side."""
    _load()
    f, (transpose_a, transpose_b) = Task(call.buffers), call.routine.settings
    a, b, c = (f.memory[x] for x in (*call.operands, call.results[0]))
    sizes = (*call.results[0].shape, call.shapes[0][0 if transpose_a else 1])
    m, n, k = (f.length(extent, call.counts) for extent in sizes)
    by_rows, zero = m >= n, f.const(0, "int64")
    begin, end = f.share(f.select(by_rows, m, n), 8)
    row, column = f.select(by_rows, begin, zero), f.select(by_rows, zero, begin)
    with f.when(begin < end):
        flags = (_ROW_MAJOR, *(_TRANSPOSED if flag else _PLAIN for flag in (transpose_a, transpose_b)))
        arguments = [
            *(f.const(flag, "int32") for flag in flags),
            *(f.select(by_rows, end - begin, m), f.select(by_rows, n, end - begin), k, f.const(1, c.dtype)),
            *((a.at(row), m) if transpose_a else (a.at(row * k), k)),
            *((b.at(column * k), k) if transpose_b else (b.at(column), n)),
            *(f.const(0, c.dtype), c.at(row * n + column), n),
        ]
        f.call("bridge_" + _GEMM[c.dtype], [x.to("int32") if x.dtype == "int64" else x for x in arguments])
    return Native(f, lambda counts: (prod(resolve(extent, counts) for extent in sizes) // _SPEED_UP, 1))
