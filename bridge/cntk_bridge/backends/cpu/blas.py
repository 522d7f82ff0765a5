"""Calls to OpenBLAS. It runs single-threaded: our own threads divide the work."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import threading
from functools import cache
from itertools import product
from pathlib import Path

from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from cntk_bridge.jit import address_space, loader
from cntk_bridge.jit.llvm import LlvmFunction, Val

_ROW_MAJOR, PLAIN, TRANSPOSED = 101, 111, 112
_PREFIXES = {FLOAT32: "s", FLOAT64: "d"}
# The library with those that it needs, and what it maps for each call that is under way.
_LIBRARY_BYTES, _BUFFER_BYTES = 40 << 20, 34 << 20
_THREADS = "OPENBLAS_NUM_THREADS"
_loading = threading.Lock()


@cache
def _load() -> ctypes.CDLL:
    # Importing the package would make its symbols global, and SciPy would then share our thread limit.
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise RuntimeError("matmuls need OpenBLAS: pip install scipy-openblas32")
    files = (Path(spec.origin).parent / "lib").glob("*openblas*")
    address_space.require(_LIBRARY_BYTES + 2 * _BUFFER_BYTES, "Loading OpenBLAS")
    # On being loaded it would start a thread for each core, and map a buffer for each.
    setting, os.environ[_THREADS] = os.environ.get(_THREADS), "1"
    try:
        library = ctypes.CDLL(str(next(x for x in files if x.suffix in (".so", ".dylib", ".dll"))))
    finally:
        del os.environ[_THREADS]
        if setting is not None:
            os.environ[_THREADS] = setting
    library.scipy_openblas_set_num_threads(1)
    for name, dtype in product(("gemm", "gemv"), _PREFIXES):
        function = library[f"scipy_cblas_{_PREFIXES[dtype]}{name}"]
        loader.export(_symbol(name, dtype), ctypes.cast(function, ctypes.c_void_p).value or 0)
    return library


def load() -> None:
    """Call before loading any code that multiplies."""
    with _loading:
        _load()


def require_buffers(threads: int) -> None:
    """Raise MemoryError unless this many threads can multiply at once."""
    address_space.require(threads * _BUFFER_BYTES, "Multiplying matrices")


def _symbol(name: str, dtype: DType) -> str:
    return f"bridge_{name}_{dtype}"


def call(f: LlvmFunction, name: str, dtype: DType, *arguments: Val | int) -> None:
    """Generate a call of gemm or gemv on row-major matrices."""
    numbers = (f.const(x, INT32) if isinstance(x, int) else x for x in (_ROW_MAJOR, *arguments))
    f.call(_symbol(name, dtype), [x.to(INT32) if x.dtype == INT64 else x for x in numbers])
