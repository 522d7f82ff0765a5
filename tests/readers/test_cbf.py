import struct
from itertools import pairwise

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, StorageFormat, StreamConfiguration
from cntk_bridge.readers.cbf import file
from tests.support.reading import drain, sequences, source_of
from tools.bench import cbf as writer

CHUNKS = [3, 1, 7, 4, 5, 2, 8]


def cbf(streams, chunks, sizes=None):
    """`streams` maps a name to whether it is sparse and to its sequences. `chunks` counts those."""
    described = [(name, data[0].shape[1], sparse) for name, (sparse, data) in streams.items()]
    columns = [
        [[{i: row[i] for i in row.nonzero()[0]} for row in x] if sparse else x for x in data]
        for sparse, data in streams.values()
    ]
    dtype = next(iter(streams.values()))[1][0].dtype
    records = [writer.record(x, dtype) for x in zip(*columns, strict=True)]
    if sizes:
        records = [x._replace(size=size) for x, size in zip(records, sizes, strict=True)]
    return writer.cbf(described, [records[a:b] for a, b in pairwise(np.cumsum([0, *chunks]))], dtype)


def streams_of(dtype=np.float32):
    chance = np.random.default_rng(0)

    def made(dimension, share, longest):
        shapes = [(chance.integers(longest) + 1, dimension) for _ in range(sum(CHUNKS))]
        return [dtype(chance.normal(size=x) * (chance.random(x) < share)) + 0 for x in shapes]

    words = [np.eye(6, dtype=dtype)[chance.integers(6, size=i % 3 + 1)] for i in range(sum(CHUNKS))]
    return {
        "x": (False, made(9, 1, 4)),
        "y": (False, made(1, 1, 1)),
        "bag": (True, made(5, 0.3, 3)),
        "word": (True, words),
    }


