"""The calls expected here are those that CNTK 2.7 made for the same trainer and data."""

import gc
import sys
import weakref

import pytest

from cntk_bridge import (
    CNTKLib,
    DataType,
    DataUnit,
    DeviceDescriptor,
    Parameter,
    ProgressWriter,
    TensorBoardProgressWriter,
    Trainer,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from tests.support.sessions import Job

CPU = DeviceDescriptor.CPUDevice


class Recorder(ProgressWriter):
    def __init__(self, *frequencies):
        super().__init__(*frequencies)
        self.calls = []

    def note(self, kind, *numbers):
        flat = [x for each in numbers for x in (each if isinstance(each, tuple) else [each])]
        self.calls.append(" ".join([kind, *(f"{x:.4g}" for x in flat)]))

    def OnWriteTrainingUpdate(self, *pairs):
        self.note("update", *pairs, self.TotalTrainingUpdates())

    def OnTrainingUpdateEnd(self):
        self.note("end")

    def OnWriteTestUpdate(self, *pairs):
        self.note("test", *pairs)

    def OnWriteTrainingSummary(self, *numbers):
        self.note("summary", *numbers[:-1])

    def OnWriteTestSummary(self, *numbers):
        self.note("test summary", *numbers[:-1])

    def Write(self, key, value):
        self.note(key, value)


def fit(writers, device=CPU, metric=True):
    x, w = Variable.InputVariable([1], DataType.Float), Parameter([1], DataType.Float, 1.0, device)
    error = CNTKLib.Minus(w, x)
    learner = CNTKLib.SGDLearner([w], TrainingParameterScheduleDouble([(2, 0.01), (1, 0.02)], 2, 1))
    loss, evaluation = CNTKLib.Square(error), CNTKLib.Abs(error) if metric else None
    data = {x: Value.CreateBatch([1], [2, 3], device)}
    return Trainer.CreateTrainer(loss, loss, evaluation, [learner], writers), data


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_the_calls_are_cntks(device, subdivisions):
    writer = Recorder(2, 1, 0, 0, 0, 0)
    trainer, data = fit([writer], device)
    trainer.Subdivisions = subdivisions
    for _ in range(5):
        trainer.TrainMinibatch(data, device)
    trainer.SummarizeTrainingProgress(), trainer.SummarizeTrainingProgress()
    for _ in range(3):
        trainer.TrainMinibatch(data, device)
    for _ in range(5):
        trainer.TestMinibatch(data, device)
    trainer.SummarizeTestProgress(), trainer.SummarizeTestProgress()
    assert writer.calls == [
        *["Learning rate per 1 samples 0.01", "update 0 2 0 1 0 5 0 3 1", "end"],
        *["update 2 4 1 2 5 9.647 3 5.88 2", "end", "Learning rate per 1 samples 0.02", "end"],
        *["update 4 8 2 4 9.647 17.7 5.88 11.19 4", "end", "end"],
        *["summary 10 5 1 20.94 13.53", "summary 0 0 2 0 0"],
        *[
            "update 0 2 0 1 0 2.818 0 2.153 6",
            "end",
            "update 2 4 1 2 2.818 5.279 2.153 4.134 7",
            "end",
            "end",
        ],
        *["test 0 2 0 1 0 1.676", "test 2 6 1 3 1.676 5.029"],
        *["test summary 10 5 1 8.382", "test summary 0 0 2 0"],
    ]
    assert (writer.TotalTrainingUpdates(), writer.TotalTestUpdates()) == (8, 5)


def test_without_a_metric_its_sums_are_zero_and_each_writer_keeps_its_own_pace():
    often, seldom = Recorder(1), Recorder(2)
    trainer, data = fit([often, seldom, seldom], metric=False)
    for _ in range(2):
        trainer.TrainMinibatch(data, CPU)
    assert often.calls[3] == "update 2 4 1 2 5 9.647 0 0 2"
    assert seldom.calls[1:] == ["end", "update 0 4 0 2 0 9.647 0 0 2", "end"]


def test_a_learner_and_an_evaluator_have_writers_of_their_own():
    writer, (trainer, data) = Recorder(), fit(None)
    schedules = TrainingParameterScheduleDouble(0.01), TrainingParameterScheduleDouble(0.9, 5)
    learner = CNTKLib.MomentumSGDLearner(trainer.Model().Parameters(), *schedules)
    learner.AddProgressWriters([writer])
    CNTKLib.CreateEvaluator(trainer.EvaluationFunction(), [writer]).TestMinibatch(data, CPU)
    CNTKLib.CreateTrainer(None, trainer.LossFunction(), [learner]).TrainMinibatch(data, CPU)
    assert writer.calls == [
        "test 0 2 0 1 0 3",
        "Learning rate per minibatch 0.01",
        "Momentum per 5 samples 0.9",
    ]


def test_a_writer_may_use_its_trainer_and_is_freed_with_it():
    class Curious(ProgressWriter):
        def OnTrainingUpdateEnd(self):
            seen.append(self.trainer.PreviousMinibatchLossAverage())

    seen, writer = [], Curious()
    writer.trainer, data = fit([writer])
    writer.trainer.TrainMinibatch(data, CPU)
    writer = weakref.ref(writer)
    gc.collect()
    assert (seen, writer()) == ([2.5], None)


def test_mistakes_are_named(tmp_path, monkeypatch):
    class Forgetful(ProgressWriter):
        def __init__(self):
            pass

    for writers, message in [
        ([Forgetful()], "must call super"),
        ([print], "Expected a"),
        (Recorder(), "a list"),
    ]:
        with pytest.raises(TypeError, match=message):
            fit(writers)
    monkeypatch.setitem(sys.modules, "tensorboard.summary", None)
    with pytest.raises(RuntimeError, match=r"cntk-bridge\[tensorboard\]"):
        TensorBoardProgressWriter(tmp_path)


def test_tensorboard_reads_a_session_back_without_a_close(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    job, losses = Job(writers=[TensorBoardProgressWriter(tmp_path / "logs", 3)]), []
    job.session.CallEvery(
        1, DataUnit.Minibatch, lambda: losses.append(job.trainer.PreviousMinibatchLossAverage())
    )
    job.session.ValidateEvery(1, DataUnit.Sweep, job.validation(), False)
    job.train(1, DataUnit.Sweep)
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    for tag, expected in {
        "minibatch/loss": {3: sum(losses[:3]) / 3, 6: sum(losses[3:6]) / 3},
        "summary/loss": {7: sum(losses) / 7},
        "validation/error": {7: job.session.BestValidation},
        "Learning rate per 1 samples": {0: 0.02},
    }.items():
        assert {x.step: float(make_ndarray(x.tensor_proto)) for x in events.Tensors(tag)} == pytest.approx(
            expected
        )
