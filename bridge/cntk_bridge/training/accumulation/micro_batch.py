"""What one part of a divided minibatch computes: its terms of the sums that the update is made from."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple, cast

from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.sparse_gradients import touched
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.lowering_context import Axes, LoweringContext, before_key
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.training.accumulation.dependence import Dependence
from cntk_bridge.training.accumulation.totals import Effects, Table, Totals, TotalsLayout, listed
from cntk_bridge.training.evaluator import Criterion
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.device import DeviceDescriptor

Variant = tuple[tuple[Learner, ...], DeviceDescriptor]


class Outcome(NamedTuple):
    """Where a part's plan adds its terms, and what the update must write besides the learners'."""

    totals: Totals
    effects: Effects


def axes_of(graph: Flat) -> list[Axes]:
    """Each set of dynamic axes in the graph's order, which all workers have, as their names need not be."""
    return [*dict.fromkeys(var.signature.axes for var in graph.variables if var.signature.axes)]


def whole_keys(axes: Sequence[Axes]) -> list[Hashable]:
    """The scalars that count the whole minibatch's samples on each set of axes."""
    return [("whole", x) for x in axes]


def add_terms(
    criteria: Sequence[Criterion], known: dict[Hashable, Totals], lowered: Lowered, variant: Hashable
) -> Outcome:
    """Make a lowered part add to the totals, which all parts share, and write nothing else.

    Its scalars are whether it is the minibatch's first, then for each set of axes the number of samples
    before it, then for each the number in the whole minibatch. Its outputs are the sparse gradients.
    """
    context, program, (learners, device) = lowered.context, lowered.context.program, cast(Variant, variant)
    for criterion in criteria:
        criterion.record(lowered)
    dependence = _dependence(lowered)
    targets = [context.stored(x.Value()) for learner in learners for x in learner.Parameters()]
    objective = dependence.objective(lowered.tensor(criteria[0].var), set(targets))
    found = gradients(objective, targets, program)
    tables = [_output_if_sparse(context, *pair) for pair in zip(targets, found, strict=True)]
    dense = [gradient for gradient, table in zip(found, tables, strict=True) if not table]
    others = dependence.summands(program.updates.values())
    terms = [*dense, *others.values()]
    form = TotalsLayout(tuple(tables), tuple((factor(x.size), x.dtype) for x in terms))
    if (variant, form) not in known:
        known[variant, form] = Totals(form, learners, device)
    totals = known[variant, form]
    summed = {x: reshape(total, x.shape) for x, total in zip(others, totals.sums[len(dense) :], strict=True)}
    effects = tuple((old, dependence.from_totals(new, summed)) for old, new in program.updates.items())
    program.updates = {x: x + reshape(term, x.shape) for x, term in zip(totals.sums, terms, strict=True)}
    return Outcome(totals, effects)


def _dependence(lowered: Lowered) -> Dependence:
    context, axes = lowered.context, axes_of(lowered.graph)
    rows = [*map(context.rows, axes)]
    lead, *_ = context.scalars(["lead", *map(before_key, rows)])
    counts = (p.length(n, FLOAT64) for n in rows)
    return Dependence(lowered, dict(zip(counts, context.scalars(whole_keys(axes)), strict=True)), lead)


def _output_if_sparse(context: LoweringContext, target: Tensor, gradient: Tensor) -> Table | None:
    if (rows := touched(gradient)) is None:
        return None
    context.program.outputs += listed(rows)
    width = p.row_width(rows.sums)
    return Table(
        factor(target.size) // width, width, gradient.dtype, context.sparse_tables.get(target, False)
    )
