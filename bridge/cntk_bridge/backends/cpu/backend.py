"""Memory in NumPy arrays, and schedules bound to tables of native tasks."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.base import Array, Backend, Executable
from cntk_bridge.backends.cpu import blas, indexing, matmul, threadpool, winograd
from cntk_bridge.backends.cpu.codegen import generate_kernel, kernel_cost
from cntk_bridge.backends.cpu.portable import generate_portable
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Cost, Native
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler import debug, target
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.extents import Count
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Schedule
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.schedule.scheduler import schedule
from cntk_bridge.jit import address_space, loader
from cntk_bridge.jit.llvm import LlvmFunction

ROUTINES: dict[type[routines.Routine], Callable[[Call], Native]] = {
    routines.Matmul: matmul.matmul,
    routines.AddMatmul: matmul.matmul,
    routines.WinogradWeights: winograd.transform_weights,
    routines.WinogradConvolution: winograd.convolve,
    routines.WinogradGradient: winograd.weight_gradient,
    routines.WinogradGradientSum: winograd.sum_weight_gradient,
    routines.Unique: indexing.unique,
    routines.OccursOnce: indexing.occurs_once,
    routines.CountingSort: indexing.counting_sort,
    **dict.fromkeys(PORTABLE, generate_portable),
    routines.Scan: indexing.next_time_step,
}
# Less work than this, a few microseconds, is not worth handing to another thread.
_TASK_WORK = 16384
_Part = tuple[Kernel | Call, int, int]  # a step, which of its tasks, and how many it has


def generate(step: Kernel | Call) -> LlvmFunction:
    """A step's LLVM code."""
    return generate_kernel(step) if isinstance(step, Kernel) else ROUTINES[type(step.routine)](step).function


class CpuBackend(Backend):
    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return threadpool.aligned(size * np.dtype(dtype).itemsize).view(dtype)

    def assign(self, target: Array, source: Array | float) -> None:
        target[...] = source.get() if hasattr(source, "__cuda_array_interface__") else source  # type: ignore[union-attr]

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def before_next_read(self, check: Callable[[], None]) -> None:
        check()

    def compile(self, program: Program, resident: Callable[[Hashable], Array]) -> CpuExecutable:
        return CpuExecutable(self, schedule(program, target.CPU), resident)


class _JobBinding(NamedTuple):
    prepacking: threadpool.Job
    job: threadpool.Job
    cells: Any  # the address of each buffer that is not fed
    arguments: NDArray[np.int64]


