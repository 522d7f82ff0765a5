"""A schedule compiled for a GPU, and its instance for one graph's arrays."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import cupy
import numpy as np

from cntk_bridge.backends.arenas import Arena, ArenaPool
from cntk_bridge.backends.base import Array
from cntk_bridge.backends.cuda.capacities import CapacityPolicy, Role
from cntk_bridge.backends.cuda.grouping import distinct_kernels, launches, module_source, modules, unnested
from cntk_bridge.backends.cuda.launch import WORKSPACE, CublasCall, Sizes, TimeLoop
from cntk_bridge.backends.cuda.memory import OutOfGpuMemory, device_bytes, load_module
from cntk_bridge.backends.cuda.nvrtc import compile_module
from cntk_bridge.backends.cuda.replay import WINDOW, Replay
from cntk_bridge.backends.cuda.uploads import Place, Uploader
from cntk_bridge.backends.executable import CompiledProgram, Executable
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler import debug
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.extents import Count, Dim
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Schedule
from cntk_bridge.compiler.schedule.memory import ALIGNMENT, pack

if TYPE_CHECKING:
    from cntk_bridge.backends.cuda.backend import CudaBackend

runtime = cupy.cuda.runtime
# The most room that the memory for a step's inputs gets to grow into: moving it costs every graph.
_SPARE_BYTES = 16 << 20


class CudaProgram(CompiledProgram):
    def __init__(self, backend: CudaBackend, schedule: Schedule) -> None:
        super().__init__(schedule)
        self.backend = backend
        self.work = launches(schedule)
        debug.show("code", lambda: f"CUDA\n{module_source(self.work)}")
        groups = [[x] for x in modules(self.work)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            each = pool.map if len(groups) > 1 else map
            codes = list(each(lambda x: compile_module(module_source(x), backend.capability), groups))
        self.kernels: dict[str, Any] = {}
        for group, code in zip(groups, codes, strict=True):
            self.kernels |= load_module(self, code, [x.name for x in distinct_kernels(group)])
        items = unnested(self.work)
        self.uses_workspace = any(
            isinstance(x, CublasCall) or any(WORKSPACE in part.pointers.values() for part in x.parts)
            for x in items
        )
        # Where each time loop's table is among the fed arrays.
        self.tables = {x.table: schedule.fed.index(x.table) for x in self.work if isinstance(x, TimeLoop)}
        self.roles = _roles(schedule)

    def instantiate(self, arenas: ArenaPool, resident: dict[Buffer, Array]) -> CudaExecutable:
        return CudaExecutable(self, arenas, resident)


def _roles(schedule: Schedule) -> list[Role]:
    tables = (x.operands[0].size for x in schedule.steps if isinstance(x, Call) and x.body)
    time_steps = {size.count for size in tables if isinstance(size, Dim)}
    return [Role.TIME_STEPS if count in time_steps else Role.ROWS for count in schedule.counts]


class _Binding(NamedTuple):
    capacities: dict[Count, int]
    addresses: dict[Buffer, int]
    places: list[Place]  # of the scalars, then of each fed array
    rows: list[tuple[int, int]]  # for each count of rows, its place among the counts and its capacity
    replays: dict[bool, Replay]  # by whether they are for counts below the capacities


class CudaExecutable(Executable[_Binding]):
    program: CudaProgram

    def __init__(self, program: CudaProgram, arenas: ArenaPool, resident: dict[Buffer, Array]) -> None:
        super().__init__(program, arenas, resident)
        self.backend = backend = program.backend
        self._policy = CapacityPolicy(program.roles, settings.deterministic)
        self._inputs: Array = None
        with backend.active():
            self._uploader = Uploader(backend.device_id, backend.upload_stream)

    def run(self, scalars: Sequence[float], arrays: Sequence[Array]) -> list[Array]:
        # Switching device and stream costs microseconds, and most programs never leave the defaults.
        if runtime.getDevice() != self.backend.device_id or cupy.cuda.get_current_stream().ptr:
            with self.backend.active():
                return self.run(scalars, arrays)
        self.host.check_idle()
        try:
            return super().run(scalars, arrays)
        except OutOfGpuMemory:
            self._free()
        # Spare capacity may be all that did not fit.
        self._policy.frugal = True
        try:
            return super().run(scalars, arrays)
        except OutOfGpuMemory:
            self._free()
            raise
        finally:
            self._policy.frugal = False

    def _free(self) -> None:
        self._arenas.unbind(self._token)
        self._arenas.free_idle()
        self._uploader.free()
        self._inputs = None

    def _capacities(self, counts: tuple[int, ...], bound: Collection[tuple[int, ...]]) -> tuple[int, ...]:
        return self._policy.choose(counts, bound)

    def _select(self, arena: Arena, bound: Any, counts: Sequence[float]) -> Any:
        bound = super()._select(arena, bound, counts)
        if not self._policy.settled:
            bound.counts = None  # so the policy is asked again
        return bound

    def _input_layout(self, capacities: dict[Count, int]) -> tuple[dict[Buffer, int], int]:
        """Where the inputs lie, and their size. The scalars come first."""
        head = (8 * len(self.schedule.scalars) // ALIGNMENT + 1) * ALIGNMENT
        offsets, size = pack([*self.schedule.fed, WINDOW], capacities, head)
        return offsets | {x: 8 * i for i, x in enumerate(self.schedule.scalars)}, size

    def _make_room(self, capacities: dict[Count, int]) -> bool:
        _, size = self._input_layout(capacities)
        if self._inputs is not None and size <= self._inputs.size:
            return False
        spare = 0 if self._inputs is None else min(3 * size, _SPARE_BYTES)
        self._arenas.unbind(self._token)
        self._inputs = None
        self._inputs = device_bytes(size + spare, self._arenas.free_idle)
        return True

    def _bind(self, capacities: dict[Count, int], offsets: dict[Buffer, int], arena: Array) -> _Binding:
        start = self._inputs.data.ptr
        addresses = {x: array.data.ptr for x, array in self.resident.items()}
        addresses |= {x: arena.data.ptr + offset for x, offset in offsets.items()}
        addresses |= {x: start + offset for x, offset in self._input_layout(capacities)[0].items()}
        if self.program.uses_workspace:
            addresses[WORKSPACE] = self.backend.workspace.data.ptr
        places = [Place(start, FLOAT64), *(Place(addresses[x], x.dtype) for x in self.schedule.fed)]
        roles = enumerate(zip(self.program.roles, capacities.values(), strict=True))
        return _Binding(
            capacities, addresses, places, [(i, n) for i, (role, n) in roles if role is Role.ROWS], {}
        )

    def _launch(
        self, binding: _Binding, scalars: Sequence[float], arrays: Sequence[Array], outputs: list[Array]
    ) -> list[Array]:
        """All memory is taken first, so a step that lacks some has changed nothing."""
        program = self.program
        padded = True in binding.replays or any(scalars[i] != n for i, n in binding.rows)
        if not (replay := binding.replays.get(padded)):
            sizes = Sizes(binding.capacities, padded)
            replay = Replay(self.backend, program.work, program.kernels, binding.addresses, sizes)
            binding.replays[padded] = replay
        results = [self.backend.empty_here(x.size, x.dtype) for x in outputs]
        self._uploader.send(binding.places, scalars, arrays)
        time_steps = {x: int(np.count_nonzero(arrays[i][1::2])) for x, i in program.tables.items()}
        if self.schedule.pauses:
            self._run_with_pauses(replay, scalars, time_steps)
        else:
            replay.run(self.host, time_steps)
        for result, x in zip(results, outputs, strict=True):
            runtime.memcpyAsync(result.data.ptr, x.data.ptr, x.nbytes, runtime.memcpyDeviceToDevice, 0)
        return results

    def _run_with_pauses(
        self, replay: Replay, scalars: Sequence[float], time_steps: dict[Buffer, int]
    ) -> None:
        """An exception in a callback ends the run, and no update comes before the last host call."""
        host = self.host
        try:
            host.running = True
            if host.timer:
                cupy.cuda.Stream.null.synchronize()
                host.timer.start(scalars)
            replay.run(host, time_steps)
        finally:
            host.running = False