@pytest.fixture(params=[1, 700, 2**25], ids=["single chunks", "groups", "whole"])
def grouping(request, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", request.param * 3)


@pytest.fixture
def path(corpus):
    return corpus(cbf(streams_of(), CHUNKS), "data.cbf")


@pytest.mark.usefixtures("grouping")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_stream_is_read_whole(corpus, dtype):
    streams = streams_of(dtype)
    source = source_of([CNTKLib.CBFDeserializer(corpus(cbf(streams, [0, *CHUNKS, 0])))])
    minibatch = source.GetNextMinibatch(1000)
    for name, (sparse, expected) in streams.items():
        assert sequences(minibatch, name) == [x.ravel().tolist() for x in expected]
        stream = source.StreamInfo(name)
        assert (stream.m_storageFormat == StorageFormat.SparseCSC) == sparse
        assert (stream.m_elementType == DataType.Double) == (dtype == np.float64)


@pytest.mark.parametrize(
    "window",
    [{"randomizationWindowInChunks": x} for x in (0, 3, 128)]
    + [{"randomizationWindowInChunks": 0, "randomizationWindowInSamples": 40}],
    ids=str,
)
@pytest.mark.parametrize("sizes", [None, [1, 2] * 15], ids=["longest", "own sizes"])
def test_minibatches_are_cntks(from_cntk, corpus, monkeypatch, window, sizes):
    path = corpus(cbf(streams_of(), CHUNKS, sizes))

    def scenario(api, device):
        renamed = api.CNTKLib.CBFDeserializer(path, [api.StreamConfiguration("label", 1, False, "y")])
        source, other = (source_of([renamed], True, api, sweeps=2, **window) for _ in range(2))
        seen = np.array(other.GetNextMinibatch(1000, device)[other.StreamInfo("label")].data).ravel().tolist()
        while minibatch := source.GetNextMinibatch(16, device):
            bag = minibatch[source.StreamInfo("bag")]
            seen.append([bag.numberOfSequences, bag.numberOfSamples, bag.sweepEnd])
        return seen

    expected = from_cntk(scenario)
    for together in 1, 2000, 2**25:
        monkeypatch.setattr(file, "CHUNK_BYTES", together)
        assert scenario(cntk_bridge, cntk_bridge.DeviceDescriptor.CPUDevice) == expected


@pytest.mark.usefixtures("grouping")
@pytest.mark.parametrize("whole_state", [True, False])
def test_workers_share_what_follows_a_checkpoint(path, whole_state):
    def opened():
        return source_of([CNTKLib.CBFDeserializer(path)], sweeps=2, randomizationWindowInChunks=2)

    source = opened()
    source.GetNextMinibatch(37, 0)
    state, shares = source.GetCheckpointState(), []
    if not whole_state:
        del state["place"]
    for rank in range(2):
        (worker := opened()).RestoreFromCheckpoint(state)
        shares += [x for batch in drain(worker, "x", 0, 9, 2, rank) for x in batch]
    (rest,) = drain(source, "x", 1000)
    assert len(rest) == 23 and sorted(shares) == sorted(rest)


@pytest.mark.parametrize("window", [1, 3, 128])
@pytest.mark.parametrize("size", [3, 12])
def test_workers_are_dealt_the_chunks_that_cntk_deals_them(from_cntk, path, monkeypatch, window, size):
    def scenario(api, device):
        seen = []
        for rank in range(3):
            source = source_of(
                [api.CNTKLib.CBFDeserializer(path)], True, api, 2, randomizationWindowInChunks=window
            )
            while minibatch := source.GetNextMinibatch(0, size, 3, rank, device):
                x, bag = (minibatch[source.StreamInfo(name)] for name in ("x", "bag"))
                seen.append([rank, x.numberOfSamples, bag.numberOfSamples, x.sweepEnd])
        return seen

    expected = from_cntk(scenario)
    for together in 1, 2000, 2**25:
        monkeypatch.setattr(file, "CHUNK_BYTES", together)
        assert scenario(cntk_bridge, cntk_bridge.DeviceDescriptor.CPUDevice) == expected


def test_a_text_file_joins_by_the_number_of_a_sequence(path, corpus):
    text = CNTKLib.CTFDeserializer(corpus("12 |z 1\n4 |z 2"), [StreamConfiguration("z", 1)])
    minibatch = source_of([CNTKLib.CBFDeserializer(path), text]).GetNextMinibatch(100)
    assert sequences(minibatch, "z") == [[2], [1]]
    assert sequences(minibatch, "x") == [streams_of()["x"][1][i].ravel().tolist() for i in (4, 12)]


# One sequence of two sparse samples: its size is at 12, its counts at 16 and 20, its indices at 36, and its
# samples' counts at 48. The header begins at 56.
SMALL = cbf({"s": (True, [np.float32([[1, 0, 2], [0, 3, 0]])])}, [1])


def changed(at, form, *numbers):
    return SMALL[:at] + struct.pack(form, *numbers) + SMALL[at + struct.calcsize(form) :]


def test_indices_may_come_in_any_order_and_repeat(corpus):
    for indices, first in ((2, 0), [2, 0, 1]), ((1, 1), [0, 3, 0]):
        source = source_of([CNTKLib.CBFDeserializer(corpus(changed(36, "<2i", *indices)))])
        assert drain(source, "s", 9) == [[[*first, 0, 3, 0]]]


DAMAGED = {
    "does not begin as": b"|x 1 2 3\n" * 9,
    "version 2": changed(8, "<I", 2),
    "cut short": SMALL[:-3],
    "header runs past": changed(64, "<I", 2**32 - 1),
    "unknown storage format": changed(72, "<B", 2),
    "unknown element type": changed(78, "<B", 2),
    "dimension 0": changed(79, "<I", 0),
    "chunk 0 a place": changed(91, "<I", 2**31),
    "holds no samples": changed(91, "<I", 0),
    "sequence 0, stream 's': its data runs past": changed(20, "<I", 2**32 - 1),
    "at least one sample": changed(16, "<I", 0),
    "indices from 0 to 2": changed(40, "<i", -1),
    "do not add up": changed(48, "<i", 1),
}


@pytest.mark.parametrize(("message", "data"), DAMAGED.items(), ids=DAMAGED)
def test_damage_is_named(corpus, message, data):
    with pytest.raises(ValueError, match=r"bad\.cbf.*" + message):
        source_of([CNTKLib.CBFDeserializer(corpus(data, "bad.cbf"))]).GetNextMinibatch(9)


def read_damaged(path, whole, seed):
    """Whether the file is still read after a few of its bytes or words are changed."""
    chance, data = np.random.default_rng(seed), bytearray(whole)
    for _ in range(chance.integers(1, 4)):
        at = chance.integers(len(data) - 200 if seed % 3 == 0 else 0, len(data))
        word = struct.pack("<I", chance.choice([0, 1, 7, 2**31 - 1, 2**31, 2**32 - 1]))
        new = word if chance.integers(2) else chance.bytes(1)
        data[at - at % len(new) : at - at % len(new) + len(new)] = new
    path.write_bytes(data)
    try:
        source = source_of([CNTKLib.CBFDeserializer(path)], randomizationWindowInChunks=int(seed % 4))
        while source.GetNextMinibatch(20):
            pass
    except ValueError as error:
        assert path.name in str(error) or "Two streams" in str(error)
        return False
    return True


def test_random_damage_is_read_or_refused(path, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", 1500)
    whole = path.read_bytes()
    assert 30 < sum(read_damaged(path, whole, seed) for seed in range(200)) < 170


def test_a_changed_file_is_reported(path):
    source = source_of([CNTKLib.CBFDeserializer(path)])
    path.write_bytes(SMALL)
    with pytest.raises(OSError, match="has changed"):
        source.GetNextMinibatch(1)
