"""A GPU's memory, in CuPy arrays, and what its compiled programs share.

All work goes to the device's default stream, so it is ordered with the caller's own CuPy code.
Only uploads use another stream.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.arenas import ArenaPool
from cntk_bridge.backends.base import Array, Backend
from cntk_bridge.backends.cuda.cublas import Cublas
from cntk_bridge.backends.cuda.executable import CudaProgram
from cntk_bridge.backends.cuda.launch import WORKSPACE_BYTES
from cntk_bridge.backends.cuda.memory import allocate, device_bytes, exclusively
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler import target
from cntk_bridge.compiler.ir.kernel import Schedule

_BRANCHES = 4
# An arena that moves costs every graph that uses it.
_SPARE_BYTES = 256 << 20
_CAPABILITY_ATTRIBUTES = 75, 76  # the major and the minor number


def compute_capability(device_id: int) -> int:
    """Such as 90."""
    major, minor = (cupy.cuda.runtime.deviceGetAttribute(x, device_id) for x in _CAPABILITY_ATTRIBUTES)
    return int(10 * major + minor)


class CudaBackend(Backend):
    def __init__(self, device_id: int) -> None:
        super().__init__()
        self.arenas = ArenaPool(self._arena, _SPARE_BYTES)
        self.device_id = device_id
        self.stream = cupy.cuda.Stream.null
        self.captures = os.environ.get("CNTK_BRIDGE_CUDA_GRAPHS", "").strip() != "0"
        self._checks: set[Callable[[], None]] = set()
        self.capability = str(compute_capability(device_id))
        with cupy.cuda.Device(device_id):
            self.upload_stream = cupy.cuda.Stream(non_blocking=True)
            self.capture_streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(_BRANCHES)]

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this device and its default stream current, after what the caller's stream has begun."""
        with cupy.cuda.Device(self.device_id):
            theirs = cupy.cuda.get_current_stream()
            if not theirs.ptr:
                yield
                return
            self.stream.wait_event(theirs.record())
            # Not `with`, whose end would undo a caller's `stream.use()`.
            self.stream.use()
            try:
                yield
            finally:
                theirs.use()
                theirs.wait_event(self.stream.record())

    @cached_property
    def workspace(self) -> Array:
        # Two threads may come here at once, and graphs keep only its address.
        return vars(self).setdefault("workspace", self._arena(WORKSPACE_BYTES))

    @cached_property
    def cublas(self) -> Cublas:
        address = self.workspace.data.ptr

        def create() -> Cublas:
            with exclusively():
                return Cublas(address)

        return allocate(create, "cuBLAS on the GPU", self.arenas.free_idle)

    def capture_failed(self, error: Exception) -> None:
        self.captures = False
        warnings.warn(
            f"GPU {self.device_id} cannot use CUDA graphs ({error}). Its kernels are now launched "
            "one by one, which gives the same results more slowly.",
            stacklevel=1,
        )

    def _arena(self, size: int) -> Array:
        with self.active():
            return device_bytes(size, self.arenas.free_idle)

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        with self.active():
            return self.empty_here(size, dtype)

    def empty_here(self, size: int, dtype: DTypeLike) -> Array:
        """`empty`, when the device is active."""
        with suppress(MemoryError):
            return cupy.ndarray(size, dtype)
        what = f"{size * np.dtype(dtype).itemsize:,} bytes on the GPU"
        return allocate(partial(cupy.ndarray, size, dtype), what, self.arenas.free_idle)

    def assign(self, target: Array, source: Array | float) -> None:
        with self.active():
            if isinstance(source, cupy.ndarray):
                if source.data.device_id != self.device_id:
                    # CuPy's copy between GPUs would not wait for the work that is queued on the other.
                    source = source.get()
                elif cupy.may_share_memory(source, target):
                    source = source.copy()
            if isinstance(source, np.ndarray):
                # Directly: asarray would leave a pinned and a device copy in CuPy's pools.
                target.set(source.astype(target.dtype, copy=False))
            else:
                target[...] = source

    def to_host(self, array: Array) -> NDArray[Any]:
        with suppress(KeyError):  # another thread may take the last one
            while self._checks:
                self._checks.pop()()
        with self.active():
            host: NDArray[Any] = cupy.asnumpy(array)
            return host

    def before_next_read(self, check: Callable[[], None]) -> None:
        self._checks.add(check)

    def _target(self, precision: target.Precision) -> target.Target:
        return replace(
            target.DETERMINISTIC_GPU if settings.deterministic else target.GPU, precision=precision
        )

    def _generate(self, schedule: Schedule) -> CudaProgram:
        with self.active():
            return CudaProgram(self, schedule)
