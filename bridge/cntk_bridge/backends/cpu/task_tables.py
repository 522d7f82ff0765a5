"""Divides a schedule's steps into tasks, and binds those to the addresses of one arena."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cntk_bridge.backends.arenas import Array
from cntk_bridge.backends.cpu import threadpool
from cntk_bridge.backends.cpu.autotuner import Autotuner
from cntk_bridge.backends.cpu.pausing import PausingJob
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Cost
from cntk_bridge.backends.host import Host
from cntk_bridge.compiler.ir.extents import Counts
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Schedule
from cntk_bridge.jit.loader import Code

# Less work than this, a few microseconds, is not worth handing to another thread.
_TASK_WORK = 16384
_MOST_DIVISIONS = 64

Step = Kernel | Call


class DividedPhase(NamedTuple):
    steps: tuple[tuple[Step, int], ...]  # the longest first, each with its number of tasks
    shared: bool  # whether threads should share them


# A phase's entry is under its first step. A division can change how a sum rounds, so it follows from the
# counts alone, and never from earlier runs.
Division = tuple[tuple[Step, DividedPhase], ...]


def _is_scan(step: Step) -> bool:
    return isinstance(step, Call) and step.body is not None


def divide(schedule: Schedule, costs: Mapping[Step, Cost], counts: tuple[int, ...], threads: int) -> Division:
    values = Counts(schedule.counts, counts)
    inner = (x for step in schedule.steps if isinstance(step, Call) and step.body for x in step.body.phases)
    phases = ([step for step in phase if not _is_scan(step)] for phase in (*schedule.phases, *inner))
    return tuple((x[0], _divided({step: costs[step](values) for step in x}, threads)) for x in phases if x)


def _divided(costs: Mapping[Step, tuple[int, int]], threads: int) -> DividedPhase:
    steps = []
    for step in sorted(costs, key=lambda step: -costs[step][0]):
        work, shares = costs[step]
        n = min(work // _TASK_WORK, shares * threads) if threads > 1 else 1
        steps.append((step, n - n % threads if n > threads else max(n, 1)))
    besides_longest = sum(costs[step][0] for step, _ in steps[1:])
    return DividedPhase(tuple(steps), besides_longest >= _TASK_WORK or any(n > 1 for _, n in steps))


def _tasks(steps: Sequence[tuple[Step, int]]) -> list[tuple[Step, int, int]]:
    """Threads start from both ends, so steps that are not divided go there, longest outermost."""
    whole = [(step, 0, 1) for step, n in steps if n == 1]
    parts = [(step, i, n) for step, n in steps if n > 1 for i in range(n)]
    parts.sort(key=lambda part: (part[1] + 0.5) / part[2])
    return whole[::2] + parts + whole[1::2][::-1]


class Entry(NamedTuple):
    """A step's code, and its arguments."""

    code: Code
    buffers: list[Buffer]
    called: tuple[Code, ...] = ()  # what that code calls, which must stay loaded too


class Jobs(NamedTuple):
    rearranging: threadpool.Job
    prepacking: threadpool.Job
    main: threadpool.Job
    pausing: PausingJob | None  # runs `main`, if that pauses for the host


class TaskTables:
    """`inputs` is where each run writes its scalars, followed by the address of each fed array."""

    jobs: Jobs  # for the latest division

    def __init__(
        self,
        schedule: Schedule,
        code: Mapping[Step, Entry],
        host: Host,
        inputs: int,
        resident: Mapping[Buffer, Array],
        offsets: Mapping[Buffer, int],
        arena: Array,
    ) -> None:
        self._schedule, self._code, self._host = schedule, code, host
        self._scratch = arena[-SCRATCH_BYTES:]
        self._memory = {**resident, **{x: arena[at:] for x, at in offsets.items()}} if schedule.pauses else {}
        addresses = {x: inputs + 8 * i for i, x in enumerate(schedule.scalars)}
        addresses |= {x: array.ctypes.data for x, array in resident.items()}
        base = arena.ctypes.data
        self._addresses = addresses = addresses | {x: base + offset for x, offset in offsets.items()}
        self._cells = (ctypes.c_int64 * len(addresses))(*addresses.values())
        cell_of = {x: ctypes.addressof(self._cells) + 8 * i for i, x in enumerate(addresses)}
        cell_of |= {x: inputs + 8 * i for i, x in enumerate(schedule.fed, len(schedule.scalars))}
        self._arguments = np.array(
            [cell_of[x.alias or x] for entry in code.values() for x in entry.buffers], np.int64
        )
        start = self._arguments.ctypes.data
        self._starts = {}  # the address of each step's arguments
        for step, entry in code.items():
            self._starts[step] = start
            start += 8 * len(entry.buffers)
        self._known: dict[Division, Jobs] = {}
        # One for each size of job, since only runs of one size can be compared.
        self._autotuner = lru_cache(_MOST_DIVISIONS)(lambda counts: Autotuner())

    def divide(self, division: Division, counts: tuple[int, ...]) -> None:
        jobs = self._known.get(division)
        if jobs is None:
            if len(self._known) >= _MOST_DIVISIONS:
                del self._known[next(iter(self._known))]
            jobs = self._known[division] = self._jobs(dict(division))
        self.jobs = jobs
        jobs.main.autotuner = self._autotuner(counts)

    def _jobs(self, divided: Mapping[Step, DividedPhase]) -> Jobs:
        schedule = self._schedule
        ends = (0, *schedule.prepacking_ends, len(schedule.phases))
        first, second, main = (self._job(schedule.phases[a:b], divided) for a, b in pairwise(ends))
        if not schedule.pauses:
            return Jobs(first, second, main, None)
        return Jobs(
            first, second, main, PausingJob(main, schedule, self._host, self._addresses, self._memory)
        )

    def _job(self, work: Sequence[Sequence[Step]], divided: Mapping[Step, DividedPhase]) -> threadpool.Job:
        tasks: list[tuple[int, ...]] = []
        phases: list[tuple[int, ...]] = []
        pauses = set(self._schedule.pauses)

        def add(
            parts: list[tuple[Step, int, int]], shared: bool = False, flag: int = 0, back: int = 0
        ) -> None:
            phases.append((len(tasks), len(tasks) + len(parts), shared, flag, back))
            tasks.extend((self._code[step].code.address, self._starts[step], i, n) for step, i, n in parts)
            if parts[0][0] in pauses:
                phases.append(threadpool.pause(len(phases) + 1))

        def add_plain(phase: Sequence[Step]) -> None:
            if plain := next((divided[step] for step in phase if step in divided), None):
                add(_tasks(plain.steps), plain.shared)

        for phase in work:
            add_plain(phase)
            for scan in phase:
                if isinstance(scan, Call) and scan.body:
                    add([(scan, 0, 1)])
                    first = len(phases)
                    for inner in scan.body.phases:
                        add_plain(inner)
                    add([(scan, 1, 1)], False, self._addresses[scan.body.cursor] + 8, first)
        return threadpool.Job(tasks, phases, self._scratch)
