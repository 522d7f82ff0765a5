"""Runs the kernels of a dense network as calls of loops whose code does not depend on any size.

Such a network takes far longer to compile than to run, and programs often try many widths and topologies.
Those share nearly all their loops, so they seldom reach LLVM. Convolutions, lookups and recurrences run a
fifth slower or more like this, and keep code of their own.
"""

from __future__ import annotations

from functools import partial

from cntk_bridge.backends.cpu.codegen import generate_tile, tiling
from cntk_bridge.backends.cpu.task import Reusable, Task
from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT64, PTR
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import Dim, factor
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Loop, Range, Schedule
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import Gemm, Transpose
from cntk_bridge.compiler.ir.symbolic import symbol
from cntk_bridge.compiler.schedule.families import private_buffers, sizes_of, with_sizes
from cntk_bridge.jit.llvm import Memory

# Sizes up to this stay constants: a masked vector would do several times their work.
_SMALL = 4
# The words of a driver's table. Each loop then has two: its code, and the place of its first argument.
_ROWS, _UNIT, _TILE, _LOOPS, _HEAD = range(5)


def is_dense(schedule: Schedule) -> bool:
    return all(
        isinstance(step.routine, Gemm | Transpose) if isinstance(step, Call) else _is_dense(step)
        for step in schedule.steps
    )


def _is_dense(kernel: Kernel) -> bool:
    for loop in kernel.loops:
        ranges = loop.reduction.ranges if loop.reduction else ()
        innermost = {*loop.axes[-1:], *(span.var for span in ranges)} or {kernel.row.var}
        for x in loop.parts:
            looks_up = x.op is Opcode.CAST and x.dtype is INT64 and x.vars
            divides = x.op in (Opcode.FLOORDIV, Opcode.MOD) and not innermost.isdisjoint(x.vars)
            if x.symbolic or looks_up or divides or len(ranges) > 1:
                return False
    return not any(x.symbolic or x.op in (Opcode.MUL, Opcode.DIV) for x in e.parts([kernel.row.end]))


def loop_calls(kernel: Kernel) -> list[Reusable]:
    starts = tiling(kernel).starts
    return [_loop_call(kernel, loop, starts) for loop in kernel.loops]


def _loop_call(kernel: Kernel, loop: Loop, starts: dict[Buffer, int]) -> Reusable:
    # The driver knows the number of rows, so that must not tell loops apart.
    row = Range(kernel.row.var, e.number(0), e.number(0))
    single = Kernel(kernel.rows, row, [loop], kernel.serial, kernel.private, kernel.unstored)
    private = private_buffers(single)
    single.private = {x: kernel.private[x] for x in private}
    sizes = (*sizes_of(single), *(starts[x] for x in private))
    constants = tuple(n if 0 <= n <= _SMALL else None for n in sizes[: len(sizes) - len(private)])
    table = Buffer((len(sizes),), INT64, "array")
    description = f"one tile {single.describe(short=0)}{constants}"
    return Reusable(
        description, partial(_generate, single, constants, table), [table, *single.buffers], table, sizes
    )


def _generate(single: Kernel, constants: tuple[int | None, ...], table: Buffer) -> Task:
    general = with_sizes(single, [symbol(i) if n is None else n for i, n in enumerate(constants)], table)
    places = enumerate(private_buffers(single), len(constants))
    starts = {x: Expr(Opcode.LOAD, (e.number(i),), INT64, table) for i, x in places}
    return generate_tile(general, [table, *single.buffers], starts)


def driver_call(kernel: Kernel, loops: list[Reusable], addresses: list[int]) -> Reusable:
    """The call that takes a task's rows a tile at a time, and runs the loops at these addresses on each."""
    unit, tile, _ = tiling(kernel)
    count = [x.attr for x in e.parts([kernel.row.end]) if x.op is Opcode.LOAD]
    table = Buffer((_HEAD + 2 * len(loops),), INT64, "array")
    words, buffers = [factor(kernel.rows), unit, tile, len(loops)], [table, *count]
    for loop, address in zip(loops, addresses, strict=True):
        words += address, len(buffers)
        buffers += loop.buffers
    return driver(isinstance(kernel.rows, Dim))._replace(buffers=buffers, table=table, sizes=words)


def driver(counted: bool) -> Reusable:
    """`counted` says that the number of rows is a multiple of a count."""
    return Reusable(f"driver {counted}", partial(_generate_driver, counted), ())


def _generate_driver(counted: bool) -> Task:
    table, count = Buffer((), INT64), Buffer((), FLOAT64)
    f = Task([table, count] if counted else [table])
    words = f.memory[table]
    rows = words[_ROWS] * f.memory[count][0].to(INT64) if counted else words[_ROWS]
    first, last = f.share(rows, words[_UNIT])
    tile, loops = words[_TILE], words[_LOOPS]
    with f.loop(first, last, tile) as begin, f.loop(0, loops) as number:
        entry = words.offset(number * 2 + _HEAD)
        arguments = Memory(f.parameters[0], PTR).at(entry[1])
        f.call(Memory(entry.pointer, PTR)[0], [arguments, begin, (begin + tile).min(last), f.scratch])
    return f
