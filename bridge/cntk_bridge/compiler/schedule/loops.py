"""Arranges the stages of one kernel into as few, and as flat, loops as possible."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import is_constant
from cntk_bridge.compiler.ir.kernel import Buffer, Kernel, Loop, Range
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.schedule.dependencies import Link, Step
from cntk_bridge.compiler.schedule.stages import Stage

# The most private memory that one row may take: it has to fit a GPU block's shared memory.
PRIVATE_BYTES = 16384


def build_kernel(
    stages: Sequence[Stage],
    links: Mapping[Step, Mapping[Step, Link]],
    users: Mapping[Buffer, set[Step | None]],
    serial: bool,
) -> Kernel:
    """`users` are all the steps that touch each buffer; None stands for the program's caller."""
    loops: list[Loop] = []
    place: dict[Step | None, int] = {}
    for stage in stages:
        after = [place[x] + (link is not Link.SAME_ELEMENT) for x, link in links[stage].items() if x in place]
        fitting = (i for i in range(max(after, default=0), len(loops)) if _same_loop(loops[i], stage.loop))
        place[stage] = next(fitting, len(loops))
        if place[stage] == len(loops):
            loops.append(Loop(stage.loop.axes, [], stage.loop.reduction))
        loops[place[stage]].stores.append(stage.store)

    kernel = Kernel(stages[0].rows, stages[0].row, [_flattened(loop) for loop in loops], serial)
    room = PRIVATE_BYTES
    for stage in stages:
        buffer = stage.store.buffer
        if buffer.kind != "temporary" or stage.width is None or not users[buffer] <= place.keys():
            continue
        size = stage.width * buffer.dtype.itemsize
        if len({place[user] for user in users[buffer]}) == 1:
            kernel.unstored.add(buffer)
        elif is_constant(size) and size <= room and buffer not in kernel.private:
            kernel.private[buffer] = stage.width
            room -= size
    return kernel


def _same_loop(a: Loop, b: Loop) -> bool:
    return a.axes == b.axes and not a.reduction and not b.reduction


def _flattened(loop: Loop) -> Loop:
    """Merge neighbouring axes that every address walks as one."""
    axes = list(loop.axes)
    for i in reversed(range(1, len(axes))):
        if merged := _merge(loop, axes[i - 1], axes[i]):
            loop, axes[i - 1 : i + 1] = merged[0], [merged[1]]
    loop.axes = tuple(axes)
    if reduction := loop.reduction:
        ranges = list(reduction.ranges)
        for i in reversed(range(1, len(ranges))):
            if not ranges[i - 1].counts_samples and (
                merged := _merge(loop, ranges[i - 1].var, ranges[i].var)
            ):
                loop, var = merged
                ranges[i - 1 : i + 1] = [Range(var, e.number(0), e.number(var.extent))]
        loop.reduction = reduction._replace(ranges=tuple(ranges))
    return loop


def _merge(loop: Loop, outer: Expr, inner: Expr) -> tuple[Loop, Expr] | None:
    roots = list(loop.roots())
    for node in e.parts(roots):
        if node.op is Opcode.AFFINE:
            steps, _ = e.terms(node)
            if steps.get(outer, 0) != steps.get(inner, 0) * inner.extent:
                return None
        elif outer in node.args or inner in node.args:
            return None
    var = e.variable(outer.attr[0], outer.extent * inner.extent)
    new = e.substitution({outer: e.number(0), inner: var}, roots)
    stores = [
        replace(store, index=new(store.index), value=new(store.value), guard=store.guard and new(store.guard))
        for store in loop.stores
    ]
    return Loop(loop.axes, stores, loop.reduction), var
