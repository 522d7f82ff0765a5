"""Turns the symbolic sizes in finished kernels into arithmetic on the free lengths, which are arguments.

The back ends then meet no symbol in an expression.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.kernel import Call, Kernel
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import Size, evaluated
from cntk_bridge.compiler.schedule.inlining import Inliner


def with_free_lengths(phases: list[list[Kernel | Call]], inliner: Inliner) -> list[list[Kernel | Call]]:
    rewriter = SizeRewriter(inliner.free_length)
    return [[rewriter.kernel(x) if isinstance(x, Kernel) else x for x in phase] for phase in phases]


def _times(a: Expr, b: Expr) -> Expr:
    return Expr(Opcode.MUL, (a, b), INT64)


@dataclass(frozen=True)
class _Number:
    """An index that can be multiplied by another."""

    index: Expr

    def __add__(self, other: _Number | int) -> _Number:
        return _Number(self.index + (other.index if isinstance(other, _Number) else other))

    def __mul__(self, other: _Number | int) -> _Number:
        return _Number(_times(self.index, other.index) if isinstance(other, _Number) else self.index * other)

    def __floordiv__(self, divisor: int) -> _Number:
        return _Number(self.index // divisor)


class SizeRewriter:
    """`length` gives the expression for a symbol's number."""

    def __init__(self, length: Callable[[int], Expr]) -> None:
        self._length = length
        self._done: dict[Expr, Expr] = {}

    def kernel(self, kernel: Kernel) -> Kernel:
        roots = [*kernel.row, *(x for loop in kernel.loops for x in loop.parts)]
        if not any(x.symbolic for x in roots):
            return kernel
        for node in e.parts(roots):
            if node not in self._done:
                self._done[node] = self._plain(node) if node.symbolic else node
        result = kernel.rebuilt(self._done)
        for loop in result.loops:
            loop.lengths = {x: self.size(x.extent) for x in loop.axes if x.symbolic}
        return result

    def size(self, n: int) -> Expr:
        if not isinstance(n, Size):
            return e.number(n)
        number: _Number = evaluated(n, lambda symbol: _Number(self._length(symbol)))
        return number.index

    def _plain(self, node: Expr) -> Expr:
        args = tuple(self._done[x] for x in node.args)
        if node.op is Opcode.AFFINE:
            steps, offset = node.attr
            pairs = zip(args, steps, strict=True)
            parts = [(_times(x, self.size(n)), 1) if isinstance(n, Size) else (x, n) for x, n in pairs]
            return e.affine([*parts, (self.size(offset), 1)])
        if node.op in (Opcode.FLOORDIV, Opcode.MOD) and isinstance(node.attr, Size):
            divisor = self.size(node.attr)
            quotient = Expr(Opcode.DIV, (args[0], divisor), INT64)
            return quotient if node.op is Opcode.FLOORDIV else args[0] + _times(quotient, divisor) * -1
        return Expr(node.op, args, node.dtype, node.attr)
