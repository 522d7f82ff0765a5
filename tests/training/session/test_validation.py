from math import inf, log2, nan

import numpy as np
import pytest

from cntk_bridge import (
    ArrayMinibatchSource,
    Axis,
    CNTKLib,
    DataType,
    Function,
    Validation,
    Value,
    Variable,
)
from tests.support.sessions import SAMPLES, Job, groups, training_data


@pytest.mark.parametrize(
    "settings", [{"randomize": False}, {"maxSweeps": 3}, {"maxSamples": 10, "randomize": False}]
)
def test_one_sweep_is_averaged_at_any_size_and_the_source_stays_put(device, settings):
    job, data = Job(device), training_data()
    expected = np.mean(((data["x"] @ job.weights() - data["y"]) ** 2)[: settings.get("maxSamples")])
    source = ArrayMinibatchSource(data, **settings)
    source.GetNextMinibatch(3)
    before = source.GetCheckpointState()
    for size in (1, 7, SAMPLES, 999):
        validation = Validation(job.loss, source, size)
        assert (
            validation.Measure(device) == validation.Measure(device) == pytest.approx([expected], rel=1e-12)
        )
    assert source.GetCheckpointState().AreEqual(before)


def test_floats_are_summed_without_loss(device):
    x = Variable.InputVariable([1], DataType.Float, "x")
    source = ArrayMinibatchSource({"x": np.float32([2**24, *[1] * 99])})
    for size in (1, 33, 100):
        assert Validation(CNTKLib.Abs(x), source, size).Measure(device) == [(2**24 + 99) / 100]


def test_groups_of_unequal_sizes_are_never_split(device):
    job, data = Job(device), groups()
    scores = [x @ job.weights() for x in data["x"]]
    ranks = np.array([sum(x >= x[y.argmax()]) for x, y in zip(scores, data["y"], strict=True)])
    expected = [np.mean((ranks <= 3) / np.log2(ranks + 1)), np.mean(ranks == 1)]
    assert 0 < expected[1] < expected[0] < 1
    for size in (1, 20, 1000):
        assert job.ranking(size).Measure(device) == pytest.approx(expected, rel=1e-12)
    assert job.ranking(1).Names == ["NDCG@3", "HR@1"]


# Scores, the positives' places, then hit ratio and NDCG at 2.
GROUPS = [
    ([3, 1, 2], [0], 1, 1),
    ([3, 1, 2], [2], 1, 1 / log2(3)),
    ([3, 1, 2], [1], 0, 0),
    ([5], [0], 1, 1),
    ([1, 1, 0], [0], 1, 1 / log2(3)),
    ([0, 0, 0], [0], 0, 0),
    ([0, 0, 0], [2], 0, 0),
    ([9, nan, 0], [0], 1, 1 / log2(3)),
    ([9, nan, nan], [0], 0, 0),
    ([nan, 0], [0], 0, 0),
    ([inf, 1, -inf], [0], 1, 1),
    ([inf, inf, inf], [1], 0, 0),
    ([0, inf, -inf], [0], 1, 1 / log2(3)),
    ([1, 2], [], nan, nan),
    ([1, 2], [0, 1], nan, nan),
]


@pytest.mark.parametrize("dtype", [DataType.Float, DataType.Double], ids=str)
def test_ties_and_nan_count_against_the_model_also_after_loading(device, dtype):
    inputs = [Variable.InputVariable([1], dtype, name) for name in ("scores", "labels")]
    both = Function.Combine([CNTKLib.HitRatioAtK(*inputs, 2), CNTKLib.NDCGAtK(*inputs, 2)])
    data = {
        "scores": [scores for scores, *_ in GROUPS],
        "labels": [[float(i in places) for i in range(len(scores))] for scores, places, *_ in GROUPS],
    }
    for graph in (both, Function.Load(both.Save(), device)):
        values = {
            x: Value.CreateBatchOfSequences([1], data[x.Name], device, dataType=dtype)
            for x in graph.Arguments
        }
        outputs = dict.fromkeys(graph.Outputs)
        graph.Evaluate(values, outputs, device)
        found = np.transpose([np.ravel(x) for x in outputs.values()])
        np.testing.assert_allclose(found, [group[2:] for group in GROUPS], rtol=1e-6)


def test_mistakes_are_named():
    x, wide = (Variable.InputVariable([n], DataType.Float, "x") for n in (1, 2))
    flat = Variable.InputVariable([1], DataType.Float, "flat", [Axis.DefaultBatchAxis()])
    for scores in (wide, flat):
        with pytest.raises(ValueError, match="HitRatioAtK needs one number at each step of a sequence"):
            CNTKLib.HitRatioAtK(scores, x, 1)
    with pytest.raises(ValueError, match="k must be at least 1"):
        CNTKLib.NDCGAtK(x, x, 0)
    with pytest.raises(ValueError, match="at least one metric"):
        Validation([], Job().source, 1)
    with pytest.raises(TypeError, match="Expected a MinibatchSource"):
        Validation(CNTKLib.Abs(x), "held-out.ctf", 1)
