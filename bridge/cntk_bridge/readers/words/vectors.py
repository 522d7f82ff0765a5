"""Trained word vectors: their nearest neighbours and GloVe's text format."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cntk_bridge import files
from cntk_bridge.files import FilePath
from cntk_bridge.readers.words.vocabulary import Vocabulary
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.view import NDArrayView

Table = NDArrayView | NDArray[np.floating]


class WordVectors:
    """A vector for each word of a vocabulary, copied from trained tables.

    Args:
        vocabulary: The words.
        table: The vectors, with the shape [dimension, words].
        contextTable: A second table of the same shape, which is added to the first, as GloVe does.

    Raises:
        ValueError: A table has the wrong shape, or holds NaN or infinity.
    """

    @checked
    def __init__(self, vocabulary: Vocabulary, table: Table, contextTable: Table | None = None) -> None:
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

    @checked
    def Nearest(self, word: str, count: int = 10) -> list[str]:
        """Return the `count` other words whose vectors have the largest cosine with this word's."""
        index = self._vocabulary.IndexOf(word)
        if index < 0:
            raise ValueError(f"'{word}' is not in the vocabulary.")
        lengths = np.maximum(np.linalg.norm(self._vectors, axis=1), np.finfo(np.float32).tiny)
        order = np.argsort(-(self._vectors @ self._vectors[index]) / lengths, kind="stable")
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
