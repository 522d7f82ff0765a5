"""PastValue and FutureValue, which may close a loop in the graph."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, DType
from cntk_bridge.compiler.ir.extents import Shape, volume
from cntk_bridge.compiler.ir.tensor import Tensor, cast, expand, reshape, where
from cntk_bridge.compiler.schedule.memory import capacity
from cntk_bridge.graph.nodes import Node, Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.elementwise import aligned, common_length
from cntk_bridge.ops.lowering_context import Axes, Derived, LoweringContext
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.values.layout import Layout, Numbers
from cntk_bridge.values.shape import INFERRED, NDShape
from cntk_bridge.values.types import dtype_name

# PastValue keeps this many steps of every sequence for the next minibatch.
_MOST_STEPS = 1 << 16


class Carry(NamedTuple):
    """The recurrent state that the previous minibatch left, with that minibatch's layout and this one's."""

    data: Array
    before: Layout
    now: Layout


def carry_key(node: Node) -> tuple[str, Node]:
    """The key of a node's Carry in the batch metadata."""
    return "carry", node


def _infer(op: OpContext) -> Signature:
    x, initial = op.inputs
    offset = op["offset"]
    if not 0 <= offset <= _MOST_STEPS:
        raise op.error(f"the offset must be from 0 to {_MOST_STEPS}, not {offset}")
    if x.axes != UNKNOWN_AXES and len(x.axes) < 2:
        raise op.error("the operand has no sequence axis")
    shape = x.shape
    if shape.IsUnknown:  # the loop is not closed yet, so only the initial state can give the shape
        if not initial.shape.HasUnboundDimension and initial.shape not in ((), (1,)):
            shape = initial.shape
    elif initial.shape.IsUnknown or initial.shape.HasInferredDimension:
        declared = shape if initial.shape.IsUnknown else initial.shape
        fallbacks = (*shape, *declared)
        op.settle(1, [max(fallbacks[i], INFERRED) if n == INFERRED else n for i, n in enumerate(declared)])
    else:
        pairs = zip_longest(shape, initial.shape, fillvalue=1)
        shape = NDShape([common_length(op, lengths) for lengths in pairs])
    return op.result(shape, x.axes)


def _links(layout: Layout, shift: int) -> Numbers:
    """For each sample, the one `shift` steps on in its sequence, or -1."""
    moved = layout.positions + shift
    inside = moved >= 0 if shift < 0 else moved < layout.lengths.repeat(layout.lengths)
    return np.where(inside, np.arange(shift, layout.samples + shift, dtype=np.int32), np.int32(-1))


def _time_major_order(layout: Layout) -> Numbers:
    """All samples by time step, and within one by the length of their sequence, longest first.

    So a sequence has the same row in each of its time steps.
    """
    ranks = (-layout.lengths).argsort(kind="stable").argsort()
    counts = np.bincount(layout.positions)
    places = (counts.cumsum() - counts)[layout.positions] + ranks.repeat(layout.lengths)
    order = np.empty(layout.samples, np.int32)
    order[places] = np.arange(layout.samples)
    return order


def _time_step_capacity(layout: Layout) -> int:
    return capacity(layout.steps)


@lru_cache(maxsize=4)
def _time_step_tables(layout: Layout) -> NDArray[np.float64]:
    """Each time step's (offset, count) in `_time_major_order`, forwards and backwards."""
    counts = np.bincount(layout.positions)
    tables = np.zeros((2, _time_step_capacity(layout), 2))
    tables[0, : layout.steps, 0] = counts.cumsum() - counts
    tables[0, : layout.steps, 1] = counts
    tables[1, : layout.steps] = tables[0, layout.steps - 1 :: -1]
    return tables


def _time_step_table(layout: Layout, backwards: bool) -> NDArray[Any]:
    table: NDArray[Any] = _time_step_tables(layout)[int(backwards)].ravel()
    return table


def neighbours(context: LoweringContext, axes: Axes, shift: int) -> Tensor:
    return context.derived(Derived(_links, axes, (shift,)), (context.rows(axes),))


