"""Rules for the operations that move samples from one set of dynamic axes to another."""

from __future__ import annotations

import numpy as np

from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, concat, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule
from cntk_bridge.onnx.exporter.layout import SequenceTensors
from cntk_bridge.ops.sequence_convolution import sequence_slide
from cntk_bridge.ops.sequence_padding import PADDING
from cntk_bridge.values.axis import Axis


def _by_sequence(context: ExportContext, x: Term, axes: tuple[Axis, ...]) -> Term:
    """`x` has a row for each sequence; the result has one for each sample on these axes."""
    return x.op("Gather", context.layouts[axes].owners) if len(axes) == 2 else x


def _rows_like(x: Term, like: Term, rank: int) -> Term:
    return x.op("Expand", concat([like.op("Shape", end=1), x.like([1] * rank)]))


def _reconcile(op: OpContext, context: ExportContext, x: Term, like: Term) -> Term:
    given, wanted = op.inputs
    if not given.axes:
        return _rows_like(x, like, len(given.shape))
    return _by_sequence(context, x, wanted.axes) if len(given.axes) == 1 else x


def _reconcile_step(op: OpContext, context: ExportContext, x: Term, like: Term) -> Term:
    """Inside a loop, every operand with dynamic axes already has a row for each sequence."""
    return x if op.inputs[0].axes else _reconcile(op, context, x, like)


def _where(op: OpContext, context: ExportContext, condition: Term) -> Term:
    """Repeat each step until the number of chosen steps reaches the running sum of the condition."""
    source = context.layouts[op.inputs[0].axes]
    axes = op.outputs[0].axes
    weights = source.padded(condition.op("Reshape", [-1]).cast("float64").op("Max", 0), 0)
    sums = weights.op("CumSum", source.lengths.like(0)) * (1 - float(np.finfo(condition.dtype).eps))
    due = sums.op("Ceil").cast("int64")
    selection = SequenceTensors(due.reduce("Max", [0], keep=False))
    if len(axes) == 2:
        context.layouts.setdefault(axes, selection)
    # Each source step marks the output row after its last repeat. The marks up to a row count its source.
    ends = source.packed(due + selection.starts)
    zeros = ends.like(0).op("Expand", selection.owners.op("Shape") + 1)
    marks = zeros.op("ScatterElements", ends, _rows_like(ends.like(1), ends, 0), reduction="add")
    rows = marks.op("CumSum", 0).op("Slice", [0], [-1])
    return source.positions.op("Gather", rows).cast(condition.dtype)


def _packed_index(op: OpContext, context: ExportContext, x: Term, steps: Term) -> Term:
    starts = context.layouts[op.inputs[0].axes].starts
    return _by_sequence(context, starts, op.inputs[1].axes) + steps.cast("int64")


def _scatter(op: OpContext, context: ExportContext, x: Term, index: Term, condition: Term) -> Term:
    x = _by_sequence(context, x, op.inputs[1].axes) if len(op.inputs[0].axes) == 1 else x
    zeros = x.like(0).op("Expand", concat([condition.op("Shape", end=1), x.op("Shape", start=1)]))
    return zeros.op("ScatterND", index.unsqueeze([1]), x, reduction="add")


def _batch_first(x: Term, rank: int) -> Term:
    return x.transpose([1, 0, *range(2, rank + 2)])


def _unpack(op: OpContext, context: ExportContext, x: Term) -> list[Term]:
    layout = SequenceTensors(context.layouts[op.inputs[0].axes].lengths)
    rank = len(op.shapes[0])
    mask = layout.padded(where(layout.samples >= 0, x.like(1), 0), 0)
    results = [_batch_first(layout.padded(x, rank, op[PADDING]), rank), _batch_first(mask, 0)]
    return results[: len(op.outputs)]


def _to_sequence_like(op: OpContext, context: ExportContext, x: Term, *_: Term) -> Term:
    return context.layouts[op.outputs[0].axes].packed(_batch_first(x, len(op.outputs[0].shape)))


def _to_sequence(op: OpContext, context: ExportContext, x: Term, lengths: Term | None = None) -> Term:
    counts = lengths.op("Reshape", [-1]).cast("int64") if lengths else _rows_like(x.length(1), x, 0)
    context.layouts.setdefault(op.outputs[0].axes, SequenceTensors(counts))
    return _to_sequence_like(op, context, x)


def _convolved_lengths(op: OpContext, context: ExportContext, kernel: Term, x: Term) -> Term:
    slide = sequence_slide(op)
    lengths = context.layouts[op.inputs[1].axes].lengths
    counts = (lengths + (slide.padding - slide.span + slide.stride)).op("Max", 0) / slide.stride
    return counts.unsqueeze([1]).cast(x.dtype)


RULES: dict[str, Rule] = {
    "ConvolutionSequenceShape": _convolved_lengths,
    "GatherPacked": lambda op, context, x, index: x.op("Gather", index),
    "PackedIndex": _packed_index,
    "ReconcileDynamicAxis": _reconcile,
    "ScatterPacked": _scatter,
    "ToSequenceLikeOp": _to_sequence_like,
    "ToSequenceOp": _to_sequence,
    "UnpackSequenceOp": _unpack,
    "Where": _where,
}
# The rules for the body of a loop. The other operations of this file cannot be in one.
STEP_RULES: dict[str, Rule] = {"ReconcileDynamicAxis": _reconcile_step}
