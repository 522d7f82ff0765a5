"""What the parts of a minibatch add up to, and the update that is made from it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32, DType
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const, reshape
from cntk_bridge.compiler.sparse_gradients import Touched, touched
from cntk_bridge.ops.lowering_context import Derived, LoweringContext
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.training.distributed.collectives import MpiExchange
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

_ALIGNMENT = 64  # elements; each sum starts where vector loads are quickest
_PARTS_IN_FLOAT = 16  # about as many terms as a pairwise sum adds one after another
_SIZE = attrgetter("size")
# What a graph itself writes, such as the loss's sum and running statistics: each array and its new value.
Effects = tuple[tuple[Tensor, Tensor], ...]


def joined(arrays: Sequence[Array], dtype: DType | np.dtype, device: DeviceDescriptor) -> Array:
    """Flat arrays of a device, end to end."""
    if len(arrays) == 1:
        return arrays[0]
    result, start = device.backend.empty(sum(x.size for x in arrays), dtype), 0
    for array in filter(_SIZE, arrays):
        device.backend.assign(result[start : start + array.size], array)
        start += array.size
    return result


def listed(rows: Touched) -> list[Tensor]:
    """The outputs from which `Columns.add` takes a sparse gradient."""
    return [reshape(p.length(rows.index.shape[0], INT32), (1,)), rows.index, rows.sums]


def _same(array: Array) -> Array:
    return array


class Table(NamedTuple):
    """The form of a sparse gradient: `height` columns of the parameter, each of `width` elements."""

    height: int
    width: int
    dtype: DType
    declared: bool  # whether the input was declared sparse, so that learners skip untouched columns


class SparseTotal:
    """A sparse gradient so far: lists of touched columns and their sums."""

    def __init__(self, table: Table, device: DeviceDescriptor) -> None:
        self.table, self._device = table, device
        self._lists: list[tuple[Array, Array]] = []
        self._merges = 0
        self._merger: Plan | None = None
        self._index, self._sums = object(), object()  # their keys among the metadata

    @property
    def count(self) -> int:
        return sum(index.size for index, _ in self._lists)

    def clear(self) -> None:
        self._lists, self._merges = [], 0

    def add(self, count: Array, index: Array, sums: Array) -> None:
        """Lists are merged so that memory hardly grows, and in pairs of equal weight so that errors do not.

        As in a binary counter, there is a merged list for each 1 in the number of merges, before the others.
        """
        self._append(count, index, sums)
        recent = self._lists[self._merges.bit_count() :]
        if sum(index.size for index, _ in recent) > 2 * self.table.height:
            self._merges += 1
            self.merge(self._merges.bit_count() - 1)

    def _append(self, count: Array, index: Array, sums: Array) -> None:
        used = int(self._device.backend.to_host(count)[0])
        self._lists.append((index[:used], sums[: used * self.table.width]))

    def merge(self, first: int = 0) -> None:
        """Sum the columns of the lists from that one on."""
        if len(self._lists) > first + 1:
            if self._merger is None or self._merger.stale:
                context = LoweringContext(True)
                rows = touched(self.gradient(context))
                assert rows
                context.program.outputs += listed(rows)
                self._merger = Plan(context, (), self._device, "the merging of sparse gradients")
            results = self._merger.run(*self._merger.derive(self.metadata(first)))
            del self._lists[first:]
            self._append(*results)

    def share(self, exchange: MpiExchange, counts: Sequence[int]) -> None:
        """Take in the lists of the other workers, which have that many columns."""
        index, sums = self._joined()
        widths = [count * self.table.width for count in counts]
        self._lists = [(exchange.join(index, counts), exchange.join(sums, widths))]

    def _joined(self, first: int = 0) -> tuple[Array, Array]:
        index, sums = ([pair[i] for pair in self._lists[first:]] for i in (0, 1))
        return joined(index, INT32, self._device), joined(sums, self.table.dtype, self._device)

    def metadata(self, first: int = 0) -> dict[Hashable, Array]:
        """What a plan that uses `gradient` is fed."""
        nothing = np.full(1, -1, np.int32), np.zeros(self.table.width, self.table.dtype)
        index, sums = self._joined(first) if self.count else nothing  # a plan drops this row, but needs one
        return {self._index: index, self._sums: sums}

    def gradient(self, context: LoweringContext) -> Tensor:
        height, width, dtype, _ = self.table
        count = context.length(Derived(_SIZE, self._index))
        index = context.derived(Derived(_same, self._index), (count,))
        sums = context.derived(Derived(_same, self._sums), (count, width), dtype)
        return p.scatter_add(const(0, (height, width), dtype), (index, sums))


class WideSums:
    """Holds in double what Float sums have gathered, so that their error does not grow with the parts."""

    def __init__(self, block: Storage, device: DeviceDescriptor) -> None:
        shape = NDShape([block.array.size])
        self._views = NDArrayView.over(block, shape), NDArrayView(DataType.Double, shape, device)
        self._device = device
        self._plans: dict[bool, Plan] = {}

    def clear(self) -> None:
        self._views[1].SetValue(0)

    def move(self, back: bool = False) -> None:
        """Empty the Float sums into these, or give them the total."""
        if (plan := self._plans.get(back)) is None or plan.stale:
            context = LoweringContext(True)
            narrow, wide = map(context.stored, self._views)
            total, zeros = wide + cast(narrow, wide.dtype), const(0, narrow.shape, narrow.dtype)
            context.program.updates.update(
                {narrow: cast(total, narrow.dtype)} if back else {wide: total, narrow: zeros}
            )
            plan = self._plans[back] = Plan(context, (), self._device, "a sum over micro-batches")
        plan.run([], [])


class TotalsLayout(NamedTuple):
    """Parts add to the same totals if this is equal."""

    tables: tuple[Table | None, ...]  # for each parameter; None for a dense gradient
    sums: tuple[tuple[int, DType], ...]  # the size and type of each dense gradient, then of the other sums


class Totals:
    """Dense sums lie side by side, in one array for each type, so that workers add them up in one call."""

    def __init__(self, form: TotalsLayout, learners: Sequence[Learner], device: DeviceDescriptor) -> None:
        self.form, self._learners, self._device = form, learners, device
        self.columns = [SparseTotal(table, device) for table in form.tables if table]
        ends: dict[DType, int] = {}
        starts = []
        for size, dtype in form.sums:
            starts.append(ends.get(dtype, 0))
            ends[dtype] = starts[-1] + -(-size // _ALIGNMENT) * _ALIGNMENT
        self._blocks = {dtype: Storage(device.backend.empty(n, dtype), device) for dtype, n in ends.items()}
        self.sums = [
            p.array(NDArrayView.over(self._blocks[dtype], NDShape([size]), offset=start), (1, size), dtype)
            for (size, dtype), start in zip(form.sums, starts, strict=True)
        ]
        self._plans: dict[Effects, Plan] = {}
        self._wide: WideSums | None = None  # made on need, as it takes twice the memory
        self._parts = 0

    def count_part(self, last: bool) -> None:
        """Call after each part has added its terms."""
        self._parts += 1
        if FLOAT32 not in self._blocks:
            return
        if not last and self._parts % _PARTS_IN_FLOAT == 0:
            self._wide = self._wide or WideSums(self._blocks[FLOAT32], self._device)
            self._wide.move()
        elif last and self._wide and self._parts > _PARTS_IN_FLOAT:
            self._wide.move(back=True)

    def clear(self) -> None:
        if self._wide and self._parts >= _PARTS_IN_FLOAT:
            self._wide.clear()
        self._parts = 0
        for block in self._blocks.values():
            self._device.backend.assign(block.array, 0)
        for columns in self.columns:
            columns.clear()

    def share(self, exchange: MpiExchange, counts: Sequence[Sequence[int]]) -> None:
        """Add the other workers' totals. `counts` has each one's number of columns in each table."""
        for block in self._blocks.values():
            exchange.add_up(block.array)
        for columns, own in zip(self.columns, zip(*counts, strict=True), strict=True):
            columns.share(exchange, own)

    def update(self, effects: Effects, keys: Sequence[Hashable], scalars: Sequence[float]) -> None:
        """`scalars` are those that the effects know by `keys`, then the learners'."""
        if (plan := self._plans.get(effects)) is None or plan.stale:
            plan = self._plans[effects] = Plan(
                self._lower(effects, keys), (), self._device, "the update from accumulated gradients"
            )
        metadata = {key: array for columns in self.columns for key, array in columns.metadata().items()}
        counts, arrays = plan.derive(metadata)
        plan.run([*counts, *scalars], arrays)
        for columns in self.columns:
            columns.clear()

    def _lower(self, effects: Effects, keys: Sequence[Hashable]) -> LoweringContext:
        context = LoweringContext(True)
        context.scalars(keys)
        context.program.updates.update(effects)
        tables, sums, columns = iter(self.form.tables), iter(self.sums), iter(self.columns)
        for learner in self._learners:
            gradients = []
            for parameter in learner.Parameters():
                value, table = context.stored(parameter.Value()), next(tables)
                if table:
                    context.looked_up(value, table.declared)
                gradients.append(
                    reshape(next(columns).gradient(context) if table else next(sums), value.shape)
                )
            learner.lower(context, gradients)
        return context
