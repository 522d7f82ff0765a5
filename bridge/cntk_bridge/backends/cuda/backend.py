"""Memory in CuPy arrays, and schedules replayed as CUDA graphs.

All work goes to the device's default stream, so it is ordered with the caller's own CuPy code.
Only uploads use another stream.
"""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.arenas import ArenaPool
from cntk_bridge.backends.base import Array, Backend
from cntk_bridge.backends.cuda import nvrtc
from cntk_bridge.backends.cuda.cublas import WORKSPACE_BYTES, Cublas
from cntk_bridge.backends.cuda.launch import CublasCall, Launch, TimeLoop
from cntk_bridge.backends.executable import CompiledProgram, Executable
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler import debug, target
from cntk_bridge.compiler.ir.extents import Count, ceil_div, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Schedule
from cntk_bridge.compiler.schedule.memory import ALIGNMENT, pack

runtime = cupy.cuda.runtime
# How many steps the host may run ahead of the device.
_SLOTS = 3
_capturing = threading.Lock()


def device_count() -> int:
    return int(runtime.getDeviceCount())


@contextmanager
def _room_to_capture() -> Iterator[None]:
    """One capture at a time, and no collection during it: unloading a dropped plan's module can spoil it."""
    with _capturing:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()


class CudaBackend(Backend):
    def __init__(self, device_id: int) -> None:
        super().__init__()
        self.device_id = device_id
        self.stream = cupy.cuda.Stream.null
        self._checks: set[Callable[[], None]] = set()
        with cupy.cuda.Device(device_id) as device:
            self.capability: str = device.compute_capability
            self.upload_stream = cupy.cuda.Stream(non_blocking=True)
            self.capture_stream = cupy.cuda.Stream(non_blocking=True)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this device and its default stream current, after what the caller's stream has begun."""
        with cupy.cuda.Device(self.device_id):
            theirs = cupy.cuda.get_current_stream()
            if theirs.ptr:
                self.stream.wait_event(theirs.record())
            try:
                with self.stream:
                    yield
            finally:
                if theirs.ptr:
                    theirs.wait_event(self.stream.record())

    @cached_property
    def cublas(self) -> Cublas:
        return Cublas(self.capture_stream.ptr, self.empty(WORKSPACE_BYTES, np.uint8))

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        with self.active():
            return cupy.empty(size, dtype)

    def assign(self, target: Array, source: Array | float) -> None:
        with self.active():
            if isinstance(source, cupy.ndarray) and source.data.device_id != self.device_id:
                # CuPy's copy between GPUs would not wait for the work that is queued on the other.
                source = source.get()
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

    def _target(self) -> target.Target:
        return target.DETERMINISTIC_GPU if settings.deterministic else target.GPU

    def _generate(self, schedule: Schedule) -> CudaProgram:
        with self.active():
            return CudaProgram(self, schedule)


