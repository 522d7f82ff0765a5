"""Prints a serial routine for the CPU, where one thread is an item's whole team."""

from __future__ import annotations

from cntk_bridge.backends.cpu import functions
from cntk_bridge.backends.cpu.ir import Val
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.backends.sequences import SERIAL
from cntk_bridge.compiler.extents import Extent, resolve
from cntk_bridge.compiler.kernel import Call
from cntk_bridge.compiler.opcodes import Opcode

# Items differ in size, so each thread takes several tasks.
_TASKS_PER_THREAD = 4


class _Writer:
    def __init__(self, f: Task, call: Call) -> None:
        self._f, self._counts = f, call.counts
        self.operands, self.results = ([f.memory[x] for x in part] for part in (call.operands, call.results))
        self.const, self.cell, self.select, self.when = f.const, f.cell, f.select, f.when
        self.while_, self.loop, self.spread = f.while_, f.loop, f.loop

    def length(self, extent: Extent) -> Val:
        return self._f.length(extent, self._counts)

    def function(self, op: Opcode, x: Val) -> Val:
        return functions.evaluate(op, x)

    def meet(self) -> None:
        pass


def serial(call: Call) -> Native:
    f, routine = Task(call.buffers), SERIAL[type(call.routine)]
    with f.loop(*f.share(f.length(call.shapes[0][0], call.counts))) as item:
        routine.write(_Writer(f, call), call, item)
    sizes = [x.size for x in (*call.operands, *call.results)]
    return Native(
        f, lambda counts: (routine.cost * max(resolve(n, counts) for n in sizes), _TASKS_PER_THREAD)
    )
