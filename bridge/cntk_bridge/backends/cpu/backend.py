"""Memory in NumPy arrays, and schedules bound to tables of native tasks."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.arenas import ArenaPool
from cntk_bridge.backends.base import Array, Backend
from cntk_bridge.backends.cpu import blas, indexing, matmul, threadpool, winograd
from cntk_bridge.backends.cpu.codegen import generate_kernel, kernel_cost
from cntk_bridge.backends.cpu.pausing import PausingJob, no_code
from cntk_bridge.backends.cpu.portable import generate_portable
from cntk_bridge.backends.cpu.prepacking import Prepacked
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Cost, Native
from cntk_bridge.backends.executable import CompiledProgram, Executable
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler import debug, target
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.extents import Count
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Schedule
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
    routines.HostCall: no_code,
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

    def _target(self) -> target.Target:
        return target.CPU

    def _generate(self, schedule: Schedule) -> CpuProgram:
        return CpuProgram(schedule)


class CpuProgram(CompiledProgram):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__(schedule)
        sources: dict[Kernel | Call, tuple[loader.Source, Cost]] = {}
        calls: dict[Hashable, tuple[loader.Source, Cost]] = {}
        for step in schedule.all_steps:
            if isinstance(step, Kernel):
                source = loader.described(step.describe(), partial(generate_kernel, step))
                sources[step] = source, kernel_cost(step)
                continue
            if (description := step.describe()) not in calls:
                native = ROUTINES[type(step.routine)](step)
                calls[description] = loader.written(native.function), native.cost
            sources[step] = calls[description]
        code = loader.load_all([source for source, _ in sources.values()])
        self.code = dict(zip(sources, code, strict=True))
        self.costs = {step: cost for step, (_, cost) in sources.items()}
        self.multiplies = any(isinstance(x, Call) and isinstance(x.routine, routines.Gemm) for x in sources)
        debug.show("code", lambda: "\n".join(["LLVM", *(generate(x).text() for x in schedule.all_steps)]))

    def instantiate(self, arenas: ArenaPool, resident: dict[Buffer, Array]) -> CpuExecutable:
        return CpuExecutable(self, arenas, resident)


class _JobBinding(NamedTuple):
    rearranging: threadpool.Job
    prepacking: threadpool.Job
    job: threadpool.Job
    cells: Any  # the address of each buffer that is not fed
    arguments: NDArray[np.int64]
    pausing: PausingJob | None  # runs `job`, if that pauses for the host


class CpuExecutable(Executable[_JobBinding]):
    program: CpuProgram
    _extra_bytes = SCRATCH_BYTES

    def __init__(self, program: CpuProgram, arenas: ArenaPool, resident: dict[Buffer, Array]) -> None:
        schedule = program.schedule
        self._prepacked = Prepacked(schedule, resident)
        super().__init__(program, arenas, resident | self._prepacked.memory)
        self._stamps: Mapping[Buffer, Hashable] | None = {}  # None once the weights have been packed
        # Each run writes its scalars here, followed by the address of each fed array.
        layout = struct.Struct(f"{len(schedule.scalars)}d{len(schedule.fed)}q")
        self._inputs = ctypes.create_string_buffer(layout.size)
        self._set_inputs = partial(layout.pack_into, self._inputs, 0)
        self._blas_may_run_short = program.multiplies and address_space.is_limited()

    @property
    def nbytes(self) -> int:
        return self.program.nbytes + self._prepacked.own_bytes

    def weights_changed(self, stamps: Mapping[Buffer, Hashable]) -> None:
        self._stamps = stamps

    def _bind(self, capacities: dict[Count, int], offsets: dict[Buffer, int], arena: Array) -> _JobBinding:
        inputs = ctypes.addressof(self._inputs)
        scalars = self.schedule.scalars
        steps = self.program.code
        addresses = {x: inputs + 8 * i for i, x in enumerate(scalars)}
        addresses |= {x: array.ctypes.data for x, array in self.resident.items()}
        base = arena.ctypes.data
        addresses |= {x: base + offset for x, offset in offsets.items()}
        cells = (ctypes.c_int64 * len(addresses))(*addresses.values())
        cell_of = {x: ctypes.addressof(cells) + 8 * i for i, x in enumerate(addresses)}
        cell_of |= {x: inputs + 8 * i for i, x in enumerate(self.schedule.fed, len(scalars))}
        arguments = np.array([cell_of[x.alias or x] for step in steps for x in step.buffers], np.int64)
        start = arguments.ctypes.data
        starts = {}
        for step in steps:
            starts[step] = start
            start += 8 * len(step.buffers)
        phases = self.schedule.phases
        rearranging, prepacking, job = (
            threadpool.Job(
                *self._tables(phases[begin:end], capacities, addresses, starts), arena[-SCRATCH_BYTES:]
            )
            for begin, end in pairwise((0, *self.schedule.prepacking_ends, len(phases)))
        )
        pausing = None
        if self.schedule.pauses:
            memory = self.resident | {x: arena[offset:] for x, offset in offsets.items()}
            pausing = PausingJob(job, self.schedule, self.host, addresses, memory)
        return _JobBinding(rearranging, prepacking, job, cells, arguments, pausing)

    def _tables(
        self,
        work: Sequence[Sequence[Kernel | Call]],
        capacities: Mapping[Count, int],
        addresses: Mapping[Buffer, int],
        starts: Mapping[Kernel | Call, int],
    ) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
        """A job's tasks and phases. `starts` has the address of each step's arguments."""
        tasks: list[tuple[int, ...]] = []
        phases: list[tuple[int, ...]] = []
        pauses = set(self.schedule.pauses)

        def add(parts: Sequence[_Part], shared: bool = False, flag: int = 0, back: int = 0) -> None:
            phases.append((len(tasks), len(tasks) + len(parts), shared, flag, back))
            tasks.extend((self.program.code[step].address, starts[step], i, n) for step, i, n in parts)
            if parts[0][0] in pauses:
                phases.append(threadpool.pause(len(phases) + 1))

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
        return tasks, phases

    def _divide(
        self, phase: Sequence[Kernel | Call], capacities: Mapping[Count, int]
    ) -> tuple[list[_Part], bool]:
        """A phase's tasks, and whether threads should share them."""
        costs = {step: self.program.costs[step](capacities) for step in phase}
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
        if binding.pausing:
            self.host.check_idle()
        self._set_inputs(*scalars, *map(_address, map(_first_byte, arrays)))
        if self._blas_may_run_short:
            helpers = max(binding.rearranging.helpers, binding.prepacking.helpers, binding.job.helpers)
            threadpool.start_helpers(helpers)  # first, as a new thread takes memory too
            blas.require_buffers(1 + helpers)
        if self._stamps is not None:
            self._prepacked.refresh(binding.rearranging, binding.prepacking, self._stamps)
            self._stamps = None
        if binding.pausing:
            binding.pausing.run(scalars, arrays)
        else:
            binding.job.run()
        return [*map(_copy, outputs)]


_address, _copy = ctypes.addressof, np.ndarray.copy
_first_byte = (ctypes.c_char * 0).from_buffer  # three times as quick as ndarray.ctypes
