"""Choosing steps of each sequence by a condition: Where, and the gather and scatter that follow it."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const
from cntk_bridge.graph.nodes import LayOut, Node, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import Axes, BatchMetadata, Derived, LoweringContext, Together
from cntk_bridge.ops.sequence_axes import (
    made_axes,
    reconciled,
    result_like,
    sequence_axes,
    sequence_op,
    take_rows,
)
from cntk_bridge.values.axis import BATCH, Axis
from cntk_bridge.values.layout import Layout, Numbers
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import dtype_name

SCALING = "newSequenceAxisLengthScalingFactor"
ADDITIVE = "newSequenceAxisLengthAdditiveFactor"
# A condition above 1 repeats its step. This bounds the memory that a huge one can ask for.
_MOST_SAMPLES = 1 << 27
_CHOSEN = attrgetter("chosen")


class Selection(Layout):
    """New sequences, and for each of their samples the step that it had in the old ones."""

    chosen: Numbers


def check_counts(node: Node, counts: NDArray[Any]) -> None:
    """Refuse numbers of chosen steps that the node's output cannot hold."""
    where = f"{node} of {node.inputs[-1]}"
    if len(node.outputs[0].signature.axes) == 1 and (counts != 1).any():
        wrong = np.flatnonzero(counts != 1)[0]
        raise ValueError(
            f"{where} must give one step of each sequence, but gives {counts[wrong]:.0f} of sequence {wrong}."
        )
    if not counts.any():
        raise ValueError(f"{where} selects no step of any sequence, and a minibatch cannot be empty.")


def _derived_axes(op: OpContext) -> Axes:
    if SCALING not in op.node.attributes:
        return Axis(f"whereNodeDynamicAxis_conditionVar_{op.operands[0].uid}"), BATCH
    source = op.inputs[0].axes[0]
    scaling, additive = op[SCALING], op[ADDITIVE]
    if scaling < 0 or (scaling == 0 and additive <= 0):
        raise op.error(f"no sequence has {scaling} times another's length plus {additive}")
    if (scaling, additive) == (0, 1):  # one step of each sequence
        return (BATCH,)
    if (scaling, additive) == (1, 0):  # the same lengths
        return source, BATCH
    change = f"plus_{additive}" if additive > 0 else f"minus_{-additive}"
    suffix = f"times_{scaling}_{change}" if scaling else f"fixedSliceOf_{additive}"
    return Axis(f"{source.Name}_{suffix}"), BATCH


def _infer_where(op: OpContext) -> Signature:
    sequence_axes(op)
    if any(n > 1 for n in op.shapes[0]):
        raise op.error("the condition must have one number for each step")
    return Signature(NDShape(), op.inputs[0].dtype, made_axes(op, lambda: _derived_axes(op)))


def _running_sums(values: NDArray[np.float64], layout: Layout) -> NDArray[np.float64]:
    """Sums that restart with each sequence."""
    sums = np.concatenate([[0], values.cumsum()])
    restarted: NDArray[np.float64] = sums[1:] - sums[layout.starts].repeat(layout.lengths)
    return restarted


def _select(node: Node, metadata: BatchMetadata, condition: NDArray[Any]) -> Selection:
    """Repeat each step until the number of chosen steps reaches the running sum of the condition."""
    source: Layout = metadata[node.inputs[0].signature.axes]
    weights = condition.astype(np.float64)
    if len(weights) != source.samples or not np.abs(weights).sum() <= _MOST_SAMPLES:
        raise ValueError(
            f"{node}: {node.inputs[0]} must have one finite number for each step, "
            f"and ask for no more than {_MOST_SAMPLES} steps."
        )
    repeats = weights.astype(np.int64)
    if (repeats != weights).any() or repeats.min() < 0:
        # The margin lets three thirds make one step, not two.
        due = np.ceil(_running_sums(weights, source) * (1 - float(np.finfo(condition.dtype).eps))).clip(0)
        # Lifting each sequence above all earlier ones makes the running maximum restart with it.
        lift = source.owners * float(_MOST_SAMPLES + 1)
        due = np.maximum.accumulate(due + lift) - lift
        repeats = np.where(source.positions > 0, np.diff(due, prepend=0), due).astype(np.int64)
    counts = np.bincount(source.owners, repeats, source.sequences)
    check_counts(node, counts)
    selection = Selection(counts)
    selection.chosen = source.positions.repeat(repeats)
    return selection


def _where(op: OpContext, context: LoweringContext, condition: Tensor) -> Tensor:
    output = op.outputs[0]
    return cast(context.derived(Derived(_CHOSEN, op.node), context.shape(output)), dtype_name(output.dtype))


def _infer_index(op: OpContext) -> Signature:
    sequence_axes(op)
    return result_like(op, 1, op.inputs[1].axes)


def _packed_rows(selection: Selection, source: Layout, problem: str) -> Numbers:
    if (selection.chosen >= source.lengths.repeat(selection.lengths)).any():
        raise ValueError(f"{problem} The operand has {source}.")
    return source.starts.repeat(selection.lengths) + selection.chosen


def _packed_index(op: OpContext, context: LoweringContext, x: Tensor, steps: Tensor) -> Tensor:
    maker = op.operands[1].owner
    if maker is None or maker.op is not WHERE:
        raise op.error("the second operand must be the result of Where")
    problem = str(op.error("the condition selects a step beyond the end of a sequence"))
    rows = Derived(_packed_rows, Together((maker, op.inputs[0].axes)), (problem,))
    return cast(context.derived(rows, steps.shape), steps.dtype)


def _rows(op: OpContext, index: Tensor) -> Tensor:
    """A PackedIndex's result before its cast to floats, which would round large indices."""
    maker = op.operands[1].owner
    if maker is None or maker.op is not PACKED_INDEX:
        raise op.error("the second operand must be the result of PackedIndex")
    return index.sources[0]


def _infer_gather(op: OpContext) -> Signature:
    return result_like(op, 0, op.inputs[1].axes)


def _gather(op: OpContext, context: LoweringContext, x: Tensor, index: Tensor) -> Tensor:
    return take_rows(x, _rows(op, index))


def _infer_scatter(op: OpContext) -> Signature:
    if not op.inputs[0].axes:
        raise op.error("the operand has no dynamic axes")
    return result_like(op, 0, sequence_axes(op, 2))


def _scatter(op: OpContext, context: LoweringContext, x: Tensor, index: Tensor, condition: Tensor) -> Tensor:
    x = reconciled(op, context, x, op.inputs[0].axes, op.inputs[1].axes)
    return p.scatter_add(const(0, context.shape(op.outputs[0]), x.dtype), (_rows(op, index), x))


WHERE = sequence_op("Where", 13, _infer_where, _where, lay_out=LayOut(_select, lambda node: (0,)))
PACKED_INDEX = sequence_op("PackedIndex", 28, _infer_index, _packed_index)
GATHER_PACKED = sequence_op("GatherPacked", 29, _infer_gather, _gather)
SCATTER_PACKED = sequence_op("ScatterPacked", 30, _infer_scatter, _scatter)
