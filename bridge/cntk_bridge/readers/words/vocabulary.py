"""The frequent words of a text file, numbered."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.files import FilePath
from cntk_bridge.readers.words.text import read_words
from cntk_bridge.readers.words.word_table import LINE_END_INDEX, WordTable
from cntk_bridge.values.arguments import checked, whole_number

# Indices travel as float32, which holds every whole number only up to 2**24.
INDEX_BITS = 24
MOST_WORDS = 1 << INDEX_BITS


class Vocabulary:
    """The words that occur at least `minCount` times in a UTF-8 file, plain or gzip.

    Index 0 is the most frequent word. Words that are equally frequent are in code point order.

    Args:
        path: The text. A word is a run of letters and digits, with any apostrophes inside it, in lower case.
        minCount: How often a word must occur.
    """

    def __init__(self, path: FilePath, minCount: int = 5) -> None:
        whole_number("minCount", minCount, 1)
        words, counts = _count_words(path)
        if not words:
            raise ValueError(f"{path} has no words.")
        kept = np.flatnonzero(counts >= minCount)
        frequent = sorted(zip((-counts[kept]).tolist(), map(words.__getitem__, kept.tolist()), strict=True))
        if not frequent:
            word, count = words[counts.argmax()], counts.max()
            raise ValueError(
                f"No word of {path} reaches the minimum count of {minCount}: "
                f"the most frequent, '{word}', has a count of {count}. Lower the minimum or use more text."
            )
        if len(frequent) > MOST_WORDS:
            raise ValueError(
                f"{len(frequent):,} words of {path} reach the minimum count of {minCount}, but a vocabulary "
                f"holds at most {MOST_WORDS:,}. Raise the minimum."
            )
        self._number([word for _, word in frequent], [-count for count, _ in frequent])

    def _number(self, words: list[str], counts: list[int]) -> None:
        self._words = words
        self._counts = counts
        self._indices = {word: index for index, word in enumerate(words)}

    @property
    def Count(self) -> int:
        """The number of words."""
        return len(self._words)

    @checked
    def Contains(self, word: str) -> bool:
        """Tell whether the word, spelt as `Word` spells it, is in the vocabulary."""
        return word in self._indices

    @checked
    def IndexOf(self, word: str) -> int:
        """Return the word's index, or -1 if it is not in the vocabulary."""
        return self._indices.get(word, -1)

    def Word(self, index: int) -> str:
        """Return the word with this index."""
        return self._words[whole_number("index", index, 0, self.Count - 1)]

    @checked
    def Occurrences(self, word: str) -> int:
        """Return how often the word occurs in the text, or 0 if it is not in the vocabulary."""
        return self._counts[self._indices[word]] if word in self._indices else 0


def _count_words(path: FilePath) -> tuple[list[str], NDArray[np.int64]]:
    table = WordTable()
    counts = np.zeros(0, np.int64)
    for text in read_words(path):
        numbers = table.add(text)
        if len(counts) < len(table):
            counts = np.pad(counts, (0, len(table)))
        np.add.at(counts, numbers[numbers != LINE_END_INDEX], 1)
    return table.words(), counts[: len(table)]


def vocabulary_of(words: list[str]) -> Vocabulary:
    """Distinct words in the given order, from no text, so with no occurrences."""
    vocabulary = Vocabulary.__new__(Vocabulary)
    vocabulary._number(words, [0] * len(words))
    return vocabulary


def read_indices(path: FilePath, vocabulary: Vocabulary) -> Iterator[NDArray[np.int64]]:
    """Yield a file in pieces, as indices and LINE_END_INDEX. Words outside the vocabulary are left out."""
    # Loaded vectors can have words with spaces or control characters. No word of a text equals those.
    usable = [index for index, word in enumerate(vocabulary._words) if min(word, default=" ") > " "]
    table = WordTable()
    table.add(" ".join(map(vocabulary._words.__getitem__, usable)))
    indices = np.array([*usable, LINE_END_INDEX])  # which indexes the last element
    for text in read_words(path):
        yield indices.take(table.find(text))
