import io
import math
import re
import sys

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    ArrayMinibatchSource,
    CNTKLib,
    DataType,
    DataUnit,
    Parameter,
    ProgressWriter,
    StopReason,
    TrainingParameterScheduleDouble,
    TrainingSession,
    Validation,
    Variable,
)
from cntk_bridge.training.progress import bar
from tests.ops.test_recurrence import plain
from tests.support.sessions import CPU, SAMPLES, SIZE, Job, groups, training_data, weights_in

SWEEP, SAMPLE, MINIBATCH = DataUnit


def test_a_session_trains_as_a_bare_loop_does(device):
    job, bare = Job(device), Job(device)
    assert job.train(1, SWEEP) == job.train(3, SWEEP) == StopReason.Limit
    while bare.trainer.TotalNumberOfUnitsSeen(SWEEP) < 3:
        minibatch = bare.source.GetNextMinibatch(SIZE, device)
        bare.trainer.TrainMinibatch(
            {x: minibatch[bare.source.StreamInfo(x.Name)] for x in (bare.x, bare.y)}, device
        )
    assert job.weights() == bare.weights() != Job().weights()


@pytest.mark.parametrize(
    ("limit", "settings", "reason", "counts"),
    [
        ((2, SWEEP), {}, StopReason.Limit, (2, 104, 13)),
        ((61, SAMPLE), {}, StopReason.Limit, (1, 61, 8)),
        ((300, MINIBATCH), {}, StopReason.Limit, (48, 2400, 300)),
        ((9, SWEEP), {"maxSweeps": 2}, StopReason.EndOfData, (2, 100, 13)),
        ((9, SWEEP), {"rates": (0.01, 0)}, StopReason.ZeroLearningRate, (2, 104, 13)),
        ((4, SWEEP), {"data": {"x": np.ones((3, 3)), "y": np.ones(3)}}, StopReason.Limit, (5, 16, 2)),
    ],
)
def test_limits(limit, settings, reason, counts):
    job = Job(**settings)
    assert job.train(*limit) == reason
    assert (job.session.Epochs, job.session.Samples, job.session.Iterations) == counts
    assert job.trainer.TotalNumberOfSamplesSeen() == counts[1]


def test_callbacks_come_at_their_periods_and_after_validation():
    job, calls = Job(), []
    session = job.session
    session.ValidateEvery(1, SWEEP, job.validation(), False)
    session.CallEvery(5, MINIBATCH, lambda: calls.append(("minibatches", session.Iterations)))
    session.CallEvery(60, SAMPLE, lambda: calls.append(("samples", session.Samples)))
    session.CallEvery(2, SWEEP, lambda: calls.append(session.LastValidation == job.validation().Measure(CPU)))
    job.train(15)
    expected = [("minibatches", 5), ("samples", 64), ("minibatches", 10), True, ("minibatches", 15)]
    assert calls == [*expected, ("samples", 120)]


@pytest.mark.parametrize("higher", [False, True])
def test_early_stopping_keeps_the_best_model(tmp_path, device, higher):
    job, history = Job(device), []
    job.session.ValidateEvery(2, MINIBATCH, job.validation(), higher, 3, tmp_path / "best")
    job.session.CallEvery(2, MINIBATCH, lambda: history.append((*job.session.LastValidation, job.weights())))
    assert job.train(1000) == StopReason.NoImprovement
    best = max(history) if higher else min(history)
    assert history.index(best) == len(history) - 4
    assert (job.session.BestValidation, weights_in(tmp_path / "best")) == best
    assert job.session.BestIteration == job.session.Iterations - 6


def test_the_end_is_validated_and_saved_whatever_the_periods(tmp_path):
    job, again = Job(), Job()
    job.session.ValidateEvery(9, SWEEP, job.validation(), False, bestModelPath=tmp_path / "new" / "best")
    for each in (job, again):
        each.session.CheckpointEvery(9, SWEEP, tmp_path / "checkpoint")
        each.train(4)
    assert again.weights() == job.weights() == weights_in(tmp_path / "new" / "best")
    assert again.session.LastValidation == job.validation().Measure(CPU)


def test_a_stop_outlives_the_process_but_not_another_call(tmp_path):
    job, again = Job(), Job()
    job.session.CallEvery(3, MINIBATCH, job.session.Stop)
    for each in (job, again):
        each.session.CheckpointEvery(100, MINIBATCH, tmp_path / "checkpoint")
        assert (each.train(10), each.session.Iterations) == (StopReason.Requested, 3)
    assert (again.train(10), again.session.Iterations) == (StopReason.Limit, 10)


