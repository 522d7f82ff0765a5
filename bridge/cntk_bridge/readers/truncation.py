"""Truncated backpropagation through time: packs sequences into lanes, and cuts those at a fixed length."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from cntk_bridge.readers.batching import Lanes, PendingSequence, RawMinibatch, SourceState
from cntk_bridge.readers.samples import join, runs_from
from cntk_bridge.readers.timeline import UNLIMITED, Position, Request, Timeline
from cntk_bridge.readers.window import SequenceWindow
from cntk_bridge.values.mblayout import MBLayout


def next_sequence(
    timeline: Timeline, at: Position, request: Request
) -> tuple[PendingSequence | None, Position]:
    """A worker's next sequence, if there is one, and the position after it."""
    runs, after = timeline.take(at, Request(1, UNLIMITED, request.workers, request.rank))
    if not runs:
        return None, after
    window, offset, _ = runs[0]
    lengths = [column.starts[offset + 1] - column.starts[offset] for column in window.columns]
    if min(lengths) != max(lengths):
        found = ", ".join(f"{n} in '{x.m_name}'" for x, n in zip(timeline.data.streams, lengths, strict=True))
        raise ValueError(f"truncationLength needs streams of equal lengths, but a sequence has {found}.")
    return PendingSequence(
        at, request.workers, request.rank, window, offset, lengths[0], after.sweep > at.sweep
    ), after


def truncated_sequences(
    timeline: Timeline, at: Position, held: Lanes, request: Request, steps: int
) -> RawMinibatch:
    """The next `steps` steps of every lane. `held` has the sequences that each lane has not finished."""
    total = min(request.sequences, max(request.samples // steps, 1))
    if total < request.workers:
        raise ValueError(f"{request.workers} workers cannot share the minibatch's {total} lane(s).")
    count = request.share(total)
    # If there are fewer lanes than before, the dropped lanes' sequences come first, and start afresh.
    waiting = [pending._replace(begun=pending.done) for lane in held[count:] for pending in lane]
    lanes = [list(held[number]) if number < len(held) else [] for number in range(count)]
    pieces: list[tuple[SequenceWindow, int, int]] = []  # each one's window, first sample and length
    placements = []  # each piece's sequence id, lane, and the steps at which its sequence begins and ends
    sweep_end = False
    for number, lane in enumerate(lanes):
        # As in CNTK, a lane takes sequences until it has more than it needs.
        available = sum(pending.length - pending.done for pending in lane)
        step = 0
        while available <= steps:
            taken: PendingSequence | None
            if waiting:
                taken = waiting.pop(0)
            else:
                taken, at = next_sequence(timeline, at, request)
            if taken is None:
                break
            lane.append(taken)
            available += taken.length - taken.done
        while lane and step < steps:
            pending = lane.pop(0)
            end = step + pending.length - pending.done
            first = pending.window.columns[0].starts[pending.offset] + pending.done
            pieces.append((pending.window, first, min(end, steps) - step))
            placements.append((pending.origin.sequences, number, step - pending.done + pending.begun, end))
            if end > steps:
                lane.insert(0, pending._replace(done=pending.done + steps - step))
            sweep_end |= pending.ends_sweep and end <= steps
            step = end
    if not pieces:
        return RawMinibatch([], False, SourceState(at))
    layout = MBLayout.from_arrays(count, steps, *np.array(placements).T)
    rows = []
    for window, group in groupby(pieces, lambda piece: piece[0]):
        firsts, lengths = np.array([piece[1:] for piece in group]).T
        rows.append((window, runs_from(firsts, lengths)))
    streams = range(len(timeline.data.streams))
    data = [join([window.columns[stream].samples.read(own) for window, own in rows]) for stream in streams]
    still_held = tuple(tuple(lane) for lane in (*lanes, waiting))
    return RawMinibatch([(samples, layout) for samples in data], sweep_end, SourceState(at, still_held))
