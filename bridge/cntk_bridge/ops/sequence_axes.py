"""Moving data from one set of dynamic axes to another, and what the sequence operations share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from math import prod

import numpy as np

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, cast, expand, reshape, unshaped
from cntk_bridge.graph.nodes import Op, Signature, VariableKind
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import Axes, Derived, LoweringContext, Together
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.values.layout import Layout, Numbers
from cntk_bridge.values.types import dtype_name

# An operation that takes its operands as they are, and works out its dynamic axes for itself.
sequence_op = partial(Op, same_type=False, same_axes=False, own_axes=True)


def sequence_axes(op: OpContext, position: int = 0) -> Axes:
    """An input's dynamic axes, which must include a sequence axis if they are known."""
    axes = op.inputs[position].axes
    if axes != UNKNOWN_AXES and len(axes) < 2:
        raise op.error(f"{op.operands[position]} has no sequence axis")
    return axes


def without_sequence_axis(op: OpContext, position: int = 0) -> Axes:
    axes = sequence_axes(op, position)
    return axes if axes == UNKNOWN_AXES else (BATCH,)


def made_axes(op: OpContext, make: Callable[[], Axes]) -> Axes:
    """New dynamic axes. As in CNTK, the node records them once the operand's are known, and keeps them."""
    attributes = op.node.attributes
    if "newDynamicAxes" not in attributes:
        if op.inputs[0].axes == UNKNOWN_AXES:
            return UNKNOWN_AXES
        attributes["newDynamicAxes"] = list(make())
    axes = tuple(attributes["newDynamicAxes"])
    if axes[-1:] != (BATCH,) or len(axes) > 2 or not all(x.IsSequenceAxis() for x in axes[:-1]):
        raise op.error(f"{list(axes)} cannot be the new dynamic axes")
    return axes


def result_like(op: OpContext, position: int, axes: Axes) -> Signature:
    """An output with one input's shape and element type, where the others give only a layout."""
    x = op.inputs[position]
    return Signature(x.shape, x.dtype, axes)


def check_paired(op: OpContext) -> None:
    """Refuse two operands unless they are sequences on the same axes, with samples of one size."""
    known_axes = {sequence_axes(op, 0), sequence_axes(op, 1)} - {UNKNOWN_AXES}
    first, second = op.shapes
    sizes_known = all(n > 0 for n in (*first, *second))
    if len(known_axes) > 1 or (sizes_known and prod(first) != prod(second)):
        raise op.error("the operands must have the same dynamic axes and the same size")


def _spans(layout: Layout) -> Numbers:
    return np.stack([layout.starts, layout.lengths], 1).ravel()


def spans(context: LoweringContext, subject: Hashable) -> Tensor:
    """A row for each sequence of a layout: its first sample and its length."""
    return context.derived(Derived(_spans, subject), (context.rows((BATCH,)), 2))


def as_rows(x: Tensor) -> Tensor:
    return reshape(x, (x.shape[0], p.row_width(x)))


def take_rows(x: Tensor, index: Tensor, fill: float = 0) -> Tensor:
    """A gather that leaves one-hot samples as indices, so that a matmul with them is still a lookup."""
    source = unshaped(x)
    if source.op is not Opcode.ONE_HOT or source.shape[0] != x.shape[0] or fill:
        return p.gather(x, index, fill)
    rows = p.one_hot(p.gather(source.sources[0], index, -1), factor(source.shape[1]), x.dtype)
    return reshape(rows, (index.shape[0], *x.shape[1:]))


def _check_lengths(have: Layout, want: Layout, problem: str) -> None:
    if not have.same_lengths(want):
        raise ValueError(f"{problem} One has {have}, the other {want}.")


def reconciled(op: OpContext, context: LoweringContext, x: Tensor, have: Axes, want: Axes) -> Tensor:
    """`x` on other dynamic axes: repeated along those that it lacks, or else with the same lengths."""
    if have == want:
        return x
    if not have:
        return expand(x, (context.rows(want), *x.shape[1:]))
    if len(have) < len(want):
        return take_rows(x, context.owners(want))
    problem = str(op.error("the operands' sequences must have the same lengths"))
    # What a plan is specialised on is computed again for every minibatch, so this checks each of them.
    context.fixed(Derived(_check_lengths, Together((have, want)), (problem,)))
    return take_rows(x, p.coordinate((context.rows(want),), 0, INT32))


def _infer(op: OpContext) -> Signature:
    if not op.inputs[1].axes:
        raise op.error("the second operand has no dynamic axes")
    x, like = op.inputs
    dtype = like.dtype if op.operands[0].kind == VariableKind.Constant else x.dtype
    return Signature(x.shape, dtype, like.axes)


def _reconcile(op: OpContext, context: LoweringContext, x: Tensor, like: Tensor) -> Tensor:
    x = cast(x, dtype_name(op.outputs[0].dtype))
    return reconciled(op, context, x, op.inputs[0].axes, op.inputs[1].axes)


RECONCILE = sequence_op("ReconcileDynamicAxis", 50, _infer, _reconcile)
