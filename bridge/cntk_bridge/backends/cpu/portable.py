"""Generates a portable routine for the CPU, where each item has one thread."""

from __future__ import annotations

from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler.ir.extents import Extent, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.jit import math_functions
from cntk_bridge.jit.llvm import Val

# Items differ in size, so each thread takes several tasks.
_TASKS_PER_THREAD = 4


class _LlvmWriter:
    def __init__(self, f: Task, call: Call) -> None:
        self._f, self._counts = f, call.counts
        self.operands, self.results = ([f.memory[x] for x in part] for part in (call.operands, call.results))
        self.const = f.const
        self.cell = f.cell
        self.select = f.select
        self.when = f.when
        self.while_, self.loop, self.parallel_loop = f.while_, f.loop, f.loop

    def length(self, extent: Extent) -> Val:
        return self._f.length(extent, self._counts)

    def function(self, op: Opcode, x: Val) -> Val:
        return math_functions.evaluate(op, x)

    def barrier(self) -> None:
        pass


def generate_portable(call: Call) -> Native:
    f = Task(call.buffers)
    routine = PORTABLE[type(call.routine)]
    with f.loop(*f.share(f.length(call.shapes[0][0], call.counts))) as item:
        routine.write(_LlvmWriter(f, call), call, item)
    sizes = [x.size for x in (*call.operands, *call.results)]
    return Native(
        f, lambda counts: (routine.cost * max(resolve(n, counts) for n in sizes), _TASKS_PER_THREAD)
    )
