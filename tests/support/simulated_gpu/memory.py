"""Device and pinned memory: with guard pages at both ends, and full of NaN when new and once freed."""

import ctypes
import mmap
import weakref

import numpy as np

from cntk_bridge.compiler.ir.extents import ceil_div
from tests.support.simulated_gpu.streams import CUDARuntimeError, by_pointer, get_current_stream

HOST_TO_DEVICE, DEFAULT = 1, 4
POISON = 0xFF  # NaN as a float, -1 as an index
GUARD = 16 * mmap.PAGESIZE
libc = ctypes.CDLL(None)
live = {}  # address: (bytes, whether they are on the device)


def guarded(size, on_device):
    """Bytes that end at a guard page, but for the padding that aligns them for vectors."""
    padded = ceil_div(max(size, 1), 16) * 16
    end = GUARD + ceil_div(padded, mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, end + GUARD, mmap.MAP_PRIVATE), np.uint8)
    whole[GUARD:end] = POISON
    for start in (0, end):
        libc.mprotect(ctypes.c_void_p(whole.ctypes.data + start), ctypes.c_size_t(GUARD), 0)
    data = whole[end - padded :][:size]
    live[data.ctypes.data] = data, on_device
    return data


def release(address):
    live.pop(address)[0][:] = POISON


def at(address, size, on_device):
    """The bytes at an address, which must lie within one allocation of the given kind."""
    for start, (data, kind) in reversed(live.copy().items()):
        if start <= address <= start + data.size - size and kind == on_device:
            return data[address - start :][:size]
    raise CUDARuntimeError(
        f"No {'device' if on_device else 'pinned'} memory has {size} bytes at {address:#x}"
    )


class Memory:
    """As in CuPy's pool, freed memory may be reused by later work on the stream that allocated it."""

    def __init__(self, size):
        self.bytes = guarded(size, on_device=True)
        address, queue = self.bytes.ctypes.data, get_current_stream().queue
        weakref.finalize(self, queue.append, lambda: release(address)).atexit = False


def alloc_pinned_memory(size):
    """Pinned memory may be reused as soon as it is freed."""
    address = guarded(size, on_device=False).ctypes.data
    buffer = (ctypes.c_byte * size).from_address(address)
    weakref.finalize(buffer, release, address).atexit = False
    return buffer


def memcpyAsync(dst, src, size, kind, stream):
    def copy():
        at(dst, size, True)[:] = at(src, size, {HOST_TO_DEVICE: False, DEFAULT: True}[kind])

    by_pointer[stream].enqueue(copy)
