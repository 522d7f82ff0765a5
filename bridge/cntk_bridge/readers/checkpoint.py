"""A source's position as a dictionary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cntk_bridge.readers.batching import PendingSequence, SourceState
from cntk_bridge.readers.datasets import FileData
from cntk_bridge.readers.migration import Version1Order
from cntk_bridge.readers.random_stream import RandomStream
from cntk_bridge.readers.timeline import UNLIMITED, Position, Request, Timeline
from cntk_bridge.readers.truncation import next_sequence
from cntk_bridge.readers.window import DataSet
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, copied, entry

_SAMPLES = "minibatchSourcePosition"  # CNTK's only entry
# Set by whoever also restores the recurrent state. Without that, the rest of a cut sequence starts afresh.
STATE_KEPT = "recurrentStateKept"


def save(data: DataSet, state: SourceState) -> CNTKDictionary:
    """CNTK's count of samples, and further entries that find the position without reading up to it."""
    position, lanes, draws = state
    saved_lanes = [[_sizes(*x.origin, x.workers, x.rank, x.done, x.begun) for x in lane] for lane in lanes]
    saved_draws = [
        _sizes(stream, transform, slot, rng.seed, rng.used)
        for stream, rngs in draws.items()
        for (transform, slot), rng in sorted(rngs.items())
        if rng.used
    ]
    return CNTKDictionary(
        {_SAMPLES: SizeT(position.samples)},
        version=SizeT(1 if isinstance(data, Version1Order) else 2),
        place=_sizes(*position),
        lanes=saved_lanes,
        draws=saved_draws,
    )


def _sizes(*numbers: int) -> list[SizeT]:
    return [SizeT(number) for number in numbers]


def restore(data: DataSet, timeline: Timeline, state: Mapping[str, Any]) -> tuple[Timeline, SourceState]:
    """The reverse of `save`, with the timeline that the state belongs to. It also takes what CNTK saved."""
    if not isinstance(state, dict):
        raise TypeError(f"Expected the dictionary that GetCheckpointState returns, not {state!r}.")
    if _SAMPLES not in state:
        raise ValueError(f"This is not the state of a MinibatchSource: it has no '{_SAMPLES}'.")
    samples = int(entry(state, _SAMPLES, int))
    saved = copied(state)
    if isinstance(data, FileData) and "place" in saved and saved.get("version", 1) == 1:
        data = timeline.data if isinstance(timeline.data, Version1Order) else Version1Order(data)
    if data is not timeline.data:
        timeline = Timeline(data, timeline.max_sweeps, timeline.max_samples)
    if "place" not in saved or saved["place"][3] != samples:
        return timeline, SourceState(timeline.locate(samples))
    kept = bool(saved.get(STATE_KEPT))
    lanes = tuple(
        tuple(_pending_sequence(timeline, list(map(int, x)), kept) for x in lane) for lane in saved["lanes"]
    )
    draws: dict[int, dict[tuple[int, int], RandomStream]] = {}
    for stream, transform, slot, seed, used in (map(int, x) for x in saved.get("draws", ())):
        draws.setdefault(stream, {})[transform, slot] = RandomStream(seed, used)
    return timeline, SourceState(_position(timeline, list(map(int, saved["place"]))), lanes, draws)


def _position(timeline: Timeline, numbers: list[int]) -> Position:
    at = Position(*numbers)
    if at.window >= timeline.data.windows or (at.offset and at.offset >= timeline.window(*at[:2]).count):
        raise _other_data()
    return at


def _pending_sequence(timeline: Timeline, numbers: list[int], state_kept: bool) -> PendingSequence:
    *origin, workers, rank, done, begun = numbers
    pending, _ = next_sequence(
        timeline, _position(timeline, origin), Request(UNLIMITED, UNLIMITED, workers, rank)
    )
    if pending is None or done >= pending.length:
        raise _other_data()
    return pending._replace(done=done, begun=begun if state_kept else done)


def _other_data() -> ValueError:
    return ValueError("The saved position is beyond this source's data: it belongs to another source.")
