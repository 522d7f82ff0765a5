"""Brings a step's scalars and fed arrays to the fixed places where its graph reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.backends.cuda.memory import device_bytes, pinned_bytes
from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.schedule.memory import ALIGNMENT

runtime = cupy.cuda.runtime
# How many steps the host may run ahead of the device.
_SLOTS = 3
# Unused bytes between two arrays are sent along if that is cheaper than another copy.
_LONGEST_GAP = 32 << 10


class Place(NamedTuple):
    address: int
    dtype: DType


class _Staging:
    """Pinned slots for the host to fill in turn, and one on the device that they are all sent to."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.device = device_bytes(size)
        self.slots = pinned_bytes(_SLOTS * size).reshape(_SLOTS, size)
        self.addresses = [slot.ctypes.data for slot in self.slots]


class Uploader:
    """Host data goes up in one copy on a stream of its own, while the step before is still running."""

    def __init__(self, device_id: int, upload_stream: Any) -> None:
        self._device_id = device_id
        self._stream = upload_stream
        self._staging: _Staging | None = None
        self._uploaded = [cupy.cuda.Event(disable_timing=True) for _ in range(_SLOTS)]
        self._emptied = cupy.cuda.Event(disable_timing=True)
        self._turn = 0
        # What follows is worked out anew when the places or the sizes of the arrays change.
        self._key: object = None
        self._views: list[list[NDArray[Any] | None]] = []
        self._runs: list[list[int]] = []  # each one's address, its offset in a slot, and its bytes

    def send(self, places: Sequence[Place], scalars: Sequence[float], arrays: Sequence[Array]) -> None:
        """The first place is the scalars'. The default stream's next work sees all the data."""
        sizes = [len(scalars), *(x.size if isinstance(x, np.ndarray) else None for x in arrays)]
        if self._key != (places, sizes):
            self._lay_out(places, sizes)
        staging = self._staging
        assert staging
        turn = self._turn = (self._turn + 1) % _SLOTS
        uploaded = self._uploaded[turn].ptr
        runtime.eventSynchronize(uploaded)
        sources = (scalars, *arrays)
        for view, source in zip(self._views[turn], sources, strict=True):
            if view is not None:
                view[:] = source
        if self._runs:
            stream, start = self._stream.ptr, staging.device.data.ptr
            size = sum(self._runs[-1][1:])
            runtime.streamWaitEvent(stream, self._emptied.ptr)
            runtime.memcpyAsync(start, staging.addresses[turn], size, runtime.memcpyHostToDevice, stream)
            runtime.eventRecord(uploaded, stream)
            runtime.streamWaitEvent(0, uploaded)
            for address, offset, size in self._runs:
                runtime.memcpyAsync(address, start + offset, size, runtime.memcpyDeviceToDevice, 0)
            runtime.eventRecord(self._emptied.ptr, 0)
        if None in sizes:
            for place, array in zip(places[1:], arrays, strict=True):
                if not isinstance(array, np.ndarray):
                    self._copy(place.address, array)

    def _copy(self, address: int, array: Array) -> None:
        if array.data.device_id == self._device_id:
            runtime.memcpyAsync(address, array.data.ptr, array.nbytes, runtime.memcpyDeviceToDevice, 0)
        else:  # A copy between GPUs would not wait for the work that is queued on the other.
            host = array.get()
            runtime.memcpy(address, host.ctypes.data, host.nbytes, runtime.memcpyHostToDevice)

    def _lay_out(self, places: Sequence[Place], sizes: list[int | None]) -> None:
        self._key = None
        self._views = []
        runs: list[list[int]] = []
        offsets: list[int] = []
        for (address, dtype), size in zip(places, sizes, strict=True):
            if size and (not runs or address - runs[-1][0] - runs[-1][2] > _LONGEST_GAP):
                runs.append([address, _aligned(sum(runs[-1][1:])) if runs else 0, 0])
            if size:
                runs[-1][2] = address - runs[-1][0] + size * dtype.itemsize
            offsets.append(runs[-1][1] + address - runs[-1][0] if size else 0)
        needed = sum(runs[-1][1:]) if runs else 1
        if not self._staging or needed > self._staging.size:
            spare = needed // 2 if self._staging else 0
            self._staging = None  # first, so that the old and the new memory are never both needed
            self._staging = _Staging(_aligned(needed + spare))
        self._views = [
            [
                np.frombuffer(slot, place.dtype, size, offset) if size else None
                for place, size, offset in zip(places, sizes, offsets, strict=True)
            ]
            for slot in self._staging.slots
        ]
        self._runs = runs
        self._key = places, sizes

    def free(self) -> None:
        self._key = self._staging = None
        self._views = []


def _aligned(size: int) -> int:
    return ceil_div(size, ALIGNMENT) * ALIGNMENT
