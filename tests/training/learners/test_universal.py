"""A learner that is given as a Function equals the built-in one with the same formula, and fuses like it."""

import re

import numpy as np
import pytest

from cntk_bridge import (
    AdditionalLearningOptions,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    Value,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.cntklib import Assign, ElementTimes, Minus, Plus, UniversalLearner

CPU = DeviceDescriptor.CPUDevice
RATE = Schedule([(8, 0.2), (1, 0.1)], 1)


def number(value):
    return Constant.Scalar(DataType.Float, value, CPU)


def sgd(parameter, gradient, rate):
    return Assign(parameter, Minus(parameter, ElementTimes(gradient, rate)))


def nesterov(parameter, gradient, rate):
    velocity = Constant(parameter.Shape, DataType.Float, 0.0, CPU)
    step = ElementTimes(rate, gradient)
    new = Plus(ElementTimes(number(0.9), velocity), step)
    ahead = Plus(ElementTimes(number(0.9), new), step)
    return Function.Combine([Assign(velocity, new), Assign(parameter, Minus(parameter, ahead))])


BUILT_IN = {
    sgd: lambda parameters, options: CNTKLib.SGDLearner(parameters, RATE, options),
    nesterov: lambda parameters, options: CNTKLib.NesterovLearner(
        parameters, RATE, Schedule(0.9), False, options
    ),
}


class Training:
    """An embedding, and a dense layer that is large enough for a GEMM."""

    def __init__(self, make_learner, device):
        self.device = device
        self.words = CNTKLib.InputVariable([30], True, DataType.Float)
        table, weights = (
            Parameter(shape, DataType.Float, CNTKLib.UniformInitializer(0.2, 1), device)
            for shape in ([200, 30], [200, 200])
        )
        self.loss = CNTKLib.Square(CNTKLib.Times(weights, CNTKLib.Tanh(CNTKLib.Times(table, self.words))))
        self.learner = make_learner([table, weights])
        self.trainer = CNTKLib.CreateTrainer(self.loss, self.loss, [self.learner])

    def run(self, steps):
        for step in steps:
            indices = np.random.default_rng(step).integers(30, size=4).tolist()
            self.trainer.TrainMinibatch(
                {self.words: Value.CreateBatch(30, indices, self.device)}, self.device
            )
        return np.concatenate([np.ravel(x.Value()) for x in self.loss.Parameters()])


@pytest.mark.parametrize("update", BUILT_IN)
def test_it_equals_the_built_in_learner_in_no_more_steps(device, update, monkeypatch, capsys):
    monkeypatch.setenv("CNTK_BRIDGE_DEBUG", "compile")
    own = Training(lambda x: UniversalLearner(x, RATE, update), device).run(range(4))
    built_in = Training(lambda x: BUILT_IN[update](x, None), device).run(range(4))
    np.testing.assert_allclose(own, built_in, atol=1e-5)
    own_steps, built_in_steps = re.findall(r": (\d+) steps", capsys.readouterr().err)
    assert int(own_steps) <= int(built_in_steps)


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_options_apply(device, subdivisions):
    options = AdditionalLearningOptions(
        l1RegularizationWeight=0.01,
        l2RegularizationWeight=0.1,
        gradientClippingThresholdPerSample=0.02,
        gradientClippingGlobalNorm=2.0,
    )
    own = Training(lambda x: UniversalLearner(x, RATE, nesterov, options), device)
    own.trainer.Subdivisions = subdivisions
    built_in = Training(lambda x: BUILT_IN[nesterov](x, options), device)
    np.testing.assert_allclose(own.run(range(3)), built_in.run(range(3)), atol=1e-5)


def test_cntks_two_forms_and_a_constant_that_changes():
    rate = number(0.05)

    def with_constants(parameters):
        gradients = [Constant(x.Shape, DataType.Float, 0.0, CPU) for x in parameters]
        update = Function.Combine([sgd(*pair, rate) for pair in zip(parameters, gradients, strict=True)])
        return UniversalLearner(parameters, gradients, update)

    jobs = (
        Training(with_constants, CPU),
        Training(lambda x: UniversalLearner(x, lambda w, g: sgd(w, g, rate)), CPU),
    )
    for job in jobs:
        job.run([0, 1])
    rate.Value().SetValue(0.025)
    expected = Training(lambda x: BUILT_IN[sgd](x, None), CPU).run(range(4))
    for job in jobs:
        np.testing.assert_allclose(job.run([2, 3]), expected, atol=1e-5)


def test_its_state_is_in_checkpoints_and_can_be_reset(tmp_path):
    first, second = (Training(lambda x: UniversalLearner(x, RATE, nesterov), CPU) for _ in range(2))
    first.run([0, 1])
    first.trainer.SaveCheckpoint(tmp_path / "checkpoint")
    second.trainer.RestoreFromCheckpoint(tmp_path / "checkpoint")
    np.testing.assert_array_equal(second.run([2]), first.run([2]))
    with pytest.raises(ValueError, match="an update with other state"):
        Training(lambda x: UniversalLearner(x, RATE, sgd), CPU).trainer.RestoreFromCheckpoint(
            tmp_path / "checkpoint"
        )
    second.learner.ResetSmoothedGradients()
    assert [np.any(x) for x in second.learner.CreateCheckpoint()["assigned_values"]] == [False, False]


@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (Minus, ValueError, "never changes Parameter.*Assign"),
        (lambda w, g: None, TypeError, "must return a Function, not None"),
        (
            lambda w, g: sgd(w, g, CNTKLib.InputVariable([1], DataType.Float, "x", [])),
            ValueError,
            "only gradients, parameters and constants, not Input",
        ),
    ],
)
def test_mistakes_are_named(update, error, message):
    with pytest.raises(error, match=message):
        UniversalLearner([Parameter([2], DataType.Float, 0.0, CPU)], update)
