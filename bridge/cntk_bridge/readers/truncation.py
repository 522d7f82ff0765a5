"""Packs sequences into lanes that are cut every so many steps, for truncated backpropagation."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from cntk_bridge.readers.batching import Batch, Rest
from cntk_bridge.readers.samples import Indices, join
from cntk_bridge.readers.timeline import ANY, Position, Request, Timeline
from cntk_bridge.readers.window import Window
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


def cut_sequences(
    timeline: Timeline, at: Position, held: tuple[Rest | None, ...], request: Request, steps: int
) -> Batch:
    """The next `steps` steps of every lane. `held` is what each lane has left of its last sequence."""
    total = min(request.sequences, max(request.samples // steps, 1))
    if total < request.workers:
        raise ValueError(f"{request.workers} workers cannot share the minibatch's {total} lane(s).")
    lanes = request.share(total)
    # If there are fewer lanes than before, what the others held is dealt out first.
    waiting = [rest._replace(begun=rest.done) for rest in held[lanes:] if rest]
    rests = [*held[:lanes], *[None] * (lanes - len(held))]
    layout, sweep_end = MBLayout(lanes, steps), False
    pieces: list[tuple[Window, int, int]] = []
    for lane, rest in enumerate(rests):
        step = 0
        while step < steps:
            if rest is None:
                rest, at = (waiting.pop(0), at) if waiting else next_sequence(timeline, at, request)
            if rest is None:
                layout.AddGap(lane, step, steps)
                break
            left = rest.length - rest.done
            count = min(left, steps - step)
            layout.AddSequence(rest.origin.sequences, lane, step - (rest.done - rest.begun), step + left)
            pieces.append((rest.window, rest.window.columns[0].starts[rest.offset] + rest.done, count))
            sweep_end |= rest.ends_sweep and count == left
            step, rest = step + count, None if count == left else rest._replace(done=rest.done + count)
        rests[lane] = rest
    rows = [(window, _rows([x[1:] for x in group])) for window, group in groupby(pieces, lambda x: x[0])]
    streams = range(len(timeline.data.streams) if pieces else 0)
    data = [join([window.columns[stream].samples.read(own) for window, own in rows]) for stream in streams]
    return Batch([(x, layout) for x in data], sweep_end, at, (*rests, *waiting))


def _rows(pieces: list[tuple[int, int]]) -> Indices:
    return np.concatenate([np.arange(first, first + count) for first, count in pieces])
