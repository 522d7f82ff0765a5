"""AdamW, clipping by global norm, and schedules with a warm-up and a decay."""

import numpy as np
import pytest

from cntk_bridge import (
    AdditionalLearningOptions,
    CNTKLib,
    DataType,
    DeviceDescriptor,
    NDArrayView,
    Parameter,
    ProgressWriter,
    Value,
)
from cntk_bridge import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.runtime.plan import Plan

CPU = DeviceDescriptor.CPUDevice
DATA = np.random.default_rng(0).normal(size=(8, 6, 3))
# From PyTorch 2.13 on the mean loss: AdamW with two groups, clip_grad_norm_ over both, and SequentialLR of
# LinearLR and CosineAnnealingLR. It clips in four of the eight steps.
RATES = [0.016666667, 0.033333333, 0.05, 0.05, 0.045702882, 0.034452882, 0.020547118, 0.009297118]
TRAINED = [-0.16614587, -0.01221417, 0.02480068, 0.15201325, 0.15441811, 0.33576979, 0.23861957, -0.17810807]


class Regression:
    def __init__(self, device, stated_size=0):
        self.device = device
        self.x = CNTKLib.InputVariable([3], DataType.Double, "x")
        self.w = Parameter(NDArrayView([2, 3], np.arange(6.0) / 5 - 0.4, device))
        self.b = Parameter(NDArrayView([2], np.array([0.5, -0.25]), device))
        loss = CNTKLib.Square(CNTKLib.Plus(CNTKLib.Times(self.w, self.x), self.b))
        rate = CNTKLib.CosineSchedule(Schedule(0.05, stated_size), 8, 3, 0.1)
        options = AdditionalLearningOptions(gradientClippingGlobalNorm=1.5)
        self.learners = [
            CNTKLib.AdamWLearner([parameter], rate, decay, 0.8, 0.95, 1e-3, options)
            for parameter, decay in ((self.w, 0.1), (self.b, 0))
        ]
        self.trainer = CNTKLib.CreateTrainer(loss, loss, self.learners)

    def step(self, t):
        assert self.learners[0].LearningRate() == pytest.approx(RATES[t])
        value = Value.CreateBatch([3], DATA[t, : 3 + t % 4], self.device)
        self.trainer.TrainMinibatch({self.x: value}, self.device)

    def values(self):
        return np.concatenate([np.ravel(self.w.Value()), np.ravel(self.b.Value())])


@pytest.mark.parametrize(("stated_size", "subdivisions"), [(0, 1), (1, 1), (32, 2)])
def test_it_trains_as_pytorch_does(device, stated_size, subdivisions, monkeypatch):
    job = Regression(device, stated_size)
    job.trainer.Subdivisions = subdivisions
    for t in range(8):
        job.step(t)
        monkeypatch.setattr(Plan, "__init__", None)  # a new rate compiles nothing
    np.testing.assert_allclose(job.values(), TRAINED, atol=1e-6)


def test_a_checkpoint_resumes_the_curve_and_the_moments(tmp_path):
    first, second = Regression(CPU), Regression(CPU)
    for t in range(8):
        first.step(t)
        if t == 3:
            first.trainer.SaveCheckpoint(tmp_path / "checkpoint")
    second.learners[0].SetLearningRateSchedule(Schedule(7.0))
    second.trainer.RestoreFromCheckpoint(tmp_path / "checkpoint")
    for t in range(4, 8):
        second.step(t)
    np.testing.assert_array_equal(second.values(), first.values())


