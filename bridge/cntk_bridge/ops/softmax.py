"""Softmax and its relatives, over all of a sample; without dynamic axes, over each column."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply
from cntk_bridge.graph.nodes import Block, Node, Op
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import SHORTCUTS, nodes_below
from cntk_bridge.ops.elementwise import broadcast
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.reductions import exponentials, first_extreme, numbering
from cntk_bridge.ops.shortcuts import whole_block
from cntk_bridge.values.axis import Axis


def column_axes(op: OpContext, x: Tensor) -> Sequence[int]:
    """The axes that make up one column of the matrix that CNTK keeps the first operand in."""
    static = range(1, len(x.shape))
    return static if op.inputs[0].axes else static[-1:]


def _softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    powers, _ = exponentials(x, axes)
    value = powers * (1 / p.reduce("sum", powers, axes))
    return p.with_gradient(value, [x], lambda g, y, x: [y * (g - p.reduce("sum", g * y, axes))])


def log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    powers, shift = exponentials(x, axes)
    total = p.reduce("sum", powers, axes)
    value = x - shift - apply(Opcode.LOG, total)
    return p.with_gradient(value, [x], lambda g, y, x: [g - powers * (p.reduce("sum", g, axes) / total)])


def hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    return numbering(x, axes).eq(first_extreme("max", x, axes))


def _over_columns(name: str, code: int, formula: Callable[[Tensor, Sequence[int]], Tensor]) -> Op:
    def lower(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
        return formula(x, column_axes(op, x))

    return Op(name, code, broadcast, lower)


SOFTMAX = _over_columns("Softmax", 10, _softmax)
HARDMAX = _over_columns("Hardmax", 11, hardmax)
LOG_SOFTMAX = _over_columns("LogSoftmax", 51, log_softmax)


def _along_axis(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    return _softmax(x, [len(x.shape) - 1 - op.axis(op["axis"], len(op.shapes[0]))])


_FORMULA = ["ReduceElements", "Minus", "Exp", "ReduceElements", "ElementDivide"]


def _shortcut(node: Node) -> Op | None:
    """One operation in place of CNTK's block for a static axis. Its gradient needs only its result."""
    axis = node.attributes.get("axis")
    if not (
        isinstance(node.op, Block) and isinstance(axis, Axis) and axis.IsStatic and len(node.inputs) == 1
    ):
        return None
    nodes = nodes_below([node.op.root])
    reductions = [(x.attributes.get("reductionOpName"), x.attributes.get("axis")) for x in nodes[::3]]
    fits = [x.op_name for x in nodes] == _FORMULA and reductions == [("Max", axis), ("Sum", axis)]
    return whole_block("Softmax", broadcast, _along_axis) if fits and node.inputs[0].signature.shape else None


SHORTCUTS["Softmax"] = _shortcut