class CpuExecutable(Executable[_JobBinding]):
    def __init__(self, backend: Backend, schedule: Schedule, resident: Callable[[Hashable], Array]) -> None:
        super().__init__(backend, schedule, resident)
        self._code: dict[Kernel | Call, tuple[int, Cost]] = {}
        loaded: dict[Hashable, tuple[int, Cost]] = {}
        for step in schedule.all_steps:
            if isinstance(step, Kernel):
                address = loader.load_cached(step.describe(), partial(generate_kernel, step))
                self._code[step] = address, kernel_cost(step)
            else:
                if (form := step.describe()) not in loaded:
                    native = ROUTINES[type(step.routine)](step)
                    loaded[form] = loader.load(native.function), native.cost
                self._code[step] = loaded[form]
        debug.show("code", lambda: "\n".join(["LLVM", *(generate(x).text() for x in schedule.all_steps)]))
        # Each run writes its scalars here, followed by the address of each fed array.
        layout = struct.Struct(f"{len(schedule.scalars)}d{len(schedule.fed)}q")
        self._inputs = ctypes.create_string_buffer(layout.size)
        self._set_inputs = partial(layout.pack_into, self._inputs, 0)
        self._scratch = threadpool.aligned(SCRATCH_BYTES)
        calls = (step for step in schedule.all_steps if isinstance(step, Call))
        multiplies = any(isinstance(call.routine, routines.Gemm) for call in calls)
        self._blas_may_run_short = multiplies and address_space.is_limited()

    def _bind(self, capacities: dict[Count, int], offsets: dict[Buffer, int]) -> _JobBinding:
        inputs = ctypes.addressof(self._inputs)
        scalars = self.schedule.scalars
        addresses = {x: inputs + 8 * i for i, x in enumerate(scalars)}
        addresses |= {x: array.ctypes.data for x, array in self.resident.items()}
        arena = self.arena.ctypes.data
        addresses |= {x: arena + offset for x, offset in offsets.items()}
        cells = (ctypes.c_int64 * len(addresses))(*addresses.values())
        cell_of = {x: ctypes.addressof(cells) + 8 * i for i, x in enumerate(addresses)}
        cell_of |= {x: inputs + 8 * i for i, x in enumerate(self.schedule.fed, len(scalars))}
        arguments = np.array([cell_of[x.alias or x] for step in self._code for x in step.buffers], np.int64)
        start = arguments.ctypes.data
        starts = {}
        for step in self._code:
            starts[step] = start
            start += 8 * len(step.buffers)
        phases, split = self.schedule.phases, self.schedule.prepacking_phases
        prepacking, job = (
            self._job(x, capacities, addresses, starts) for x in (phases[:split], phases[split:])
        )
        return _JobBinding(prepacking, job, cells, arguments)

    def _job(
        self,
        work: Sequence[Sequence[Kernel | Call]],
        capacities: Mapping[Count, int],
        addresses: Mapping[Buffer, int],
        starts: Mapping[Kernel | Call, int],
    ) -> threadpool.Job:
        """`starts` has the address of each step's arguments."""
        tasks: list[tuple[int, ...]] = []
        phases: list[tuple[int, ...]] = []

        def add(parts: Sequence[_Part], shared: bool = False, flag: int = 0, back: int = 0) -> None:
            phases.append((len(tasks), len(tasks) + len(parts), shared, flag, back))
            tasks.extend((self._code[step][0], starts[step], i, n) for step, i, n in parts)

        for phase in work:
            scans = {step: step.body for step in phase if isinstance(step, Call) and step.body}
            if len(scans) < len(phase):
                add(*self._divide([step for step in phase if step not in scans], capacities))
            for scan, body in scans.items():
                add([(scan, 0, 1)])
                first = len(phases)
                for inner in body.phases:
                    add(*self._divide(inner, capacities))
                add([(scan, 1, 1)], False, addresses[body.cursor] + 8, first)
        return threadpool.Job(tasks, phases, self._scratch)

    def _divide(
        self, phase: Sequence[Kernel | Call], capacities: Mapping[Count, int]
    ) -> tuple[list[_Part], bool]:
        """A phase's tasks, and whether threads should share them."""
        costs = {step: self._code[step][1](capacities) for step in phase}
        threads = threadpool.thread_count()
        whole: list[_Part] = []
        parts: list[_Part] = []
        for step in sorted(phase, key=lambda step: -costs[step][0]):
            work, shares = costs[step]
            n = min(work // _TASK_WORK, shares * threads) if threads > 1 else 1
            n -= n % threads if n > threads else 0
            (parts if n > 1 else whole).extend((step, i, max(n, 1)) for i in range(max(n, 1)))
        parts.sort(key=lambda part: (part[1] + 0.5) / part[2])
        # Threads start from both ends, so steps that cannot be divided go there, longest outermost.
        tasks = whole[::2] + parts + whole[1::2][::-1]
        total = sum(work for work, _ in costs.values())
        return tasks, bool(parts) or total - costs[tasks[0][0]][0] >= _TASK_WORK

    def _launch(
        self, binding: _JobBinding, scalars: Sequence[float], arrays: Sequence[Array], outputs: list[Array]
    ) -> list[Array]:
        self._set_inputs(*scalars, *map(_address, map(_first_byte, arrays)))
        if self._blas_may_run_short:
            helpers = max(binding.prepacking.helpers, binding.job.helpers)
            threadpool.start_helpers(helpers)  # first, as a new thread takes memory too
            blas.require_buffers(1 + helpers)
        if not self.prepacked:
            binding.prepacking.run()
            self.prepacked = True
        binding.job.run()
        return [*map(_copy, outputs)]


_address, _copy = ctypes.addressof, np.ndarray.copy
_first_byte = (ctypes.c_char * 0).from_buffer  # three times as quick as ndarray.ctypes
