"""Blocks of ours that are saved as CNTK's operations, so that CNTK 2.7 loads them, but lowered as a whole.

Their names begin with `Bridge::`, which tells them from a program's own blocks.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.graph.nodes import Block, Node, Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import SHORTCUTS
from cntk_bridge.ops.lowering_context import LoweringContext


def whole_block(name: str, infer: Callable[..., Signature], lower: Callable[..., Tensor], **flags: Any) -> Op:
    return Op(name, 57, infer, lower, **flags)


def in_loop(op: OpContext, context: LoweringContext) -> bool:
    """Whether a node is in a recurrence, whose formulas must treat each row by itself."""
    return context.graph is not None and op.node.outputs[0] in context.graph.looped


def shortcut(op: Op, operands: int, *others: int) -> None:
    """Lower the blocks that have this operation's name, and one of these numbers of operands, by it.

    The operation sees only the block's operands, and not the constants of its formula, which come first.
    """

    def own(context: OpContext) -> OpContext:
        count = len(context.node.arguments())
        context = copy(context)
        context.inputs, context.operands = context.inputs[-count:], context.operands[-count:]
        return context

    def lower(context: OpContext, lowering: LoweringContext, *tensors: Tensor) -> Any:
        context = own(context)
        return op.lower(context, lowering, *tensors[-len(context.inputs) :])

    def infer(context: OpContext) -> Any:
        part = own(context)
        found = op.infer(part)
        context.inputs[-len(part.inputs) :] = part.inputs  # which it may have settled
        return found

    whole = replace(op, infer=infer, lower=lower)

    def chosen(node: Node) -> Op | None:
        fits = isinstance(node.op, Block) and len(node.op.placeholders) in (operands, *others)
        return whole if fits and len(node.outputs) == 1 else None

    SHORTCUTS[op.name] = chosen
