"""Packs sequences into lanes that are cut every so many steps, for truncated backpropagation."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from cntk_bridge.readers.batching import Lanes, PackedBatch, Rest, State
from cntk_bridge.readers.samples import Indices, join, runs_from
from cntk_bridge.readers.timeline import ANY, Position, Request, Timeline
from cntk_bridge.readers.window import SequenceWindow
from cntk_bridge.values.mblayout import MBLayout


def next_sequence(timeline: Timeline, at: Position, request: Request) -> tuple[Rest | None, Position]:
    """A worker's next sequence, if there is one, and the position after it."""
    runs, after = timeline.take(at, Request(1, ANY, request.workers, request.rank))
    if not runs:
        return None, after
    window, offset, _ = runs[0]
    lengths = [column.starts[offset + 1] - column.starts[offset] for column in window.columns]
    if min(lengths) != max(lengths):
        found = ", ".join(f"{n} in '{x.m_name}'" for x, n in zip(timeline.data.streams, lengths, strict=True))
        raise ValueError(f"truncationLength needs streams of equal lengths, but a sequence has {found}.")
    return Rest(at, request.workers, request.rank, window, offset, lengths[0], after.sweep > at.sweep), after


def cut_sequences(timeline: Timeline, at: Position, held: Lanes, request: Request, steps: int) -> PackedBatch:
    """The next `steps` steps of every lane. `held` is what each lane has taken but not yet dealt out."""
    total = min(request.sequences, max(request.samples // steps, 1))
    if total < request.workers:
        raise ValueError(f"{request.workers} workers cannot share the minibatch's {total} lane(s).")
    count = request.share(total)
    # If there are fewer lanes than before, what the others held is dealt out first.
    waiting = [rest._replace(begun=rest.done) for lane in held[count:] for rest in lane]
    lanes = [list(lane) for lane in (*held, *[()] * count)[:count]]
    pieces: list[tuple[SequenceWindow, int, int]] = []
    places, sweep_end = [], False
    for number, lane in enumerate(lanes):
        # As in CNTK, a lane takes sequences until it has more than it needs.
        available, step = sum(rest.length - rest.done for rest in lane), 0
        while available <= steps:
            taken, at = (waiting.pop(0), at) if waiting else next_sequence(timeline, at, request)
            if taken is None:
                break
            lane.append(taken)
            available += taken.length - taken.done
        while lane and step < steps:
            rest = lane.pop(0)
            end = step + rest.length - rest.done
            first = rest.window.columns[0].starts[rest.offset] + rest.done
            pieces.append((rest.window, first, min(end, steps) - step))
            places.append((rest.origin.sequences, number, step - rest.done + rest.begun, end))
            if end > steps:
                lane.insert(0, rest._replace(done=rest.done + steps - step))
            sweep_end |= rest.ends_sweep and end <= steps
            step = end
    if not pieces:
        return PackedBatch([], False, State(at))
    layout = MBLayout.from_arrays(count, steps, *np.array(places).T)
    rows = [(window, _rows([x[1:] for x in group])) for window, group in groupby(pieces, lambda x: x[0])]
    streams = range(len(timeline.data.streams))
    data = [join([window.columns[stream].samples.read(own) for window, own in rows]) for stream in streams]
    return PackedBatch(
        [(x, layout) for x in data], sweep_end, State(at, tuple(map(tuple, [*lanes, waiting])))
    )


def _rows(pieces: list[tuple[int, int]]) -> Indices:
    return runs_from(*np.array(pieces).T)
