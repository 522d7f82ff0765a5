"""A MinibatchSource of the word pairs in a text file."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT64, PTR
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.files import FilePath
from cntk_bridge.jit.llvm import LlvmFunction, Memory
from cntk_bridge.jit.loader import compiled
from cntk_bridge.readers.samples import Data, Indices, Rows, Samples
from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column, SequenceWindow
from cntk_bridge.readers.words.counting import WIDEST_WINDOW, count_pairs
from cntk_bridge.readers.words.vocabulary import Vocabulary, read_indices
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.shape import NDShape

_STREAM_NAMES = ("row", "column", "count")

# The pairs are shuffled fully once. Each sweep then shuffles blocks of them, which are copied at memory
# speed. Small corpora get smaller blocks, so that their sweeps differ as much.
_LARGEST_BLOCK = 256
_FEWEST_BLOCKS = 4096
_PREFETCH_DISTANCE = 64
_DRAWS_AT_ONCE = 1 << 14


class CooccurrenceMinibatchSource(MinibatchSource):
    """The non-zero entries of a text's co-occurrence matrix, in another random order on each sweep.

    The streams are "row" and "column", which hold indices into the vocabulary, and "count". Two words of a
    line that are d <= `window` apart add 1/d to the count of (first, second) and of (second, first).

    Args:
        path: The text, in UTF-8, plain or gzip.
        vocabulary: The words to count. Others are removed before distances are measured.
        window: The greatest distance at which two words form a pair.
        maxSweeps: The number of sweeps after which the source ends. By default there is no limit.
        seed: The seed of the shuffle.
        maxSamples: The number of pairs after which the source ends. Set at most one of the two limits.
        numberOfWorkers: The number of workers that share the pairs. Each counts and keeps only its own share,
            which is the same in every sweep, and about as large as the others.
        workerRank: This worker's number, from 0.
    """

    def __init__(
        self,
        path: FilePath,
        vocabulary: Vocabulary,
        window: int = 15,
        maxSweeps: int = MinibatchSource.InfinitelyRepeat,
        seed: int = 0,
        maxSamples: int = MinibatchSource.InfinitelyRepeat,
        numberOfWorkers: int = 1,
        workerRank: int = 0,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, not {vocabulary!r}.")
        seed = whole_number("seed", seed, 0)
        window = whole_number("window", window, 1, WIDEST_WINDOW)
        self._workers = workers = whole_number("numberOfWorkers", numberOfWorkers, 1, 2**31)
        rank = whole_number("workerRank", workerRank, 0, workers - 1)
        entries = _matrix_entries(*count_pairs(read_indices(path, vocabulary), window, workers, rank))
        self._pair_count = len(entries)
        if not self._pair_count and workers > 1:
            raise ValueError(f"{path} has too few pairs for {workers} workers: worker {rank} gets none.")
        if not self._pair_count:
            raise ValueError(f"No line of {path} has two words of the vocabulary, so there are no pairs.")
        super().__init__(_Pairs(entries, seed), maxSweeps, maxSamples)

    @property
    def PairCount(self) -> int:
        """The number of samples in a sweep."""
        return self._pair_count

    def RestoreFromCheckpoint(self, checkpointState: Mapping[str, object]) -> None:
        # The state may be another worker's, whose sweeps have another length. Its count of samples holds.
        if self._workers > 1 and isinstance(checkpointState, dict):
            checkpointState = {key: value for key, value in checkpointState.items() if key != "place"}
        super().RestoreFromCheckpoint(checkpointState)


class _Pairs:
    """The data set, as one window."""

    windows = 1

    def __init__(self, entries: NDArray[np.float32], seed: int) -> None:
        self.streams: Sequence[StreamInformation] = [
            StreamInformation(name, number, m_sampleLayout=NDShape([1]))
            for number, name in enumerate(_STREAM_NAMES)
        ]
        self._count = len(entries)
        self._seed = seed
        self._blocks = _shuffled_blocks(entries, np.random.default_rng(seed))

    def window(self, sweep: int, index: int) -> SequenceWindow:
        _, blocks, block_size = self._blocks.shape
        order = np.arange(blocks)
        # A last block that is not full stays last, where its padding is never reached.
        np.random.default_rng([self._seed, sweep, 1]).shuffle(order[: self._count // block_size])
        return SequenceWindow(self._count, [Column(_Blocks(stream, order)) for stream in self._blocks])


class _Blocks(Samples):
    """One stream's blocks in a sweep's order."""

    def __init__(self, blocks: NDArray[np.float32], order: Indices) -> None:
        self._blocks = blocks
        self._order = order

    def read(self, rows: Rows) -> Data:
        size = self._blocks.shape[1]
        if not isinstance(rows, slice):
            indices: Indices = self._order[rows // size] * size + rows % size
            return self._blocks.take(indices)
        first, skipped = divmod(rows.start, size)
        chosen = self._blocks.take(self._order[first : ceil_div(rows.stop, size)], axis=0)
        return chosen.ravel()[skipped : skipped + rows.stop - rows.start]


def _matrix_entries(
    smaller: NDArray[np.int64], larger: NDArray[np.int64], weights: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Turn unordered pairs into the symmetric matrix, with a row, a column and a count for each entry."""
    entries = np.empty((len(smaller) + np.count_nonzero(smaller != larger), len(_STREAM_NAMES)), np.float32)
    _mirroring()(smaller, larger, weights, entries, len(smaller))
    return entries


