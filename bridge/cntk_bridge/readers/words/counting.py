"""Counts co-occurrences by sorting.

An occurrence is one 64-bit key: the smaller index, the larger index, the distance. Sorting a batch of keys
brings equal pairs together, and their sums make a run. Runs of similar size are merged, so memory follows
the number of distinct pairs and time is O(n log n).
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT64, PTR
from cntk_bridge.jit.llvm import LlvmFunction, Memory
from cntk_bridge.jit.loader import compiled
from cntk_bridge.readers.words.vocabulary import INDEX_BITS
from cntk_bridge.readers.words.word_table import LINE_END_INDEX

_DISTANCE_BITS = 63 - 2 * INDEX_BITS
WIDEST_WINDOW = (1 << _DISTANCE_BITS) - 1
KEYS_PER_SORT = 1 << 22
_BEYOND_PAIRS = 1 << 2 * INDEX_BITS
_HASH_MULTIPLIER = 0x61C8864680B583EB

Integers = NDArray[np.int64]


class _Run(NamedTuple):
    pairs: Integers  # increasing
    weights: NDArray[np.float64]


def count_pairs(
    pieces: Iterable[Integers], window: int, workers: int = 1, rank: int = 0
) -> tuple[Integers, Integers, NDArray[np.float64]]:
    """Return each distinct unordered pair's smaller index, larger index and sum of 1/distance.

    A hash of each pair assigns it to one of the workers, and only the pairs of this `rank` are counted.
    """
    runs = [_Run(np.empty(0, np.int64), np.empty(0))]
    for keys in _occurrences(pieces, window, workers, rank):
        keys.sort()
        runs.append(_run_from(_summing(), len(keys), keys, len(keys)))
        while len(runs) > 1 and len(runs[-2].pairs) <= 2 * len(runs[-1].pairs):
            runs.append(_merge(runs.pop(), runs.pop()))
    while len(runs) > 1:
        runs.append(_merge(runs.pop(), runs.pop()))
    pairs, weights = runs[0]
    return pairs >> INDEX_BITS, pairs & ((1 << INDEX_BITS) - 1), weights


def _occurrences(pieces: Iterable[Integers], window: int, workers: int, rank: int) -> Iterator[Integers]:
    """Yield the key of every two words of a line that are at most `window` apart, in bounded batches."""
    step = max(KEYS_PER_SORT // window, 1)
    history = np.full(window, LINE_END_INDEX, np.int64)
    for piece in pieces:
        for start in range(0, len(piece), step):
            words = np.concatenate([history, piece[start : start + step]])
            history = words[-window:]
            yield _keys(words, window, workers, rank)


def _keys(words: Integers, window: int, workers: int, rank: int) -> Integers:
    """Pair each word after the first `window` with those before it."""
    keys = np.empty((len(words) - window) * window, np.int64)
    count = np.zeros(1, np.int64)
    _pairing()(words, len(words), window, keys, count, workers, rank)
    return keys[: count[0]]


def _merge(first: _Run, second: _Run) -> _Run:
    sizes = len(first.pairs), len(second.pairs)
    return _run_from(_merging(), sum(sizes), *first, *second, *sizes)


def _run_from(loop: Callable[..., None], most: int, *arguments: object) -> _Run:
    """Call a loop that writes at most `most` pairs. It takes the pairs, weights, count and `arguments`."""
    run = _Run(np.empty(most, np.int64), np.empty(most))
    count = np.zeros(1, np.int64)
    loop(*run, count, *arguments)
    for array in run:
        array.resize(count[0], refcheck=False)
    return run


@cache
def _pairing() -> Callable[..., None]:
    """Compile `(words, size, window, keys, count, workers, rank)`, which writes each co-occurrence's key."""
    f = LlvmFunction(PTR, INT64, INT64, PTR, PTR, INT64, INT64)
    words, keys, count = (Memory(f.parameters[i], INT64) for i in (0, 3, 4))
    size, window = f.parameters[1:3]
    workers, rank = f.parameters[5:]
    written = f.cell(f.const(0, INT64))
    line = f.cell(f.const(0, INT64))
    with f.loop(0, size) as at:
        word = words[at]
        line.set(f.select(word.eq(LINE_END_INDEX), at + 1, line.get()))
        with f.when(at >= window), f.loop(line.get().max(at - window), at) as before:
            pair = word.min(words[before]) << INDEX_BITS | word.max(words[before])
            keys[written.get()] = pair << _DISTANCE_BITS | at - before
            hashed = f.define(f"mul {pair}, {_HASH_MULTIPLIER}", INT64)
            owner = (hashed >> 33 & 0x7FFFFFFF) * workers >> 31
            written.set(written.get() + owner.eq(rank).to(INT64))
    count[0] = written.get()
    return compiled(f)


@cache
def _summing() -> Callable[..., None]:
    """Compile `(pairs, weights, count, keys, size)`, which sums sorted keys into a run without branching."""
    f = LlvmFunction(*[PTR] * 4, INT64)
    pairs, count, keys = (Memory(f.parameters[i], INT64) for i in (0, 2, 3))
    weights = Memory(f.parameters[1], FLOAT64)
    last = f.cell(f.const(-1, INT64))
    place = f.cell(f.const(-1, INT64))
    total = f.cell(f.const(0, FLOAT64))
    with f.loop(0, f.parameters[4]) as at:
        pair = keys[at] >> _DISTANCE_BITS
        distance = (keys[at] & WIDEST_WINDOW).to(FLOAT64)
        same = pair.eq(last.get())
        place.set(place.get() + (same ^ 1).to(INT64))
        total.set(total.get() * same.to(FLOAT64) + f.const(1, FLOAT64) / distance)
        pairs[place.get()], weights[place.get()] = pair, total.get()
        last.set(pair)
    count[0] = place.get() + 1
    return compiled(f)


@cache
def _merging() -> Callable[..., None]:
    """Compile the branch-free merge of two runs. It takes the new run and count, both runs, their sizes."""
    f = LlvmFunction(*[PTR] * 7, INT64, INT64)
    pairs, count, *old_pairs = (Memory(f.parameters[i], INT64) for i in (0, 2, 3, 5))
    weights, *old_weights = (Memory(f.parameters[i], FLOAT64) for i in (1, 4, 6))
    sizes = f.parameters[7:]
    written, *cursors = (f.cell(f.const(0, INT64)) for _ in range(3))
    with f.while_(lambda: (cursors[0].get() < sizes[0]) | (cursors[1].get() < sizes[1])):
        heads = []
        for old, at, size in zip(old_pairs, cursors, sizes, strict=True):
            has_more = at.get() < size
            heads.append(f.select(has_more, old.load(at.get(), 1, has_more), _BEYOND_PAIRS))
        pair = heads[0].min(heads[1])
        total = f.const(0, FLOAT64)
        for head, old, at in zip(heads, old_weights, cursors, strict=True):
            total += old.load(at.get(), 1, head.eq(pair))
            at.set(at.get() + head.eq(pair).to(INT64))
        pairs[written.get()], weights[written.get()] = pair, total
        written.set(written.get() + 1)
    count[0] = written.get()
    return compiled(f)
