"""Trained word vectors: their nearest neighbours and GloVe's text format."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.readers.arguments import whole_number
from cntk_bridge.readers.words.text import FilePath
from cntk_bridge.readers.words.vocabulary import Vocabulary
from cntk_bridge.values.view import NDArrayView

Table = NDArrayView | NDArray[np.floating]


class WordVectors:
    """A vector for each word of a vocabulary, copied from a [dimension, words] table or the sum of two."""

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
        with _draft_of(path) as (draft, target):
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                for index, vector in enumerate(self._vectors):
                    file.write(line % (self._vocabulary.Word(index), *vector.tolist()))
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)

    @staticmethod
    def CheckOutput(path: FilePath, corpus: FilePath) -> None:
        """Fail now, before any training, if `Save(path)` would fail or would overwrite the corpus."""
        if Path(path).exists() and Path(path).samefile(corpus):
            raise ValueError(f"Cannot write {path}: it is the corpus.")
        with _draft_of(path) as (draft, _):
            draft.touch()


@contextmanager
def _draft_of(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """Give a temporary name on the same disk as the file that `path` leads to, and that file's name."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
            yield Path(folder, target.name), target
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from error