def test_a_suspended_run_goes_on_as_if_without_a_break(tmp_path):
    unbroken, first, second = Job(), Job(), Job()
    for job in (unbroken, first, second):
        job.session.ValidateEvery(1, SWEEP, job.validation(), False)
    first.session.CallEvery(3, MINIBATCH, first.session.Suspend)
    assert not second.session.Resume()  # it has no path yet, and must look again once it has
    for job in (first, second):
        job.session.CheckpointEvery(100, MINIBATCH, tmp_path / "checkpoint")
    assert (first.train(10), first.session.LastValidation) == (StopReason.Suspended, [])
    assert second.train(10) == unbroken.train(10) == StopReason.Limit
    assert second.trainer.samples_in_loss == 7 * SIZE
    assert second.weights() == unbroken.weights()


def test_truncated_sequences_are_counted_by_what_was_dealt_out():
    job = Job(data=groups(), truncationLength=2)
    job.train(2, SWEEP)
    assert (job.session.Epochs, job.session.Samples) == (2, job.trainer.TotalNumberOfSamplesSeen())
    assert job.trainer.TotalNumberOfUnitsSeen(SWEEP) == 2


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_truncated_sequences_resume_with_their_recurrent_state(tmp_path, device, subdivisions):
    def train(suspend=False, path=None):
        x = Variable.InputVariable([3], DataType.Double, "x")
        u = Parameter([3, 3], DataType.Double, CNTKLib.UniformInitializer(1, 1), device)
        h = plain(cntk_bridge, x, u, "PastValue", 2)
        # A slice never continues, so in parts this earlier node has no state to save.
        sliced = CNTKLib.PastValue(CNTKLib.SequenceSlice(x, 0, 2))
        h = CNTKLib.Tanh(CNTKLib.SequenceReduceSum(sliced) + CNTKLib.SequenceReduceSum(h))
        trainer = CNTKLib.CreateTrainer(h, h, [CNTKLib.SGDLearner([u], TrainingParameterScheduleDouble(0.1))])
        trainer.Subdivisions = subdivisions
        session = TrainingSession(trainer, ArrayMinibatchSource({"x": groups()["x"]}, truncationLength=3), 9)
        session.ShowProgress = False
        if path:
            session.CheckpointEvery(100, MINIBATCH, path)
        if suspend:
            session.CallEvery(3, MINIBATCH, session.Suspend)
        session.Train(10, MINIBATCH, device)
        return np.array(u.Value())

    pieces = [train(True, tmp_path / "checkpoint") for _ in range(4)]
    np.testing.assert_array_equal(pieces[-1], train())
    assert not np.array_equal(pieces[0], pieces[-1])


def test_a_loss_that_was_infinite_for_one_step_never_reaches_a_checkpoint(tmp_path, device):
    # The gradient stays finite and is clipped, so nothing but the sum of the losses shows it.
    data, path = training_data(), tmp_path / "checkpoint"
    data["y"][4 * SIZE] = 1e200
    job, good = (
        Job(device, data, rates=(1e-300,), randomize=False),
        Job(device, data, (1e-300,), randomize=False),
    )
    job.session.CheckpointEvery(3, MINIBATCH, path)
    with pytest.raises(FloatingPointError, match="the loss was inf in an iteration from 4 to 6"):
        job.train(100)
    assert math.isfinite(job.trainer.PreviousMinibatchLossAverage())
    assert np.isfinite(job.weights()).all()
    good.session.CheckpointEvery(3, MINIBATCH, path)
    assert good.session.Resume()
    assert good.session.Iterations == 3


def test_an_update_that_ruins_the_parameters_is_not_saved_and_a_lower_rate_recovers(tmp_path):
    job, path = Job(rates=(0.01, 1e308)), tmp_path / "checkpoint"
    job.session.CheckpointEvery(1, MINIBATCH, path)
    job.session.CallEvery(13, MINIBATCH, lambda: job.w.Value().SetValue(100))
    with pytest.raises(FloatingPointError, match=r"after iteration 14: .* is no longer finite"):
        job.train(100)
    assert weights_in(path) == [100] * 3
    job.session.Resume()
    job.learner.ResetLearningRate(TrainingParameterScheduleDouble(0.01, 1))
    assert job.train(20) == StopReason.Limit
    assert max(job.weights()) < 100


def test_a_long_run_without_checkpoints_stops_soon_after_a_nan():
    job = Job(data=training_data() | {"y": np.full(SAMPLES, np.nan)})
    with pytest.raises(FloatingPointError, match="the loss was nan"):
        job.train(10**9)
    assert job.session.Iterations <= 256


