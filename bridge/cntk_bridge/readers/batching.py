"""Packs whole sequences into minibatches."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cntk_bridge.readers.samples import Data, join
from cntk_bridge.readers.timeline import Position, Request, Run, Timeline
from cntk_bridge.readers.window import Window
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.mblayout import MBLayout


class Rest(NamedTuple):
    """A sequence that is being dealt out in pieces."""

    origin: Position  # from where a worker of this rank finds it next
    workers: int
    rank: int
    window: Window
    offset: int
    length: int
    ends_sweep: bool
    done: int = 0  # the steps dealt out
    begun: int = 0  # the step that the model takes for its first


Lanes = tuple[tuple[Rest, ...], ...]


class Batch(NamedTuple):
    """A minibatch before it is made into Values, with the source's state after it."""

    streams: list[tuple[Data, Layout | MBLayout]]  # none once the limit is reached
    sweep_end: bool
    position: Position
    lanes: Lanes = ()


def whole_sequences(timeline: Timeline, at: Position, request: Request) -> Batch:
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
    return Batch(streams, after.sweep > at.sweep, after)


def _across_windows(runs: list[Run], stream: int) -> tuple[Data, Layout]:
    parts, lengths = [], []
    for window, first, stop in runs:
        column = window.columns[stream]
        parts.append(column.samples.read(slice(column.starts[first], column.starts[stop])))
        lengths.append(
            np.ones(stop - first, np.int32) if column.lengths is None else column.lengths[first:stop]
        )
    return join(parts), Layout(np.concatenate(lengths))
