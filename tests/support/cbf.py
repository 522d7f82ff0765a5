"""Writes files in CNTK's binary format."""

import struct

import numpy as np

MAGIC = 0x636E746B5F62696E


def cbf(streams, chunks, sizes=None):
    """`streams` maps a name to whether it is sparse and to its sequences: arrays with a sample to a row.

    `chunks` are the counts of sequences in each chunk. A sequence's size is by default its longest stream's.
    """
    sizes = sizes or [max(map(len, parts)) for parts in zip(*(x for _, x in streams.values()), strict=True)]
    data, table, first = struct.pack("<QI", MAGIC, 1), b"", 0
    for count in chunks:
        run, first = slice(first, first + count), first + count
        table += struct.pack("<qII", len(data), count, sum(sizes[run]))
        data += np.uint32(sizes[run]).tobytes()
        data += b"".join(
            _sequence(x, sparse) for sparse, sequences in streams.values() for x in sequences[run]
        )
    header = struct.pack("<QII", MAGIC, len(chunks), len(streams))
    for name, (sparse, (one, *_)) in streams.items():
        header += struct.pack("<BI", sparse, len(name)) + name.encode()
        header += struct.pack("<BI", one.dtype == np.float64, one.shape[1])
    return data + header + table + struct.pack("<q", len(data))


def _sequence(samples, sparse):
    if not sparse:
        return struct.pack("<I", len(samples)) + samples.tobytes()
    owners, indices = samples.nonzero()
    parts = samples[owners, indices], np.int32(indices), np.int32(np.count_nonzero(samples, axis=1))
    return struct.pack("<II", len(samples), len(indices)) + b"".join(x.tobytes() for x in parts)
