"""A worker parses the numbers of its own sequences only, and gets what it would get from a full parse."""

import numpy as np
import pytest

from cntk_bridge import CNTKLib, DeviceDescriptor, MinibatchSourceConfig, StreamConfiguration
from cntk_bridge.readers.ctf import file, parser

CPU = DeviceDescriptor.CPUDevice
SEQUENCES = 240
WORKERS = 3
CHUNK = 500
# The randomisation window in chunks, the size of a chunk, and the bytes that are loaded together.
ORDERS = {
    "in order": (0, 0, CHUNK),
    "one chunk": (128, 0, 10**6),
    "resident": (128, 0, CHUNK),
    "rolling": (4, 0, CHUNK),
    "rolling in groups": (4, CHUNK // 2, CHUNK),
}


def write(path, ragged):
    random = np.random.default_rng(0)
    lines = []
    for number in range(SEQUENCES):
        for step in range(random.integers(1, 4) if ragged else 1):
            bag = f" |bag {number % 7}:{random.integers(1, 3)}" if step < 2 else ""
            lines.append(f"{number if ragged else ''} |x {number} {step}{bag}\n")
    path.write_text("".join(lines))
    return path


def open_source(path, order, monkeypatch, sweeps=1, errors=0):
    window, chunk, together = ORDERS[order]
    monkeypatch.setattr(file, "CHUNK_BYTES", together)
    text = CNTKLib.CTFDeserializer(path, [StreamConfiguration("x", 2), StreamConfiguration("bag", 7, True)])
    text["chunkSizeInBytes"] = chunk
    config = MinibatchSourceConfig([text], randomize=bool(window))
    config.randomizationWindowInChunks, config.MaxSweeps, config.maxErrors = window, sweeps, errors
    return CNTKLib.CreateCompositeMinibatchSource(config)


def read(source, rank, workers=WORKERS, most=10**6):
    batches = []
    while len(batches) < most and (minibatch := source.GetNextMinibatch(0, 20, workers, rank, CPU)):
        batches.append([np.asarray(x.data).tolist() for x in minibatch.values()])
    return batches


@pytest.fixture
def parsed(monkeypatch):
    """How many samples of the stream x each call of the number parser was given."""
    counts, values = [], parser._values

    def counting(text, field, dtype, marks, begins, faults):
        counts.append(len(begins) if field.alias == "x" else 0)
        return values(text, field, dtype, marks, begins, faults)

    monkeypatch.setattr(parser, "_values", counting)
    return counts


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_shares_equal_those_of_a_full_parse(tmp_path, monkeypatch, order, ragged):
    path = write(tmp_path / "data.ctf", ragged)
    for rank in range(WORKERS):
        # A source that may skip errors parses everything.
        deferring, full = (open_source(path, order, monkeypatch, 3, errors) for errors in (0, 1))
        assert read(deferring, rank, most=25) == read(full, rank, most=25)
        assert read(deferring, 0, workers=1) == read(full, 0, workers=1)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_the_workers_together_parse_a_sweep_once(tmp_path, monkeypatch, parsed, order, ragged):
    path = write(tmp_path / "data.ctf", ragged)
    for rank in range(WORKERS):
        read(open_source(path, order, monkeypatch), rank)
    assert sum(parsed) == path.read_text().count("|x")


@pytest.mark.parametrize("order", ORDERS)
def test_a_resumed_worker_parses_its_share_too(tmp_path, monkeypatch, parsed, order):
    path = write(tmp_path / "data.ctf", False)
    source, resumed = (open_source(path, order, monkeypatch) for _ in range(2))
    read(source, 1, most=2)
    state = source.GetCheckpointState()
    expected = read(source, 1)
    parsed.clear()
    resumed.RestoreFromCheckpoint(state)
    assert read(resumed, 1) == expected
    assert sum(parsed) < SEQUENCES / 2


@pytest.mark.parametrize(("wrong", "failing"), [("|x 100 oops", 1), ("|y 100 0", WORKERS)])
def test_a_bad_number_fails_its_worker_and_a_bad_line_fails_all(tmp_path, monkeypatch, wrong, failing):
    path = write(tmp_path / "data.ctf", False)
    path.write_text(path.read_text().replace("|x 100 0", wrong))
    errors = []
    for rank in range(WORKERS):
        try:
            read(open_source(path, "resident", monkeypatch), rank)
        except ValueError as error:
            errors.append(str(error))
    assert len(errors) == failing
    assert all("line 101, stream 'x'" in error for error in errors)
