"""SequenceSlice, First and Last. Their block is lowered as one gather, found from the lengths alone."""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.graph.nodes import Block, LayOut, Node, Op, Signature, Var, VariableKind
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import SHORTCUTS
from cntk_bridge.ops.delay import FUTURE_VALUE, PAST_VALUE
from cntk_bridge.ops.elementwise import ELEMENT_TIMES, MINUS
from cntk_bridge.ops.lowering_context import BatchMetadata, Derived, LoweringContext, Together
from cntk_bridge.ops.sequence_axes import RECONCILE, result_like, sequence_op, take_rows
from cntk_bridge.ops.sequence_selection import GATHER_PACKED, PACKED_INDEX, WHERE, check_counts
from cntk_bridge.values.layout import Layout, Numbers

BLOCK_NAME = "Sequence::Slice"


def _operands(var: Var, op: Op) -> list[Var]:
    """What `op` made the variable from; nothing if it did not."""
    return var.owner.inputs if var.owner and var.owner.op is op else []


def _is_number(var: Var, number: float) -> bool:
    if var.kind != VariableKind.Constant or var.signature.shape:
        return False
    return bool(var.stored_value().host == number)


def _marked_steps(flags: Var, x: Var) -> int:
    """n if the flags mark the first n steps of `x`, -n for its last n, and otherwise 0."""
    for op, sign in (PAST_VALUE, 1), (FUTURE_VALUE, -1):
        shifted = _operands(flags, op)
        if flags.owner and shifted and _is_number(shifted[1], 1):
            zeros = _operands(shifted[0], RECONCILE)
            if zeros and _is_number(zeros[0], 0) and zeros[1] is x:
                return sign * int(flags.owner.attributes["offset"])
    return 0


def _bound(flags: Var, x: Var) -> tuple[int, int]:
    """The begin or the end that the flags stand for; (0, 0) if neither."""
    terms = _operands(flags, MINUS)
    if terms and _is_number(terms[0], 1):
        steps = _marked_steps(terms[1], x)
        return max(steps, 0), min(steps, 0)
    steps = _marked_steps(flags, x)
    return min(steps, 0), max(steps, 0)


def slice_range(block: Block) -> tuple[int, int] | None:
    """The begin and end of a slice, which a model file holds only as the formula of a condition."""
    gathered = _operands(block.root.outputs[0], GATHER_PACKED)
    indexed = gathered and _operands(gathered[1], PACKED_INDEX)
    condition = indexed and _operands(indexed[1], WHERE)
    if not condition or block.placeholders != gathered[:1] or gathered[0] is not indexed[0]:
        return None
    # The condition is the flags for one bound, or the product of those for both.
    factors = _operands(condition[0], ELEMENT_TIMES) or condition
    bounds = [_bound(flags, gathered[0]) for flags in factors]
    begin, end = bounds[0][0], bounds[-1][1]
    recognised = [bound for bound in (begin, end) if bound]
    return (begin, end) if len(recognised) == len(factors) else None


def _clamped(index: int, lengths: Numbers) -> Numbers:
    """The step that a slice's bound means in each sequence. A negative bound counts from the end."""
    return np.minimum(lengths, index) if index >= 0 else np.maximum(lengths + index, 0)


def _lay_out(begin: int, end: int, node: Node, metadata: BatchMetadata) -> Layout:
    lengths = metadata[node.inputs[-1].signature.axes].lengths
    counts = np.maximum((_clamped(end, lengths) if end else lengths) - _clamped(begin, lengths), 0)
    check_counts(node, counts)
    return Layout(counts) if len(node.outputs[0].signature.axes) == 2 else Layout.uniform(len(counts), 1)


def _rows(sliced: Layout, source: Layout, begin: int) -> Numbers:
    firsts = source.starts + _clamped(begin, source.lengths)
    return firsts.repeat(sliced.lengths) + sliced.positions


def _infer(op: OpContext) -> Signature:
    return result_like(op, -1, op.node.outputs[0].signature.axes)


def _lower(begin: int, op: OpContext, context: LoweringContext, *inputs: Tensor) -> Tensor:
    rows = Derived(_rows, Together((op.node, op.inputs[-1].axes)), (begin,))
    return take_rows(inputs[-1], context.derived(rows, (context.rows(op.outputs[0].axes),)))


@lru_cache(maxsize=256)
def _slice_op(begin: int, end: int) -> Op:
    lay_out = LayOut(partial(_lay_out, begin, end))
    return sequence_op(BLOCK_NAME, 57, _infer, partial(_lower, begin), lay_out=lay_out)


def _shortcut(node: Node) -> Op | None:
    found = isinstance(node.op, Block) and slice_range(node.op)
    return _slice_op(*found) if found else None


SHORTCUTS[BLOCK_NAME] = _shortcut