def test_a_malformed_group_stops_a_session():
    job, data = Job(), groups()
    data["y"][3][:] = 1
    validation = Validation(CNTKLib.HitRatioAtK(job.model, job.y, 2), ArrayMinibatchSource(data), 9)
    job.session.ValidateEvery(1, SWEEP, validation, True)
    with pytest.raises(FloatingPointError, match=r"HR@2 is NaN.*exactly one positive"):
        job.train(100)


def test_writers_get_summaries_and_validations_numbered_across_a_restart(tmp_path):
    class Recorder(ProgressWriter):
        def OnWriteTrainingSummary(self, samples, updates, summaries, *rest):
            calls.append((samples, updates, summaries))

        def Write(self, key, value):
            if key == "validation/error":
                calls.append(self.TotalTrainingUpdates())

    calls = []
    for epochs in (1, 2):
        job = Job(writers=[Recorder()])
        job.session.CheckpointEvery(1, SWEEP, tmp_path / "checkpoint")
        job.session.ValidateEvery(1, SWEEP, job.validation(), False)
        job.train(epochs, SWEEP)
    assert calls == [(56, 7, 1), 7, (48, 6, 2), 13]


def test_redirected_progress_is_plain_lines_with_the_work_that_is_left(capsys, monkeypatch):
    monkeypatch.setattr(bar, "_SECONDS_BETWEEN_LINES", 0)
    job = Job()
    job.session.ShowProgress = True
    job.session.ValidateEvery(2, SWEEP, job.validation(), False)
    job.train(4, SWEEP)
    text = capsys.readouterr().err
    assert not re.search(r"[^\n -~]", text)
    assert re.match(r"4% 8.00/200 \[.*<.*samples/s, epoch 0.2, loss \d", text)
    assert re.search(r"\nEpoch 2.1, iteration 13: loss [\d.]+, error [\d.]+ \(best\)\n", text)
    assert text.splitlines()[-1].startswith("100% 200/200")


def test_a_terminal_gets_a_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    job = Job()
    job.session.ShowProgress = True
    job.train(10)
    assert re.fullmatch(r"100%\|.+\| 80.0/80.0 .*loss [\d.]+\] *\n", sys.stderr.getvalue().split("\r")[-1])


def test_sums_are_fetched_only_for_a_write_a_check_or_the_end_of_a_validation(device, monkeypatch):
    def fetches(steps):
        job, count = Job(device, writers=[ProgressWriter(1000)], data=many), []
        job.session.ValidateEvery(steps, MINIBATCH, job.validation(size=400 // steps), False)
        with monkeypatch.context() as patch:
            real = type(device.backend).to_host
            patch.setattr(type(device.backend), "to_host", lambda *both: count.append(1) or real(*both))
            job.train(steps)
        return len(count)

    many = {name: np.concatenate([x] * 40) for name, x in training_data().items()}
    assert 0 < fetches(200) == fetches(10)


def test_mistakes_are_named_before_any_training(tmp_path):
    job = Job()
    with pytest.raises(ValueError, match=r"Nothing feeds .*'y'.*The streams are x"):
        TrainingSession(job.trainer, ArrayMinibatchSource({"x": np.ones((4, 3))}), 2)
    with pytest.raises(ValueError, match="minibatchSize must be at least 1"):
        TrainingSession(job.trainer, job.source, 0)
    with pytest.raises(ValueError, match="must be at least 1, not 0"):
        job.train(0)
    with pytest.raises(TypeError, match="unit must be DataUnit"):
        job.train(1, "epochs")
    job.trainer.SaveCheckpoint(tmp_path / "plain")
    (tmp_path / "notes").write_text("not a checkpoint")
    job.session.ValidateEvery(1, SWEEP, job.validation(), False, bestModelPath=tmp_path / "best")
    for name, error, message in [
        ("best", ValueError, "would overwrite the checkpoint"),
        ("plain", ValueError, "no session wrote it"),
        ("notes", ValueError, "notes"),
        ("notes/below", OSError, "below"),
        (".", OSError, "Not a regular file"),
    ]:
        job.session.CheckpointEvery(1, SWEEP, tmp_path / name)
        with pytest.raises(error, match=message):
            job.train(1)
    assert job.trainer.TotalNumberOfSamplesSeen() == 0
    assert (tmp_path / "notes").read_text() == "not a checkpoint"


def test_streams_may_have_other_names():
    job, plain, data = Job(), Job(), training_data()
    source = ArrayMinibatchSource({"a": data["x"], "b": data["y"]})
    job.session = TrainingSession(job.trainer, source, SIZE, {job.x: "a", job.y: source.StreamInfo("b")})
    job.train(5), plain.train(5)
    assert job.weights() == plain.weights()
