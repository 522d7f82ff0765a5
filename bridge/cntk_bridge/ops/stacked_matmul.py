"""MatMul of stacks of matrices, lowered as a whole so that each operand is read along its rows."""

from __future__ import annotations

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.graph.nodes import Block, Node, Op, Signature
from cntk_bridge.graph.op_context import OpContext, differ
from cntk_bridge.graph.walk import SHORTCUTS, nodes_below
from cntk_bridge.ops.elementwise import aligned, common_length, conform_for_broadcast
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.shaping import extended
from cntk_bridge.ops.shortcuts import whole_block


def swapped(x: Tensor) -> Tensor:
    """Each matrix transposed."""
    rank = len(x.shape)
    return permute(x, (*range(rank - 2), rank - 1, rank - 2))


def _product(a: Tensor, b: Tensor) -> Tensor:
    left = reshape(p.materialize(a), (*a.shape, 1))
    right = reshape(p.materialize(b), (*b.shape[:-2], 1, *b.shape[-2:]))
    found = p.reduce("sum", left * right, [-2])
    return reshape(found, (*found.shape[:-2], b.shape[-1]))


def stacked_product(a: Tensor, b: Tensor) -> Tensor:
    """The matmul of the last two axes. The operands have one rank, and their other axes broadcast."""

    def summed(x: Tensor, like: Tensor) -> Tensor:
        return p.reduce("sum", x, [axis for axis, n in enumerate(like.shape) if n != x.shape[axis]])

    def gradient(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        return [summed(_product(g, swapped(b)), a), summed(_product(swapped(a), g), b)]

    return p.with_gradient(_product(a, b), [a, b], gradient)


def stack_lengths(op: OpContext, count: int) -> list[int]:
    """What the axes after the second of the first operands broadcast to. The operands are made to agree."""
    rank = max(map(len, op.shapes[:count]))
    columns = zip(*(extended(x, rank)[2:] for x in op.shapes[:count]), strict=True)
    stack = [common_length(op, lengths) for lengths in columns]
    for i, own in enumerate(op.shapes[:count]):
        conform_for_broadcast(op, i, (*own[:2], *stack))
    return stack


def _infer(op: OpContext) -> Signature:
    stack = stack_lengths(op, 2)
    a, b = op.shapes
    if differ(a[0], b[1]):
        raise op.error("axis 0 of the left operand must match axis 1 of the right")
    op.conform(0, b[1:2])
    return op.result((b[0], a[1], *stack))


def _lower(op: OpContext, context: LoweringContext, a: Tensor, b: Tensor) -> Tensor:
    rank = len(op.outputs[0].shape)
    return stacked_product(aligned(a, rank), aligned(b, rank))


def is_stacked_product(node: Node) -> bool:
    """Whether this is the formula of CNTKLib.MatMul for stacks, and not a program's block of that name."""
    if not isinstance(node.op, Block) or len(node.inputs) != 2 or node.op.root.op_name != "Squeeze":
        return False
    nodes = nodes_below([node.op.root])
    return (
        [x.op_name for x in nodes]
        == ["ExpandDims", "ExpandDims", "ElementTimes", "ReduceElements", "Squeeze"]
        and nodes[3].attributes.get("reductionOpName") == "Sum"
        and all(len(x.signature.shape) > 1 for x in node.op.placeholders)
    )


def _shortcut(node: Node) -> Op | None:
    return whole_block("MatMul", _infer, _lower) if is_stacked_product(node) else None


SHORTCUTS["MatMul"] = _shortcut
