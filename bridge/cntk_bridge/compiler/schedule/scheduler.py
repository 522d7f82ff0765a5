"""Compiles a program to a schedule: all but the generation of code."""

from __future__ import annotations

from itertools import groupby

from cntk_bridge.compiler import debug
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import Count
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Repeat, Schedule, WeightLayout
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import PackBfloat16, Scan, ToBfloat16, Transpose, WinogradWeights
from cntk_bridge.compiler.ir.tensor import Tensor, nodes
from cntk_bridge.compiler.ir.text import program_text, schedule_text
from cntk_bridge.compiler.passes.pipeline import optimize
from cntk_bridge.compiler.schedule.dependencies import Step, reads, untangle, writes
from cntk_bridge.compiler.schedule.free_lengths import with_free_lengths
from cntk_bridge.compiler.schedule.fusion import fuse
from cntk_bridge.compiler.schedule.inlining import Inliner
from cntk_bridge.compiler.schedule.pauses import calls_host, isolate_pauses, pausing_steps
from cntk_bridge.compiler.schedule.stages import Stage, StageBuilder
from cntk_bridge.compiler.target import Target


def schedule(program: Program, target: Target) -> Schedule:
    """Optimise a program, turn it into stages and fuse those into kernels."""
    optimized = optimize(program, target)
    lowering = StageBuilder(optimized, target)
    buffer_of = lowering.inline.buffer
    scalars = [buffer_of(x) for x in (*map(p.scalar, program.counts), *program.scalars)]
    fed = [*map(buffer_of, program.fed)]
    steps = _steps(lowering, target)
    weights = {buffer_of(x) for x in program.prepackable - program.updates.keys()}
    prepacking = _prepacking_steps(steps, weights)
    layouts = _weight_layouts(lowering.inline, {x for step in prepacking for x in writes(step)})
    rearranging = {step for step in prepacking if writes(step)[0] in layouts}
    groups = (rearranging, prepacking - rearranging, set(steps) - prepacking)
    # Each group keeps the buffers that a later one, or the caller, reads.
    read_later = {x for x, _ in lowering.outputs}
    fused: list[list[list[Kernel | Call]]] = []
    prepacked: dict[Buffer, WeightLayout | None] = {}
    for group in reversed(groups):
        own = [step for step in steps if step in group]
        fused.insert(0, with_free_lengths(fuse(own, read_later, target), lowering.inline))
        kept = (x for step in own if step in prepacking for x in writes(step) if x in read_later)
        prepacked.update((x, layouts.get(x)) for x in kept)
        read_later = read_later | {x for step in own for x in reads(step)}
    fused[-1] = isolate_pauses(fused[-1])
    phases = [phase for group_phases in fused for phase in group_phases]
    ends = len(fused[0]), len(fused[0]) + len(fused[1])
    result = Schedule(phases, ends, prepacked, program.counts, scalars, fed, lowering.outputs)
    result.pauses = pausing_steps(fused[-1])
    debug.show("ir", lambda: program_text(optimized))
    debug.show("schedule", lambda: schedule_text(result))
    return result


def _prepacking_steps(steps: list[Step], weights: set[Buffer]) -> set[Step]:
    """The steps that follow from the weights alone, so need to run only when those have changed."""
    if not weights:
        return set()
    found, known = set(), set(weights)
    for written, group in groupby(steps, writes):  # A buffer may take several stages.
        writers = list(group)
        needed = {x for step in writers for x in reads(step)}
        varies = any(step.symbolic if isinstance(step, Stage) else calls_host(step) for step in writers)
        if not varies and needed <= known and all(x.kind == "temporary" for x in written):
            found.update(writers)
            known.update(written)
    return found


def _rearranges(node: Tensor) -> bool:
    moves = node.op in (Opcode.RESHAPE, Opcode.VIEW, Opcode.MATERIALIZE)
    return moves or isinstance(node.attr, WinogradWeights | Transpose | ToBfloat16 | PackBfloat16)


def _weight_layouts(inliner: Inliner, buffers: set[Buffer]) -> dict[Buffer, WeightLayout]:
    """Those of the buffers that only rearrange one array.

    Other arithmetic is left out, because how it rounds can depend on what it is fused with.
    """
    layouts: dict[Tensor, WeightLayout] = {}
    for node in nodes(x for x, buffer in inliner.buffers.items() if buffer in buffers):
        if node.op is Opcode.ARRAY:
            layouts[node] = WeightLayout(inliner.buffer(node), (node.shape, node.dtype))
        elif _rearranges(node) and (source := layouts.get(node.sources[0])):
            layouts[node] = source._replace(formula=(node.op, node.shape, node.attr, source.formula))
    return {buffer: layouts[x] for x, buffer in inliner.buffers.items() if buffer in buffers and x in layouts}


def _repeat(scan: Call[Scan], outer: Inliner, target: Target) -> Repeat:
    body = scan.routine.body
    lowering = StageBuilder(optimize(body.program, target), target)
    offset, rows = (lowering.inline.buffer(p.scalar(count)) for count in (body.offset, body.rows))
    phases = with_free_lengths(fuse(_steps(lowering, target), (), target), lowering.inline)
    repeat = Repeat(isolate_pauses(phases), offset, rows)
    for buffer in (x for step in repeat.steps for x in step.buffers):
        match buffer.kind, buffer.key:
            case _, Count() as count if buffer not in (offset, rows):
                buffer.alias = scan.counts.setdefault(count, outer.buffer(p.scalar(count)))
            case "array", (role, int(i)):
                buffer.alias = (scan.operands if role == "operand" else scan.results)[i]
    return repeat


def _steps(lowering: StageBuilder, target: Target) -> list[Step]:
    for step in lowering.steps:
        if isinstance(step, Call) and isinstance(step.routine, Scan):
            step.body = _repeat(step, lowering.inline, target)
    return [*lowering.steps, *untangle(lowering.updates)]
