"""Accumulates a lookup table's gradient as lists of touched columns, without making it dense."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32, DType
from cntk_bridge.compiler.ir.tensor import Tensor, const, reshape
from cntk_bridge.compiler.sparse_gradients import Touched, touched
from cntk_bridge.ops.lowering_context import Derived, LoweringContext
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.training.distributed.collectives import MpiCollectives
from cntk_bridge.values.device import DeviceDescriptor

OUTPUTS_PER_GRADIENT = 3  # of `sparse_outputs`
_SIZE = attrgetter("size")


def sparse_outputs(gradient: Touched) -> list[Tensor]:
    """A plan's outputs for `SparseTotal.add`: the number of touched columns, their indices and their sums."""
    count = reshape(p.length(gradient.index.shape[0], INT32), (1,))
    return [count, gradient.index, gradient.sums]


def concatenate(arrays: Sequence[Array], dtype: DType | np.dtype, device: DeviceDescriptor) -> Array:
    """Concatenate flat arrays of a device."""
    if len(arrays) == 1:
        return arrays[0]
    result = device.backend.empty(sum(x.size for x in arrays), dtype)
    start = 0
    for array in arrays:
        if array.size:
            device.backend.assign(result[start : start + array.size], array)
            start += array.size
    return result


def _identity(array: Array) -> Array:
    return array


class SparseLayout(NamedTuple):
    """The shape of a sparse gradient: `height` columns of the parameter, each of `width` elements."""

    height: int
    width: int
    dtype: DType
    declared_sparse: bool  # whether the input was; some learners then skip untouched columns


class SparseTotal:
    """A sparse gradient so far, as lists of (column indices, their gradients)."""

    def __init__(self, layout: SparseLayout, device: DeviceDescriptor) -> None:
        self.layout = layout
        self._device = device
        self._lists: list[tuple[Array, Array]] = []
        self._merges = 0
        self._merge_plan: Plan | None = None
        # The lists are fed to plans as batch metadata, under these keys.
        self._index_key = object()
        self._sums_key = object()

    @property
    def column_count(self) -> int:
        return sum(index.size for index, _ in self._lists)

    def clear(self) -> None:
        self._lists = []
        self._merges = 0

    def add(self, count: Array, index: Array, sums: Array) -> None:
        """Add a micro-batch's `sparse_outputs`.

        Lists are merged now and then, so that memory hardly grows. To keep the rounding error that of a
        pairwise sum, they merge as the digits of a binary counter carry: there is one merged list for each
        1 bit in the number of merges, followed by the unmerged ones.
        """
        self._append(count, index, sums)
        recent = self._lists[self._merges.bit_count() :]
        if sum(index.size for index, _ in recent) > 2 * self.layout.height:
            self._merges += 1
            self.merge(self._merges.bit_count() - 1)

    def _append(self, count: Array, index: Array, sums: Array) -> None:
        used = int(self._device.backend.to_host(count)[0])
        self._lists.append((index[:used], sums[: used * self.layout.width]))

    def merge(self, first: int = 0) -> None:
        """Replace the lists from `first` on by one list, in which each column appears once."""
        if len(self._lists) > first + 1:
            if self._merge_plan is None or self._merge_plan.stale:
                context = LoweringContext(True)
                rows = touched(self.gradient(context))
                assert rows
                context.program.outputs += sparse_outputs(rows)
                self._merge_plan = Plan(context, (), self._device, "the merging of sparse gradients")
            results = self._merge_plan.run(*self._merge_plan.derive(self.metadata(first)))
            del self._lists[first:]
            self._append(*results)

    def all_gather(self, collectives: MpiCollectives, column_counts: Sequence[int]) -> None:
        """Take in the other workers' lists. `column_counts` has each worker's number of columns."""
        index, sums = self._concatenated()
        sizes = [count * self.layout.width for count in column_counts]
        self._lists = [(collectives.all_gather(index, column_counts), collectives.all_gather(sums, sizes))]

    def _concatenated(self, first: int = 0) -> tuple[Array, Array]:
        lists = self._lists[first:]
        index = concatenate([index for index, _ in lists], INT32, self._device)
        sums = concatenate([sums for _, sums in lists], self.layout.dtype, self._device)
        return index, sums

    def metadata(self, first: int = 0) -> dict[Hashable, Array]:
        """The batch metadata for a plan that uses `gradient`."""
        if self.column_count:
            index, sums = self._concatenated(first)
        else:  # a plan needs at least one column, and ignores the index -1
            index = np.full(1, -1, np.int32)
            sums = np.zeros(self.layout.width, self.layout.dtype)
        return {self._index_key: index, self._sums_key: sums}

    def gradient(self, context: LoweringContext) -> Tensor:
        """The total as a scatter-add, which learners recognise as a sparse gradient."""
        height, width, dtype, _ = self.layout
        count = context.length(Derived(_SIZE, self._index_key))
        index = context.derived(Derived(_identity, self._index_key), (count,))
        sums = context.derived(Derived(_identity, self._sums_key), (count, width), dtype)
        return p.scatter_add(const(0, (height, width), dtype), (index, sums))
