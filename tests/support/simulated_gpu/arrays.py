"""Device arrays. Like CuPy's, they are not NumPy arrays and never turn into them unasked."""

import math
from types import SimpleNamespace

import numpy as np

from tests.support.simulated_gpu.memory import Memory
from tests.support.simulated_gpu.streams import get_current_stream


class ndarray:
    def __init__(self, memory, elements):
        self._memory, self._elements = memory, elements
        self.shape, self.dtype, self.ndim = elements.shape, elements.dtype, elements.ndim
        self.size, self.nbytes, self.flags = elements.size, elements.nbytes, elements.flags
        self.data = SimpleNamespace(ptr=elements.ctypes.data, device_id=0)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("A device array does not become a NumPy array implicitly; use get().")

    @property
    def __cuda_array_interface__(self):
        return {**self._elements.__array_interface__, "stream": get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return 2, 0  # CUDA, the first device

    def __len__(self):
        return len(self._elements)

    def __getitem__(self, key):
        return self._part(self._elements[key])

    def __setitem__(self, key, value):
        if not isinstance(value, ndarray) and not np.isscalar(value):
            raise TypeError(f"Cannot assign {type(value).__name__} to a device array.")
        if isinstance(value, ndarray) and value.data.device_id != self.data.device_id:
            raise ValueError("A copy from another GPU does not wait for that one's work.")
        target = self[key]._elements
        source = value._elements if isinstance(value, ndarray) else value
        np.broadcast_to(source, target.shape)
        get_current_stream().enqueue(lambda: np.copyto(target, source, "unsafe"))

    def _part(self, elements):
        if elements.size and not np.may_share_memory(elements, self._elements):
            raise NotImplementedError("The simulated GPU has only the indexing that gives a view.")
        return ndarray(self._memory, elements)

    def view(self, dtype):
        return self._part(self._elements.view(dtype))

    def reshape(self, *shape):
        contiguous = self if self.flags.c_contiguous else self.copy()
        return contiguous._part(contiguous._elements.reshape(*shape))

    def copy(self):
        result = empty(self.shape, self.dtype)
        result[...] = self
        return result

    def get(self):
        get_current_stream().synchronize()
        return self._elements.copy()

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"set takes a NumPy array of {self.dtype}")
        if arr.shape != self.shape or not self.flags.c_contiguous:
            raise ValueError(f"set needs a contiguous array, and data of shape {self.shape}")
        stream = get_current_stream()
        target, source = self._elements, arr.copy()
        stream.refuse_capture("A copy from the host")
        stream.enqueue(lambda: np.copyto(target, source))


def empty(shape, dtype=float):
    memory = Memory(math.prod(np.atleast_1d(shape).astype(int).tolist()) * np.dtype(dtype).itemsize)
    return ndarray(memory, memory.bytes.view(dtype).reshape(shape))


def asarray(a):
    if isinstance(a, ndarray):
        return a
    host = np.asarray(a)
    result = empty(host.shape, host.dtype)
    result.set(host)
    return result


def asnumpy(a):
    return a.get() if isinstance(a, ndarray) else np.asarray(a)
