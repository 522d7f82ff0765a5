"""A CBF file, whose chunks are read when they are needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.readers.cbf import kernels
from cntk_bridge.readers.cbf.header import StreamHeader, read_header
from cntk_bridge.readers.chunks import CHUNK_BYTES, Chunk, DataFile, Deserializer
from cntk_bridge.readers.samples import (
    Dense,
    Indices,
    Rows,
    Samples,
    Sparse,
    compact,
    offsets_of,
    runs_from,
)
from cntk_bridge.readers.shuffle import ChunkSizes
from cntk_bridge.readers.streams import StreamInformation
from cntk_bridge.readers.window import Column
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import DataType, StorageFormat

Words = NDArray[np.uint32]


class BinaryFile(Deserializer):
    """Opening reads only the header. `names` gives streams other names than they have in the file."""

    def __init__(self, path: str, names: Mapping[str, str]) -> None:
        self.name = path
        self._file = DataFile(path)
        try:
            with self._file.path.open("rb") as file:
                self._header = header = read_header(file, self._file.size)
        except ValueError as error:
            raise ValueError(f"Cannot read {path}: {error}.") from None
        self.streams = [
            StreamInformation(
                names.get(x.name, x.name),
                m_storageFormat=StorageFormat.SparseCSC if x.sparse else StorageFormat.Dense,
                m_elementType=DataType.Float if x.dtype == np.float32 else DataType.Double,
                m_sampleLayout=NDShape([x.dimension]),
            )
            for x in header.streams
        ]
        self.chunks = len(header.positions)
        self.group = max(CHUNK_BYTES * self.chunks // self._file.size, 1)
        self._first_keys = offsets_of(header.sequences)

    def chunk_sizes(self) -> ChunkSizes:
        return ChunkSizes(self._header.sequences, self._header.samples)

    def load(self, chunks: Sequence[int]) -> Chunk:
        """A sequence's key is its number in the file."""
        chosen = np.array(chunks)
        counts = self._header.sequences[chosen]
        edges = offsets_of(self._header.words[chosen])
        keys = runs_from(self._first_keys[chosen], counts)
        words = self._read(chosen, edges)
        cursors = edges[:-1] + counts
        columns = []
        for stream in self._header.streams:
            try:
                columns.append(_column(stream, words, cursors, edges[1:], counts))
            except _DamagedSequence as damage:
                sequence, problem = damage.args
                raise ValueError(
                    f"{self.name}, sequence {keys[sequence]}, stream '{stream.name}': {problem}."
                ) from None
        sizes = np.maximum(words[runs_from(edges[:-1], counts)], 1, dtype=np.int64)
        return Chunk(keys, columns, counts, sizes)

    def _read(self, chunks: Indices, edges: Indices) -> Words:
        """The chunks end to end. Those that are neighbours in the file are read at once."""
        words = np.empty(edges[-1], np.uint32)
        positions = self._header.positions[chunks]
        apart = np.diff(positions) != np.diff(edges[:-1]) * words.itemsize
        firsts = [0, *np.flatnonzero(apart) + 1]
        for first, stop in zip(firsts, [*firsts[1:], len(chunks)], strict=True):
            self._file.read_into(words[edges[first] : edges[stop]], int(positions[first]))
        return words


class _DamagedSequence(Exception):
    """Holds the number of a sequence among those being loaded, and what is wrong with it."""


def _column(stream: StreamHeader, words: Words, cursors: Indices, ends: Indices, counts: Indices) -> Column:
    """The stream at each chunk's cursor. The cursors move on to the next stream."""
    width = stream.dimension * stream.value_words
    starts = np.empty(counts.sum(), np.int64)
    overrun = np.array([len(starts)])
    # The words that each sample takes, and that each sparse entry does.
    sizes = (1, stream.value_words + 1) if stream.sparse else (width, 0)
    kernels.find_sequences()(words, len(counts), cursors, ends, counts, *sizes, starts, overrun)
    if overrun[0] < len(starts):
        raise _DamagedSequence(overrun[0], "its data runs past the end of its chunk")
    lengths = words[starts].astype(np.int64)
    if not lengths.all():
        raise _DamagedSequence(lengths.argmin(), "expected at least one sample, found none")
    if stream.sparse:
        return Column(Sparse(_sparse(stream, words, starts, int(lengths.sum()))), lengths)
    begins = runs_from(starts + 1, lengths, width)
    rows = _InPlace(sliding_window_view(words, width), begins, stream.dtype)
    # A view keeps all the words in memory, so a stream that is a small part of them is copied.
    if 2 * len(begins) * width > len(words):
        return Column(rows, lengths)
    return Column(Dense(rows.read(slice(0, None))), lengths)


def _sparse(stream: StreamHeader, words: Words, starts: Indices, samples: int) -> SparseData:
    entries = int(words[starts + 1].sum())
    result = np.full(3, len(starts))
    values, rows, columns = (np.empty(entries, x) for x in (stream.dtype, np.int32, np.int32))
    kernels.read_sparse(DType(stream.dtype.name))(
        words, len(starts), starts, stream.dimension, values, rows, columns, result
    )
    miscounted, out_of_range, unsorted = result
    if miscounted < len(starts):
        raise _DamagedSequence(miscounted, "its samples' counts of entries do not add up to its own")
    if out_of_range < len(starts):
        raise _DamagedSequence(out_of_range, f"expected indices from 0 to {stream.dimension - 1}")
    if unsorted:
        return compact(SparseData.from_entries(stream.dimension, samples, rows, columns, values))
    return compact(SparseData(stream.dimension, samples, stream.dtype, rows, columns, values))


class _InPlace(Samples):
    """Dense samples as a view of the file's words, so that they are copied only into minibatches."""

    def __init__(self, from_each_word: Words, begins: Indices, dtype: np.dtype[Any]) -> None:
        self._from_each_word = from_each_word
        self._begins = begins
        self._dtype = dtype

    def read(self, rows: Rows) -> NDArray[Any]:
        return self._from_each_word[self._begins[rows]].view(self._dtype)

    def reordered(self, rows: Indices) -> Samples:
        return _InPlace(self._from_each_word, self._begins[rows], self._dtype)
