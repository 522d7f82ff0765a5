"""Packs whole sequences into minibatches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cntk_bridge.readers.chance import Draws
from cntk_bridge.readers.samples import Data, join, stored
from cntk_bridge.readers.timeline import Position, Request, Run, Timeline
from cntk_bridge.readers.window import Column, SampleDecoder, SequenceWindow
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.mblayout import MBLayout


class Rest(NamedTuple):
    """A sequence that is being dealt out in pieces."""

    origin: Position  # from where a worker of this rank finds it next
    workers: int
    rank: int
    window: SequenceWindow
    offset: int
    length: int
    ends_sweep: bool
    done: int = 0  # the steps dealt out
    begun: int = 0  # the step that the model takes for its first


Lanes = tuple[tuple[Rest, ...], ...]


class State(NamedTuple):
    """All that the next minibatch depends on. None of it is ever changed in place."""

    position: Position = Position()
    lanes: Lanes = ()
    draws: Mapping[int, Draws] = {}  # by stream


class PackedBatch(NamedTuple):
    """A minibatch before it is made into Values, with the source's state after it."""

    streams: list[tuple[Data, Layout | MBLayout]]  # none once the limit is reached
    sweep_end: bool
    state: State


def whole_sequences(timeline: Timeline, at: Position, request: Request) -> PackedBatch:
    """The next minibatch of uncut sequences."""
    runs, after = timeline.take(at, request)
    streams: list[tuple[Data, Layout | MBLayout]] = []
    if len(runs) == 1:
        window, first, stop = runs[0]
        for column in window.columns:
            starts, lengths = column.starts, column.lengths
            layout = Layout.uniform(stop - first, 1) if lengths is None else Layout(lengths[first:stop])
            streams.append((column.samples.read(slice(starts[first], starts[stop])), layout))
    elif runs:
        streams = [_across_windows(runs, stream) for stream in range(len(timeline.data.streams))]
    return PackedBatch(streams, after.sweep > at.sweep, State(after))


def decoded(
    batch: PackedBatch, decoders: Mapping[int, SampleDecoder], before: Mapping[int, Draws]
) -> PackedBatch:
    """The minibatch with images in place of their numbers, less the sequences whose images are skipped."""
    streams, draws = list(batch.streams), dict(before)
    for stream, decoder in decoders.items():
        if streams:
            numbers = np.asarray(streams[stream][0]).tolist()
            images, kept, draws[stream] = decoder.decode(numbers, before.get(stream, {}))
            if len(kept) < len(numbers):
                streams = [_only(kept, *x) for x in streams if kept]
            if kept:
                streams[stream] = images, streams[stream][1]
    return PackedBatch(streams, batch.sweep_end, batch.state._replace(draws=draws))


def _only(kept: list[int], data: Data, layout: Layout | MBLayout) -> tuple[Data, Layout]:
    if not isinstance(layout, Layout):
        raise ValueError("An image cannot be skipped in a source with a truncationLength.")
    data, lengths = Column(stored(data), layout.lengths).take(np.array(kept))
    return data, Layout(lengths)


def _across_windows(runs: list[Run], stream: int) -> tuple[Data, Layout]:
    parts, lengths = [], []
    for window, first, stop in runs:
        column = window.columns[stream]
        parts.append(column.samples.read(slice(column.starts[first], column.starts[stop])))
        lengths.append(
            np.ones(stop - first, np.int32) if column.lengths is None else column.lengths[first:stop]
        )
    return join(parts), Layout(np.concatenate(lengths))
