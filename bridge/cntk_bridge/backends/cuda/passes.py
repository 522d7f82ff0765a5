"""Spreads the long loops of a kernel with few rows over many blocks.

How long a sum over the batch is shows only when a graph is captured. If it is short, one launch does all.
Otherwise the same code is launched once for each pass. In the odd passes, `parts` blocks share a long loop
of each row. In the even ones, one block combines their results and does the short loops that come next.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from math import prod

from cntk_bridge.backends.cuda.launch import Grid, Sizes
from cntk_bridge.compiler.ir.expr import Expr, terms
from cntk_bridge.compiler.ir.extents import Count, Dim, resolve
from cntk_bridge.compiler.ir.kernel import Kernel, Loop
from cntk_bridge.compiler.ir.opcodes import Opcode

# More rows than this keep a GPU busy as they are. With the next two, it bounds the use of the workspace.
MOST_ROWS = 256
_MOST_BLOCKS, _MOST_PARTIALS = 1024, 1024
# In elements: the work of a row from which passes pay for their launches, and the least for a block.
_LONG, _SHARE = 1 << 17, 1 << 13
_ARITHMETIC = {Opcode.MUL: operator.mul, Opcode.DIV: operator.floordiv}


def is_long(loop: Loop) -> bool:
    """Whether it is, or can be for some minibatch."""
    if loop.reduction and not loop.reduction.ranges[0].fixed:
        return not loop.reduction.segmented
    return loop.work >= _LONG


def by_results(loop: Loop) -> bool:
    """Whether blocks share out a reduction's results. If not they share out its terms."""
    return loop.size > _MOST_PARTIALS


class Passes:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.numbers: dict[Loop, int] = {}
        self._needed: set[int] = set()
        current = 0
        for loop in kernel.loops:
            self.numbers[loop] = current + is_long(loop)
            self._needed.add(self.numbers[loop])
            if is_long(loop):
                current += 2
                if loop.reduction and not by_results(loop):
                    self._needed.add(current)

    def grids(self, sizes: Sizes) -> list[Grid]:
        """Each has the arguments `pass`, which is -1 for all at once, and `parts`."""
        rows = resolve(self._kernel.rows, sizes.capacities)
        work = max(_work(loop, sizes.capacities) for loop in filter(is_long, self._kernel.loops))
        if work < _LONG or not 0 < rows <= MOST_ROWS:
            return [Grid(rows, (-1, 1))]
        parts = min(work // _SHARE, _MOST_BLOCKS // rows)
        return [Grid(rows * (parts if i % 2 else 1), (i, parts)) for i in sorted(self._needed)]


def _work(loop: Loop, capacities: Mapping[Count, int]) -> int:
    spans = loop.reduction.ranges if loop.reduction else ()
    return loop.size * prod(_length(span.end, capacities) for span in spans)


def _length(end: Expr, capacities: Mapping[Count, int]) -> int:
    """The value of a formula over the counts."""
    if end.op is Opcode.LOAD:
        return resolve(Dim(end.attr.key), capacities)
    if end.op in (Opcode.CONST, Opcode.AFFINE):
        steps, offset = terms(end)
        return offset + sum(_length(x, capacities) * step for x, step in steps.items())
    first, *others = (_length(x, capacities) for x in end.args)
    if end.op is Opcode.FLOORDIV:
        return int(first // end.attr)
    return int(_ARITHMETIC[end.op](first, *others)) if others else first
