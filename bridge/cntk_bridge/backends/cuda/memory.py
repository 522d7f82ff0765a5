"""Memory outside CuPy's pools, and the safe release of whatever queued steps may still need."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import cupy
import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array

runtime = cupy.cuda.runtime
_OUT_OF_MEMORY = 2
_lock = threading.Lock()
_retired: list[tuple[int, Callable[[], None]]] = []
T = TypeVar("T")


class OutOfGpuMemory(MemoryError):
    """An allocation of ours has failed, and the step that needed it has not begun."""


@contextmanager
def exclusively() -> Iterator[None]:
    """For a capture, or the workspace. Meanwhile nothing is freed or unloaded, which spoils a capture."""
    try:
        with _lock:
            yield
    finally:
        _release_unless_busy()


def _free_after(owner: object, device_id: int, free: Callable[[], None]) -> None:
    """Free something once its owner has gone, the device has finished, and nothing is being captured.

    CuPy knows neither what queued steps need, nor what other threads are doing.
    """
    weakref.finalize(owner, _retire, device_id, free).atexit = False


def _retire(device_id: int, free: Callable[[], None]) -> None:
    _retired.append((device_id, free))
    _release_unless_busy()


def _release_unless_busy() -> None:
    """A finaliser can run at any moment, so it must not wait for the lock. Its holder comes here later."""
    while _retired and _lock.acquire(blocking=False):
        try:
            _release()
        finally:
            _lock.release()


def _release() -> None:
    while _retired:
        device_id, free = _retired.pop()
        # After a fault in a kernel every call fails, and the next that the program makes reports it.
        with suppress(RuntimeError), cupy.cuda.Device(device_id):
            cupy.cuda.Stream.null.synchronize()
            free()


def load_module(owner: object, code: bytes, names: Iterable[str]) -> dict[str, Any]:
    """Kernels of the current device, which can be launched for as long as the owner lives."""
    module = cupy.cuda.Module()

    def unload() -> None:
        handle, module.ptr = module.ptr, 0
        cupy.cuda.driver.moduleUnload(handle)

    with exclusively():
        module.load(code)
        _free_after(owner, runtime.getDevice(), unload)
        return {name: module.get_function(name) for name in names}


def allocate(make: Callable[[], T], what: str, make_room: Callable[[], None] | None = None) -> T:
    """If there is no room, free what is only being kept for later, and try once more."""
    for last in (False, True):
        try:
            return make()
        except (MemoryError, runtime.CUDARuntimeError) as error:
            if getattr(error, "status", _OUT_OF_MEMORY) != _OUT_OF_MEMORY:
                raise
        if not last:
            if make_room:
                make_room()
            with exclusively():
                _release()
                cupy.get_default_memory_pool().free_all_blocks()
                cupy.get_default_pinned_memory_pool().free_all_blocks()
    raise OutOfGpuMemory(f"there is no room for {what}")


class _Owner:
    """What all the views of a block of memory keep alive."""

    __array_interface__: dict[str, object]


def device_bytes(size: int, make_room: Callable[[], None] | None = None) -> Array:
    """On the current device. They go back to the driver when dropped, where the pool would keep each size."""
    address = allocate(partial(runtime.malloc, max(size, 1)), f"{size:,} bytes on the GPU", make_room)
    owner, device_id = _Owner(), runtime.getDevice()
    _free_after(owner, device_id, partial(runtime.free, address))
    memory = cupy.cuda.UnownedMemory(address, size, owner, device_id)
    return cupy.ndarray(size, np.uint8, cupy.cuda.MemoryPointer(memory, 0))


def pinned_bytes(size: int) -> NDArray[Any]:
    """Page-locked memory of the host, for copies to the current device."""
    address = allocate(partial(runtime.hostAlloc, size, 0), f"{size:,} bytes of page-locked host memory")
    owner = _Owner()
    owner.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}
    _free_after(owner, runtime.getDevice(), partial(runtime.freeHost, address))
    return np.asarray(owner)
