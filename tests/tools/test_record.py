"""Every recorded test rests on this comparison."""

import math

import numpy as np
import pytest

from tools.record import answers

INF, NAN = math.inf, math.nan


def differ(ours, theirs, **options):
    return any(answers.differences(ours, theirs, **options))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (1.001, 1.0),
        (NAN, 1.0),
        (1.0, NAN),
        (3e38, INF),
        (-INF, INF),
        (100_001, 100_000),
        (np.array([1.0, INF]), np.array([2.0, INF])),
        (np.zeros(2), np.zeros((1, 2))),
        (np.zeros(2), np.zeros(2, np.float32)),
        ([1], [1, 1]),
        ({"a": 1}, {"b": 1}),
        ("a", "b"),
        (None, 0),
    ],
    ids=str,
)
def test_differences_are_found(ours, theirs):
    assert differ({"x": [ours]}, {"x": [theirs]})
    assert not differ(theirs, theirs, tolerance=0)


def test_the_tolerance_follows_the_scale():
    ours, theirs = np.array([1000, 0.01]), np.array([1000, 0.02])
    assert not differ(ours, theirs)
    assert differ(ours, theirs, elementwise=True)


def test_answers_survive_the_file(tmp_path):
    answer = {"a": answers.plain([np.float32([[NAN, 0.1]]), np.array(2.0), -INF, b"\0", "é", None, (1, 2)])}
    answers.write(tmp_path / "answers.json", answer)
    assert not differ(answers.read(tmp_path / "answers.json"), answer, tolerance=0)


def test_a_missing_answer_says_how_to_record(from_cntk, real_cntk):
    if real_cntk:
        pytest.skip("recording would supply the answer")
    with pytest.raises(pytest.fail.Exception, match="--record-with=COMMAND"):
        from_cntk(lambda api, device: 1)