def delayed(
    context: LoweringContext, key: Hashable, axes: Axes, shape: Shape, dtype: DType, shift: int
) -> Tensor:
    """What the program will define under `key`, `shift` steps on; 0 beyond the end of a sequence."""
    links = neighbours(context, axes, shift), neighbours(context, axes, -shift)
    order = context.derived(Derived(_time_major_order, axes), shape[:1])
    steps = context.length(Derived(_time_step_capacity, axes))
    # The forward pass follows the recurrence, and the backward pass goes the other way.
    tables = [
        context.derived(Derived(_time_step_table, axes, (backwards,)), (steps, 2), FLOAT64)
        for backwards in (shift > 0, shift < 0)
    ]
    return p.delay(p.Delay(key, context.rows((BATCH,))), shape, dtype, links, (order, *tables))


def _last_samples(layout: Layout) -> Numbers:
    return np.where(layout.lengths > 0, layout.starts + layout.lengths - 1, np.int32(-1))


def last_rows(context: LoweringContext, x: Tensor, axes: Axes) -> Tensor:
    return p.gather(x, context.derived(Derived(_last_samples, axes), (context.rows((BATCH,)),)))


def _initial(op: OpContext, context: LoweringContext, initial: Tensor, shape: Shape) -> Tensor:
    """The initial state with the operand's static shape: one row, or one for each sequence."""
    axes = op.inputs[1].axes
    if len(axes) == 2:
        initial = last_rows(context, initial, axes)
    return _broadcast(initial, shape)


def _broadcast(x: Tensor, shape: Shape) -> Tensor:
    return expand(aligned(x, len(shape)), (x.shape[0], *shape))


def _continues(layout: Layout) -> bool:
    return layout.continued is not None


def _carried_data(carry: Carry) -> Array:
    return carry.data


def _carried_sequences(carry: Carry) -> int:
    return carry.before.sequences


def _carried_rows(carry: Carry, offset: int) -> Numbers:
    """For each of the first `offset` steps of each sequence, its row in the carried data, or -1."""
    before, now = carry.before, carry.now
    # For each lane, the previous minibatch's last sequence in it.
    last = np.full(max(before.lanes.max(), now.lanes.max()) + 1, -1, np.int32)
    np.maximum.at(last, before.lanes, np.arange(before.sequences, dtype=np.int32))
    slots = last[now.lanes]
    continued = np.asarray(now.continued)
    lost = np.flatnonzero((slots < 0) & continued)
    if lost.size:
        raise ValueError(
            f"Sequence {lost[0]} is marked as continuing, but the previous call had none in its place."
        )
    rows = slots[:, None] * offset + np.arange(offset, dtype=np.int32)
    return np.where(continued[:, None], rows, np.int32(-1)).ravel()


def _opening_rows(layout: Layout, offset: int) -> Numbers:
    """For each sample, its row in `_opening`, or -1 if it comes after the first `offset` steps."""
    return np.where(layout.positions < offset, layout.owners * offset + layout.positions, np.int32(-1))


def _closing_rows(layout: Layout, offset: int, from_opening: bool) -> Numbers:
    """The rows to carry into the next minibatch, `offset` for each sequence.

    They are its last samples. Where a sequence is too short that gives -1, and `from_opening` gives the rows
    of `_opening` to take instead.
    """
    steps = layout.lengths[:, None] + np.arange(offset, dtype=np.int32)
    if from_opening:
        return (np.arange(layout.sequences)[:, None] * offset + steps).astype(np.int32).ravel()
    return np.where(steps >= offset, layout.starts[:, None] + steps - offset, np.int32(-1)).ravel()


def _unless_missing(index: Tensor, found: Tensor, otherwise: Tensor) -> Tensor:
    """`found`, but `otherwise` in the rows whose index is -1."""
    column = reshape(index, (index.shape[0], *(1,) * (len(found.shape) - 1)))
    return where(cast(column, found.dtype) < 0, otherwise, found)


