"""The sums that micro-batches add to, and the update that is made from them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, DType
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const, reshape
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.training.accumulation.sparse_totals import SparseLayout, SparseTotal
from cntk_bridge.training.distributed.collectives import MpiCollectives
from cntk_bridge.training.learners.base import Learner, lower_updates
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

_ALIGNMENT = 64  # elements; each sum starts where vector loads are quickest
# Float sums move into double after this many micro-batches, which keeps the error near a pairwise sum's.
_FLUSH_PERIOD = 16
# What a graph itself writes, such as the loss's sum and running statistics: each array and its new value.
SideEffects = tuple[tuple[Tensor, Tensor], ...]


class _DoubleSums:
    """A copy in double of a block of Float sums, so that rounding does not grow with the micro-batches."""

    def __init__(self, block: Storage, device: DeviceDescriptor) -> None:
        shape = NDShape([block.array.size])
        self._floats = NDArrayView.over(block, shape)
        self._doubles = NDArrayView(DataType.Double, shape, device)
        self._device = device
        self._plans: dict[bool, Plan] = {}

    def clear(self) -> None:
        self._doubles.SetValue(0)

    def flush(self, last: bool) -> None:
        """Add the Float sums to these and zero them; or, the `last` time, leave the total in them."""
        plan = self._plans.get(last)
        if plan is None or plan.stale:
            context = LoweringContext(True)
            floats = context.stored(self._floats)
            doubles = context.stored(self._doubles)
            total = doubles + cast(floats, doubles.dtype)
            if last:
                context.program.updates[floats] = cast(total, floats.dtype)
            else:
                context.program.updates[doubles] = total
                context.program.updates[floats] = const(0, floats.shape, floats.dtype)
            plan = self._plans[last] = Plan(context, (), self._device, "a sum over micro-batches")
        plan.run([], [])


class TotalsLayout(NamedTuple):
    """Micro-batches whose layouts are equal add to the same totals."""

    sparse: tuple[SparseLayout | None, ...]  # for each parameter; None if its gradient is dense
    dense: tuple[tuple[int, DType], ...]  # the size and type of each dense gradient, then of the other sums


class Totals:
    """The accumulated gradients, criteria and batch statistics of one minibatch.

    The dense sums lie side by side, in one block for each data type, so that one all-reduce covers them.
    """

    def __init__(self, layout: TotalsLayout, learners: Sequence[Learner], device: DeviceDescriptor) -> None:
        self.layout = layout
        self._learners = learners
        self._device = device
        self.sparse = [SparseTotal(sparse, device) for sparse in layout.sparse if sparse]
        ends: dict[DType, int] = {}
        starts = []
        for size, dtype in layout.dense:
            start = ends.get(dtype, 0)
            starts.append(start)
            ends[dtype] = start + ceil_div(size, _ALIGNMENT) * _ALIGNMENT
        self._blocks = {dtype: Storage(device.backend.empty(n, dtype), device) for dtype, n in ends.items()}
        self.dense = [
            p.array(NDArrayView.over(self._blocks[dtype], NDShape([size]), offset=start), (1, size), dtype)
            for (size, dtype), start in zip(layout.dense, starts, strict=True)
        ]
        self._update_plans: dict[SideEffects, Plan] = {}
        self._doubles: _DoubleSums | None = None  # made only when needed, as it takes twice the memory
        self._micro_batches = 0

    def finish_micro_batch(self, last: bool) -> None:
        """Call after each micro-batch has added its terms."""
        self._micro_batches += 1
        if FLOAT32 not in self._blocks:
            return
        if not last and self._micro_batches % _FLUSH_PERIOD == 0:
            self._doubles = self._doubles or _DoubleSums(self._blocks[FLOAT32], self._device)
            self._doubles.flush(last=False)
        elif last and self._doubles and self._micro_batches > _FLUSH_PERIOD:
            self._doubles.flush(last=True)

    def clear(self) -> None:
        if self._doubles and self._micro_batches >= _FLUSH_PERIOD:
            self._doubles.clear()
        self._micro_batches = 0
        for block in self._blocks.values():
            self._device.backend.assign(block.array, 0)
        for sparse in self.sparse:
            sparse.clear()

    def all_reduce(self, collectives: MpiCollectives, column_counts: Sequence[Sequence[int]]) -> None:
        """Add the other workers' totals. `column_counts[rank][i]` is the size of a worker's `sparse[i]`."""
        for block in self._blocks.values():
            collectives.all_reduce(block.array)
        for sparse, counts in zip(self.sparse, zip(*column_counts, strict=True), strict=True):
            sparse.all_gather(collectives, counts)

    def update(self, side_effects: SideEffects, keys: Sequence[Hashable], scalars: Sequence[float]) -> None:
        """Run the learners and the side effects. `scalars` are those named by `keys`, then the learners'."""
        plan = self._update_plans.get(side_effects)
        if plan is None or plan.stale:
            context = self._lower_update(side_effects, keys)
            plan = Plan(context, (), self._device, "the update from accumulated gradients")
            self._update_plans[side_effects] = plan
        metadata = {key: array for sparse in self.sparse for key, array in sparse.metadata().items()}
        counts, arrays = plan.derive(metadata)
        plan.run([*counts, *scalars], arrays)
        for sparse in self.sparse:
            sparse.clear()

    def _lower_update(self, side_effects: SideEffects, keys: Sequence[Hashable]) -> LoweringContext:
        context = LoweringContext(True)
        context.scalars(keys)
        context.program.updates.update(side_effects)
        layouts = iter(self.layout.sparse)
        dense = iter(self.dense)
        sparse = iter(self.sparse)
        gradients = []
        for learner in self._learners:
            for parameter in learner.Parameters():
                value = context.stored(parameter.Value())
                if layout := next(layouts):
                    context.looked_up(value, layout.declared_sparse)
                    gradient = next(sparse).gradient(context)
                else:
                    gradient = next(dense)
                gradients.append(reshape(gradient, value.shape))
        lower_updates(context, self._learners, gradients)
        return context
