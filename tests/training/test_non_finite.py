"""The operation that first made a NaN or an infinity is named, wherever it stands."""

import re

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    ArrayMinibatchSource,
    CNTKLib,
    Constant,
    DataType,
    DataUnit,
    DeviceDescriptor,
    NDArrayView,
    NDShape,
    Parameter,
    TrainingSession,
    Value,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.api.function import block
from cntk_bridge.cntklib import ElementTimes, Exp, Minus, Plus, Softmax, Sqrt, Square, Tanh
from cntk_bridge.training.session import replay
from tests.support import networks

CPU = DeviceDescriptor.CPUDevice


class Job:
    """`head` is applied to w * x, where w starts at 1."""

    def __init__(self, head, device, learner=lambda w: CNTKLib.SGDLearner(w, Schedule(0.01))):
        self.device = device
        self.x = CNTKLib.InputVariable([2], DataType.Float, "x")
        self.w = Parameter([2], DataType.Float, 1.0, device, "w")
        self.loss = head(ElementTimes(self.w, self.x, "product"))
        self.trainer = CNTKLib.CreateTrainer(self.loss, self.loss, [learner([self.w])])

    def data(self, numbers):
        return {self.x: Value.CreateSequence([2], np.float32(numbers), self.device)}

    def find(self, *numbers):
        return self.trainer.FindNonFinite(self.data(numbers), self.device)


def number(value):
    return Constant.Scalar(DataType.Float, value, CPU)


def half(y):
    return ElementTimes(y, number(0.5), "half")


def test_forward_with_its_layer_its_sample_and_its_operands(device):
    job = Job(lambda y: Square(Tanh(CNTKLib.Asin(half(y)), "angle")), device)
    assert job.find(1, -1, 0, 1) is None
    assert job.find(1, -1, 3, 1, 0, 0) == (
        "Asin of the layer 'angle' first made NaN, in the forward pass, at sample 1 of 3:\n"
        "  Output('half', [2], [*, #]) ranges from -0.5 to 1.5"
    )
    assert job.loss.FindNonFinite(job.data([1, -1]), device) is None
    assert job.loss.FindNonFinite(job.data([1, 3]), device).startswith("Asin of the layer 'angle' first")


def test_backward_while_the_loss_is_finite(device):
    finding = Job(lambda y: Square(Plus(Sqrt(y, "root"), number(1))), device).find(4, 1, 9, 0)
    assert finding == (
        "Sqrt 'root' first made an infinity, in the backward pass, at sample 1 of 2:\n"
        "  Output('product', [2], [*, #]) ranges from 0 to 9\n"
        "  a gradient that it is given ranges from 2 to 8"
    )


def test_the_update_the_data_and_a_spoilt_parameter(device):
    job = Job(Square, device, lambda w: CNTKLib.AdamWLearner(w, Schedule(0.1), epsilon=0.0))
    assert job.find(1, 0).startswith("The update of Parameter('w', [2], []) first made NaN:")
    job.w.Value().SetValue(np.nan)
    assert job.find(1, 1).startswith("Parameter('w', [2], []) has NaN before the step begins")
    assert job.find(1, 1, 2, np.inf).startswith(
        "The data for Input('x', [2], [*, #]) has an infinity, at sample 1 of 2."
    )


def test_harmless_infinities_are_passed_over(device):
    mask = Constant(NDArrayView([2], np.float32([0, -np.inf]), CPU))
    job = Job(lambda y: CNTKLib.Asin(Plus(Softmax(Plus(y, mask)), y), "culprit"), device)
    assert job.find(-0.5, 0.5) is None
    assert job.find(3, 0.5).startswith("Asin 'culprit' first made NaN, in the forward")
    assert job.find(0, 0.5).startswith("Asin 'culprit' first made an infinity, in the backward")


def test_inside_a_block(device):
    def head(y):
        return block("Growth", [y], lambda x: Minus(Exp(x), Exp(x)), "growth")

    assert Job(head, device).find(1, 200).startswith("Exp in Growth 'growth' first made an infinity")


@pytest.mark.parametrize(("delay", "sample"), [(CNTKLib.PastValue, 4), (CNTKLib.FutureValue, 2)])
def test_in_a_recurrence_it_is_the_first_in_time(device, delay, sample):
    def head(y):
        state = CNTKLib.PlaceholderVariable([2], y.Output.DynamicAxes)
        grown = Square(Plus(y, state, "sum"), "square")
        return CNTKLib.Negate(grown.ReplacePlaceholder(delay(grown)))

    finding = Job(head, device).find(*[20] * 14)
    assert re.match(
        rf".*'square' first made an infinity, in the forward pass, at sample {sample} of 7", finding
    )


