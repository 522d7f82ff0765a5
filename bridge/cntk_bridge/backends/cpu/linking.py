"""Finds or compiles the code for each step of a schedule."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from cntk_bridge.backends.arenas import Array
from cntk_bridge.backends.cpu import (
    attention,
    bfloat16,
    indexing,
    loop_library,
    matmul,
    packed_matmul,
    threadpool,
    transpose,
    winograd,
)
from cntk_bridge.backends.cpu.codegen import generate_kernel, kernel_cost
from cntk_bridge.backends.cpu.pausing import no_code
from cntk_bridge.backends.cpu.portable import generate_portable
from cntk_bridge.backends.cpu.task import Cost, Native, Reusable
from cntk_bridge.backends.cpu.task_tables import Entry, Step
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler.ir import routines
from cntk_bridge.compiler.ir.attention import Attention, AttentionGradient
from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Schedule
from cntk_bridge.compiler.schedule.families import instances
from cntk_bridge.jit import loader

FOR_ANY_SIZE: dict[type[routines.Routine], Callable[[Call], tuple[Reusable, Cost]]] = {
    routines.Matmul: matmul.matmul,
    routines.AddMatmul: matmul.matmul,
    routines.Transpose: transpose.transpose,
}
ROUTINES: dict[type[routines.Routine], Callable[[Call], Native]] = {
    routines.PackedMatmul: packed_matmul.packed_matmul,
    routines.ToBfloat16: bfloat16.to_bfloat16,
    routines.PackBfloat16: bfloat16.pack_weights,
    routines.WinogradWeights: winograd.transform_weights,
    routines.WinogradConvolution: winograd.convolve,
    routines.WinogradGradient: winograd.weight_gradient,
    routines.WinogradGradientSum: winograd.sum_weight_gradient,
    Attention: attention.attention,
    AttentionGradient: attention.attention_gradient,
    routines.Unique: indexing.unique,
    routines.OccursOnce: indexing.occurs_once,
    routines.CountingSort: indexing.counting_sort,
    **dict.fromkeys(PORTABLE, generate_portable),
    routines.HostCall: no_code,
    routines.Scan: indexing.next_time_step,
}


def _source(call: Reusable) -> loader.Source:
    return loader.described(call.description, call.generate)


class Linker:
    """Making one generates little code and compiles none."""

    def __init__(self, schedule: Schedule) -> None:
        self.costs: dict[Step, Cost] = {}
        self.tables: dict[Buffer, Array] = {}  # the sizes that code for several is called with
        self._calls: dict[Step, tuple[loader.Source, list[Buffer]]] = {}
        self._loops: dict[Kernel, list[Reusable]] = {}
        self._natives: dict[Hashable, tuple[loader.Source, Cost]] = {}
        kernels = [step for step in schedule.all_steps if isinstance(step, Kernel)]
        self.costs.update((kernel, kernel_cost(kernel)) for kernel in kernels)
        if loop_library.is_dense(schedule):
            for kernel in kernels:
                self._add(kernel, loop_library.driver(isinstance(kernel.rows, Dim)))
                self._loops[kernel] = loop_library.loop_calls(kernel)
        else:
            for kernel, x in instances(kernels).items():
                generate = partial(generate_kernel, x.kernel)
                self._add(kernel, Reusable(x.description, generate, x.buffers, x.table, x.sizes))
        for step in schedule.all_steps:
            if isinstance(step, Call):
                self._add_routine(step)

    def _add(self, step: Step, call: Reusable) -> None:
        self._calls[step] = _source(call), list(call.buffers)
        self._keep_table(call)

    def _keep_table(self, call: Reusable) -> None:
        if call.table:
            self.tables[call.table] = np.array(call.sizes, np.int64)

    def _add_routine(self, step: Call) -> None:
        if type(step.routine) in FOR_ANY_SIZE:
            call, self.costs[step] = FOR_ANY_SIZE[type(step.routine)](step)
            self._add(step, call)
            return
        if (description := step.describe()) not in self._natives:
            native = ROUTINES[type(step.routine)](step)
            self._natives[description] = loader.written(native.function), native.cost
        source, self.costs[step] = self._natives[description]
        self._calls[step] = source, step.buffers

    @property
    def sources(self) -> list[loader.Source]:
        """Those of the steps, then those of the loops that drivers call."""
        loops = (_source(loop) for each in self._loops.values() for loop in each)
        return [*(source for source, _ in self._calls.values()), *loops]

    def link(self) -> dict[Step, Entry]:
        code = iter(loader.load_all(self.sources, threadpool.thread_count()))
        entries = {step: Entry(next(code), buffers) for step, (_, buffers) in self._calls.items()}
        for kernel, loops in self._loops.items():
            called = tuple(next(code) for _ in loops)
            driver = loop_library.driver_call(kernel, loops, [x.address for x in called])
            for call in (driver, *loops):
                self._keep_table(call)
            entries[kernel] = Entry(entries[kernel].code, list(driver.buffers), called)
        return entries
