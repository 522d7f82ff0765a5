"""Large arrays go round protobuf. Here nearly all count as large."""

import random
import tracemalloc

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKDictionary, DataType, DeviceDescriptor, Function, NDArrayView, Parameter
from cntk_bridge.values.dictionary import codec
from tests.support.networks import convolutional

CPU = DeviceDescriptor.CPUDevice


def splice_all(monkeypatch):
    monkeypatch.setattr(codec, "_SMALL_FILE", 0)
    monkeypatch.setattr(codec, "_LARGE_ARRAY", 12)


def test_the_bytes_are_those_that_protobuf_writes(monkeypatch):
    # The lengths of the fields around these take from one to three bytes.
    views = [NDArrayView([n], np.arange(n, dtype=kind), CPU) for n in (1, 4, 31, 32, 5000) for kind in "fd"]
    contents = CNTKDictionary(
        {"first": views, "text": "x" * 300, "inner": CNTKDictionary({"again": views[::-1]})}
    )
    (plain,) = codec.encode(contents)
    splice_all(monkeypatch)
    parts = codec.encode(contents)
    assert len(parts) > len(views)
    assert b"".join(parts) == plain
    found = codec.decode(plain)
    for got, want in zip(found["first"] + found["inner"]["again"], views + views[::-1], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_damage_has_the_same_outcome_either_way(monkeypatch):
    def outcome(data):
        try:
            return b"".join(codec.encode(codec.decode(data)))
        except (ValueError, NotImplementedError):
            return None

    whole, rng, files = convolutional(cntk_bridge, CPU).Save(), random.Random(0), []
    for _ in range(200):
        data = bytearray(whole[: rng.choice([len(whole)] * 4 + [rng.randrange(1, len(whole))])])
        data[rng.randrange(len(data))] = rng.randrange(256)
        files.append(bytes(data))
    expected = [*map(outcome, files)]
    assert 20 < expected.count(None) < 180
    splice_all(monkeypatch)
    assert [*map(outcome, files)] == expected


@pytest.mark.parametrize("action", ["save", "load"])
def test_a_large_model_is_not_copied_in_memory(action, tmp_path):
    model, path = Function.Alias(Parameter([2000, 2000], DataType.Float, 1, CPU)), tmp_path / "large.model"
    model.Save(path)
    tracemalloc.start()
    model.Save(path) if action == "save" else Function.Load(path, CPU)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size * (0.1 if action == "save" else 1.5)
