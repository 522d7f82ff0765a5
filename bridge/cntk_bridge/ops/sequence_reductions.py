"""Sums and maxima of each sequence, without the padding that CNTK's blocks for them go through."""

from __future__ import annotations

from functools import cache, partial
from math import inf

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.routines import SequenceMax
from cntk_bridge.compiler.ir.tensor import Tensor, const, where
from cntk_bridge.graph.nodes import Block, Node, Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import SHORTCUTS
from cntk_bridge.ops.lowering_context import Axes, LoweringContext
from cntk_bridge.ops.sequence_axes import as_rows, sequence_op, spans, without_sequence_axis
from cntk_bridge.ops.sequence_padding import PADDING, UNPACK
from cntk_bridge.values.axis import BATCH, Axis

BLOCK_NAME = "Sequence::ReduceElements"
NEUTRAL = {"Sum": 0.0, "Max": -inf, "Min": inf, "Prod": 1.0, "LogSum": -inf}


def sequence_sum(context: LoweringContext, x: Tensor, axes: Axes) -> Tensor:
    zeros = const(0, (context.rows((BATCH,)), *x.shape[1:]), x.dtype)
    return p.scatter_add(zeros, (context.owners(axes), x))


def _sequence_max(context: LoweringContext, x: Tensor, axes: Axes) -> Tensor:
    def gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        return [where(x.eq(context.along_sequences(y, axes)), context.along_sequences(g, axes), 0)]

    shape = (context.rows((BATCH,)), *x.shape[1:])
    largest = p.custom_call(SequenceMax(), [spans(context, axes), as_rows(x)], shape, x.dtype)
    return p.with_gradient(largest, [x], gradient)


_FORMULAS = {"Sum": sequence_sum, "Max": _sequence_max}


def _infer(op: OpContext) -> Signature:
    return op.result(op.shapes[0], without_sequence_axis(op))


def _lower(kind: str, op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    return _FORMULAS[kind](context, x, op.inputs[0].axes)


@cache
def _reduction(kind: str) -> Op:
    return sequence_op(BLOCK_NAME, 57, _infer, partial(_lower, kind))


def _shortcut(node: Node) -> Op | None:
    """One operation in place of the block, if that pads each sequence and reduces along the padded axis."""
    if not isinstance(node.op, Block) or node.op.root.op_name != "ReduceElements":
        return None
    attributes = node.op.root.attributes
    kind = attributes.get("reductionOpName")
    padded = node.op.root.inputs[0]
    unpack = padded.owner
    matches = (
        unpack
        and unpack.op is UNPACK
        and unpack.outputs[0] is padded
        and unpack.inputs == node.op.placeholders
        and kind in _FORMULAS
        and unpack.attributes[PADDING] == NEUTRAL[kind]
        and attributes.get("axis") in (Axis(-1), Axis(len(padded.signature.shape) - 1))
        and attributes.get("reductionKeepDimensions") is False
    )
    return _reduction(kind) if matches else None


SHORTCUTS[BLOCK_NAME] = _shortcut
