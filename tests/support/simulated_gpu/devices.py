"""The cards, and what tests may change about them."""

import ctypes
import threading
from dataclasses import dataclass

from tests.support.simulated_gpu.calls import CudaError, put, stub

NAME = b"Simulated GPU"
_MAJOR, _MINOR = 75, 76
_ATTRIBUTES = {1: 1024, 10: 32, 16: 132, 41: 1}  # threads in a block and in a warp, SMs, unified addressing


@dataclass
class Card:
    bus: int
    capability: int = 90
    memory: int = 16 << 30


@dataclass
class Settings:
    pinned_memory: int = 16 << 30
    # Without it, kernels and copies are checked and counted but not done, so that any size is quick.
    executing: bool = True


class _Current(threading.local):
    number = 0


cards = [Card(0), Card(1)]
settings = Settings()
current = _Current()


@stub
def cudaGetDeviceCount(count):
    put(count, len(cards), ctypes.c_int)


@stub
def cudaGetDevice(number):
    put(number, current.number, ctypes.c_int)


@stub
def cudaSetDevice(number: int):
    if not 0 <= number < len(cards):
        raise CudaError(f"There is no device {number}")
    current.number = number


@stub
def cudaDeviceGetAttribute(value, attribute: int, number: int):
    major, minor = divmod(cards[number].capability, 10)
    put(value, (_ATTRIBUTES | {_MAJOR: major, _MINOR: minor}).get(attribute, 0), ctypes.c_int)


@stub
def cudaGetDeviceProperties(properties, number: int):
    ctypes.memset(properties, 0, 1000)
    ctypes.memmove(properties, NAME, len(NAME))
    put(properties + 288, cards[number].memory)  # totalGlobalMem


@stub
def cudaDeviceGetPCIBusId(text, size: int, number: int):
    ctypes.memmove(text, b"0000:%02x:00.0\0" % cards[number].bus, 13)


@stub
def cudaDeviceCanAccessPeer(answer):
    put(answer, 0, ctypes.c_int)


@stub
def cudaDriverGetVersion(version):
    put(version, 13000, ctypes.c_int)


@stub
def cudaRuntimeGetVersion(version):
    put(version, 12090, ctypes.c_int)


@stub
def cudaGetLastError():
    pass
