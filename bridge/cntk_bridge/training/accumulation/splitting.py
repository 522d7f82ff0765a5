"""Cuts a minibatch into runs of whole sequences, or of samples, without copying its data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from cntk_bridge.backends.base import Array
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
    axes: int  # how many dynamic ones; with none, every part gets all the data
    layout: Layout
    data: Array | SparseData

    def cut(self, begin: int, end: int, by_sample: bool) -> PackedArgument:
        if not self.axes:
            return self
        layout, first, data = self.layout, begin, self.data
        if by_sample:
            part = Layout.uniform(1, end - begin) if self.axes == 2 else Layout.uniform(end - begin, 1)
        elif layout.regular:
            part, first = Layout.uniform(end - begin, layout.steps), begin * layout.steps
        else:
            run, first = slice(begin, end), int(layout.starts[begin])
            # Lanes keep their numbers, by which a continuing sequence finds its state.
            continued = None if layout.continued is None else layout.continued[run]
            lanes = None if continued is None else layout.lanes[run]
            part = Layout(layout.lengths[run], continued, lanes, layout.longest)
        if isinstance(data, SparseData):
            width = data.columns // layout.samples
            return self._replace(layout=part, data=data.part(first * width, part.samples * width))
        width = self.shape.TotalSize
        return self._replace(layout=part, data=data[first * width : (first + part.samples) * width])


MicroBatch = list[PackedArgument]


def streams_of(arguments: Sequence[Var], values: Mapping[Var, Value]) -> MicroBatch:
    streams = []
    for var in arguments:
        axes = len(var.signature.axes)
        shape, layout, data = values[var].packed(var.signature.shape, axes, var)
        streams.append(
            PackedArgument(shape, axes, layout, data.flat if isinstance(data, NDArrayView) else data)
        )
    return streams


def values_of(arguments: Sequence[Var], part: MicroBatch, device: DeviceDescriptor) -> dict[Var, Value]:
    pairs = zip(arguments, part, strict=True)
    return {var: Value.from_packed(x.data, x.shape, x.layout, x.axes, device) for var, x in pairs}


def divide(whole: MicroBatch, count: int, by_sample: bool) -> list[MicroBatch]:
    """Parts in order, about equal in samples. There are fewer than `count` only if none could be cut."""
    if count == 1:
        return [whole]
    longest = max((x.layout for x in whole if x.axes), key=lambda layout: layout.samples)
    if by_sample or not longest.ragged:
        units = longest.samples if by_sample else longest.sequences
        count = min(count, units)
        bounds = [-(-units * i // count) for i in range(count + 1)]
    else:
        bounds = even_runs(longest, min(count, longest.sequences)).tolist()
    return [[x.cut(begin, end, by_sample) for x in whole] for begin, end in pairwise(bounds)]


def portable(part: MicroBatch) -> MicroBatch:
    """A part as another process can take it: on the host, and with no sequence continuing."""

    def on_host(data: Array) -> Array:
        return data.get() if hasattr(data, "__cuda_array_interface__") else data

    return [
        x._replace(layout=Layout(x.layout.lengths, longest=x.layout.longest), data=on_host(x.data))
        for x in part
    ]
