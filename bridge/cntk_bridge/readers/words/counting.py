"""Counts co-occurrences by sorting.

An occurrence is one 64-bit key: the smaller index, the larger index, the distance. Sorting a batch of keys
brings equal pairs together, and their sums make a run. Runs of similar size are merged, so memory follows
the number of distinct pairs and time is O(n log n).
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.words.vocabulary import INDEX_BITS, LINE_END_INDEX

_DISTANCE_BITS = 63 - 2 * INDEX_BITS
WIDEST_WINDOW = (1 << _DISTANCE_BITS) - 1
KEYS_PER_SORT = 1 << 22

Integers = NDArray[np.int64]


class _Run(NamedTuple):
    pairs: Integers  # increasing
    weights: NDArray[np.float64]


def count_pairs(pieces: Iterable[Integers], window: int) -> tuple[Integers, Integers, NDArray[np.float64]]:
    """Return each distinct unordered pair's smaller index, larger index and sum of 1/distance."""
    runs = [_Run(np.empty(0, np.int64), np.empty(0))]
    for keys in _occurrences(pieces, window):
        keys.sort()
        runs.append(_sum_equal_pairs(keys >> _DISTANCE_BITS, 1.0 / (keys & WIDEST_WINDOW)))
        while len(runs) > 1 and len(runs[-2].pairs) <= 2 * len(runs[-1].pairs):
            runs.append(_merge(runs.pop(), runs.pop()))
    while len(runs) > 1:
        runs.append(_merge(runs.pop(), runs.pop()))
    pairs, weights = runs[0]
    return pairs >> INDEX_BITS, pairs & ((1 << INDEX_BITS) - 1), weights


def _occurrences(pieces: Iterable[Integers], window: int) -> Iterator[Integers]:
    """Yield the key of every two words of a line that are at most `window` apart, in bounded batches."""
    step = max(KEYS_PER_SORT // window, 1)
    history = np.full(window, LINE_END_INDEX, np.int64)
    for piece in pieces:
        for start in range(0, len(piece), step):
            words = np.concatenate([history, piece[start : start + step]])
            history = words[-window:]
            yield _keys(words, window)


def _keys(words: Integers, window: int) -> Integers:
    """Pair each word after the first `window` with those before it."""
    keys = []
    later = words[window:]
    in_one_line = later != LINE_END_INDEX
    for distance in range(1, window + 1):
        earlier = words[window - distance : -distance]
        in_one_line &= earlier != LINE_END_INDEX
        pairs = np.minimum(earlier, later) << INDEX_BITS | np.maximum(earlier, later)
        keys.append(pairs[in_one_line] << _DISTANCE_BITS | distance)
        if not len(keys[-1]):
            break  # no line is this long
    return np.concatenate(keys)


def _merge(first: _Run, second: _Run) -> _Run:
    pairs = np.concatenate([first.pairs, second.pairs])
    order = np.argsort(pairs, kind="stable")  # Timsort: two sorted runs take linear time
    return _sum_equal_pairs(pairs[order], np.concatenate([first.weights, second.weights])[order])


def _sum_equal_pairs(pairs: Integers, weights: NDArray[np.float64]) -> _Run:
    is_first = np.ones(len(pairs), bool)
    is_first[1:] = pairs[1:] != pairs[:-1]
    starts = np.flatnonzero(is_first)
    return _Run(pairs[starts], np.add.reduceat(weights, starts))
