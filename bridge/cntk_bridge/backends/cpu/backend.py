"""Memory in NumPy arrays, and schedules bound to tables of native tasks."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from operator import le
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.arenas import ArenaPool
from cntk_bridge.backends.base import Array, Backend
from cntk_bridge.backends.cpu import blas, threadpool
from cntk_bridge.backends.cpu.linking import Linker
from cntk_bridge.backends.cpu.microkernel import panel_bytes
from cntk_bridge.backends.cpu.prepacking import Prepacked
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES
from cntk_bridge.backends.cpu.task_tables import TaskTables, divide
from cntk_bridge.backends.executable import CompiledProgram, Executable
from cntk_bridge.compiler import debug, target
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.extents import Count, Counts
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Schedule
from cntk_bridge.compiler.schedule.memory import capacity
from cntk_bridge.jit import address_space, loader

# An arena up to this size is given room to spare, since binding it takes longer than a run.
_SMALL_ARENA = 4 << 20


class CpuBackend(Backend):
    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return threadpool.aligned(size * np.dtype(dtype).itemsize).view(dtype)

    def assign(self, target: Array, source: Array | float) -> None:
        target[...] = source.get() if hasattr(source, "__cuda_array_interface__") else source  # type: ignore[union-attr]

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def before_next_read(self, check: Callable[[], None]) -> None:
        check()

    def _target(self, precision: target.Precision) -> target.Target:
        rounds = precision == "bfloat16" and loader.has_bfloat16()
        return replace(target.CPU, panel_bytes=panel_bytes(), precision=precision if rounds else "full")

    def _generate(self, schedule: Schedule) -> CpuProgram:
        return CpuProgram(schedule)


class CpuProgram(CompiledProgram):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        linker = Linker(schedule)
        self.code = linker.link()
        self.tables = linker.tables
        self.division = lru_cache(maxsize=64)(partial(divide, schedule, linker.costs))
        self.multiplies = any(isinstance(x, Call) and isinstance(x.routine, routines.Gemm) for x in self.code)
        debug.show("code", lambda: "\n".join(["LLVM", *(source.text() for source in linker.sources)]))

    def instantiate(self, arenas: ArenaPool, resident: dict[Buffer, Array]) -> CpuExecutable:
        return CpuExecutable(self, arenas, resident)


class CpuExecutable(Executable[TaskTables]):
    program: CpuProgram
    _extra_bytes = SCRATCH_BYTES

    def __init__(self, program: CpuProgram, arenas: ArenaPool, resident: dict[Buffer, Array]) -> None:
        schedule = program.schedule
        self._prepacked = Prepacked(schedule, resident)
        super().__init__(program, arenas, resident | self._prepacked.memory | program.tables)
        self._stamps: Mapping[Buffer, Hashable] | None = {}  # None once the weights have been packed
        # Each run writes its scalars here, followed by the address of each fed array.
        layout = struct.Struct(f"{len(schedule.scalars)}d{len(schedule.fed)}q")
        self._inputs = ctypes.create_string_buffer(layout.size)
        self._set_inputs = partial(layout.pack_into, self._inputs, 0)
        self._arena_bytes = 0  # of the latest binding
        self._blas_may_run_short = program.multiplies and address_space.is_limited()

    @property
    def nbytes(self) -> int:
        return self.program.nbytes + self._prepacked.own_bytes

    def weights_changed(self, stamps: Mapping[Buffer, Hashable]) -> None:
        self._stamps = stamps

    def _capacities(self, counts: tuple[int, ...], bound: Collection[tuple[int, ...]]) -> tuple[int, ...]:
        """Capacities only place the buffers here, so any that are large enough will do."""
        latest_first = list(bound)[::-1]
        for capacities in latest_first:
            if all(map(le, counts, capacities)):
                return capacities
        needed = super()._capacities(counts, bound)
        if latest_first:
            roomy = tuple(old if n <= old else 2 * n for n, old in zip(needed, latest_first[0], strict=True))
            if self._arena_bytes * prod(roomy) <= _SMALL_ARENA * prod(latest_first[0]):
                return roomy
        return needed

    def _bind(self, capacities: dict[Count, int], offsets: dict[Buffer, int], arena: Array) -> TaskTables:
        self._arena_bytes = self.program.arena_layout(tuple(capacities.values()))[1]
        code = self.program.code
        inputs = ctypes.addressof(self._inputs)
        return TaskTables(self.schedule, code, self.host, inputs, self.resident, offsets, arena)

    def _prepare(self, binding: TaskTables, counts: Counts) -> None:
        rounded = tuple(map(capacity, counts.values()))
        binding.divide(self.program.division(rounded, threadpool.thread_count()), rounded)

    def _launch(
        self, binding: TaskTables, scalars: Sequence[float], arrays: Sequence[Array], outputs: list[Array]
    ) -> list[Array]:
        jobs = binding.jobs
        if jobs.pausing:
            self.host.check_idle()
        self._set_inputs(*scalars, *map(_address, map(_first_byte, arrays)))
        if self._blas_may_run_short:
            helpers = max(jobs.rearranging.helpers, jobs.prepacking.helpers, jobs.main.helpers)
            threadpool.start_helpers(helpers)  # first, as a new thread takes memory too
            blas.require_buffers(1 + helpers)
        if self._stamps is not None:
            self._prepacked.refresh(jobs.rearranging, jobs.prepacking, self._stamps)
            self._stamps = None
        if jobs.pausing:
            jobs.pausing.run(scalars, arrays)
        else:
            jobs.main.run()
        return [*map(_copy, outputs)]


_address, _copy = ctypes.addressof, np.ndarray.copy
_first_byte = (ctypes.c_char * 0).from_buffer  # three times as quick as ndarray.ctypes
