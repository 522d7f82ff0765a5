"""Connectionist temporal classification: the loss of all ways to align labels with a sequence's steps."""

from __future__ import annotations

from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import CtcOccupancy, CtcPaths
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, reshape, where
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import LayOut, Node, Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.elementwise import elementwise
from cntk_bridge.ops.lowering_context import BatchMetadata, Derived, LoweringContext
from cntk_bridge.ops.reductions import first_extreme
from cntk_bridge.ops.sequence_axes import as_rows, check_paired, spans
from cntk_bridge.ops.softmax import log_softmax
from cntk_bridge.values.axis import BATCH
from cntk_bridge.values.layout import Layout, Numbers

_MOST_CELLS = 1 << 29
_LABELS = attrgetter("labels")
_DEADLINES = attrgetter("deadlines")
_TABLES = attrgetter("tables")
_CELLS = attrgetter("total_cells")
_STATES = attrgetter("samples")


class CtcStates(Layout):
    """For each sequence, its labels with a blank before, between and after them."""

    labels: Numbers
    deadlines: Numbers  # the last step at which a path may be in each state
    tables: Numbers  # where each sequence's table of steps by states begins
    total_cells: int


def _infer(op: OpContext) -> Signature:
    check_paired(op)
    blank, delay = op["BlankTokenId"], op["DelayConstraint"]
    shape = op.shapes[1]
    if blank < 0 or (not shape.HasUnboundDimension and blank >= prod(shape)):
        raise op.error(f"the blank token, {blank}, is not one of the classes")
    if delay < -1:
        raise op.error(f"the delay constraint must be -1, for none, or a number of steps, not {delay}")
    return op.result((), ())


def _label_onsets(position: int, graph: Tensor) -> Tensor:
    """The label that begins at each step, or -1. The label graph marks a beginning with a 2."""
    rows = as_rows(graph)
    return where(p.reduce("max", rows, [1]).eq(2), first_extreme("max", rows, [1]), -1)


def _states(node: Node, metadata: BatchMetadata, onsets: NDArray[Any]) -> CtcStates:
    frames: Layout = metadata[node.inputs[0].signature.axes]
    (rows,) = np.nonzero(onsets >= 0)
    owners = frames.owners[rows]
    states = CtcStates(2 * np.bincount(owners, minlength=frames.sequences) + 1)
    places = 2 * np.arange(len(rows)) + owners + 1
    states.labels = np.full(states.samples, node.attributes["BlankTokenId"], np.int32)
    states.labels[places] = onsets[rows]
    states.deadlines = np.full(states.samples, frames.steps, np.int32)
    delay = node.attributes["DelayConstraint"]
    if 0 <= delay < frames.steps:
        # A label may last until `delay` steps after the next one begins, and the blank before it one less.
        followed = np.flatnonzero(owners[1:] == owners[:-1])
        due = frames.positions[rows[followed + 1]] + delay
        states.deadlines[places[followed]] = due
        states.deadlines[places[followed] - 1] = due - 1
    sizes = frames.lengths.astype(np.int64) * states.lengths
    states.tables = (sizes.cumsum() - sizes).astype(np.int32)
    states.total_cells = int(sizes.sum())
    if states.total_cells > _MOST_CELLS:
        raise ValueError(f"{node}: {frames} with {len(rows)} labels are too many to align in one minibatch.")
    return states


def _forward_backward(op: OpContext, context: LoweringContext, graph: Tensor, features: Tensor) -> Tensor:
    node = op.node
    axes = op.inputs[0].axes
    sequences = context.rows((BATCH,))
    states = (context.length(Derived(_STATES, node)),)
    x = as_rows(features)
    scores = log_softmax(x, [1])
    passes = sequences * 2  # forward and backward
    layouts = [
        spans(context, axes),
        spans(context, node),
        context.derived(Derived(_TABLES, node), (sequences,)),
        context.derived(Derived(_LABELS, node), states),
    ]
    # Doubles, because a long sequence's log probability leaves a float too few digits for the gradient.
    paths = p.custom_call(
        CtcPaths(extras=(((sequences, 2), FLOAT64),)),
        [
            reshape(p.coordinate((sequences, 2), 0, INT32), (passes,)),
            *layouts,
            context.derived(Derived(_DEADLINES, node), states),
            scores,
        ],
        (context.length(Derived(_CELLS, node)), 2),
        FLOAT64,
    )
    totals = p.extra_result(paths, 0)

    def gradient(g: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
        operands = [context.owners(axes), *layouts, scores, paths, totals]
        occupancy = p.custom_call(CtcOccupancy(), operands, x.shape, x.dtype)
        # Without any alignment the occupancy is 0, and so is the gradient.
        return [g * (apply(Opcode.EXP, scores) * p.reduce("sum", occupancy, [1]) - occupancy)]

    loss = cast(-p.total(narrow(totals, 1, 0, 1)), x.dtype)
    return p.with_gradient(reshape(loss, (1,)), [x], gradient)


LABELS_TO_GRAPH = elementwise("LabelsToGraph", 63, lambda x: x)
FORWARD_BACKWARD = Op(
    "ForwardBackward",
    66,
    _infer,
    _forward_backward,
    lay_out=LayOut(_states, lambda node: (0,), _label_onsets),
)
