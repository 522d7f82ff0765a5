"""What follows from parameters alone is kept between runs, so every way to change one must be noticed."""

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import Axis, CNTKLib, DataType, DeviceDescriptor, NDArrayView, Value, Variable
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.backends.cpu.threadpool import Job
from tests.support.scenarios import evaluate, numbers, parameter

CPU = DeviceDescriptor.CPUDevice


class Model:
    def __init__(self):
        self.x, self.w = Variable.InputVariable([3], DataType.Float), parameter(cntk_bridge, CPU, [4, 3])
        self.z = CNTKLib.Times(CNTKLib.Tanh(self.w), self.x)

    def inputs(self, size=2):
        return {self.x: Value.CreateBatch([3], numbers(3 * size, size), CPU)}

    def check(self, size=2):
        expected = numbers(3 * size, size).reshape(size, 3) @ np.tanh(np.array(self.w.Value()))
        found = np.array(evaluate(self.z, self.inputs(size), CPU))
        np.testing.assert_allclose(found.reshape(size, 4), expected, 1e-5, 1e-6)


def train(model):
    learner = CNTKLib.SGDLearner([model.w], Schedule(0.5))
    CNTKLib.CreateTrainer(model.z, model.z, [learner]).TrainMinibatch(model.inputs(), CPU)


def ones(shape):
    return NDArrayView(shape, np.ones(12, np.float32), CPU)


@pytest.mark.parametrize(
    "change",
    [
        train,
        lambda model: model.w.SetValue(ones([4, 3])),
        lambda model: model.w.Value().SliceView([0, 1], [4, 1]).SetValue(2),
        lambda model: Value(model.w.Value()).CopyFrom(Value(ones([4, 3]))),
        lambda model: CNTKLib.SGDLearner([model.w], Schedule(1)).Update({model.w: ones([4, 3])}, 1, False),
        lambda model: evaluate(CNTKLib.Assign(model.w, CNTKLib.Exp(model.w)), {}, CPU),
    ],
)
def test_a_change_is_seen(change):
    model = Model()
    before = np.array(model.w.Value())
    model.check()
    change(model)
    assert not np.array_equal(before, np.array(model.w.Value()))
    model.check()


@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack])
@pytest.mark.parametrize("first", [True, False])
def test_writes_through_a_shared_array_are_seen(share, first):
    model = Model()
    if not first:
        model.check()
    array = share(model.w.Value())[1:].T
    for _ in range(3):
        model.check()
        array += 0.25
    del array
    model.check()


def test_it_is_done_once_whatever_the_batch_size(monkeypatch):
    runs, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: runs.append(job) or run(job))
    model = Model()
    assert np.asarray(model.w.Value()).any()  # an array that is gone again does not count
    for size in (500, 2, 77, 500):
        model.check(size)
    assert len(runs) == 4 + 1
    model.check(5000)  # which needs a larger arena
    model.check(2)


def test_a_parameter_joined_to_an_input_is_not_kept():
    x, w = Variable.InputVariable([2], DataType.Float, "", []), parameter(cntk_bridge, CPU, [2])
    total = CNTKLib.ReduceSum(CNTKLib.Splice([w, x, w], Axis(0)), Axis(0))
    for number in (1, 2):
        found = evaluate(total, {x: Value(NDArrayView([2], np.full(2, number, np.float32), CPU))}, CPU)
        assert np.sum(found) == pytest.approx(2 * (number + np.array(w.Value()).sum()))
