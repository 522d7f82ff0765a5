import random

import numpy as np
import pytest

from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64
from cntk_bridge.readers.ctf import parser
from cntk_bridge.readers.ctf.scanner import NO_FAULT
from tests.support import naive_ctf


def parse(data, fields, use_ids=False, dtype=FLOAT32):
    text = parser.new_text(len(data))
    text[: len(data)] = np.frombuffer(data, np.uint8)
    return text, parser.parse(text, parser.split_text(text, fields, use_ids), fields, dtype)


def check_random_text(seed):
    """Returns how many sequences were well formed, and how many were not."""
    chance = random.Random(seed)
    fields = [
        parser.Field("a", chance.choice([1, 3, 40]), False),
        parser.Field("b", chance.choice([1, 9]), True),
    ]
    data, use_ids = naive_ctf.random_text(chance, fields), bool(seed % 2)
    expected, (text, parsed) = naive_ctf.read(data, fields, use_ids), parse(data, fields, use_ids)
    assert (parsed.faults != NO_FAULT).tolist() == [not sound for sound, _ in expected], data
    for stream, field in enumerate(fields):
        samples = parsed.data[stream].dense() if field.sparse else parsed.data[stream]
        parts = np.split(samples.reshape(-1, field.dimension), parsed.lengths[stream].cumsum())
        for (_, sequence), part in zip(expected, parts, strict=False):
            with np.errstate(over="ignore"):  # repeated indices are summed
                rows = np.float32(sequence[stream]).reshape(-1, field.dimension)
            np.testing.assert_allclose(part, rows, 1e-6 * field.sparse, err_msg=data)
    for sequence in np.flatnonzero(parsed.faults != NO_FAULT):
        at, problem = parser.explain(text, fields, parsed, sequence)
        assert 0 <= at <= len(data) and "expected" in problem and "found" in problem
    good = sum(sound for sound, _ in expected)
    return good, len(expected) - good


@pytest.mark.filterwarnings("error")
def test_random_texts_read_as_the_naive_parser_reads_them():
    good, bad = np.sum([check_random_text(seed) for seed in range(400)], axis=0)
    assert good > 500 and bad > 200


def test_numbers_next_to_halfway_are_rounded_correctly():
    floats = np.random.default_rng(0).integers(1, 0x7F7FFFFF, 300).astype(np.int32).view(np.float32)
    halves = (floats.astype(float) + np.nextafter(floats, np.float32(np.inf))) / 2
    tokens = [f"{x:.{digits}e}".encode() for x in halves for digits in (8, 14, 16, 19, 120)]
    _, parsed = parse(b"|a " + b" ".join(tokens), [parser.Field("a", len(tokens), False)])
    assert parsed.data[0][0].tolist() == [naive_ctf.nearest_float32(x) for x in tokens]


def test_doubles_are_within_a_few_units_of_the_last_place():
    chance = np.random.default_rng(0)
    numbers = chance.normal(size=2000) * 10.0 ** chance.integers(-300, 300, 2000)
    data = "|a " + " ".join(map(repr, numbers.tolist()))
    _, parsed = parse(data.encode(), [parser.Field("a", 2000, False)], dtype=FLOAT64)
    np.testing.assert_allclose(parsed.data[0][0], numbers, 1e-15)


@pytest.mark.parametrize("count", [3, 1000])
def test_sparse_entries_are_sorted_and_summed(count):
    pairs = " ".join(f"{i}:{i}" for i in [*range(count, 0, -1), 2])
    sparse = parse(f"|b {pairs}".encode(), [parser.Field("b", count + 1, True)])[1].data[0]
    assert sparse.indices.tolist() == [*range(1, count + 1)]
    assert sparse.values.tolist() == [1, 4, *range(3, count + 1)]
