"""The calling convention of generated code: one task, out of several, of one step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from cntk_bridge.compiler.ir.dtypes import INT64, PTR
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Free
from cntk_bridge.compiler.ir.kernel import Buffer
from cntk_bridge.compiler.ir.symbolic import evaluated
from cntk_bridge.jit.llvm import LlvmFunction, Memory, Val

# Each thread lends its tasks this much memory.
SCRATCH_BYTES = 1 << 20
# Gives a step's work, in elements of a simple loop, and its most tasks for each thread; 0 means one in all.
Cost = Callable[[Mapping[Count, int]], tuple[int, int]]


class Task(LlvmFunction):
    """void(arguments, task, tasks, scratch). Each argument points to a cell with a buffer's address."""

    def __init__(self, buffers: Sequence[Buffer]) -> None:
        super().__init__(PTR, INT64, INT64, PTR)
        arguments, self.task, self.tasks, self.scratch = self.parameters
        cells = Memory(arguments, PTR)
        self.memory = {x: Memory(Memory(cells[i], PTR)[0], x.dtype) for i, x in enumerate(buffers)}

    def length(self, extent: Extent, counts: Mapping[Count, Buffer]) -> Val:
        if isinstance(extent, Dim):
            return self.memory[counts[extent.count]][0].to(INT64) * self.size(extent.factor, counts)
        number = self.size(extent, counts)
        return number if isinstance(number, Val) else self.const(number, INT64)

    def size(self, n: int, counts: Mapping[Count, Buffer]) -> Val | int:
        """A length that may be symbolic."""
        number: Val | int = evaluated(n, lambda symbol: self.length(Dim(Count(Free(symbol))), counts))
        return number

    def share(self, total: Val, multiple: Val | int = 1) -> tuple[Val, Val]:
        """This task's part of range(total). It begins at a multiple of the given number."""
        units = (total + (multiple - 1)) // multiple
        begin, end = (units * task // self.tasks * multiple for task in (self.task, self.task + 1))
        return begin, end.min(total)


class Native(NamedTuple):
    """A routine's code, and how to divide it."""

    function: Task
    cost: Cost


class Reusable(NamedTuple):
    """Code that its description determines, so it is generated only if no cache has it, and a call of it.

    Among the buffers, `table` stands for an array of the sizes.
    """

    description: str
    generate: Callable[[], Task]
    buffers: Sequence[Buffer]
    table: Buffer | None = None
    sizes: Sequence[int] = ()
