"""What one part of a divided minibatch computes: its terms of the sums that the update is made from."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import factor
from cntk_bridge.compiler.gradients import gradients
from cntk_bridge.compiler.sparse import touched
from cntk_bridge.compiler.tensor import Tensor, reshape
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.context import Axes, Context, before_key
from cntk_bridge.runtime.coupling import Dependence
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.training.learner import Learner
from cntk_bridge.training.totals import Effects, Form, Table, Totals, listed


def whole_keys(axes: Sequence[Axes]) -> list[Hashable]:
    """The scalars that count the whole minibatch's samples on each set of axes."""
    return [("whole", x) for x in axes]


class Terms:
    """Adds the gradients to a lowered part. The graph's own writes wait for the end of the minibatch.

    The part's scalars are whether it is the minibatch's first, then for each set of axes the number of
    samples before it, then for each the number in the whole minibatch.
    """

    def __init__(
        self, graph: Flat, lowered: Lowered, loss: Var, axes: Sequence[Axes], learners: Sequence[Learner]
    ) -> None:
        self._context = context = lowered.context
        rows = [*map(context.rows, axes)]
        lead, *_ = context.scalars(["lead", *map(before_key, rows)])
        whole = dict(
            zip((p.length(n, "float64") for n in rows), context.scalars(whole_keys(axes)), strict=True)
        )
        self._dependence = Dependence(graph, lowered, whole, lead)
        self._others = self._dependence.summands(context.program.updates.values())
        targets = [context.stored(x.Value()) for learner in learners for x in learner.Parameters()]
        objective = self._dependence.objective(lowered.tensor(loss), set(targets))
        found = [
            _sorted(context, *x)
            for x in zip(targets, gradients(objective, targets, context.program), strict=True)
        ]
        self._dense = [x.tensors[0] for x in found if not x.table]
        context.program.outputs += [tensor for x in found if x.table for tensor in x.tensors]
        self.form = Form.of([x.table for x in found], [*self._dense, *self._others.values()])

    def add_to(self, totals: Totals) -> Effects:
        """Gives the writes that were put off, in terms of the totals."""
        program, sums = self._context.program, totals.sums[len(self._dense) :]
        known = {x: reshape(total, x.shape) for x, total in zip(self._others, sums, strict=True)}
        effects = [(old, self._dependence.from_totals(new, known)) for old, new in program.updates.items()]
        terms = zip(totals.sums, [*self._dense, *self._others.values()], strict=True)
        program.updates = {total: total + reshape(term, total.shape) for total, term in terms}
        return tuple(effects)


class _Gradient(NamedTuple):
    table: Table | None
    tensors: list[Tensor]


def _sorted(context: Context, target: Tensor, gradient: Tensor) -> _Gradient:
    """A gradient as it leaves the part: whole, or as its touched columns."""
    if (rows := touched(gradient)) is None:
        return _Gradient(None, [gradient])
    width = p.row_width(rows.sums)
    declared = context.sparse_tables.get(target, False)
    return _Gradient(Table(factor(target.size) // width, width, gradient.dtype, declared), listed(rows))
