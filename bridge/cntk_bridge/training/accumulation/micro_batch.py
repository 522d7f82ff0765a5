"""The program for one micro-batch: it adds its gradients and other sums to the minibatch's totals."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.tensor import Tensor, require_numbers, reshape
from cntk_bridge.compiler.sparse_gradients import touched
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.lowering_context import Axes, LoweringContext, before_key
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.training.accumulation.dependence import Dependence
from cntk_bridge.training.accumulation.sparse_totals import SparseLayout, sparse_outputs
from cntk_bridge.training.accumulation.totals import SideEffects, Totals, TotalsLayout
from cntk_bridge.training.criterion import Criterion
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.device import DeviceDescriptor

# What a plan is compiled for, besides its batch: the learners that are updating, and the device.
Variant = tuple[tuple[Learner, ...], DeviceDescriptor]


class Accumulation(NamedTuple):
    """The totals that a micro-batch's plan adds to, and what the update writes besides the parameters."""

    totals: Totals
    side_effects: SideEffects


def dynamic_axes_of(graph: Flat) -> list[Axes]:
    """Each set of dynamic axes, in graph order. Workers agree on that order, but perhaps not on the names."""
    return list(dict.fromkeys(var.signature.axes for var in graph.variables if var.signature.axes))


def minibatch_count_keys(all_axes: Sequence[Axes]) -> list[Hashable]:
    """The keys of the scalars that count the whole minibatch's samples on each set of axes."""
    return [("whole", axes) for axes in all_axes]


def lower_micro_batch(
    criteria: Sequence[Criterion], known_totals: dict[Hashable, Totals], lowered: Lowered, variant: Hashable
) -> Accumulation:
    """Extend a lowered forward pass so that it adds to the totals, and writes nothing else.

    The program's outputs are the sparse gradients. Its scalars are, in order:
    - whether this is the minibatch's first micro-batch;
    - for each set of dynamic axes, the number of samples before this micro-batch;
    - for each set of dynamic axes, the number of samples in the whole minibatch.
    """
    learners, device = cast(Variant, variant)
    context = lowered.context
    program = context.program
    for criterion in criteria:
        criterion.record(lowered)
    dependence = _dependence(lowered)

    parameters = [context.stored(x.Value()) for learner in learners for x in learner.Parameters()]
    objective = dependence.objective(lowered.tensor(criteria[0].var), set(parameters))
    sparse_layouts = []
    dense_gradients = []
    for parameter, gradient in zip(parameters, gradients(objective, parameters, program), strict=True):
        sparse_layout = _output_if_sparse(context, parameter, gradient)
        sparse_layouts.append(sparse_layout)
        if sparse_layout is None:
            dense_gradients.append(gradient)

    # The graph's own updates are put off until the sums that they read are complete.
    other_terms = dependence.summands(program.updates.values())
    terms = [*dense_gradients, *other_terms.values()]
    layout = TotalsLayout(tuple(sparse_layouts), tuple((factor(x.size), x.dtype) for x in terms))
    if (variant, layout) not in known_totals:
        known_totals[variant, layout] = Totals(layout, learners, device)
    totals = known_totals[variant, layout]
    other_totals = totals.dense[len(dense_gradients) :]
    summed = {x: reshape(total, x.shape) for x, total in zip(other_terms, other_totals, strict=True)}
    side_effects = tuple((old, dependence.from_totals(new, summed)) for old, new in program.updates.items())
    require_numbers(new for _, new in side_effects)
    program.updates = {
        total: total + reshape(term, total.shape) for total, term in zip(totals.dense, terms, strict=True)
    }
    return Accumulation(totals, side_effects)


def _dependence(lowered: Lowered) -> Dependence:
    context = lowered.context
    all_axes = dynamic_axes_of(lowered.graph)
    rows = [context.rows(axes) for axes in all_axes]
    is_first, *_ = context.scalars(["first", *map(before_key, rows)])
    minibatch_counts = context.scalars(minibatch_count_keys(all_axes))
    own_counts = [p.length(n, FLOAT64) for n in rows]
    return Dependence(lowered, dict(zip(own_counts, minibatch_counts, strict=True)), is_first)


def _output_if_sparse(context: LoweringContext, parameter: Tensor, gradient: Tensor) -> SparseLayout | None:
    columns = touched(gradient)
    if columns is None:
        return None
    context.program.outputs += sparse_outputs(columns)
    width = p.row_width(columns.sums)
    declared_sparse = context.sparse_tables.get(parameter, False)
    return SparseLayout(factor(parameter.size) // width, width, gradient.dtype, declared_sparse)
