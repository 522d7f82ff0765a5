"""Which steps must come before which, and how closely they may follow each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum

from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.kernel import Buffer, Call
from cntk_bridge.compiler.schedule.pauses import calls_host
from cntk_bridge.compiler.schedule.stages import Stage

Step = Stage | Call


class Link(IntEnum):
    """How far apart the elements can be at which two steps meet."""

    SAME_ELEMENT = 0
    SAME_ROW = 1
    ACROSS_ROWS = 2


def writes(step: Step) -> list[Buffer]:
    if isinstance(step, Stage):
        return [step.store.buffer]
    return [*step.results, step.found] if step.routine.counts else step.results


def reads(step: Step) -> Iterable[Buffer]:
    return (
        step.loads
        if isinstance(step, Stage)
        else [x for x in (*step.operands, *step.counts.values()) if x not in writes(step)]
    )


def _link(writer: Step, reader: Step) -> Link:
    if (
        isinstance(writer, Call)
        or isinstance(reader, Call)
        or writer.rows != reader.rows
        or writer.width is None
    ):
        return Link.ACROSS_ROWS
    store, width = writer.store, writer.width
    loads = reader.loads[store.buffer]
    same_loop = (
        writer.loop.axes == reader.loop.axes and not writer.loop.reduction and not reader.loop.reduction
    )
    if same_loop and all(load.args == (store.index,) for load in loads):
        return Link.SAME_ELEMENT
    owner = store.index // width
    return Link.SAME_ROW if all(load.args[0] // width is owner for load in loads) else Link.ACROSS_ROWS


def _apart(a: Step, b: Step) -> bool:
    """Whether two steps are known to touch different rows of every array."""
    if isinstance(a, Call) or isinstance(b, Call):
        return False
    return any(isinstance(x.rows, Dim) and Dim(x.rows.count) in y.beside for x, y in ((a, b), (b, a)))


def untangle(updates: list[Stage]) -> list[Stage]:
    """Updates write in place. Where that would spoil a value still needed, go through a temporary."""
    before: list[Stage] = []
    pending: list[Stage] = []
    for stage in updates:
        if stage.store.buffer in stage.loads and _link(stage, stage) is not Link.SAME_ELEMENT:
            first, stage = stage.split()
            before.append(first)
        pending.append(stage)
    done: list[Stage] = []
    while pending:
        needed = {x for stage in pending for x in stage.loads if x is not stage.store.buffer}
        free = [stage for stage in pending if stage.store.buffer not in needed]
        if free:
            done += free
            pending = [stage for stage in pending if stage.store.buffer in needed]
        else:  # each waits for another: take one's reads out of the cycle
            written = {stage.store.buffer for stage in pending}
            i = next(i for i, x in enumerate(pending) if (written - {x.store.buffer}) & x.loads.keys())
            first, pending[i] = pending[i].split()
            before.append(first)
    return before + done


def link_steps(steps: list[Step]) -> dict[Step, dict[Step, Link]]:
    """For each step, those that it must follow."""
    links: dict[Step, dict[Step, Link]] = {step: {} for step in steps}
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    for step in steps:
        for buffer in writes(step):
            if isinstance(step, Stage) and step.overwrites:
                links[step].update((x, Link.ACROSS_ROWS) for x in writers[buffer] if not _apart(x, step))
            writers[buffer].append(step)
    for step in steps:
        for buffer in reads(step):
            for writer in writers[buffer]:
                if writer is not step and (buffer.kind == "temporary" or not _apart(writer, step)):
                    # A temporary is read after it is written; an array before it is overwritten.
                    later, earlier = (step, writer) if buffer.kind == "temporary" else (writer, step)
                    links[later][earlier] = max(
                        _link(writer, step), links[later].get(earlier, Link.SAME_ELEMENT)
                    )
    host_calls = dict.fromkeys(filter(calls_host, steps), Link.ACROSS_ROWS)
    for step in steps if host_calls else ():
        # A host call may raise, and then nothing must have been updated.
        if writes(step)[0].kind == "array":
            links[step].update(host_calls)
    return links
