"""The frequent words of a text file, numbered."""

from collections import Counter
from collections.abc import Iterator
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.files import FilePath
from cntk_bridge.readers.words.text import LINE_END, read_words
from cntk_bridge.values.arguments import checked, whole_number

# Indices travel as float32, which holds every whole number only up to 2**24.
INDEX_BITS = 24
MOST_WORDS = 1 << INDEX_BITS

LINE_END_INDEX = -1
_UNKNOWN_INDEX = -2


class Vocabulary:
    """The words that occur at least `minCount` times in a UTF-8 file, plain or gzip.

    Index 0 is the most frequent word. Words that are equally frequent are in code point order.

    Args:
        path: The text. A word is a run of letters and digits, with any apostrophes inside it, in lower case.
        minCount: How often a word must occur.
    """

    def __init__(self, path: FilePath, minCount: int = 5) -> None:
        whole_number("minCount", minCount, 1)
        counts: Counter[str] = Counter()
        for words in read_words(path):
            counts.update(words)
        del counts[LINE_END]
        if not counts:
            raise ValueError(f"{path} has no words.")
        frequent = sorted((-count, word) for word, count in counts.items() if count >= minCount)
        if not frequent:
            word, count = counts.most_common(1)[0]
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


def vocabulary_of(words: list[str]) -> Vocabulary:
    """Distinct words in the given order, from no text, so with no occurrences."""
    vocabulary = Vocabulary.__new__(Vocabulary)
    vocabulary._number(words, [0] * len(words))
    return vocabulary


def read_indices(path: FilePath, vocabulary: Vocabulary) -> Iterator[NDArray[np.int64]]:
    """Yield a file in pieces, as indices and LINE_END_INDEX. Words outside the vocabulary are left out."""
    index_of = {**vocabulary._indices, LINE_END: LINE_END_INDEX}.get
    for words in read_words(path):
        indices = np.fromiter(map(index_of, words, repeat(_UNKNOWN_INDEX)), np.int64, len(words))
        yield indices[indices != _UNKNOWN_INDEX]
