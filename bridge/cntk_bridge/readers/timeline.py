"""A data set's sequences, sweep after sweep, and CNTK's rules for which go into a minibatch."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from cntk_bridge.readers.prefetch import Prefetcher
from cntk_bridge.readers.window import DataSet, SequenceWindow

UNLIMITED = 2**62  # a size that sets no limit
# A smaller window takes less time to shuffle than a thread does to start.
_PREFETCH_THRESHOLD = 20_000


class Position(NamedTuple):
    """The next sequence's place, and the samples and sequences of all workers before it."""

    sweep: int = 0
    window: int = 0
    offset: int = 0
    samples: int = 0
    sequences: int = 0


class Request(NamedTuple):
    """The limits on a minibatch over all workers, and which worker is asking."""

    sequences: int
    samples: int
    workers: int = 1
    rank: int = 0

    def share(self, total: int) -> int:
        """This worker's part of a total. Low ranks get the remainder."""
        return (total + self.workers - 1 - self.rank) // self.workers


Run = tuple[
    SequenceWindow, int, int
]  # a window, and the offsets of a first sequence and of the one after a last


class Timeline:
    """A data set repeated up to its limits. Callers keep the Position, so a failed read moves nothing."""

    def __init__(self, data: DataSet, max_sweeps: int, max_samples: int) -> None:
        self.data = data
        self.max_sweeps = max_sweeps
        self.max_samples = max_samples
        self._loader = Prefetcher(data.window)
        self._current: tuple[int, int, SequenceWindow] | None = None

    def window(self, sweep: int, index: int) -> SequenceWindow:
        """Return a window, and start prefetching the next."""
        if self._current is None or self._current[:2] != (sweep, index):
            self._current = None
            window = self._loader.get(sweep, index)
            self._current = sweep, index, window
            following = divmod(sweep * self.data.windows + index + 1, self.data.windows)
            if following[0] < self.max_sweeps and (
                self.data.windows > 1 or window.count > _PREFETCH_THRESHOLD
            ):
                self._loader.start(*following)
        return self._current[2]

    def sweeps_before(self, at: Position) -> float:
        """Estimate the sweeps before a position, taking all windows to be as large as the current one."""
        current = self._current
        size = max(current[2].count if current else 0, at.offset + 1)
        return at.sweep + (at.window + at.offset / size) / self.data.windows

    def take(self, at: Position, request: Request) -> tuple[list[Run], Position]:
        """A worker's next sequences, as many as fit but at least one, and the position after them."""
        sequences, samples, workers, rank = request
        if workers > 1:
            sequences = max(request.share(sequences), 1)
            samples = max(request.share(samples), 1)
        sweep, index, offset, samples_before, sequences_before = at
        runs: list[Run] = []
        # A full minibatch still moves past other workers' sequences, so that it can reach the sweep's end.
        skipping = False
        while (
            ((sequences > 0 and samples > 0) or skipping)
            and sweep < self.max_sweeps
            and samples_before < self.max_samples
        ):
            window = self.window(sweep, index)
            starts = window.starts
            end = window.count
            # First `end` stops at the source's limit; later, after the last sequence that is consumed.
            allowed = starts[offset] + self.max_samples - samples_before
            if allowed < starts[end]:
                end = bisect_left(starts, allowed, offset, end)
            # This worker's sequences, and the range of them that lies between `offset` and `end`.
            own_offsets: Sequence[int] = range(window.count)
            own = window
            first = offset
            last = end
            by_chunk = False
            if workers > 1:
                first_own = (rank - sequences_before + offset) % workers
                own_offsets, own, by_chunk = window.share(workers, rank, first_own)
                first, last = bisect_left(own_offsets, offset), bisect_left(own_offsets, end)
            if first < last:
                own_starts = own.starts
                most = min(last, first + sequences)
                stop = bisect_right(own_starts, own_starts[first] + samples, first, most + 1) - 1
                if stop > first or not runs:  # a sequence that is too long comes alone
                    stop = max(stop, first + 1)
                    runs.append((own, first, stop))
                    sequences -= stop - first
                    samples -= own_starts[stop] - own_starts[first]
                if (sequences <= 0 or samples <= 0) and not by_chunk:
                    end = own_offsets[stop - 1] + 1
                elif stop < last:  # the next sequence does not fit
                    end = own_offsets[max(stop, first)]
                    samples = 0
            samples_before += starts[end] - starts[offset]
            sequences_before += end - offset
            offset = end
            skipping = by_chunk and end == window.count and index + 1 < self.data.windows
            if end == window.count:
                offset = 0
                sweep, index = divmod(sweep * self.data.windows + index + 1, self.data.windows)
                if sweep and not sequences_before:
                    raise ValueError("The MinibatchSource has no sequences that can be read.")
        return runs, Position(sweep, index, offset, samples_before, sequences_before)

    def locate(self, samples: int) -> Position:
        """The position after so many samples. It takes up to two sweeps of reading to find."""
        per_sweep = count = 0
        for index in range(self.data.windows):
            window = self.window(0, index)
            per_sweep += window.starts[window.count]
            count += window.count
        sweep, left = divmod(samples, max(per_sweep, 1))
        sequences = sweep * count
        for index in range(self.data.windows):
            window = self.window(sweep, index)
            offset = bisect_left(window.starts, left, 0, window.count)
            if offset < window.count:
                return Position(
                    sweep, index, offset, samples - left + window.starts[offset], sequences + offset
                )
            left -= window.starts[offset]
            sequences += offset
        return Position(sweep + 1, 0, 0, samples - left, sequences)
