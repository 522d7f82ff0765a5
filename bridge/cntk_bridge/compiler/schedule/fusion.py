"""Orders stages, and fuses those that meet only within a row into kernels."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable

from cntk_bridge.compiler.ir.kernel import ROW_WORK, Buffer, Call, Kernel
from cntk_bridge.compiler.schedule.dependencies import Link, Step, link_steps, reads, writes
from cntk_bridge.compiler.schedule.loops import build_kernel
from cntk_bridge.compiler.schedule.stages import Stage
from cntk_bridge.compiler.target import Target

# Keeps compile time per kernel, and its argument list, small.
_MAX_STAGES = 32
_HEAVY = 16 * ROW_WORK


def fuse(steps: list[Step], kept: Iterable[Buffer], target: Target) -> list[list[Kernel | Call]]:
    """`kept` are the buffers that are read afterwards."""
    links = link_steps(steps)
    steps = _updates_last(steps, links)
    users: dict[Buffer, set[Step | None]] = defaultdict(set)
    for step in steps:
        for buffer in (*reads(step), *writes(step)):
            users[buffer].add(step)
    for buffer in kept:
        users[buffer].add(None)

    phases: list[list[Kernel | Call]] = []
    phase_of: dict[Step, int] = {}
    for group in _groups(steps, links, target):
        phase = max((phase_of[x] + 1 for step in group for x in links[step] if x in phase_of), default=0)
        phase_of.update(dict.fromkeys(group, phase))
        if phase == len(phases):
            phases.append([])
        first = group[0]
        stages = [step for step in group if isinstance(step, Stage)]
        phases[phase].append(
            first if isinstance(first, Call) else build_kernel(stages, links, users, _serial(first, target))
        )
    return phases


def _updates_last(steps: list[Step], links: dict[Step, dict[Step, Link]]) -> list[Step]:
    """What can share a loop with an update waits with it, until others have read the old values."""
    late = {step for step in steps if writes(step)[0].kind == "array"}
    for step in reversed(steps):
        if step in late:
            late.update(earlier for earlier, link in links[step].items() if link is Link.SAME_ELEMENT)
    return sorted(steps, key=late.__contains__)


def _serial(stage: Stage, target: Target) -> bool:
    return stage.store.add and not target.atomics


def _groups(steps: list[Step], links: dict[Step, dict[Step, Link]], target: Target) -> Iterable[list[Step]]:
    """Take the earliest step that is ready, and with it every stage that can share its rows."""
    position = {step: i for i, step in enumerate(steps)}
    waiting = {step: len(links[step]) for step in steps}
    followers: dict[Step, list[Step]] = defaultdict(list)
    for step in steps:
        for earlier in links[step]:
            followers[earlier].append(step)
    ready: dict[Hashable, list[int]] = {}

    def domain(step: Step) -> Hashable:
        """Unrelated stages share a kernel only to save launches, which heavy ones do not need."""
        if isinstance(step, Call) or _serial(step, target) or step.loop.work > _HEAVY:
            return step
        return step.rows

    def release(step: Step) -> None:
        heapq.heappush(ready.setdefault(domain(step), []), position[step])

    for step in steps:
        if not waiting[step]:
            release(step)
    while ready:
        queue = ready.pop(min(ready, key=lambda key: ready[key][0]))
        group = list[Step]()
        later = list[Step]()
        while queue and len(group) < _MAX_STAGES:
            step = steps[heapq.heappop(queue)]
            group.append(step)
            for follower in followers[step]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    near = all(links[follower].get(x) is not Link.ACROSS_ROWS for x in group)
                    if near and isinstance(follower, Stage) and not _serial(follower, target):
                        heapq.heappush(queue, position[follower])
                    else:
                        later.append(follower)
        for step in (*later, *(steps[i] for i in queue)):
            release(step)
        yield group
