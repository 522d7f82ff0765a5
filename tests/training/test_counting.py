"""What a Trainer counts, and what it carries from one call to the next."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import DeviceDescriptor, MinibatchData, NDShape
from tests.support.scenarios import BATCH, SEQUENCE, dynamic_axes, numbers, parameter

CPU = DeviceDescriptor.CPUDevice


def job(api, device, loss_of=None, metric_of=None, shape=(2,), axes=SEQUENCE):
    """The loss and the metric are functions of the input times a parameter."""
    x = api.Variable.InputVariable(list(shape), api.DataType.Float, "x", dynamic_axes(api, axes))
    w = parameter(api, device, shape)
    scaled = api.CNTKLib.ElementTimes(w, x)
    loss = api.CNTKLib.Square(loss_of(scaled) if loss_of else scaled)
    learner = api.CNTKLib.SGDLearner([w], api.TrainingParameterScheduleDouble(0.01, 1))
    return (
        x,
        w,
        learner,
        api.Trainer.CreateTrainer(loss, loss, metric_of(loss) if metric_of else loss, [learner]),
    )


@pytest.mark.parametrize("metric", ["mean", "root of a mean", "scaled sum"])
def test_a_metric_without_dynamic_axes_is_divided_by_the_samples_of_its_first_operand(same_as_cntk, metric):
    def scenario(api, device):
        lib, everything = api.CNTKLib, api.Axis.AllAxes()
        metric_of = {
            "mean": lambda x: lib.ReduceMean(x, everything),
            "root of a mean": lambda x: lib.Sqrt(lib.ReduceMean(x, everything)),
            "scaled sum": lambda x: lib.ElementTimes(
                api.Constant.Scalar(api.DataType.Float, 0.5), lib.ReduceSum(x, everything)
            ),
        }[metric]
        x, _, _, trainer = job(api, device, metric_of=metric_of)
        arguments = {x: api.Value.CreateBatch([2], numbers(10), device)}
        trainer.TrainMinibatch(arguments, False, device)
        return trainer.PreviousMinibatchEvaluationAverage(), trainer.TestMinibatch(arguments, device)

    same_as_cntk(scenario)


def test_an_empty_minibatch_has_no_samples(same_as_cntk):
    def scenario(api, device):
        x, _, _, trainer = job(api, device)
        full = {x: api.Value.CreateBatch([2], numbers(10), device)}
        return [
            (trainer.TrainMinibatch(arguments, False, device), trainer.PreviousMinibatchSampleCount())
            for arguments in (full, {}, full)
        ]

    same_as_cntk(scenario)


def test_minibatch_data_without_a_value_is_an_empty_minibatch():
    x, _, _, trainer = job(cntk_bridge, CPU)
    assert not trainer.TrainMinibatch({x: MinibatchData()}, CPU)


def test_a_loss_on_a_batch_of_another_length_has_its_own_samples(same_as_cntk):
    def scenario(api, device):
        lib = api.CNTKLib

        def doubled(x):
            return lib.ToBatch(lib.Reshape(lib.UnpackBatch(x, ""), [3, NDShape.FreeDimension]), "")

        x, w, _, trainer = job(api, device, doubled, shape=(3, 2), axes=BATCH)
        arguments = {x: api.Value.CreateBatch([3, 2], numbers(24), device)}
        trainer.TrainMinibatch(arguments, False, device)
        return trainer.PreviousMinibatchSampleCount(), trainer.TestMinibatch(arguments, device), w.Value()

    same_as_cntk(scenario)


def test_a_test_continues_the_sequences_of_the_previous_call_of_either_kind(same_as_cntk):
    def scenario(api, device):
        x, _, _, trainer = job(api, device, api.CNTKLib.PastValue)

        def piece(seed, starts):
            return {x: api.Value.CreateSequence([2], numbers(6, seed), starts, device)}

        figures = []
        for epoch in range(2):
            trainer.TrainMinibatch(piece(epoch, True), False, device)
            figures += [trainer.TestMinibatch(piece(seed, False), device) for seed in (5, 6)]
        return figures

    same_as_cntk(scenario)


def test_a_reset_rate_without_a_minibatch_size_keeps_the_old_one(same_as_cntk):
    def scenario(api, device):
        x, w, learner, trainer = job(api, device)
        learner.ResetLearningRate(api.TrainingParameterScheduleDouble(0.02))
        trainer.TrainMinibatch({x: api.Value.CreateBatch([2], numbers(10), device)}, False, device)
        return w.Value()

    same_as_cntk(scenario)


@pytest.mark.parametrize(
    ("method", "rest", "message"),
    [
        ("TrainMinibatch", [{}, CPU], "isSweepEndInarguments must be True or False, not {}"),
        ("TrainMinibatch", [CPU, CPU], "isSweepEndInarguments must be True or False, not CPU"),
        ("TrainGlobalMinibatch", [False, {}], "computeDevice must be a DeviceDescriptor"),
        ("TestMinibatch", [CPU, {}], "distributed must be True or False"),
    ],
)
def test_a_misplaced_argument_is_named_and_changes_nothing(method, rest, message):
    x, w, _, trainer = job(cntk_bridge, CPU)
    before = np.array(w.Value())
    with pytest.raises(TypeError, match=message):
        getattr(trainer, method)({x: cntk_bridge.Value.CreateBatch([2], numbers(10), CPU)}, *rest)
    np.testing.assert_array_equal(w.Value(), before)
