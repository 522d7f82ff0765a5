import math

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import CNTKLib, DataType, Parameter
from tests.support.scenarios import BATCH, dynamic_axes, numbers, parameter, throws, view


class Problem:
    """A loss for each step, and a metric for each sequence."""

    def __init__(self, api, device):
        self.api, self.device, kind = api, device, api.DataType.Float
        self.x = api.Variable.InputVariable([2], kind, "x")
        self.y = api.Variable.InputVariable([2], kind, "y", dynamic_axes(api, BATCH))
        self.w, self.b = parameter(api, device, [2, 2], 1, "w"), parameter(api, device, [2], 2, "b")
        self.model = self.w * self.x + self.b
        self.loss, self.metric = api.CNTKLib.Square(self.model), api.CNTKLib.Square(self.w * self.y)

    def sgd(self, *parameters, rate=0.1):
        return self.api.Learner.SGDLearner(parameters, self.api.TrainingParameterScheduleDouble(rate))

    def trainer(self, *learners):
        return self.api.Trainer.CreateTrainer(self.model, self.loss, self.metric, learners)

    def inputs(self, steps=2, count=3, scale=1):
        shapes = {self.x: [2, steps, count], self.y: [2, count]}
        return {
            key: self.api.Value(view(self.api, self.device, shape, scale * numbers(math.prod(shape))))
            for key, shape in shapes.items()
        }


def test_accessors(same_as_cntk):
    def scenario(api, device):
        p = Problem(api, device)
        trainer, found = p.trainer(p.sgd(p.w)), []
        for layout in ((2, 3), (5, 1)):
            found += [
                trainer.TrainMinibatch(p.inputs(*layout), False, device),
                trainer.PreviousMinibatchLossAverage(),
                trainer.PreviousMinibatchEvaluationAverage(),
                trainer.PreviousMinibatchSampleCount(),
                trainer.TotalNumberOfSamplesSeen(),
            ]
        found += [trainer.TestMinibatch(p.inputs(), device), trainer.TrainMinibatch({}, False, device)]
        same = (
            trainer.Model() == p.model,
            trainer.LossFunction() == p.loss,
            trainer.EvaluationFunction() == p.metric,
        )
        return found, same, trainer.TotalNumberOfSamplesSeen(), p.w.Value(), p.b.Value()

    same_as_cntk(scenario)


def test_a_loss_without_dynamic_axes_counts_the_samples_below_it(same_as_cntk):
    def scenario(api, device):
        p = Problem(api, device)
        loss = api.CNTKLib.ReduceSum(p.loss, api.Axis.AllAxes())
        trainer = api.CNTKLib.CreateTrainer(p.model, loss, loss, [p.sgd(p.w, p.b)])
        trainer.TrainMinibatch(p.inputs(), False, device)
        found = trainer.PreviousMinibatchSampleCount(), trainer.PreviousMinibatchLossAverage()
        return found, trainer.TestMinibatch(p.inputs(), device), p.w.Value()

    same_as_cntk(scenario)


def test_a_learner_at_rate_zero_rests_while_another_works(same_as_cntk):
    def scenario(api, device):
        p = Problem(api, device)
        resting, working = p.sgd(p.w, rate=0), p.sgd(p.b)
        trainer = p.trainer(resting, working)
        updated = trainer.TrainMinibatch(p.inputs(), False, device)
        return (
            updated,
            [x.TotalNumberOfSamplesSeen() for x in (trainer, resting, working)],
            p.w.Value(),
            p.b.Value(),
        )

    same_as_cntk(scenario)


def test_nan_spreads_without_an_error(same_as_cntk):
    def scenario(api, device):
        p = Problem(api, device)
        trainer = p.trainer(p.sgd(p.w))
        updated = trainer.TrainMinibatch(p.inputs(scale=math.nan), False, device)
        return updated, trainer.PreviousMinibatchLossAverage(), p.w.Value()

    same_as_cntk(scenario)


def test_an_evaluator_fetches_outputs(same_as_cntk):
    def scenario(api, device):
        p = Problem(api, device)
        outputs = {p.model.Output: None}
        average = api.CNTKLib.CreateEvaluator(p.loss).TestMinibatch(p.inputs(), outputs, device)
        return average, outputs[p.model.Output].GetDenseData(p.model.Output)

    same_as_cntk(scenario)


def test_what_is_refused(same_as_cntk):
    def scenario(api, device):
        p = Problem(api, device)
        plain = api.CNTKLib.CreateTrainer(p.model, p.loss, [p.sgd(p.w)])
        return {
            "loss before a step": throws(plain.PreviousMinibatchLossAverage),
            "missing input": throws(lambda: plain.TrainMinibatch({p.y: p.inputs()[p.y]}, False, device)),
            "step": not throws(lambda: plain.TrainMinibatch(p.inputs(), False, device)),
            "no metric": throws(plain.PreviousMinibatchEvaluationAverage),
            "no metric to test": throws(lambda: plain.TestMinibatch(p.inputs(), device)),
            "no learner": throws(p.trainer),
            "shared parameter": throws(lambda: p.trainer(p.sgd(p.w), p.sgd(p.b, p.w))),
            "foreign parameter": throws(lambda: p.trainer(p.sgd(parameter(api, device, [1])))),
        }

    assert all(same_as_cntk(scenario).values())


def test_testing_and_failed_steps_leave_the_last_loss(device):
    p = Problem(cntk_bridge, device)
    trainer = p.trainer(p.sgd(p.w))
    trainer.TrainMinibatch(p.inputs(), device)
    before = trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchEvaluationAverage()
    trainer.TestMinibatch(p.inputs(1, 7), device)
    with pytest.raises(ValueError, match="sequence"):
        trainer.TrainMinibatch(p.inputs() | {p.y: p.inputs(1, 7)[p.y]}, device)
    assert (trainer.PreviousMinibatchLossAverage(), trainer.PreviousMinibatchEvaluationAverage()) == before
    assert trainer.TotalNumberOfSamplesSeen() == 6


def test_a_parameter_that_the_loss_does_not_reach_is_named(device):
    p, extra = Problem(cntk_bridge, device), Parameter([2], DataType.Float, 0.0, device, "extra")
    with pytest.raises(ValueError, match=r"does not depend on Parameter\('extra'"):
        CNTKLib.CreateTrainer(p.model + extra, p.loss, [p.sgd(p.w, extra)])


def test_a_parameter_behind_a_stop_stays(device):
    p = Problem(cntk_bridge, device)
    loss, before = CNTKLib.StopGradient(p.w * p.x) + p.b, np.array(p.w.Value())
    assert CNTKLib.CreateTrainer(loss, loss, [p.sgd(p.w, p.b)]).TrainMinibatch(p.inputs(), device)
    np.testing.assert_array_equal(p.w.Value(), before)


def test_arguments_of_the_wrong_type(device):
    p = Problem(cntk_bridge, device)
    with pytest.raises(TypeError, match="parameterLearners must be a list"):
        CNTKLib.CreateTrainer(p.model, p.loss, p.sgd(p.w))
    with pytest.raises(TypeError, match="dictionary"):
        p.trainer(p.sgd(p.w)).TrainMinibatch(list(p.inputs().values()), device)
    with pytest.raises(TypeError, match="DeviceDescriptor"):
        p.trainer(p.sgd(p.w)).TrainMinibatch(p.inputs(), False)
