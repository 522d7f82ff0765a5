"""Generates the elementwise formula that a routine applies to its results as it writes them."""

from __future__ import annotations

from cntk_bridge.backends.cpu.task import Task
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import COMPARISONS, FUNCTIONS, Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, nodes
from cntk_bridge.jit import math_functions
from cntk_bridge.jit.llvm import Val


class Epilogue:
    def __init__(self, f: Task, call: Call) -> None:
        self._f = f
        self._formula = nodes(filter(None, [call.routine.epilogue]))
        self._operands = [
            (f.memory[x], len(shape) == 2) for x, shape in zip(call.operands, call.shapes, strict=True)
        ]
        self.matrices = [memory for memory, whole in self._operands[2:] if whole]

    def __call__(self, value: Val, row: Val, column: Val) -> Val:
        """`row` is the position in the result at which the vector's row begins."""
        known: dict[Tensor, Val] = {}
        for node in self._formula:
            if node.op is not Opcode.ARRAY:
                known[node] = self._apply(node, [known[x] for x in node.sources], value.lanes)
            elif node.attr:
                memory, whole = self._operands[node.attr + 1]
                known[node] = memory.load(row + column if whole else column, value.lanes)
            else:
                known[node] = value
        return known[self._formula[-1]] if known else value

    def _apply(self, node: Tensor, args: list[Val], lanes: int) -> Val:
        f, op = self._f, node.op
        if op is Opcode.CONST:
            return f.const(node.attr, node.dtype, lanes)
        if op is Opcode.WHERE:
            return f.select(args[0].ne(0), *args[1:])
        if op is Opcode.NEG:
            return args[0] * -1
        if op in FUNCTIONS:
            return math_functions.evaluate(op, *args)
        return f.compare(op, *args).to(node.dtype) if op in COMPARISONS else f.binary(op, *args)
