"""Files of many chunks, and reading ahead. The chunks are made small."""

import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

from cntk_bridge.readers.ctf import file
from cntk_bridge.readers.prefetch import Prefetcher
from tests.support.reading import drain, numbers_of, sequences, source_of, text_source, with_keys

STREAMS = [("a", 1), ("b", 7, True)]
EXPECTED = [[i] * (i % 5 + 1) for i in range(300)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", 500)


@pytest.fixture
def large(corpus):
    """Some lines leave out their id, and some chunks are one-hot while others are not."""
    lines = [
        f"{i if t != 1 else ''} |a {i} |b {i % 7}:{1 + (i > 200)}\r\n"
        for i, x in enumerate(EXPECTED)
        for t in range(len(x))
    ]
    return corpus("".join(lines))


@pytest.mark.parametrize("chunk", [1, 37, 500, 10**6])
def test_chunks_never_cut_a_sequence(large, monkeypatch, chunk):
    monkeypatch.setattr(file, "CHUNK_BYTES", chunk)
    large.write_bytes(large.read_bytes().replace(b"\r\n", b"\r", 400))
    batches = drain(text_source(large, STREAMS, sweeps=2), "a", 33)
    assert [x for batch in batches for x in batch] == EXPECTED * 2
    assert all(29 <= sum(map(len, batch)) <= 33 for batch in batches[:-1])


@pytest.mark.parametrize(
    "window",
    [{"randomizationWindowInChunks": x} for x in (1, 6, 128)] + [{"randomizationWindowInSamples": 200}],
)
def test_each_sweep_has_every_sequence_in_its_own_seeded_order(large, window):
    def two_sweeps(seed):
        source = text_source(large, STREAMS, sweeps=2, randomizationSeed=seed, **window)
        minibatch = source.GetNextMinibatch(10**6)
        found = sequences(minibatch, "a")
        assert [np.argmax(x) for x in sequences(minibatch, "b")] == [x[0] % 7 for x in found]
        return found[:300], found[300:]

    first, second = two_sweeps(0)
    assert sorted(first) == sorted(second) == EXPECTED != first != second
    assert two_sweeps(0) == (first, second) != two_sweeps(9)


@pytest.mark.parametrize("whole_state", [True, False])
def test_a_position_within_a_later_window_is_restored(large, whole_state):
    source, restored = (
        text_source(large, STREAMS, sweeps=2, randomizationWindowInChunks=4) for _ in range(2)
    )
    source.GetNextMinibatch(1300)
    state = source.GetCheckpointState()
    if not whole_state:
        del state["place"]
    restored.RestoreFromCheckpoint(state)
    assert drain(restored, "a", 0, 50, 3, 1) == drain(source, "a", 0, 50, 3, 1) != []


WINDOWS = [{"randomizationWindowInChunks": x} for x in (1, 2, 5, 128)] + [
    {"randomizationWindowInChunks": 0, "randomizationWindowInSamples": x} for x in (1, 200, 1000)
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(("chunk", "ids"), [(500, True), (90, True), (230, False)])
def test_chunks_are_cut_and_shuffled_as_in_cntk(same_as_cntk, corpus, window, chunk, ids):
    """Groups of 500 bytes are loaded together, and some sequences are longer than the smallest chunks."""
    lines = [
        f"{i} " * ids + f"|a {i} |b {i % 7}:1\n" for i in range(100) for _ in range(i % 7 + 1 if ids else 1)
    ]

    def scenario(api, device):
        streams = [api.StreamConfiguration(*x) for x in STREAMS]
        file = with_keys(
            api, api.CNTKLib.CTFDeserializer(corpus("".join(lines)), streams), {"chunkSizeInBytes": chunk}
        )
        source = source_of([file], True, api, sweeps=2, randomizationSeed=3, **window)
        value = source.GetNextMinibatch(10**4, device)[source.StreamInfo("a")].data
        return np.uint8(
            [x[0] for x in value.GetDenseData(api.Variable.InputVariable([1], api.DataType.Float))]
        )

    same_as_cntk(scenario, tolerance=0)


def test_a_join_is_shuffled_by_the_chunks_of_its_first_file(same_as_cntk, corpus):
    def scenario(api, device):
        texts = {"a": range(60), "b": [*range(59, 30, -1), *range(0, 12, 2)]}
        files = [
            api.CNTKLib.CTFDeserializer(
                corpus("".join(f"{i} |{x} {i}\n" for i in ids), x), [api.StreamConfiguration(x, 1)]
            )
            for x, ids in texts.items()
        ]
        with_keys(api, files[0], {"chunkSizeInBytes": 64})
        source = source_of(files, True, api, randomizationWindowInChunks=3)
        return np.array(source.GetNextMinibatch(100, device)[source.StreamInfo("b")].data)

    same_as_cntk(scenario, tolerance=0)


def test_malformed_sequences_are_skipped_in_a_file_larger_than_the_window(corpus):
    path = corpus("".join(f"|a {i if i % 50 else '?'}\n" for i in range(500)))
    with pytest.warns(UserWarning, match="Skipping"):
        found = numbers_of(text_source(path, [("a", 1)], randomizationWindowInChunks=2, maxErrors=10), "a")
    assert sorted(found) == [i for i in range(500) if i % 50]


def test_lanes_run_across_windows(large):
    source = text_source(large, STREAMS, randomizationWindowInChunks=2, truncationLength=2)
    assert sorted(numbers_of(source, "a", 14)) == np.concatenate(EXPECTED).tolist()


def test_memory_follows_the_window_and_not_the_file(corpus, monkeypatch):
    monkeypatch.setattr(file, "CHUNK_BYTES", 50_000)

    def peak(lines):
        source = text_source(
            corpus(("|a" + " 1" * 100 + "\n") * lines), [("a", 100)], randomizationWindowInChunks=4
        )
        tracemalloc.start()
        try:
            assert sum(1 for _ in iter(lambda: source.GetNextMinibatch(50), {})) == lines // 50
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(50)  # compiles the parser
    window = 4 * 50_000 * 2  # each two bytes of text become four
    assert peak(30_000) < 3 * window


def test_an_error_met_while_reading_ahead_comes_when_its_place_is_reached(corpus):
    source = text_source(corpus("|a 1\n" * 1000 + "|a one\n"), [("a", 1)])
    assert len(sequences(source.GetNextMinibatch(900), "a")) == 900
    for _ in range(2):
        with pytest.raises(ValueError, match="line 1001, stream 'a'"):
            source.GetNextMinibatch(200)
    assert source.GetCheckpointState()["minibatchSourcePosition"] == 900


def test_work_that_was_started_ahead_is_used_only_if_it_is_asked_for():
    ahead = Prefetcher(lambda number: (number, threading.current_thread().daemon))
    ahead.start(1)
    assert ahead.get(1) == (1, True)
    ahead.start(2)
    assert ahead.get(3) == (3, False)


def test_reading_ahead_does_not_hold_up_exit():
    script = (
        "import threading, cntk_bridge.readers.prefetch as x; x.Prefetcher(threading.Event().wait).start()"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
