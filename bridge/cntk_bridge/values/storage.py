"""The memory behind views."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array, Backend
from cntk_bridge.backends.settings import settings
from cntk_bridge.values.arrays import real_numbers
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import DataType, dtype_name, type_of

_ON_HOST = (np.ndarray, SparseData)


class Storage:
    """A flat array, or SparseData, that belongs to a device.

    Host data meant for a GPU waits on the host until it is needed there, because a step uploads all
    its inputs in one copy. Sparse data always does.
    """

    __slots__ = ("__weakref__", "array", "borrowed", "device", "loans", "resident", "version")

    def __init__(self, array: Array, device: DeviceDescriptor) -> None:
        self.array = array
        self.device = device
        self.resident = False  # whether a plan reads or writes it in place
        self.version = 0  # grows after each write
        self.loans = 0  # arrays in NumPy, DLPack or .NET whose writes `version` does not count
        self.borrowed = False  # whether the array is a .NET program's

    @staticmethod
    def borrow(array: NDArray[Any]) -> Storage:
        """A flat array whose owner may write to it at any time."""
        storage = Storage(array, CPU)
        storage.borrowed = True
        storage.loans = 1
        return storage

    @staticmethod
    def allocate(size: int, data_type: DataType, device: DeviceDescriptor) -> Storage:
        return Storage(device.backend.empty(size, dtype_name(data_type)), device)

    @staticmethod
    def copy_of(data: Any, data_type: DataType, device: DeviceDescriptor, aligned: bool = False) -> Storage:
        """The elements of an array or of (nested) sequences, in row-major order.

        Aligned memory takes longer to get, and pays for what kernels use again and again, such as weights.
        """
        numbers = real_numbers(data)
        on_host = isinstance(numbers, np.ndarray)
        if on_host and not aligned:
            return Storage(numbers.astype(dtype_name(data_type), "C").ravel(), device)
        backend = CPU.backend if on_host else device.backend
        array = backend.empty(numbers.size, dtype_name(data_type))
        backend.assign(array.reshape(numbers.shape), numbers)
        return Storage(array, device)

    @property
    def backend(self) -> Backend:
        """The back end that holds the array now."""
        return CPU.backend if isinstance(self.array, _ON_HOST) else self.device.backend

    def lend(self, part: NDArray[Any]) -> NDArray[Any]:
        """A NumPy array over part of the storage. It counts as a loan until it and all its views are gone."""
        lent = np.frombuffer(part.data, part.dtype)  # a view of `part` itself would not be their base
        self.loans += 1
        weakref.finalize(lent, self._take_back).atexit = False
        return lent

    def _take_back(self) -> None:
        self.version += 1
        self.loans -= 1

    def settle(self, device: DeviceDescriptor) -> None:
        """Put the array in a device's own memory, if it is not there. A sparse one becomes dense."""
        if isinstance(self.array, SparseData):
            self.array = self.array.dense()
        if self.backend is not device.backend:
            self._copy_to(device)
        if self.device.hardware is not device.hardware:
            self.device = device

    def move(self, device: DeviceDescriptor) -> None:
        """ChangeDevice. A borrowed array is copied for a GPU, even one that computes on the CPU."""
        if self.borrowed and device is not CPU:
            self._copy_to(device)
        if not isinstance(self.array, SparseData):
            self.settle(device)
        self.device = device

    def _copy_to(self, device: DeviceDescriptor) -> None:
        array = device.backend.empty(self.array.size, self.array.dtype)
        device.backend.assign(array, self.array)
        self.array = array
        if self.resident:
            settings.note_moved_array()
        if self.borrowed:
            self.borrowed = False
            self._take_back()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy owns its memory, and is in no plan. Views that are copied together share it."""
        if isinstance(self.array, SparseData):
            return Storage, (self.array, self.device)
        return Storage.copy_of, (self.backend.to_host(self.array), type_of(self.array), self.device, True)