def test_behind_images_and_batch_normalization(device):
    model = networks.convolutional(cntk_bridge, device)
    loss = Sqrt(Minus(model, model), "zero")
    trainer = CNTKLib.CreateTrainer(model, loss, [CNTKLib.SGDLearner(model.Parameters(), Schedule(0.1))])
    before = model.Save()
    pixels = Value.CreateBatch([4, 4, 2], np.random.default_rng(0).random(96, np.float32), device)
    assert re.match(
        r"Sqrt .* in the backward pass", trainer.FindNonFinite({model.Arguments[0]: pixels}, device)
    )
    assert model.Save() == before


def test_with_a_free_dimension(device):
    x = CNTKLib.InputVariable([NDShape.FreeDimension, 2], DataType.Float, "x")
    model = Softmax(Exp(x, "growth"))
    for size in 2, 3:
        data = {x: Value.CreateBatch([size, 2], [1] * (4 * size - 1) + [200], device)}
        assert model.FindNonFinite(data, device).startswith(
            "Exp 'growth' first made an infinity, in the forward pass, at sample 1"
        )


@pytest.mark.parametrize(
    "make", [CNTKLib.SGDLearner, CNTKLib.AdamWLearner, lambda *given: CNTKLib.AdaGradLearner(*given, False)]
)
def test_with_a_sparse_table(device, make):
    words = CNTKLib.InputVariable([9], True, DataType.Float)
    table = Parameter(NDArrayView([1, 9], np.arange(9, dtype=np.float32), device), "table")
    loss = Sqrt(CNTKLib.Times(table, words), "root")
    trainer = CNTKLib.CreateTrainer(loss, loss, [make([table], Schedule(0.1))])
    assert trainer.FindNonFinite({words: Value.CreateBatch(9, [4, 1, 4], device)}, device) is None
    assert trainer.FindNonFinite({words: Value.CreateBatch(9, [4, 0], device)}, device).startswith(
        "Sqrt 'root'"
    )


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_check_finite_stops_before_the_update(device, subdivisions):
    checked, plain = Job(Sqrt, device), Job(Sqrt, device)
    checked.trainer.CheckFinite = True
    checked.trainer.Subdivisions = subdivisions
    with pytest.raises(FloatingPointError, match=r"The step was not made\. Sqrt first made an infinity"):
        checked.trainer.TrainMinibatch(checked.data([1, 0, 1, 1]), device)
    for job in checked, plain:
        job.trainer.TrainMinibatch(job.data([1, 4, 1, 4]), device)
    assert checked.trainer.TotalNumberOfSamplesSeen() == 2
    np.testing.assert_allclose(checked.w.Value(), plain.w.Value(), rtol=1e-6)


def session_of(job, numbers):
    source = ArrayMinibatchSource({"x": Value.CreateBatch([2], np.float32(numbers), CPU)}, randomize=False)
    session = TrainingSession(job.trainer, source, 1)
    session.ShowProgress = False
    return session


@pytest.mark.parametrize("time_share", [1e-9, 1e9])
def test_a_session_names_the_iteration_and_the_operation(device, monkeypatch, time_share):
    monkeypatch.setattr(replay, "_TIME_SHARE", time_share)
    job = Job(lambda y: Square(Minus(Sqrt(y, "root"), number(1))), device)
    numbers = np.ones((400, 2))
    numbers[299, 1] = 0
    session = session_of(job, numbers)
    with pytest.raises(
        FloatingPointError, match=r"In iteration 300: Sqrt 'root' first made .* in the backward"
    ):
        session.Train(1, DataUnit.Sweep, device)
    assert session.Iterations == job.trainer.TotalNumberOfSamplesSeen() == 400
    assert np.isnan(job.w.Value()).any()


def test_a_replay_has_the_same_dropout_momentum_and_rates(monkeypatch):
    def failure(check_finite):
        def learner(w):
            return CNTKLib.MomentumSGDLearner(w, Schedule(0.01), Schedule(0.9))

        job = Job(lambda y: Square(CNTKLib.Dropout(y, 0.3, 7, "dropped"), "square"), CPU, learner)
        job.trainer.CheckFinite = check_finite
        session = session_of(job, np.ones((10, 2)))
        (own,) = job.trainer.ParameterLearners()
        session.CallEvery(
            20, DataUnit.Minibatch, lambda: own.ResetLearningRate(Schedule(own.LearningRate() * 9))
        )
        with pytest.raises(FloatingPointError) as error:
            session.Train(1000, DataUnit.Minibatch, CPU)
        return session.Iterations, str(error.value)

    monkeypatch.setattr(replay, "_TIME_SHARE", 1e-9)
    done, message = failure(check_finite=True)
    finding = message.removeprefix("The step was not made. ")
    assert done > 60
    assert failure(check_finite=False)[1].endswith(f"\nIn iteration {done + 1}: {finding}")


def test_a_model_that_is_too_large_to_copy_gets_advice(monkeypatch):
    monkeypatch.setattr(replay, "_MOST_BYTES", 4)
    with pytest.raises(FloatingPointError, match=r"set Trainer\.CheckFinite"):
        session_of(Job(Square, CPU), [1, np.nan]).Train(1, DataUnit.Sweep, CPU)
