"""Runs a job that pauses for the host. A host call works on the job's own memory, so nothing is copied."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from math import prod

from cntk_bridge.backends.arenas import Array
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.backends.cpu.threadpool import Job
from cntk_bridge.backends.host import Host, exact_shapes, host_call
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Schedule
from cntk_bridge.compiler.ir.routines import HostCall


def no_code(call: Call[HostCall]) -> Native:
    """A host call's task does nothing: the work is done in the pause after it."""
    return Native(Task([]), lambda counts: (0, 0))


class _BoundCall:
    """A host call, with the arrays that it had last time."""

    def __init__(
        self,
        call: Call[HostCall],
        host: Host,
        fed: Sequence[Buffer],
        addresses: Mapping[Buffer, int],
        memory: Mapping[Buffer, Array],
    ) -> None:
        self._call = call
        self._host = host
        self._cells = [ctypes.c_double.from_address(addresses[x.alias or x]) for x in call.counts.values()]
        buffers = [x.alias or x for x in (*call.operands, *call.results)]
        self._fed = {i: fed.index(x) for i, x in enumerate(buffers) if x in fed}
        self._flat = [None if x in fed else _typed(memory[x], x) for x in buffers]
        self._counts: list[float] | None = None
        self._shapes: list[tuple[int, ...]] = []
        self._views: list[Array] = []
        self._perform: Callable[[], None]

    def __call__(self, fed: Sequence[Array]) -> None:
        counts = [cell.value for cell in self._cells]
        operands = len(self._call.operands)
        if counts != self._counts:
            exact = dict(zip(self._call.counts, map(int, counts), strict=True))
            self._shapes = exact_shapes(self._call, exact)
            self._views = [*map(_shaped, self._flat, self._shapes)]
            if not self._fed:
                self._perform = self._host.prepare(self._call, self._views[:operands], self._views[operands:])
            self._counts = counts
        if not self._fed:
            self._perform()
            return
        views = self._views.copy()
        for position, number in self._fed.items():
            views[position] = _shaped(fed[number], self._shapes[position])
        self._host.prepare(self._call, views[:operands], views[operands:])()


def _typed(memory: Array, buffer: Buffer) -> Array:
    return memory[: memory.size - memory.size % 8].view(buffer.dtype) if memory.itemsize == 1 else memory


def _shaped(flat: Array, shape: tuple[int, ...]) -> Array:
    return None if flat is None else flat[: prod(shape)].reshape(shape)


class PausingJob:
    """`memory` has an array that begins at each buffer, but for those that are fed and the scalars."""

    def __init__(
        self,
        job: Job,
        schedule: Schedule,
        host: Host,
        addresses: Mapping[Buffer, int],
        memory: Mapping[Buffer, Array],
    ) -> None:
        self._first = job
        self._host = host
        self._pauses = {}
        for step, phase in zip(schedule.pauses, job.resumptions(), strict=True):
            call = host_call(step)
            bound = call and _BoundCall(call, host, schedule.fed, addresses, memory)
            self._pauses[phase] = step, bound, job.resumed_at(phase)

    def run(self, scalars: Sequence[float], fed: Sequence[Array]) -> None:
        """An exception in a callback ends the run, and no update comes before the last host call."""
        host, job = self._host, self._first
        timer = host.timer
        try:
            host.running = True
            if timer:
                timer.start(scalars)
            job.run()
            while phase := job.paused_before():
                step, perform, job = self._pauses[phase]
                if perform:
                    perform(fed)
                if timer:
                    timer.finished(step)
                job.run()
        finally:
            host.running = False
