"""The cuBLAS functions that the back end calls through ctypes. Each returns a status."""

import ctypes
from functools import partial

import numpy as np

from tests.support.simulated_gpu.memory import at
from tests.support.simulated_gpu.streams import Stream, by_pointer

SUCCESS, INVALID_VALUE = 0, 7
streams = []  # of each handle; a handle is its place here, from 1


def cublasCreate_v2(handle):
    streams.append(Stream.null)
    handle._obj.value = len(streams)
    return SUCCESS


def cublasSetStream_v2(handle, stream):
    streams[handle.value - 1] = by_pointer[stream.value or 0]
    return SUCCESS


def cublasSetWorkspace_v2(handle, workspace, size):
    at(workspace.value, size.value, on_device=True)
    return INVALID_VALUE if workspace.value % 256 else SUCCESS


def matrix(address, rows, columns, leading, dtype):
    size = dtype.itemsize
    data = at(address.value, ((columns - 1) * leading + rows) * size, on_device=True)
    return np.ndarray((rows, columns), dtype, data, strides=(size, leading * size))


def gemm(number, handle, transa, transb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    if not all(type(x) is int and 0 <= x < 2**31 for x in (transa, transb, m, n, k, lda, ldb, ldc)):
        raise TypeError("ctypes passes only a Python int that fits as a C int")
    a_shape = (k, m) if transa else (m, k)
    b_shape = (n, k) if transb else (k, n)
    if lda < max(a_shape[0], 1) or ldb < max(b_shape[0], 1) or ldc < max(m, 1):
        return INVALID_VALUE
    alpha, beta = (ctypes.cast(x, ctypes.POINTER(number))[0] for x in (alpha, beta))
    dtype = np.dtype(number)

    def run():
        left, right = matrix(a, *a_shape, lda, dtype), matrix(b, *b_shape, ldb, dtype)
        result = matrix(c, m, n, ldc, dtype)
        with np.errstate(all="ignore"):
            product = (left.T if transa else left) @ (right.T if transb else right)
            result[...] = alpha * product + (beta * result if beta else 0)

    streams[handle.value - 1].enqueue(run)
    return SUCCESS


cublasSgemm_v2 = partial(gemm, ctypes.c_float)
cublasDgemm_v2 = partial(gemm, ctypes.c_double)
