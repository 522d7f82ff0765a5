"""Moves gradients between workers: by NCCL if each has a GPU of its own, and otherwise by MPI."""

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


class MpiExchange:
    """Goes through host memory. Every worker must make each call, on flat arrays of its own device."""

    def __init__(self, team: DistributedCommunicator, device: DeviceDescriptor) -> None:
        self._team = team
        self._backend: Any = device.backend

    def add_up(self, array: Array) -> None:
        """Replace the array by the sum of all the workers'."""
        host = self._backend.to_host(array)
        with self._team.talking:
            self._team.world.Allreduce(self._team.mpi.IN_PLACE, host)
        if host is not array:
            self._backend.assign(array, host)

    def join(self, array: Array, sizes: Sequence[int]) -> Array:
        """All the workers' arrays, which have those sizes, end to end."""
        joined = np.empty(sum(sizes), array.dtype)
        with self._team.talking:
            self._team.world.Allgatherv(self._backend.to_host(array), [joined, list(sizes)])
        return joined


class NcclExchange(MpiExchange):
    """Stays on the GPUs, in order with the kernels on the default stream, so the host does not wait."""

    def __init__(self, team: DistributedCommunicator, device: DeviceDescriptor) -> None:
        super().__init__(team, device)
        self._nccl = nccl = _nccl()
        self._types = {"float32": nccl.NCCL_FLOAT32, "float64": nccl.NCCL_FLOAT64, "int32": nccl.NCCL_INT32}
        name = team.on_main(nccl.get_unique_id, "starting NCCL")
        with self._backend.active():
            self._ring = nccl.NcclCommunicator(team.size, name, team.rank)

    def add_up(self, array: Array) -> None:
        place, kind = array.data.ptr, self._types[array.dtype.name]
        with self._backend.active():
            self._ring.allReduce(
                place, place, array.size, kind, self._nccl.NCCL_SUM, self._backend.stream.ptr
            )

    def join(self, array: Array, sizes: Sequence[int]) -> Array:
        joined, kind = self._backend.empty(sum(sizes), array.dtype), self._types[array.dtype.name]
        with self._backend.active():
            # NCCL's own gather needs equal sizes. Broadcasts in one group run together as well.
            self._nccl.groupStart()
            try:
                for root, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
                    if size:
                        place = joined.data.ptr + (end - size) * array.dtype.itemsize
                        source = array.data.ptr if root == self._team.rank else place
                        self._ring.broadcast(source, place, size, kind, root, self._backend.stream.ptr)
            finally:
                self._nccl.groupEnd()
        return joined


def _nccl() -> Any:
    """CuPy's NCCL module, or None if the library is not installed."""
    try:
        from cupy.cuda import nccl
    except ImportError:
        return None
    return nccl if nccl.available else None


@cache
def nccl_place(device: DeviceDescriptor) -> Hashable:
    """Which GPU of which machine a device is; None if NCCL cannot use it."""
    if device.hardware is CPU or _nccl() is None:
        return None
    import cupy

    return socket.gethostname(), cupy.cuda.Device(device.Id).pci_bus_id


@cache
def exchange_for(
    team: DistributedCommunicator, device: DeviceDescriptor, places: tuple[Hashable, ...]
) -> MpiExchange:
    """`places` has each worker's `nccl_place`. NCCL refuses two workers on one GPU."""
    apart = None not in places and len(set(places)) == len(places)
    return (NcclExchange if apart else MpiExchange)(team, device)
