"""Moving the sequence axis among the static axes, and back. Only these operations see padding."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import factor, volume
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const, reshape
from cntk_bridge.graph.nodes import LayOut, Node, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import Axes, BatchMetadata, Derived, LoweringContext
from cntk_bridge.ops.sequence_axes import (
    made_axes,
    sequence_axes,
    sequence_op,
    take_rows,
    without_sequence_axis,
)
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES, Axis
from cntk_bridge.values.layout import Layout, Numbers
from cntk_bridge.values.shape import FREE, NDShape

PADDING = "sequenceUnpackPaddingValue"
NO_MASK = "sequenceUnpackSuppressMaskOutput"
_LONGEST = attrgetter("longest")


def _infer_unpack(op: OpContext) -> list[Signature]:
    (x,) = op.inputs
    axes = without_sequence_axis(op)
    padded = op.result(x.shape if x.shape.IsUnknown else (*x.shape, FREE), axes)
    return [padded] if op[NO_MASK] else [padded, op.result((FREE,), axes)]


def _padded_rows(layout: Layout) -> Numbers:
    steps = np.arange(layout.longest, dtype=np.int32)
    return np.where(steps < layout.lengths[:, None], layout.starts[:, None] + steps, np.int32(-1)).ravel()


def padded(context: LoweringContext, x: Tensor, axes: Axes, fill: float) -> Tensor:
    """As (sequences, time steps, ...)."""
    cells = (context.rows((BATCH,)), context.free_length(Derived(_LONGEST, axes)))
    index = context.derived(Derived(_padded_rows, axes), (volume(cells),))
    return reshape(take_rows(x, index, fill), (*cells, *x.shape[1:]))


def _unpack(op: OpContext, context: LoweringContext, x: Tensor) -> list[Tensor]:
    axes = op.inputs[0].axes
    found = padded(context, x, axes, op[PADDING])
    index = context.derived(Derived(_padded_rows, axes), (volume(found.shape[:2]),))
    return [found] if op[NO_MASK] else [found, reshape(cast(index >= 0, x.dtype), found.shape[:2])]


def _packed(op: OpContext, axes: Axes) -> Signature:
    x = op.inputs[0]
    if x.axes not in ((BATCH,), UNKNOWN_AXES) or not x.shape:
        raise op.error("the operand must have a static axis, a batch axis and no sequence axis")
    return Signature(x.shape if x.shape.IsUnknown else NDShape(x.shape[:-1]), x.dtype, axes)


def _infer_to_sequence(op: OpContext) -> Signature:
    if any(x.axes not in ((BATCH,), UNKNOWN_AXES) or max((1, *x.shape)) > 1 for x in op.inputs[1:]):
        raise op.error("the lengths must be one number for each sequence")
    return _packed(op, made_axes(op, lambda: (Axis(op["sequenceAxis"] + op.operands[0].uid), BATCH)))


def _infer_to_sequence_like(op: OpContext) -> Signature:
    return _packed(op, sequence_axes(op, 1))


def _needs(node: Node) -> tuple[int, ...]:
    """The input that gives the lengths. A free axis has its length only once the graph is lowered."""
    if len(node.inputs) == 2:
        return (1,)
    return (0,) if node.inputs[0].signature.shape[-1] < 0 else ()


def _probe(position: int, x: Tensor) -> Tensor:
    """The lengths: the second operand itself, or the length of the first operand's last axis."""
    return x if position else const(factor(x.shape[1]), x.shape[:1], INT32)


def _lay_out(node: Node, metadata: BatchMetadata, lengths: NDArray[Any] | None = None) -> Layout:
    sequences = metadata[BATCH,].sequences
    if lengths is None:
        return Layout.uniform(sequences, node.inputs[0].signature.shape[-1])
    if len(lengths) != sequences or not (lengths >= 1).all() or lengths.sum(dtype=np.float64) >= 2**31:
        raise ValueError(f"{node}: {node.inputs[-1]} must give each sequence 1 or more steps, not {lengths}.")
    return Layout(lengths)


def _unpadded_rows(layout: Layout, steps: int, problem: str) -> Numbers:
    if layout.steps > steps:
        raise ValueError(f"{problem} A sequence has {layout.steps} steps.")
    return layout.owners * steps + layout.positions


def _to_sequence(op: OpContext, context: LoweringContext, x: Tensor, *others: Tensor) -> Tensor:
    axes = op.outputs[0].axes
    steps = factor(x.shape[1])
    problem = str(op.error("the operand's last axis is too short"))
    index = context.derived(context.with_size(_unpadded_rows, axes, steps, problem), (context.rows(axes),))
    return take_rows(reshape(x, (volume(x.shape[:2]), *x.shape[2:])), index)


UNPACK = sequence_op("UnpackSequenceOp", 72, _infer_unpack, _unpack, second_output="_UnpackSequenceMask")
TO_SEQUENCE = sequence_op(
    "ToSequenceOp", 70, _infer_to_sequence, _to_sequence, lay_out=LayOut(_lay_out, _needs, _probe)
)
TO_SEQUENCE_LIKE = sequence_op("ToSequenceLikeOp", 71, _infer_to_sequence_like, _to_sequence)