@pytest.mark.parametrize("compatible", [False, True])
@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_the_global_norm_includes_a_sparse_gradient(device, limit, compatible):
    words = CNTKLib.InputVariable([5], True, DataType.Float)
    table, bias, free = (Parameter(shape, DataType.Float, 0.0, device) for shape in ([2, 5], [2], [2]))
    loss = CNTKLib.Plus(CNTKLib.Plus(CNTKLib.Times(table, words), bias), free)
    options = AdditionalLearningOptions(gradientClippingGlobalNorm=limit)
    learners = [
        CNTKLib.SGDLearner([table], Schedule(1.0), options),
        CNTKLib.MomentumSGDLearner([bias], Schedule(1.0), Schedule(0.0), True, options),
        CNTKLib.SGDLearner([free], Schedule(1.0)),
    ]
    for learner in learners if compatible else ():
        learner.SetMinibatchSize(0)
    trainer = CNTKLib.CreateTrainer(loss, loss, learners)
    trainer.TrainMinibatch({words: Value.CreateBatch(5, [1, 3, 3, 3], device)}, device)
    scale = min(1, limit / np.sqrt(2 * (0.25**2 + 0.75**2 + 1)))
    np.testing.assert_allclose(np.array(table.Value())[:, 0], -scale * np.array([0, 0.25, 0, 0.75, 0]), 1e-6)
    np.testing.assert_allclose(bias.Value(), -scale, 1e-6)
    np.testing.assert_array_equal(free.Value(), -1)


def rates(learner, count):
    found = []
    for _ in range(count):
        found.append(learner.LearningRate())
        learner.Update({learner.Parameters()[0]: NDArrayView(DataType.Float, [1], CPU)}, 10)
    return found


def sgd(schedule):
    return CNTKLib.SGDLearner([Parameter([1], DataType.Float, 0.0, CPU)], schedule)


def test_curves_scale_any_schedule_and_can_begin_later():
    learner = sgd(CNTKLib.WarmupSchedule(Schedule([(3, 8.0), (1, 4.0)], 10), 4))
    assert rates(learner, 5) == [2, 4, 6, 4, 4]
    decay = CNTKLib.LinearDecaySchedule(Schedule(8.0), 6)
    assert CNTKLib.WarmupSchedule(decay, 2).AreEqual(CNTKLib.LinearDecaySchedule(Schedule(8.0), 6, 2))
    assert not decay.AreEqual(Schedule(8.0))
    learner.ResetLearningRate(CNTKLib.WarmupSchedule(decay, 2))
    assert rates(learner, 8) == [4, 8, 8, 6, 4, 2, 0, 0]
    assert learner.TotalNumberOfMinibatchesSeen() == 11


def test_writers_are_not_told_of_every_step_of_a_curve():
    class Writer(ProgressWriter):
        def Write(self, key, value):
            written.append(value)

    written = []
    learner = sgd(CNTKLib.WarmupSchedule(Schedule(1000.0), 1000))
    learner.AddProgressWriters([Writer(0, 0, 0, 0, 0, 0)])
    rates(learner, 201)
    assert written == pytest.approx([1, 101, 201])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: CNTKLib.CosineSchedule(Schedule(1.0), 5, 5), "totalMinibatches.* at least 6"),
        (lambda w: CNTKLib.CosineSchedule(Schedule(1.0), 5, 0, 1.5), "finalFraction must be from 0 to 1"),
        (lambda w: CNTKLib.WarmupSchedule(Schedule(1.0), -1), "warmupMinibatches must be at least 0"),
        (lambda w: CNTKLib.CosineSchedule(CNTKLib.CosineSchedule(Schedule(1.0), 5), 5), "only one"),
        (lambda w: CNTKLib.AdamWLearner(w, Schedule(1.0), -0.1), "weightDecay must be at least 0"),
        (lambda w: CNTKLib.AdamWLearner(w, Schedule(1.0), beta2=1.0), "below 1"),
        (
            lambda w: CNTKLib.SGDLearner(
                w, Schedule(1.0), AdditionalLearningOptions(gradientClippingGlobalNorm=-1)
            ),
            "gradientClippingGlobalNorm must be 0 or more",
        ),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make([Parameter([1], DataType.Float, 0.0, CPU)])
