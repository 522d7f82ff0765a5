"""Matmuls through cuBLAS's C interface, which, unlike cupy.matmul, can be captured in a graph."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

from cntk_bridge.backends.cuda import libraries
from cntk_bridge.backends.cuda.launch import WORKSPACE_BYTES
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.compiler.ir.extents import Count, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.ir.routines import Matmul

# cuBLAS may add all the terms of a result in one chain, whose rounding error grows with its length.
_MOST_TERMS = 1 << 14
_ALLOCATION_FAILED = 3
_GEMM = {FLOAT32: ("cublasSgemm_v2", ctypes.c_float), FLOAT64: ("cublasDgemm_v2", ctypes.c_double)}
# From cuBLAS's enumerations: CUDA_R_32F, CUBLAS_GEMM_DEFAULT, and CUBLAS_COMPUTE_32F_FAST_16BF and _TF32.
_FLOAT, _DEFAULT_ALGORITHM = 0, -1
_COMPUTE_TYPES = {"bfloat16": 75, "tf32": 77}


def version() -> str:
    parts = [ctypes.c_int() for _ in range(3)]
    for i, part in enumerate(parts):
        libraries.library("cublas").cublasGetProperty(i, ctypes.byref(part))
    return ".".join(str(part.value) for part in parts)


class Cublas:
    """A handle on the current device. One thread at a time may use it."""

    def __init__(self, workspace: int) -> None:
        self._library = libraries.library("cublas")
        self._handle = ctypes.c_void_p()
        self._workspace = ctypes.c_void_p(workspace), ctypes.c_size_t(WORKSPACE_BYTES)
        self._stream: int | None = None
        self._call("cublasCreate_v2", ctypes.byref(self._handle))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            kind = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
            raise kind(f"{name} failed with cuBLAS status {status}")

    def _use(self, stream: int) -> None:
        """A new stream resets the workspace. Without one, cuBLAS would allocate during a capture."""
        if stream != self._stream:
            self._call("cublasSetStream_v2", self._handle, ctypes.c_void_p(stream))
            self._call("cublasSetWorkspace_v2", self._handle, *self._workspace)
            self._stream = stream

    def multiply(
        self,
        call: Call[Matmul],
        addresses: Mapping[Buffer, int],
        capacities: Mapping[Count, int],
        stream: Any,
    ) -> None:
        self._use(stream.ptr)
        transpose_a, transpose_b = call.routine.transpose_a, call.routine.transpose_b
        a, b, c = (addresses[x] for x in (*call.operands, call.results[0]))
        sizes = (*call.results[0].shape, call.shapes[0][0 if transpose_a else 1])
        m, n, k = (resolve(extent, capacities) for extent in sizes)
        name, number = _GEMM[call.results[0].dtype]
        typed: tuple[int, ...] = ()
        options: tuple[int, ...] = ()
        if call.routine.precision != "full":
            # The general form also takes each matrix's type. A GPU without such tensor cores rounds nothing.
            name, typed = "cublasGemmEx", (_FLOAT,)
            options = _COMPUTE_TYPES[call.routine.precision], _DEFAULT_ALGORITHM
        a_step, b_step = (
            x * ctypes.sizeof(number) for x in (m if transpose_a else 1, 1 if transpose_b else n)
        )
        for first in range(0, k, _MOST_TERMS):
            # cuBLAS is column-major, so it is asked for the transpose: B' A'.
            self._call(
                name,
                *(self._handle, int(bool(transpose_b)), int(bool(transpose_a))),
                *(n, m, min(k - first, _MOST_TERMS), ctypes.byref(number(1))),
                *(ctypes.c_void_p(b + first * b_step), *typed, k if transpose_b else n),
                *(ctypes.c_void_p(a + first * a_step), *typed, m if transpose_a else k),
                *(ctypes.byref(number(first > 0)), ctypes.c_void_p(c), *typed, n, *options),
            )
