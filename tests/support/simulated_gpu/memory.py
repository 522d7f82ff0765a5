"""Device and pinned memory: limited, with guard pages at both ends, and full of NaN when new."""

import ctypes
import mmap

import numpy as np

from cntk_bridge.compiler.ir.extents import ceil_div
from tests.support.simulated_gpu import calls, devices
from tests.support.simulated_gpu.calls import OUT_OF_MEMORY, CudaError, alias, put, stub
from tests.support.simulated_gpu.machine import machine
from tests.support.simulated_gpu.streams import stream_of, wait_for_device

PINNED = -1  # in the place of a device's number
_POISON = 0xFF  # NaN as a float, -1 as an index
_GUARD = 16 * mmap.PAGESIZE
_ALIGNMENT = 256
_NO_RESERVE = 0x4000
_libc = ctypes.CDLL(None)


_live = {}  # address: (bytes, the device's number)


def used(device):
    return sum(data.size for data, owner in _live.copy().values() if owner == device)


def _allocate(result, size, device, limit):
    if used(device) + size > limit:
        raise CudaError("out of memory", OUT_OF_MEMORY)
    padded = ceil_div(max(size, 1), _ALIGNMENT) * _ALIGNMENT
    end = _GUARD + ceil_div(padded, mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, end + _GUARD, mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)
    if devices.settings.executing:
        whole[_GUARD:end] = _POISON
    for start in (0, end):
        _libc.mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(_GUARD), 0)
    data = whole[end - padded :][:size]
    _live[data.ctypes.data] = data, device
    machine().note_allocation(data.ctypes.data, size, True)
    put(result, data.ctypes.data)


def device_of(address, size=1):
    """Whose memory this is; None for the host's own."""
    for start, (data, owner) in reversed(_live.items()):
        if start <= address < start + data.size:
            if address + size > start + data.size:
                raise CudaError(f"{size} bytes at {address:#x} reach beyond their allocation")
            return owner
    return None


def host_bytes(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


def at(address, size):
    """Bytes of the current device."""
    if size and device_of(address, size) != devices.current.number:
        raise CudaError(f"The current device has no memory at {address:#x}")
    return host_bytes(address, size)


@stub
def cudaMalloc(result, size):
    number = devices.current.number
    _allocate(result, size, number, devices.cards[number].memory)


@stub
def cudaHostAlloc(result, size):
    _allocate(result, size, PINNED, devices.settings.pinned_memory)


@stub
def cudaFree(address):
    if address:
        data, device = _live[address]
        wait_for_device(devices.current.number if device == PINNED else device, "Freeing memory")
        machine().note_allocation(address, data.size, False)
        del _live[address]


alias("cudaFreeHost", cudaFree)


@stub
def cudaMemGetInfo(free, total):
    number = devices.current.number
    put(total, devices.cards[number].memory)
    put(free, max(devices.cards[number].memory - used(number), 0))


@stub
def cudaPointerGetAttributes(attributes, address):
    device = device_of(address)
    put(attributes, {None: 0, PINNED: 1}.get(device, 2), ctypes.c_int)
    put(attributes + 4, max(device or 0, 0), ctypes.c_int)
    put(attributes + 8, address)
    put(attributes + 16, address if device in (None, PINNED) else 0)


@stub
def cudaMemcpyAsync(target, source, size, kind: int, handle):
    if not size:
        return
    stream, ends = stream_of(handle), (device_of(target, size), device_of(source, size))
    to_device, from_device = (x not in (None, PINNED) for x in ends)
    if kind not in (4, to_device + 2 * from_device):
        raise CudaError(f"The addresses do not suit a copy of kind {kind}")
    if abs(target - source) < size:
        raise CudaError("The two sides of a copy overlap")
    calls.counts["bytes uploaded"] += size * (to_device and not from_device)
    # The driver takes the contents of ordinary host memory at once.
    taken = host_bytes(source, size).copy() if ends[1] is None and devices.settings.executing else None

    def copy():
        if (device_of(target, size), device_of(source, size) if taken is None else None) != ends:
            raise CudaError("Memory was freed before a copy")
        host_bytes(target, size)[:] = host_bytes(source, size) if taken is None else taken

    if ends[0] is None:  # Earlier work may fail, and this copy must not stay queued then.
        stream.synchronize()
    stream.enqueue(copy)
    if ends[0] is None:
        stream.synchronize()


@stub
def cudaMemcpy(target, source, size, kind: int):
    cudaMemcpyAsync(target, source, size, kind, 0)
    stream_of(0).synchronize()


@stub
def cudaMemcpyPeerAsync(target, target_device, source, source_device, size, stream):
    cudaMemcpyAsync(target, source, size, 3, stream)


@stub
def cudaMemsetAsync(target, value: int, size, stream):
    data = at(target, size)
    stream_of(stream).enqueue(lambda: data.fill(value & 0xFF))