def _shuffled_blocks(entries: NDArray[np.float32], random: np.random.Generator) -> NDArray[np.float32]:
    """Shuffle the entries, and return them as an array of (stream, block, place in the block)."""
    count, streams = entries.shape
    block_size = min(max(count // _FEWEST_BLOCKS, 1), _LARGEST_BLOCK)
    blocks = np.zeros((streams, ceil_div(count, block_size), block_size), np.float32)
    left = np.array([count])
    width = np.uint32 if count <= 2**32 else np.uint64
    while left[0] > 1:
        raw = random.bit_generator.random_raw(min(count, _DRAWS_AT_ONCE))
        draws = raw.view(width).astype(np.int64)
        _swapping()(entries, draws, len(draws), left)
    flat = blocks.reshape(streams, -1)
    for start in range(0, count, _DRAWS_AT_ONCE):  # in pieces that stay in the cache
        piece = entries[start : start + _DRAWS_AT_ONCE]
        flat[:, start : start + len(piece)] = piece.T
    return blocks


@cache
def _mirroring() -> Callable[..., None]:
    """Compile `(smaller, larger, weights, entries, count)`. The lower triangle follows the upper one."""
    f = LlvmFunction(*[PTR] * 4, INT64)
    smaller, larger, weights, entries = map(Memory, f.parameters, (INT64, INT64, FLOAT64, FLOAT32))
    count = f.parameters[4]
    mirrored = f.cell(count)
    with f.loop(0, count) as at:
        row, column, weight = (x[at].to(FLOAT32) for x in (smaller, larger, weights))
        on_diagonal = smaller[at].eq(larger[at])  # then both directions fall on the same entry
        upper = entries.offset(at * 3)
        upper[0], upper[1], upper[2] = row, column, f.select(on_diagonal, weight * 2, weight)
        with f.when(on_diagonal ^ 1):
            lower = entries.offset(mirrored.get() * 3)
            lower[0], lower[1], lower[2] = column, row, weight
            mirrored.set(mirrored.get() + 1)
    return compiled(f)


@cache
def _swapping() -> Callable[..., None]:
    """Compile `(entries, draws, size, left)`: Fisher and Yates's shuffle, for as long as the draws last.

    `left` holds the number of entries that are not yet in place. The partners are all chosen before any
    swap, so that they can be prefetched.
    """
    f = LlvmFunction(PTR, PTR, INT64, PTR)
    entries, draws = Memory(f.parameters[0], FLOAT32), Memory(f.parameters[1], INT64)
    left = Memory(f.parameters[3], INT64)
    last = left[0] - 1
    chosen = f.cell(f.const(0, INT64))
    with f.loop(0, f.parameters[2]) as at:
        mask = highest = last - chosen.get()
        for shift in 1, 2, 4, 8, 16, 32:
            mask |= mask >> shift
        partner = draws[at] & mask
        draws[chosen.get()] = partner
        chosen.set(chosen.get() + ((partner <= highest) & (highest > 0)).to(INT64))
    with f.loop(0, chosen.get()) as at:
        entries.prefetch(draws[(at + _PREFETCH_DISTANCE).min(chosen.get() - 1)] * 3)
        own, other = entries.offset((last - at) * 3), entries.offset(draws[at] * 3)
        for stream in range(3):
            own[stream], other[stream] = other[stream], own[stream]
    left[0] = left[0] - chosen.get()
    return compiled(f)