class CudaProgram(CompiledProgram):
    def __init__(self, backend: CudaBackend, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.backend = backend
        self.work = nvrtc.launches(schedule)
        self.module = cupy.cuda.Module()
        source = nvrtc.module_source(self.work)
        debug.show("code", lambda: f"CUDA\n{source}")
        self.module.load(nvrtc.compile_module(source, backend.capability))
        work = nvrtc.unnested(self.work)
        self.kernels = {x.name: self.module.get_function(x.name) for x in work if isinstance(x, Launch)}
        self.cublas = backend.cublas if any(isinstance(x, CublasCall) for x in work) else None

    def instantiate(self, arenas: ArenaPool, resident: dict[Buffer, Array]) -> CudaExecutable:
        return CudaExecutable(self, arenas, resident)


class _Slot:
    """Room for one step's scalars and fed arrays, in pinned memory and on the device."""

    def __init__(self, size: int, module: Any) -> None:
        self.host = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
        self.device = cupy.empty(size, np.uint8)
        self.host_address, self.device_address = self.host.ctypes.data, self.device.data.ptr
        self.uploaded = cupy.cuda.Event(disable_timing=True)
        self.used = cupy.cuda.Event(disable_timing=True)
        # The pool may hand out memory that queued work still uses; uploads must wait for that too.
        self.used.record(cupy.cuda.Stream.null)
        # Not __del__: in a reference cycle, CuPy's objects could be finalised before this one.
        weakref.finalize(self, _wait_holding, self.used, self.host, module).atexit = False


def _wait_holding(event: Any, *needed: object) -> None:
    """CuPy does not know that queued steps need pinned memory and code, so they are held until then."""
    event.synchronize()


class _Replay(NamedTuple):
    graph: Any
    scalars: NDArray[np.float64]
    fed: list[NDArray[Any]]


class _GraphBinding(NamedTuple):
    capacities: dict[Count, int]
    addresses: dict[Buffer, int]
    staged: list[int]  # where each fed array starts in a slot
    replays: dict[_Slot, _Replay]


class CudaExecutable(Executable[_GraphBinding]):
    program: CudaProgram

    def __init__(self, program: CudaProgram, arenas: ArenaPool, resident: dict[Buffer, Array]) -> None:
        super().__init__(program, arenas, resident)
        self.backend = program.backend
        self._slots: list[_Slot] = []
        self._turn = 0

    def run(self, scalars: Sequence[float], arrays: Sequence[Array]) -> list[Array]:
        # Switching device and stream costs microseconds, and most programs never leave the defaults.
        if runtime.getDevice() == self.backend.device_id and not cupy.cuda.get_current_stream().ptr:
            return super().run(scalars, arrays)
        with self.backend.active():
            return super().run(scalars, arrays)

    def _staging(self, capacities: dict[Count, int]) -> tuple[dict[Buffer, int], int]:
        """Where each fed array lies in a slot, after the scalars, and the slot's size."""
        head = (8 * len(self.schedule.scalars) // ALIGNMENT + 1) * ALIGNMENT
        return pack(self.schedule.fed, capacities, head)

    def _make_room(self, capacities: dict[Count, int]) -> bool:
        _, size = self._staging(capacities)
        if self._slots and size <= self._slots[0].host.size:
            return False
        self._slots = [_Slot(size, self.program.module) for _ in range(_SLOTS)]
        return True

    def _bind(self, capacities: dict[Count, int], offsets: dict[Buffer, int], arena: Array) -> _GraphBinding:
        staged, _ = self._staging(capacities)
        addresses = {x: array.data.ptr for x, array in self.resident.items()}
        addresses |= {x: arena.data.ptr + offset for x, offset in offsets.items()}
        return _GraphBinding(capacities, addresses, [*staged.values()], {})

    def _capture(self, binding: _GraphBinding, slot: _Slot) -> _Replay:
        schedule, capacities, stream = self.schedule, binding.capacities, self.backend.capture_stream
        places = {x: 8 * i for i, x in enumerate(schedule.scalars)} | dict(
            zip(schedule.fed, binding.staged, strict=True)
        )
        addresses = binding.addresses | {x: slot.device_address + place for x, place in places.items()}
        with _room_to_capture():
            stream.begin_capture()
            try:
                self._enqueue(self.program.work, addresses, capacities)
            finally:
                graph = stream.end_capture()
        fed = [
            np.frombuffer(slot.host, x.dtype, resolve(x.size, capacities), places[x]) for x in schedule.fed
        ]
        binding.replays[slot] = _Replay(
            graph, np.frombuffer(slot.host, np.float64, len(schedule.scalars)), fed
        )
        return binding.replays[slot]

    def _enqueue(
        self,
        work: Sequence[Launch | CublasCall | TimeLoop],
        addresses: dict[Buffer, int],
        capacities: dict[Count, int],
    ) -> None:
        for item in work:
            if isinstance(item, Launch):
                blocks = ceil_div(resolve(item.items, capacities), item.per_block)
                arguments = [np.uint64(addresses[x]) for x in item.buffers]
                limits = [np.int64(resolve(x, capacities)) for x in item.limits]
                kernel = self.program.kernels[item.name]
                stream = self.backend.capture_stream
                kernel((blocks,), (item.threads,), (*arguments, *limits), stream=stream)
            elif isinstance(item, TimeLoop):
                addresses |= {
                    x: addresses[x.alias] for step in item.body.steps for x in step.buffers if x.alias
                }
                table = addresses[item.table]
                # Each time step reads its two scalars straight from the table.
                for entry in range(table, table + 8 * resolve(item.table.size, capacities), 16):
                    addresses[item.body.offset], addresses[item.body.rows] = entry, entry + 8
                    self._enqueue(item.work, addresses, capacities)
            elif self.program.cublas:
                self.program.cublas.multiply(item.call, addresses, capacities)

    def _launch(
        self, binding: _GraphBinding, scalars: Sequence[float], arrays: Sequence[Array], outputs: list[Array]
    ) -> list[Array]:
        self._turn = (self._turn + 1) % _SLOTS
        slot = self._slots[self._turn]
        stream = self.backend.stream
        upload = self.backend.upload_stream
        replay = binding.replays.get(slot) or self._capture(binding, slot)
        slot.used.synchronize()
        replay.scalars[:] = scalars
        size = replay.scalars.nbytes
        on_device = []
        for array, staging, place in zip(arrays, replay.fed, binding.staged, strict=True):
            if isinstance(array, np.ndarray):
                staging[: array.size] = array
                size = place + array.nbytes
            else:
                on_device.append((array, place))
        runtime.memcpyAsync(
            slot.device_address, slot.host_address, size, runtime.memcpyHostToDevice, upload.ptr
        )
        slot.uploaded.record(upload)
        stream.wait_event(slot.uploaded)
        for array, place in on_device:
            runtime.memcpyAsync(
                slot.device_address + place, array.data.ptr, array.nbytes, runtime.memcpyDefault, stream.ptr
            )
        replay.graph.launch(stream)
        slot.used.record(stream)
        return [x.copy() for x in outputs]
