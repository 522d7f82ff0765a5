"""The cuBLAS functions that the back end calls."""

import ctypes
from dataclasses import dataclass

import numpy as np

from tests.support.simulated_gpu import devices, memory
from tests.support.simulated_gpu.calls import CAPTURE_FAILURE, LAUNCH_FAILURE, CudaError, put, stub
from tests.support.simulated_gpu.machine import machine
from tests.support.simulated_gpu.streams import add, objects, own_stream

# Faults that tests may switch on.
fails_in_capture = False
error = 0.0


@dataclass
class Handle:
    device: int
    stream: int = 0
    workspace: int = 0


@stub
def cublasGetProperty(kind: int, value):
    put(value, (12, 9, 1)[kind], ctypes.c_int)


@stub
def cublasCreate_v2(handle):
    add(handle, Handle(devices.current.number))


@stub
def cublasSetStream_v2(handle, stream):
    """As cuBLAS does, it forgets the workspace."""
    objects[handle].stream, objects[handle].workspace = stream, 0


@stub
def cublasSetWorkspace_v2(handle, workspace, size):
    memory.at(workspace, size)
    if workspace % 256:
        raise CudaError("The workspace is misaligned")
    objects[handle].workspace = workspace


def _matrix(address, rows, columns, leading, dtype):
    if leading < max(rows, 1):
        raise CudaError("A leading dimension is too small")
    size = dtype.itemsize
    data = memory.at(address, ((columns - 1) * leading + rows) * size if rows and columns else 0)
    return np.ndarray((rows, columns), dtype, data, strides=(size, leading * size))


def _touch(address, size, writes):
    if problem := machine().touch(ctypes.c_void_p(address), ctypes.c_uint64(size), writes):
        raise CudaError(f"cuBLAS: {problem.decode()}", LAUNCH_FAILURE)


def _rounded(matrix, dropped_bits):
    if not dropped_bits:
        return matrix
    bits = matrix.view(np.uint32) + np.uint32(1 << dropped_bits - 1)
    return (bits >> dropped_bits << dropped_bits).view(np.float32)


def _gemm(number, dropped_bits=0):
    def gemm(
        handle, ta: int, tb: int, m: int, n: int, k: int, alpha, a, lda: int, b, ldb: int, beta, c, ldc: int
    ):
        handle, dtype = objects[handle], np.dtype(number)
        stream, workspace = own_stream(handle.stream, handle.device), handle.workspace
        if stream.graph and (fails_in_capture or not workspace):
            stream.graph.spoilt = True
            raise CudaError("cuBLAS cannot be captured", CAPTURE_FAILURE)
        left = _matrix(a, *((k, m) if ta else (m, k)), lda, dtype)
        right = _matrix(b, *((n, k) if tb else (k, n)), ldb, dtype)
        result = _matrix(c, m, n, ldc, dtype)
        alpha, beta = (number.from_address(x).value for x in (alpha, beta))

        def run():
            for matrix in left, right, result:
                _touch(matrix.ctypes.data, matrix.nbytes, matrix is result)
            if workspace:
                _touch(workspace, 4, True)
            with np.errstate(all="ignore"):
                x, y = (_rounded(matrix, dropped_bits) for matrix in (left, right))
                product = (x.T if ta else x) @ (y.T if tb else y)
                result[...] = alpha * product + (beta * result if beta else 0) + error

        stream.enqueue(run, is_kernel=True)

    gemm.__name__ = f"cublas{'S' if number is ctypes.c_float else 'D'}gemm_v2"
    return gemm


stub(_gemm(ctypes.c_float))
stub(_gemm(ctypes.c_double))


@stub
def cublasGemmEx(
    handle, ta: int, tb: int, m: int, n: int, k: int, alpha, a, a_type: int, lda: int,
    b, b_type: int, ldb: int, beta, c, c_type: int, ldc: int, compute_type: int, algorithm: int
):  # fmt: skip
    if (a_type, b_type, c_type, algorithm) != (0, 0, 0, -1):
        raise CudaError("Only matrices of floats and the default algorithm are simulated")
    gemm = _gemm(ctypes.c_float, {75: 16, 77: 13}[compute_type])
    gemm(handle, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
