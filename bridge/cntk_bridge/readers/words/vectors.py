"""Trained word vectors: their table, their nearest neighbours and GloVe's text format."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cntk_bridge import files
from cntk_bridge.files import FilePath
from cntk_bridge.readers.words import vocabulary as vocabularies
from cntk_bridge.readers.words.vector_files import read_vectors
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.view import NDArrayView

Matrix = NDArrayView | NDArray[np.floating]
_ALL_WORDS = 2**31 - 1


class WordVectors:
    """A vector for each word of a vocabulary, copied from trained tables or loaded from a file.

    Args:
        vocabulary: The words.
        table: The vectors, with the shape [dimension, words].
        contextTable: A second table of the same shape, which is added to the first, as GloVe does.

    Raises:
        ValueError: A table has the wrong shape, or holds NaN or infinity.
    """

    @checked
    def __init__(
        self, vocabulary: vocabularies.Vocabulary, table: Matrix, contextTable: Matrix | None = None
    ) -> None:
        tables = [np.asarray(given, np.float32) for given in (table, contextTable) if given is not None]
        for array in tables:
            if array.ndim != 2 or array.shape != (vocabulary.Count, tables[0].shape[1]):
                raise ValueError(
                    f"The tables must have the same shape, [dimension, {vocabulary.Count}], "
                    f"but one has {list(array.shape[::-1])}."
                )
        self._vocabulary = vocabulary
        self._vectors = np.sum(tables, axis=0)
        if not np.isfinite(self._vectors).all():
            raise ValueError("The vectors hold NaN or infinity: training diverged. Lower the learning rate.")

    @staticmethod
    @checked
    def Load(path: FilePath, entry: str = "", maxWords: int = _ALL_WORDS) -> WordVectors:
        """Read a text file of GloVe, word2vec or fastText, which may be gzipped or zipped.

        The words keep the file's order and spelling, and may have spaces. A repeated one keeps its first row.

        Args:
            path: The file.
            entry: The file to read inside a zip file that has several.
            maxWords: How many lines to read at most. The frequent words usually come first.

        Raises:
            ValueError: The file is damaged or has another format. The message names the line.
        """
        whole_number("maxWords", maxWords, 1)
        with files.reading(path):
            words, table = read_vectors(path, entry, maxWords)
        vocabulary = vocabularies.vocabulary_of(list(dict.fromkeys(words)))
        if vocabulary.Count < len(words):
            table = table[np.unique([*map(vocabulary._indices.__getitem__, words)], return_index=True)[1]]
        vectors = WordVectors.__new__(WordVectors)
        vectors._vocabulary, vectors._vectors = vocabulary, table
        return vectors

    @property
    def Vocabulary(self) -> vocabularies.Vocabulary:
        """The words. A word's index is its column in `Table`."""
        return self._vocabulary

    @property
    def Dimension(self) -> int:
        """How many numbers a vector has."""
        return int(self._vectors.shape[1])

    @checked
    def Table(self, device: DeviceDescriptor) -> NDArrayView:
        """Return a copy of the vectors with the shape [dimension, words], for an embedding's weights."""
        return _copied(self._vectors, device)

    @checked
    def TableFor(self, words: Iterable[str], device: DeviceDescriptor) -> NDArrayView:
        """Return a table like `Table` for a model's own words. A word that has no vector gets zeros.

        Args:
            words: The word for each column.
        """
        indices = np.fromiter(map(self._vocabulary.IndexOf, words), np.int64)
        if not indices.size:
            raise ValueError("A table needs at least one word.")
        table = self._vectors[indices]
        table[indices < 0] = 0
        return _copied(table, device)

    @cached_property
    def _lengths(self) -> NDArray[np.float32]:
        lengths = np.sqrt(np.einsum("ij,ij->i", self._vectors, self._vectors))
        return np.asarray(np.maximum(lengths, np.finfo(np.float32).tiny))

    @checked
    def Nearest(self, word: str, count: int = 10) -> list[str]:
        """Return the `count` other words whose vectors have the largest cosine with this word's."""
        index = self._vocabulary.IndexOf(word)
        if index < 0:
            raise ValueError(f"'{word}' is not in the vocabulary.")
        order = np.argsort(-(self._vectors @ self._vectors[index]) / self._lengths, kind="stable")
        nearest = order[order != index][: whole_number("count", count, 0)]
        return [self._vocabulary.Word(other) for other in nearest]

    def Save(self, path: FilePath) -> None:
        """Write a line for each word: the word, then its numbers. On failure an existing file is kept."""
        line = "%s" + " %.6f" * self._vectors.shape[1] + "\n"
        lines = (line % (self._vocabulary.Word(i), *x.tolist()) for i, x in enumerate(self._vectors))
        files.write(path, map(str.encode, lines))

    @staticmethod
    @checked
    def CheckOutput(path: FilePath, corpus: FilePath) -> None:
        """Fail now, before any training, if `Save(path)` would fail or would overwrite the corpus."""
        if Path(path).exists() and Path(path).samefile(corpus):
            raise ValueError(f"Cannot write {path}: it is the corpus.")
        with files.draft_of(path, []):
            pass


def _copied(rows: NDArray[np.float32], device: DeviceDescriptor) -> NDArrayView:
    return NDArrayView(rows.shape[::-1], rows, CPU).DeepClone(device)
