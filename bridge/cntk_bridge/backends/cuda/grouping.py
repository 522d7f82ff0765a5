"""Turns a schedule into as few launches as it can: independent kernels, and a scan's steps, share one."""

from __future__ import annotations

from collections.abc import Container, Iterable
from importlib.resources import files
from itertools import zip_longest

from cntk_bridge.backends.cuda.codegen import generate_kernel, generate_scan, generate_seam
from cntk_bridge.backends.cuda.launch import (
    MOST_ARGUMENTS,
    Chain,
    CublasCall,
    Launch,
    Part,
    Pause,
    Round,
    TimeLoop,
    Work,
)
from cntk_bridge.backends.cuda.routines import ROUTINES
from cntk_bridge.compiler.ir.extents import Dim, ceil_div
from cntk_bridge.compiler.ir.kernel import Call, Kernel, Repeat, Schedule
from cntk_bridge.compiler.schedule.loops import PRIVATE_BYTES

# A launch has the shared memory of all its parts. With the helpers' 10 KB this stays within a block's 48 KB.
_SHARED_BYTES = 36 << 10
# Bounds the time that one kernel takes to compile.
_MOST_PARTS = 32
# NVRTC takes about a second for this much source.
_MODULE_CHARACTERS = 50_000


def launches(schedule: Schedule) -> Work:
    return _work(schedule.phases, set(schedule.pauses))


def _work(phases: list[list[Kernel | Call]], pauses: Container[Kernel | Call]) -> Work:
    work: list[Round | Pause | TimeLoop] = []
    for phase in phases:
        chains: list[Chain] = []
        for step in phase:
            if isinstance(step, Kernel):
                chains.append([generate_kernel(step)])
            elif not step.body:
                chains.append(ROUTINES[type(step.routine)](step))
            elif kernel := _as_one_kernel(step.body.steps, pauses):
                chains.append([generate_scan(step, step.body, kernel)])
            else:
                work.append(_time_loop(step, step.body, pauses))
        # Chains end together, so that no matmul reads rows while they are being zeroed for another.
        for links in [*zip_longest(*map(reversed, chains), fillvalue=list[Part]())][::-1]:
            work.append(_round(x for link in links for x in (link if isinstance(link, list) else [link])))
        work += [Pause(step) for step in phase if step in pauses]
    return work


def _time_loop(scan: Call, body: Repeat, pauses: Container[Kernel | Call]) -> TimeLoop:
    first, last = body.phases[0], body.phases[-1]
    both = _as_one_kernel([*last, *first], pauses) if first is not last else None
    if not both:
        return TimeLoop(scan.operands[0], body, _work(body.phases, pauses), None)
    ending = sum(len(x.loops) for x in last if isinstance(x, Kernel))
    seam = Round([Launch([generate_seam(scan, body, both, ending)])])
    return TimeLoop(scan.operands[0], body, _work(body.phases, pauses), seam)


def _as_one_kernel(steps: list[Kernel | Call], pauses: Container[Kernel | Call]) -> Kernel | None:
    """Steps of a scan's body as one kernel with a row for each sequence, if they are that simple.

    Sequences never meet in a scan, and each keeps its row, so such a row can go through all the steps alone.
    """
    kernels = [x for x in steps if isinstance(x, Kernel) and x not in pauses]
    if len(kernels) < len(steps):
        return None
    if any(not isinstance(x.rows, Dim) or x.rows.factor != 1 or x.row != kernels[0].row for x in kernels):
        return None
    loops = [loop for x in kernels for loop in x.loops]
    if any(store.add for loop in loops for store in loop.stores):
        return None
    private = {buffer: width for x in kernels for buffer, width in x.private.items()}
    if sum(width * buffer.dtype.itemsize for buffer, width in private.items()) > PRIVATE_BYTES:
        return None
    unstored = {buffer for x in kernels for buffer in x.unstored}
    return Kernel(kernels[0].rows, kernels[0].row, loops, private=private, unstored=unstored)


def _round(items: Iterable[Part | CublasCall]) -> Round:
    calls = []
    groups: list[list[Part]] = []
    seen = set()
    for item in items:
        if isinstance(item, CublasCall):
            calls.append(item)
        elif (key := (item.body, *item.pointers.values())) not in seen:  # two matmuls may zero one operand
            seen.add(key)
            if group := next((x for x in groups if _can_join(item, x)), None):
                group.append(item)
            else:
                groups.append([item])
    return Round([*calls, *map(Launch, groups)])


def _can_join(part: Part, group: list[Part]) -> bool:
    return (
        (part.family, part.threads) == (group[0].family, group[0].threads)
        and len(group) < _MOST_PARTS
        and sum(x.arguments for x in (*group, part)) <= MOST_ARGUMENTS
        and sum(x.shared_bytes for x in (*group, part)) <= _SHARED_BYTES
    )


def unnested(work: Work) -> list[Launch | CublasCall]:
    found: list[Launch | CublasCall] = []
    for x in work:
        if isinstance(x, Round):
            found += x.items
        elif isinstance(x, TimeLoop):
            found += unnested([*x.work, x.seam] if x.seam else x.work)
    return found


def module_source(work: Work) -> str:
    prelude = files(__package__).joinpath("prelude.cuh").read_text("utf-8")
    return "\n".join([prelude, *(x.source for x in distinct_kernels(work))])


def distinct_kernels(work: Work) -> list[Launch]:
    return [*{x.name: x for x in unnested(work) if isinstance(x, Launch)}.values()]


def modules(work: Work) -> list[Round]:
    """The kernels in groups that can be compiled at the same time."""
    kernels = sorted(distinct_kernels(work), key=lambda x: len(x.source))
    count = min(ceil_div(sum(len(x.source) for x in kernels), _MODULE_CHARACTERS), len(kernels))
    return [Round(kernels[i::count]) for i in range(count)]
