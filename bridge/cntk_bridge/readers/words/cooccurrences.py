"""A MinibatchSource of the word pairs in a text file."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.files import FilePath
from cntk_bridge.readers.prefetch import parallel_map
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
    """

    def __init__(
        self,
        path: FilePath,
        vocabulary: Vocabulary,
        window: int = 15,
        maxSweeps: int = MinibatchSource.InfinitelyRepeat,
        seed: int = 0,
        maxSamples: int = MinibatchSource.InfinitelyRepeat,
    ) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, not {vocabulary!r}.")
        seed = whole_number("seed", seed, 0)
        window = whole_number("window", window, 1, WIDEST_WINDOW)
        entries = _matrix_entries(*count_pairs(read_indices(path, vocabulary), window))
        self._pair_count = len(entries[0])
        if not self._pair_count:
            raise ValueError(f"No line of {path} has two words of the vocabulary, so there are no pairs.")
        super().__init__(_Pairs(entries, seed), maxSweeps, maxSamples)

    @property
    def PairCount(self) -> int:
        """The number of samples in a sweep."""
        return self._pair_count


class _Pairs:
    """The data set, as one window."""

    windows = 1

    def __init__(self, entries: list[NDArray[np.float32]], seed: int) -> None:
        self.streams: Sequence[StreamInformation] = [
            StreamInformation(name, number, m_sampleLayout=NDShape([1]))
            for number, name in enumerate(_STREAM_NAMES)
        ]
        self._count = len(entries[0])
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
) -> list[NDArray[np.float32]]:
    """Turn unordered pairs into the rows, columns and counts of the symmetric matrix."""
    mirrored = smaller != larger
    weights[~mirrored] *= 2  # both directions fall on the same entry
    halves = [(smaller, larger), (larger, smaller), (weights, weights)]
    return [np.concatenate([upper, lower[mirrored]], dtype=np.float32) for upper, lower in halves]


def _shuffled_blocks(entries: list[NDArray[np.float32]], random: np.random.Generator) -> NDArray[np.float32]:
    """Return the entries in random order, as an array of (stream, block, place in the block)."""
    count = len(entries[0])
    block_size = min(max(count // _FEWEST_BLOCKS, 1), _LARGEST_BLOCK)
    blocks = np.zeros((len(entries), ceil_div(count, block_size), block_size), np.float32)
    order = random.permutation(count)

    def gather(stream: int) -> None:
        entries[stream].take(order, out=blocks[stream].reshape(-1)[:count], mode="clip")  # "raise" would copy

    parallel_map(gather, range(len(entries)))
    return blocks
