"""Turns what callers pass as data into arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array


class SupportsArray(Protocol):
    """An array or a number of NumPy, PyTorch or a similar library."""

    def __array__(self) -> NDArray[Any]: ...


class NestedNumbers(Protocol):
    """Lists of numbers to any depth. `__contains__` keeps out `str`, which would pass for such a list."""

    def __iter__(self) -> Iterator[float | SupportsArray | NestedNumbers]: ...

    def __contains__(self, item: object, /) -> bool: ...


# What a caller may give as the numbers of a view or a Value.
ArrayData = SupportsArray | Iterable[float | SupportsArray | NestedNumbers]


class Joined(NamedTuple):
    """Sequences end to end in one array, and the number of elements in each."""

    flat: Array
    lengths: NDArray[Any]

    def copy_apart(self) -> list[NDArray[Any]]:
        """An array for each sequence, all in one new block of memory."""
        flat, lengths = self.flat.copy(), self.lengths
        if lengths.size == 1:
            return [flat]
        if lengths.size * int(lengths.max(initial=0)) == flat.size > 0:
            return list(flat.reshape(lengths.size, -1))
        ends = lengths.cumsum().tolist()
        return [flat[begin:end] for begin, end in zip([0, *ends], ends, strict=False)]


def as_array(data: Any, what: str) -> Array:
    """A CuPy array for data on a GPU, else a NumPy array. It may share the caller's memory."""
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    if hasattr(data, "__cuda_array_interface__"):
        return _on_its_gpu(data)
    if not isinstance(data, Iterable) and not hasattr(data, "__array__"):
        raise TypeError(f"{what} must be an array or a list of numbers, not {data!r}.")
    try:
        return np.asarray(data if hasattr(data, "__len__") or hasattr(data, "__array__") else list(data))
    except ValueError as error:
        raise ValueError(f"{what} cannot be read as an array: {error}") from None


def _on_its_gpu(data: Any) -> Array:
    """With another GPU current, CuPy would copy the data there, without waiting for what writes it."""
    import cupy

    if isinstance(data, cupy.ndarray):
        return data
    address = data.__cuda_array_interface__["data"][0]
    with cupy.cuda.Device(cupy.cuda.runtime.pointerGetAttributes(address).device if address else None):
        return cupy.asarray(data)


def join_on_gpu(arrays: Sequence[Array]) -> Array:
    """Arrays end to end, on the GPU of the first that is on one."""
    import cupy

    with next(x.device for x in arrays if isinstance(x, cupy.ndarray)) as device:
        flat = cupy.empty(sum(x.size for x in arrays), np.result_type(*{x.dtype for x in arrays}))
        at = 0
        for array in arrays:
            elsewhere = isinstance(array, cupy.ndarray) and array.device != device
            flat[at : at + array.size] = cupy.asarray(array.get() if elsewhere else array).reshape(-1)
            at += array.size
    return flat


def host_array(data: Any, what: str) -> NDArray[Any]:
    array = as_array(data, what)
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


def real_numbers(data: Any, what: str = "Data") -> Array:
    array = as_array(data, what)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must be real numbers, not {array.dtype} such as {array.ravel()[:1]}.")
    return array


def whole_numbers(data: Any, what: str) -> NDArray[Any]:
    """A flat host array of integers, which may be the one given."""
    array = host_array(data, what)
    if array.dtype.kind not in "iu":
        if array.size:
            raise TypeError(f"{what} must be whole numbers, not {array.dtype} such as {array.flat[0]!r}.")
        return np.empty(0, np.int32)
    return array.ravel()
