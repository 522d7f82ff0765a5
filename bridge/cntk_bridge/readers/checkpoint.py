"""A source's position as a dictionary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cntk_bridge.readers.batching import Lanes, Rest
from cntk_bridge.readers.timeline import ANY, Position, Request, Timeline
from cntk_bridge.readers.truncation import next_sequence
from cntk_bridge.values.dictionary import CNTKDictionary, SizeT, copied, entry

_SAMPLES = "minibatchSourcePosition"  # CNTK's only entry
# Set by whoever also restores the recurrent state. Without that, the rest of a cut sequence starts afresh.
STATE_KEPT = "recurrentStateKept"


def save(position: Position, lanes: Lanes) -> CNTKDictionary:
    """Beside CNTK's count of samples, it has what finds the place without reading up to it."""
    return CNTKDictionary(
        {_SAMPLES: SizeT(position.samples)},
        place=[*map(SizeT, position)],
        lanes=[
            [[*map(SizeT, (*x.origin, x.workers, x.rank, x.done, x.begun))] for x in lane] for lane in lanes
        ],
    )


def restore(timeline: Timeline, state: Mapping[str, Any]) -> tuple[Position, Lanes]:
    """The reverse of `save`. It also takes what CNTK saved."""
    if not isinstance(state, dict):
        raise TypeError(f"Expected the dictionary that GetCheckpointState returns, not {state!r}.")
    if _SAMPLES not in state:
        raise ValueError(f"This is not the state of a MinibatchSource: it has no '{_SAMPLES}'.")
    samples, saved = int(entry(state, _SAMPLES, int)), copied(state)
    if "place" not in saved or saved["place"][3] != samples:
        return timeline.locate(samples), ()
    kept = bool(saved.get(STATE_KEPT))
    lanes = tuple(tuple(_rest(timeline, [*map(int, x)], kept) for x in lane) for lane in saved["lanes"])
    return _position(timeline, [*map(int, saved["place"])]), lanes


def _position(timeline: Timeline, numbers: list[int]) -> Position:
    at = Position(*numbers)
    if at.window >= timeline.data.windows or (at.offset and at.offset >= timeline.window(*at[:2]).count):
        raise _other_data()
    return at


def _rest(timeline: Timeline, numbers: list[int], state_kept: bool) -> Rest:
    *origin, workers, rank, done, begun = numbers
    rest, _ = next_sequence(timeline, _position(timeline, origin), Request(ANY, ANY, workers, rank))
    if rest is None or done >= rest.length:
        raise _other_data()
    return rest._replace(done=done, begun=begun if state_kept else done)


def _other_data() -> ValueError:
    return ValueError("The saved position is beyond this source's data: it belongs to another source.")
