"""All-reduce and all-gather of gradients: by NCCL if each worker has its own GPU, and otherwise by MPI."""

from __future__ import annotations

import socket
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.training.distributed.communicator import DistributedCommunicator
from cntk_bridge.values.device import CPU, DeviceDescriptor


class MpiCollectives:
    """Goes through host memory. Every worker must make each call, on flat arrays of its own device."""

    def __init__(self, group: DistributedCommunicator, device: DeviceDescriptor) -> None:
        self._group = group
        self._backend: Any = device.backend

    def all_reduce(self, array: Array) -> None:
        """Replace the array by the sum of all the workers'."""
        host = self._backend.to_host(array)
        with self._group.lock:
            self._group.world.Allreduce(self._group.mpi.IN_PLACE, host)
        if host is not array:
            self._backend.assign(array, host)

    def all_gather(self, array: Array, sizes: Sequence[int]) -> Array:
        """Concatenate all the workers' arrays, which have these sizes."""
        gathered = np.empty(sum(sizes), array.dtype)
        with self._group.lock:
            self._group.world.Allgatherv(self._backend.to_host(array), [gathered, list(sizes)])
        return gathered


class NcclCollectives(MpiCollectives):
    """Stays on the GPUs, in order with the kernels on the default stream, so the host does not wait."""

    def __init__(self, group: DistributedCommunicator, device: DeviceDescriptor) -> None:
        super().__init__(group, device)
        self._nccl = nccl = _nccl()
        self._types = {"float32": nccl.NCCL_FLOAT32, "float64": nccl.NCCL_FLOAT64, "int32": nccl.NCCL_INT32}
        unique_id = group.on_main(nccl.get_unique_id, "starting NCCL")
        with self._backend.active():
            self._communicator = nccl.NcclCommunicator(group.size, unique_id, group.rank)

    def all_reduce(self, array: Array) -> None:
        address = array.data.ptr
        dtype = self._types[array.dtype.name]
        with self._backend.active():
            self._communicator.allReduce(
                address, address, array.size, dtype, self._nccl.NCCL_SUM, self._backend.stream.ptr
            )

    def all_gather(self, array: Array, sizes: Sequence[int]) -> Array:
        gathered = self._backend.empty(sum(sizes), array.dtype)
        dtype = self._types[array.dtype.name]
        with self._backend.active():
            # NCCL's all-gather needs equal sizes, so each worker broadcasts. Grouped calls run together.
            self._nccl.groupStart()
            try:
                for root, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
                    if size:
                        address = gathered.data.ptr + (end - size) * array.dtype.itemsize
                        source = array.data.ptr if root == self._group.rank else address
                        self._communicator.broadcast(
                            source, address, size, dtype, root, self._backend.stream.ptr
                        )
            finally:
                self._nccl.groupEnd()
        return gathered


def _nccl() -> Any:
    """CuPy's NCCL module, or None if the library is not installed."""
    try:
        from cupy.cuda import nccl
    except ImportError:
        return None
    return nccl if nccl.available else None


@cache
def nccl_gpu_id(device: DeviceDescriptor) -> Hashable:
    """The host and PCI bus id of a device; None if NCCL cannot use it."""
    if device.hardware is CPU or _nccl() is None:
        return None
    import cupy

    return socket.gethostname(), cupy.cuda.Device(device.Id).pci_bus_id


@cache
def collectives_for(
    group: DistributedCommunicator, device: DeviceDescriptor, gpu_ids: tuple[Hashable, ...]
) -> MpiCollectives:
    """`gpu_ids` has each worker's `nccl_gpu_id`. NCCL refuses two workers on one GPU."""
    each_has_own_gpu = None not in gpu_ids and len(set(gpu_ids)) == len(gpu_ids)
    return (NcclCollectives if each_has_own_gpu else MpiCollectives)(group, device)
