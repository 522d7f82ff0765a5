"""A data set's sequences, sweep after sweep, and CNTK's rules for which go into a minibatch."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from cntk_bridge.readers.prefetch import Ahead
from cntk_bridge.readers.window import DataSet, SequenceWindow

ANY = 2**62  # a size that sets no limit
# A smaller window is shuffled sooner than a thread is started.
_WORTH_A_THREAD = 20_000


class Position(NamedTuple):
    """The next sequence's place, and the samples and sequences of all workers before it."""

    sweep: int = 0
    window: int = 0
    offset: int = 0
    samples: int = 0
    sequences: int = 0


class Request(NamedTuple):
    """The most that one worker's minibatch may hold, over all workers."""

    sequences: int
    samples: int
    workers: int = 1
    rank: int = 0

    def share(self, total: int) -> int:
        """This worker's part of a total. Low ranks get the remainder."""
        return (total + self.workers - 1 - self.rank) // self.workers


Run = tuple[SequenceWindow, int, int]  # the sequences from one place in a window up to another


class Timeline:
    """Positions are values that the caller keeps, so a minibatch that fails or is not used costs nothing."""

    def __init__(self, data: DataSet, max_sweeps: int, max_samples: int) -> None:
        self.data, self.max_sweeps, self.max_samples = data, max_sweeps, max_samples
        self._loader = Ahead(data.window)
        self._current: tuple[int, int, SequenceWindow] | None = None

    def window(self, sweep: int, index: int) -> SequenceWindow:
        """A window, while the one after it begins to load."""
        if self._current is None or self._current[:2] != (sweep, index):
            self._current = None
            window = self._loader.get(sweep, index)
            self._current = sweep, index, window
            following = divmod(sweep * self.data.windows + index + 1, self.data.windows)
            if following[0] < self.max_sweeps and (self.data.windows > 1 or window.count > _WORTH_A_THREAD):
                self._loader.start(*following)
        return self._current[2]

    def sweeps_before(self, at: Position) -> float:
        """It loads nothing, and so takes all windows to be as large as the one at hand."""
        size = max(current[2].count if (current := self._current) else 0, at.offset + 1)
        return at.sweep + (at.window + at.offset / size) / self.data.windows

    def take(self, at: Position, request: Request) -> tuple[list[Run], Position]:
        """A worker's next sequences, as many as fit but at least one, and the position after them."""
        sequences, samples, workers, rank = request
        if workers > 1:
            sequences, samples = max(request.share(sequences), 1), max(request.share(samples), 1)
        sweep, index, offset, samples_before, sequences_before = at
        runs: list[Run] = []
        passing = False  # over the rest of a sweep, for as long as it belongs to other workers
        while (
            ((sequences > 0 and samples > 0) or passing)
            and sweep < self.max_sweeps
            and samples_before < self.max_samples
        ):
            window = self.window(sweep, index)
            starts, end = window.starts, window.count
            allowed = starts[offset] + self.max_samples - samples_before
            if allowed < starts[end]:
                end = bisect_left(starts, allowed, offset, end)
            places: Sequence[int] = range(window.count)
            own, first, last, by_chunk = window, offset, end, False
            if workers > 1:
                places, own, by_chunk = window.share(
                    workers, rank, (rank - sequences_before + offset) % workers
                )
                first, last = bisect_left(places, offset), bisect_left(places, end)
            if first < last:
                sizes = own.starts
                stop = (
                    bisect_right(sizes, sizes[first] + samples, first, min(last, first + sequences) + 1) - 1
                )
                if stop > first or not runs:
                    stop = max(stop, first + 1)
                    runs.append((own, first, stop))
                    sequences, samples = sequences - (stop - first), samples - (sizes[stop] - sizes[first])
                if (sequences <= 0 or samples <= 0) and not by_chunk:
                    end = places[stop - 1] + 1
                elif stop < last:
                    end, samples = places[max(stop, first)], 0
            samples_before += starts[end] - starts[offset]
            sequences_before += end - offset
            offset, passing = end, by_chunk and end == window.count and index + 1 < self.data.windows
            if end == window.count:
                offset = 0
                sweep, index = divmod(sweep * self.data.windows + index + 1, self.data.windows)
                if sweep and not sequences_before:
                    raise ValueError("The MinibatchSource has no sequences that can be read.")
        return runs, Position(sweep, index, offset, samples_before, sequences_before)

    def locate(self, samples: int) -> Position:
        """The position after so many samples. It takes up to two sweeps of reading to find."""
        sizes = (self.window(0, index) for index in range(self.data.windows))
        per_sweep, count = map(sum, zip(*((x.starts[x.count], x.count) for x in sizes), strict=True))
        sweep, left = divmod(samples, max(per_sweep, 1))
        sequences = sweep * count
        for index in range(self.data.windows):
            window = self.window(sweep, index)
            offset = bisect_left(window.starts, left, 0, window.count)
            if offset < window.count:
                return Position(
                    sweep, index, offset, samples - left + window.starts[offset], sequences + offset
                )
            left, sequences = left - window.starts[offset], sequences + offset
        return Position(sweep + 1, 0, 0, samples - left, sequences)
