"""CNTK's shuffle: first of the chunks, then of the sequences within a window that rolls over them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from cntk_bridge.compiler.ir.dtypes import INT64, PTR
from cntk_bridge.jit.llvm import LlvmFunction, Memory, Val
from cntk_bridge.jit.loader import compiled
from cntk_bridge.readers.samples import Indices, offsets_of
from cntk_bridge.values.random.mersenne_twister import Twister


class Randomization(NamedTuple):
    """The seed, and the window in chunks or in samples. Without a window, data comes in file order."""

    seed: int
    chunks: int
    samples: int = 0


class ChunkSizes(NamedTuple):
    """The number of sequences and of samples in each chunk."""

    sequences: Indices
    samples: Indices


class Shuffle:
    """One sweep's order, worked out no further than it is needed.

    A position counts the sequences of the shuffled chunks, laid end to end.
    """

    def __init__(self, chunk_sizes: ChunkSizes, window: Randomization, sweep: int) -> None:
        seed = window.seed + sweep
        self.chunks = shuffled(len(chunk_sizes.sequences), seed)
        self.starts = offsets_of(chunk_sizes.sequences[self.chunks])
        # A chunk's sequences are swapped with those of the chunks from its begin up to its end.
        self.begins, self._ends = _windows(chunk_sizes.samples[self.chunks], window)
        self._twister = Twister(seed)
        self._pending = np.empty(0, np.int64)  # what is at each position from the first that is not taken
        self._taken = 0
        self._cursor = np.zeros(2, np.int64)

    def take(self, stop: int) -> Indices:
        """The positions that the next sequences come from, until they fill the chunks before `stop`."""
        # Later chunks can still swap with these, for as long as their windows reach back to them.
        settled = max(self._ends[stop - 1], self.begins.searchsorted(stop))
        fresh = np.arange(self._taken + len(self._pending), self.starts[self._ends[settled - 1]])
        pending = np.concatenate([self._pending, fresh])
        windows = self.starts, self.begins, self._ends
        while left := int(self.starts[settled] - self._cursor[0]):
            _swaps()(pending, self._taken, *windows, self._twister.draw(left), left, self._cursor)
        count = int(self.starts[stop]) - self._taken
        self._pending = pending[count:]
        self._taken = self._taken + count
        return pending[:count]


def shuffled(count: int, seed: int) -> Indices:
    """CNTK's permutation of `range(count)`: each position in turn is swapped with a random one."""
    order = np.arange(count)
    one_window = np.array([0, count]), np.array([0]), np.array([1])
    _swaps()(order, 0, *one_window, Twister(seed).draw(count), count, np.zeros(2, np.int64))
    return order


def _windows(samples: Indices, window: Randomization) -> tuple[Indices, Indices]:
    """For each chunk, the first chunk of its randomisation window and the one after its last."""
    chunks = np.arange(len(samples))
    if window.chunks:
        size = min(window.chunks, len(samples))
        begins = (chunks - size // 2).clip(0, len(samples) - size)
        return begins, begins + size
    edges = offsets_of(samples)
    half = min(window.samples // 2, int(edges[-1]) + 1)
    begins, ends = edges.searchsorted(edges[:-1] - half), edges[1:].searchsorted(edges[:-1] + half)
    return begins, np.maximum(ends, chunks + 1)


@cache
def _swaps() -> Callable[..., None]:
    """Compile the loop that swaps each sequence with a random one in its window.

    Its parameters are the order, the position of the order's first item, the chunks' starts, the windows'
    begins and ends, the random numbers, their count, and a cursor that holds the next position and its chunk.
    As in CNTK, a random number is discarded if its swap would take either sequence out of its window.
    """
    f = LlvmFunction(PTR, INT64, PTR, PTR, PTR, PTR, INT64, PTR)
    first = f.parameters[1]
    count = f.parameters[6]
    order, starts, begins, ends, draws, cursor = (Memory(x, INT64) for x in f.parameters if x.dtype == PTR)
    order = order.offset(0 - first)
    position = f.cell(cursor[0])
    chunk = f.cell(cursor[1])

    def in_window(origin: Val, chunk: Val) -> Val:
        return (origin >= starts[begins[chunk]]) & (origin < starts[ends[chunk]])

    with f.loop(0, count) as draw:
        here = position.get()
        with f.while_(lambda: starts[chunk.get() + 1] <= here):
            chunk.set(chunk.get() + 1)
        begin, end = begins[chunk.get()], ends[chunk.get()]
        there = starts[begin] + draws[draw] % (starts[end] - starts[begin])
        other = f.cell(begin)
        span = f.cell(end - begin)
        with f.while_(lambda: span.get() > 1):
            middle = other.get() + (span.get() >> 1)
            other.set(f.select(starts[middle] <= there, middle, other.get()))
            span.set(span.get() - (span.get() >> 1))
        own = order[here]
        theirs = order[there]
        with f.when(in_window(theirs, chunk.get()) & in_window(own, other.get())):
            order[here], order[there] = theirs, own
            position.set(here + 1)
    cursor[0], cursor[1] = position.get(), chunk.get()
    return compiled(f)
