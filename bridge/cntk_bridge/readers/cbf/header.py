"""The header of a CBF file, which lies at its end and lists the streams and the chunks.

The file is little-endian: MAGIC, the version, the chunks, the header, and the header's position. The header
is MAGIC, the numbers of chunks and of streams, a description of each stream, and a row for each chunk.
"""

from __future__ import annotations

import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cntk_bridge.readers.samples import Indices

MAGIC = 0x636E746B5F62696E
VERSION = 1
WORD = 4  # bytes; everything in a chunk is a whole number of words
_PREFIX = 12
_POINTER = 8
_ROW = np.dtype([("position", "<i8"), ("sequences", "<u4"), ("samples", "<u4")])
_LARGEST_DIMENSION = 2**31 - 1


class StreamHeader(NamedTuple):
    """A stream as the file has it."""

    name: str
    sparse: bool
    dtype: np.dtype[Any]
    dimension: int

    @property
    def value_words(self) -> int:
        return self.dtype.itemsize // WORD


class Header(NamedTuple):
    """The streams, and for each chunk that is not empty its place in the file and what it holds."""

    streams: list[StreamHeader]
    positions: Indices
    words: Indices
    sequences: Indices
    samples: Indices


def read_header(file: BinaryIO, size: int) -> Header:
    """Raises a ValueError that says what is wrong. No count is used before it is known to fit the file."""

    def read(count: int) -> bytes:
        if count > size - file.tell():
            raise ValueError("its header runs past the end of the file")
        return file.read(count)

    def unpack(form: str) -> tuple[Any, ...]:
        return struct.unpack(form, read(struct.calcsize(form)))

    if size < _PREFIX or unpack("<Q") != (MAGIC,):
        raise ValueError("it does not begin as a file in CNTK's binary format does")
    (version,) = unpack("<I")
    if version != VERSION:
        raise ValueError(f"it has version {version}, and only version {VERSION} is known")
    file.seek(size - _POINTER)
    (position,) = unpack("<q")
    file.seek(min(max(position, 0), size - _POINTER))
    if position < _PREFIX or unpack("<Q") != (MAGIC,):
        raise ValueError("its last bytes do not lead to its header, so it may have been cut short")
    chunks, count = unpack("<II")
    streams = []
    for _ in range(count):
        sparse, length = unpack("<BI")
        name = read(length).partition(b"\0")[0].decode(errors="replace")
        streams.append(_stream(name, sparse, *unpack("<BI")))
    rows = np.frombuffer(read(chunks * _ROW.itemsize), _ROW)
    positions, sequences, samples = (rows[name].astype(np.int64) for name in _ROW.names or ())
    words = np.diff(positions, append=position) // WORD
    # A sequence has at least its size, and a length in each stream.
    wrong = (positions < _PREFIX) | (positions > position) | (words < sequences * (1 + count))
    if wrong.any():
        raise ValueError(f"its header gives chunk {wrong.argmax()} a place that cannot hold it")
    if not streams or not sequences.any():
        raise ValueError("it holds no samples")
    used = sequences > 0
    return Header(streams, positions[used], words[used], sequences[used], np.maximum(samples[used], 1))


def _stream(name: str, sparse: int, double: int, dimension: int) -> StreamHeader:
    if sparse > 1 or double > 1:
        raise ValueError(
            f"stream {name[:60]!r} has an unknown {'storage format' if sparse > 1 else 'element type'}"
        )
    if not 0 < dimension <= _LARGEST_DIMENSION:
        raise ValueError(f"stream {name[:60]!r} has the dimension {dimension}")
    return StreamHeader(name, bool(sparse), np.dtype(np.float64 if double else np.float32), dimension)
