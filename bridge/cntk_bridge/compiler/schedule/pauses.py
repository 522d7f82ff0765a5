"""The steps after which a run pauses for the host: host calls and, for a profile, all of them."""

from __future__ import annotations

from collections.abc import Iterable

from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.kernel import Call, Kernel
from cntk_bridge.compiler.ir.routines import HostCall

Phases = list[list[Kernel | Call]]


def calls_host(step: object) -> bool:
    """Whether a step is a host call, or a scan that has one."""
    if not isinstance(step, Call):
        return False
    return isinstance(step.routine, HostCall) or bool(step.body and any(map(calls_host, step.body.steps)))


def _pauses(step: Kernel | Call) -> bool:
    """A scan pauses only inside its body."""
    return not (isinstance(step, Call) and step.body) and (origins.timed() or calls_host(step))


def isolate_pauses(phases: Phases) -> Phases:
    """The same steps, with a phase of its own for each one that pauses."""
    result: Phases = []
    for phase in phases:
        if others := [step for step in phase if not _pauses(step)]:
            result.append(others)
        result += [[step] for step in phase if _pauses(step)]
    return result


def pausing_steps(phases: Iterable[list[Kernel | Call]]) -> list[Kernel | Call]:
    """Those of the phases and of their scans, in the order that they are first reached."""
    found = []
    for step in (step for phase in phases for step in phase):
        if isinstance(step, Call) and step.body:
            found += pausing_steps(step.body.phases)
        elif _pauses(step):
            found.append(step)
    return found
