"""Writes files in CNTK's binary format, for the benchmark and the tests."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

_MAGIC = 0x636E746B5F62696E
Stream = tuple[str, int, bool]  # the name, the dimension, and whether it is sparse


class Record(NamedTuple):
    """One sequence: what it counts as in a minibatch, and its bytes in each stream."""

    size: int
    parts: list[bytes]


def record(streams: Sequence[Sequence[Any]], dtype: DTypeLike = np.float32) -> Record:
    """From each stream's samples. A dense sample lists its values; a sparse one maps indices to them."""
    return Record(max(map(len, streams)), [_encoded(samples, dtype) for samples in streams])


def _encoded(samples: Sequence[Any], dtype: DTypeLike) -> bytes:
    if not isinstance(samples[0], Mapping):
        return struct.pack("<I", len(samples)) + np.array(samples, dtype).tobytes()
    values = np.array([x for sample in samples for x in sample.values()], dtype)
    indices_and_counts = np.array([*(x for sample in samples for x in sample), *map(len, samples)], np.int32)
    return struct.pack("<II", len(samples), len(values)) + values.tobytes() + indices_and_counts.tobytes()


def cbf(
    streams: Sequence[Stream], chunks: Sequence[Sequence[Record]], dtype: DTypeLike = np.float32
) -> bytes:
    """The whole file."""
    data, table = bytearray(struct.pack("<QI", _MAGIC, 1)), b""
    for chunk in chunks:
        sizes = np.array([x.size for x in chunk], np.uint32)
        table += struct.pack("<qII", len(data), len(chunk), sizes.sum())
        data += sizes.tobytes() + b"".join(x.parts[stream] for stream in range(len(streams)) for x in chunk)
    header = struct.pack("<QII", _MAGIC, len(chunks), len(streams))
    for name, dimension, sparse in streams:
        header += struct.pack("<BI", sparse, len(name)) + name.encode()
        header += struct.pack("<BI", dtype == np.float64, dimension)
    return bytes(data) + header + table + struct.pack("<q", len(data))