def _carried(
    context: LoweringContext, node: Node, shape: Shape, dtype: DType, offset: int
) -> tuple[Tensor, Tensor]:
    """What the node left in the previous run, and the row of it for each sequence's first `offset` steps."""
    key = carry_key(node)
    rows = volume((context.rows((BATCH,)), offset))
    before = context.length(Derived(_carried_sequences, key)) * offset
    data = context.derived(Derived(_carried_data, key), (before, *shape), dtype)
    return data, context.derived(Derived(_carried_rows, key, (offset,)), (rows,))


def opening_states(context: LoweringContext, node: Node, shape: Shape, dtype: DType) -> Tensor | None:
    """The state that the node left, at the first step of each continuing sequence, if any; else 0."""
    axes = node.outputs[0].signature.axes
    if not context.fixed(Derived(_continues, axes)):
        return None
    firsts = context.derived(Derived(_opening_rows, axes, (1,)), (context.rows(axes),))
    return p.gather(p.gather(*_carried(context, node, shape, dtype, 1)), firsts)


def _opening(op: OpContext, context: LoweringContext, initial: Tensor, axes: Axes) -> Tensor:
    """PastValue's first `offset` outputs of each sequence: the initial state, or what was carried."""
    offset = op["offset"]
    sequences = context.rows((BATCH,))
    shape = initial.shape[1:]
    repeated = expand(reshape(initial, (initial.shape[0], 1, *shape)), (sequences, offset, *shape))
    opening = reshape(repeated, (volume((sequences, offset)), *shape))
    if not context.fixed(Derived(_continues, axes)):
        return opening
    data, index = _carried(context, op.node, shape, initial.dtype, offset)
    return _unless_missing(index, p.gather(data, index), opening)


def _lower(op: OpContext, context: LoweringContext, x: Tensor | None, initial: Tensor, past: bool) -> Tensor:
    """`x` is None in a loop, where the operand is lowered after this node."""
    output = op.outputs[0]
    offset = op["offset"]
    if output.shape.IsUnknown or output.shape.HasUnboundDimension:
        raise op.error("the shape of what goes round the loop cannot be worked out")
    if output.axes == UNKNOWN_AXES:
        raise op.error("no sequence enters the loop")
    if x is not None:
        x = _broadcast(x, output.shape[::-1])
    if not offset:
        if x is None:
            raise op.error("a loop needs an offset of at least 1")
        return x
    axes = output.axes
    shift = -offset if past else offset
    rows = (context.rows(axes),)
    reads = neighbours(context, axes, shift)
    initial = _initial(op, context, initial, output.shape[::-1])
    boundary = context.along_sequences(initial, axes) if op.inputs[1].axes else initial
    opening = _opening(op, context, initial, axes) if past else None
    if opening and context.fixed(Derived(_continues, axes)):
        boundary = p.gather(opening, context.derived(Derived(_opening_rows, axes, (offset,)), rows))

    def finish(operand: Tensor) -> None:
        operand = _broadcast(cast(operand, initial.dtype), output.shape[::-1])
        if x is None:
            context.program.definitions[op.node] = operand
        if opening:
            own = context.derived(Derived(_closing_rows, axes, (offset, False)), opening.shape[:1])
            older = context.derived(Derived(_closing_rows, axes, (offset, True)), opening.shape[:1])
            context.carried[op.node] = _unless_missing(own, p.gather(operand, own), p.gather(opening, older))

    context.waiting[op.node] = finish
    if x is None:
        shifted = delayed(context, op.node, axes, context.shape(output), dtype_name(output.dtype), shift)
    else:
        shifted = p.gather(x, reads)
    return _unless_missing(reads, shifted, boundary)


PAST_VALUE = Op(
    "PastValue",
    37,
    _infer,
    partial(_lower, past=True),
    same_axes=False,
    partial=True,
    delays=True,
    carries=True,
)
FUTURE_VALUE = replace(
    PAST_VALUE, name="FutureValue", code=38, lower=partial(_lower, past=False), carries=False
)
