"""Splits a minibatch into shards or micro-batches, between sequences or samples, without copying it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.graph.nodes import Var
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.mblayout import even_runs
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView


class PackedArgument(NamedTuple):
    """One argument's packed samples."""

    shape: NDShape
    axes: int  # the number of dynamic axes; with none, every piece gets all the data
    layout: Layout
    data: Array | SparseData

    def cut(self, begin: int, end: int, by_sample: bool) -> PackedArgument:
        """The sequences, or with `by_sample` the samples, from `begin` up to `end`."""
        if not self.axes:
            return self
        whole = self.layout
        if by_sample:
            first_sample = begin
            layout = Layout.uniform(1, end - begin) if self.axes == 2 else Layout.uniform(end - begin, 1)
        elif whole.regular:
            first_sample = begin * whole.steps
            layout = Layout.uniform(end - begin, whole.steps)
        else:
            first_sample = int(whole.starts[begin])
            # Lanes keep their numbers, by which a continuing sequence finds its state.
            continued = None if whole.continued is None else whole.continued[begin:end]
            lanes = None if continued is None else whole.lanes[begin:end]
            layout = Layout(whole.lengths[begin:end], continued, lanes, whole.longest)
        if isinstance(self.data, SparseData):
            width = self.data.columns // whole.samples
            data = self.data.part(first_sample * width, layout.samples * width)
        else:
            width = self.shape.TotalSize
            data = self.data[first_sample * width : (first_sample + layout.samples) * width]
        return self._replace(layout=layout, data=data)


# A minibatch, a shard or a micro-batch: an item for each argument of the graph.
PackedBatch = list[PackedArgument]


def pack(arguments: Sequence[Var], values: Mapping[Var, Value]) -> PackedBatch:
    batch = []
    for var in arguments:
        axes = len(var.signature.axes)
        shape, layout, data = values[var].packed(var.signature.shape, axes, var)
        if isinstance(data, NDArrayView):
            data = data.flat
        batch.append(PackedArgument(shape, axes, layout, data))
    return batch


def to_values(arguments: Sequence[Var], batch: PackedBatch, device: DeviceDescriptor) -> dict[Var, Value]:
    pairs = zip(arguments, batch, strict=True)
    return {var: Value.from_packed(x.data, x.shape, x.layout, x.axes, device) for var, x in pairs}


def split(batch: PackedBatch, count: int, by_sample: bool) -> list[PackedBatch]:
    """Split into `count` consecutive pieces of about equal size, or fewer if there is too little to split."""
    if count == 1:
        return [batch]
    largest = max((x.layout for x in batch if x.axes), key=lambda layout: layout.samples)
    if by_sample or not largest.ragged:
        units = largest.samples if by_sample else largest.sequences
        count = min(count, units)
        bounds = [ceil_div(units * i, count) for i in range(count + 1)]
    else:
        bounds = even_runs(largest, min(count, largest.sequences)).tolist()
    return [[x.cut(begin, end, by_sample) for x in batch] for begin, end in pairwise(bounds)]


def sendable(batch: PackedBatch) -> PackedBatch:
    """The batch as another process can take it: on the host, and with no sequence continuing."""

    def on_host(data: Array) -> Array:
        return data.get() if hasattr(data, "__cuda_array_interface__") else data

    return [
        x._replace(layout=Layout(x.layout.lengths, longest=x.layout.longest), data=on_host(x.data))
        for x in batch
    ]
