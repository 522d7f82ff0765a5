"""Matrix products through OpenBLAS. It runs single-threaded: our own threads divide the work."""

from __future__ import annotations

import ctypes
import importlib.util
from functools import cache
from itertools import product
from math import prod
from pathlib import Path

from cntk_bridge.backends.cpu import jit
from cntk_bridge.backends.cpu.ir import Val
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
    """Each task takes a band of the result, cut across its longer side."""
    _load()
    f, (transpose_a, transpose_b) = Task(call.buffers), call.routine.settings
    a, b, c = (f.memory[x] for x in (*call.operands, call.results[0]))
    sizes = (*call.results[0].shape, call.shapes[0][0 if transpose_a else 1])
    m, n, k = (f.length(extent, call.counts) for extent in sizes)
    by_rows, zero = m >= n, f.const(0, "int64")
    begin, end = f.share(f.select(by_rows, m, n), 8)
    row, column = f.select(by_rows, begin, zero), f.select(by_rows, zero, begin)
    zero_one = f.const(0, c.dtype), f.const(1, c.dtype)
    left = (a.at(row), m) if transpose_a else (a.at(row * k), k)
    right = (b.at(column * k), k) if transpose_b else (b.at(column), n)
    width, result = f.select(by_rows, n, end - begin), c.at(row * n + column)

    def blas(name: str, *arguments: Val | int) -> None:
        numbers = (f.const(x, "int32") if isinstance(x, int) else x for x in (_ROW_MAJOR, *arguments))
        f.call(_symbol(name, c.dtype), [x.to("int32") if x.dtype == "int64" else x for x in numbers])

    with f.when((begin < end) & m.eq(1)):  # gemm would first copy all of b
        shape = (_PLAIN, width, k) if transpose_b else (_TRANSPOSED, k, width)
        blas("gemv", *shape, zero_one[1], *right, left[0], 1, zero_one[0], result, 1)
    with f.when((begin < end) & m.ne(1)):
        flags = (_TRANSPOSED if flag else _PLAIN for flag in (transpose_a, transpose_b))
        height = f.select(by_rows, end - begin, m)
        blas("gemm", *flags, height, width, k, zero_one[1], *left, *right, zero_one[0], result, n)
    return Native(f, lambda counts: (prod(resolve(extent, counts) for extent in sizes) // _SPEED_UP, 1))
