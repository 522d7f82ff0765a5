"""Every recorded test rests on this comparison."""

import math
from pathlib import Path

import numpy as np
import pytest

from tests.ops.test_activations import EDGES
from tests.support.learners import RULES
from tests.training.learners.test_learners import WEIGHT_ROUNDING
from tools.record import answers

INF, NAN = math.inf, math.nan
RECORDED = Path(__file__).parents[1] / "recorded"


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


@pytest.mark.parametrize("outlier", [100, 1e18, INF, NAN])
def test_a_large_element_hides_no_error_in_the_others(outlier):
    assert differ(np.float32([outlier, 0.5, -0.3003]), np.float32([outlier, 0.5, -0.3]))


def test_zeros_do_not_count_towards_the_median():
    assert not differ(np.float32([1, 2, 1e-6, 0, 0]), np.float32([1, 2, 0, 0, 0]))
    assert differ(np.float32([1e-30, 0]), np.float32([0, 0]))


def test_an_element_that_has_cancelled_keeps_the_rounding_error_of_its_terms():
    ours, theirs = np.float32([1, -2, 3e-7]), np.float32([1, -2, 1e-7])
    assert not differ(ours, theirs)
    assert differ(ours, theirs, absolute=0)
    assert differ(ours, theirs, tolerance=0)
    assert not differ(ours, theirs, tolerance=0, absolute=1e-6)


def test_a_double_may_not_have_the_errors_of_a_float():
    thirds = np.array([1, 2]) / 3
    assert differ(thirds.astype(np.float32).astype(np.float64), thirds)
    assert not differ(np.nextafter(thirds, 1), thirds)
    assert not differ(float(np.float32(1 / 3)), 1 / 3)  # a single number does not show its type


def assert_each_error_is_noticed(theirs, places, **options):
    """Makes one element at a time wrong by 0.1%."""
    assert len(places)
    for place in places:
        ours = theirs.copy()
        ours[place] *= 1.001
        assert differ(ours, theirs, **options), f"{theirs[place]} in {theirs}"


@pytest.mark.parametrize("part", ["outputs", "gradients"])
@pytest.mark.parametrize("call", [["ELU"], ["SELU"], ["Sigmoid"], ["Softplus"]], ids=str)
def test_a_small_error_on_an_activations_negative_side_is_noticed(call, part):
    recorded = answers.read(RECORDED / "ops" / "test_activations.json")
    (theirs,) = recorded[f"test_at_the_kinks_and_far_out[{call}-float32]"][part]
    assert_each_error_is_noticed(theirs, [EDGES.index(x) for x in (-0.3, -1, -2.5)])


@pytest.mark.parametrize("rule", RULES)
def test_a_small_error_in_a_learners_update_is_noticed(rule):
    recorded = answers.read(RECORDED / "training" / "learners" / "test_learners.json")
    _, changes, _ = recorded[f"test_rules[{rule}-dense]"]
    visible = np.flatnonzero(np.abs(changes) > 2000 * WEIGHT_ROUNDING)
    assert len(visible) > len(changes) / 2
    assert_each_error_is_noticed(changes, visible, absolute=WEIGHT_ROUNDING)


def test_answers_survive_the_file(tmp_path):
    answer = {"a": answers.plain([np.float32([[NAN, 0.1]]), np.array(2.0), -INF, b"\0", "é", None, (1, 2)])}
    answers.write(tmp_path / "answers.json", answer)
    assert not differ(answers.read(tmp_path / "answers.json"), answer, tolerance=0)


def test_a_missing_answer_says_how_to_record(from_cntk, real_cntk):
    if real_cntk:
        pytest.skip("recording would supply the answer")
    with pytest.raises(pytest.fail.Exception, match="--record-with=COMMAND"):
        from_cntk(lambda api, device: 1)
