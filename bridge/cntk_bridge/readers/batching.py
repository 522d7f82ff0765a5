"""Packs whole sequences into minibatches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cntk_bridge.readers.random_stream import RandomStreams
from cntk_bridge.readers.samples import Data, join, stored
from cntk_bridge.readers.timeline import Position, Request, Run, Timeline
from cntk_bridge.readers.window import Column, SampleDecoder, SequenceWindow
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.mblayout import MBLayout


class PendingSequence(NamedTuple):
    """A sequence that truncation spreads over several minibatches."""

    origin: Position  # the position from which a worker of this rank takes this sequence next
    workers: int
    rank: int
    window: SequenceWindow
    offset: int
    length: int
    ends_sweep: bool
    done: int = 0  # the steps that earlier minibatches have had
    begun: int = 0  # the step at which the model last saw the sequence start, with no recurrent state


# For each lane of a truncating source, the sequences that it has taken and not finished.
Lanes = tuple[tuple[PendingSequence, ...], ...]


class SourceState(NamedTuple):
    """All that the next minibatch depends on. None of it is ever changed in place."""

    position: Position = Position()
    lanes: Lanes = ()
    draws: Mapping[int, RandomStreams] = {}  # of the image transforms, by stream


class RawMinibatch(NamedTuple):
    """A minibatch before it is made into Values, with the source's state after it."""

    streams: list[tuple[Data, Layout | MBLayout]]  # none once the limit is reached
    sweep_end: bool
    state: SourceState


def whole_sequences(timeline: Timeline, at: Position, request: Request) -> RawMinibatch:
    """The next minibatch of uncut sequences."""
    runs, after = timeline.take(at, request)
    streams: list[tuple[Data, Layout | MBLayout]] = []
    if len(runs) == 1:
        window, first, stop = runs[0]
        for column in window.columns:
            starts = column.starts
            lengths = column.lengths
            layout = Layout.uniform(stop - first, 1) if lengths is None else Layout(lengths[first:stop])
            streams.append((column.samples.read(slice(starts[first], starts[stop])), layout))
    elif runs:
        streams = [_across_windows(runs, stream) for stream in range(len(timeline.data.streams))]
    return RawMinibatch(streams, after.sweep > at.sweep, SourceState(after))


def decoded(
    batch: RawMinibatch, decoders: Mapping[int, SampleDecoder], before: Mapping[int, RandomStreams]
) -> RawMinibatch:
    """Replace image numbers by the images, and drop the sequences whose images cannot be read."""
    streams = list(batch.streams)
    draws = dict(before)
    for stream, decoder in decoders.items():
        if not streams:
            break
        numbers = np.asarray(streams[stream][0]).tolist()
        images, kept, draws[stream] = decoder.decode(numbers, before.get(stream, {}))
        if not kept:
            streams = []
            break
        if len(kept) < len(numbers):
            streams = [_only(kept, data, layout) for data, layout in streams]
        streams[stream] = images, streams[stream][1]
    return RawMinibatch(streams, batch.sweep_end, batch.state._replace(draws=draws))


def _only(kept: list[int], data: Data, layout: Layout | MBLayout) -> tuple[Data, Layout]:
    if not isinstance(layout, Layout):
        raise ValueError("An image cannot be skipped in a source with a truncationLength.")
    data, lengths = Column(stored(data), layout.lengths).take(np.array(kept))
    return data, Layout(lengths)


def _across_windows(runs: list[Run], stream: int) -> tuple[Data, Layout]:
    parts = []
    lengths = []
    for window, first, stop in runs:
        column = window.columns[stream]
        parts.append(column.samples.read(slice(column.starts[first], column.starts[stop])))
        lengths.append(
            np.ones(stop - first, np.int32) if column.lengths is None else column.lengths[first:stop]
        )
    return join(parts), Layout(np.concatenate(lengths))
