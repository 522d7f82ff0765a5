"""A profile puts each kernel's time where it belongs. A false clock makes the times exact."""

import itertools
import json
import time

import numpy as np
import pytest

import cntk_bridge
from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Parameter,
    TrainingParameterScheduleDouble,
    UserFunction,
    Value,
)
from cntk_bridge.cli.main import main
from cntk_bridge.runtime import timing
from tests.support import networks

CPU = DeviceDescriptor.CPUDevice


@pytest.fixture
def timed():
    CNTKLib.EnableNodeTiming()
    yield
    CNTKLib.DisableNodeTimeing()


@pytest.fixture
def clock(monkeypatch):
    """Each reading is a millisecond after the last, unless a test moves it on."""
    ticks = itertools.count()
    monkeypatch.setattr(timing, "perf_counter", lambda: next(ticks) / 1000)
    return ticks


def by_name(profile):
    return {layer.Name: layer for layer in profile.Layers}


def dense(x, size, device, name=""):
    weights = Parameter([size, x.Shape[0]], DataType.Float, CNTKLib.UniformInitializer(0.1, 1), device)
    return CNTKLib.Tanh(CNTKLib.Times(weights, x), name).Output


def trainer_of(model, subdivisions=1):
    loss = CNTKLib.Square(model, "loss")
    learner = CNTKLib.AdamWLearner(loss.Parameters(), TrainingParameterScheduleDouble(0.01))
    trainer = CNTKLib.CreateTrainer(model, loss, loss, [learner])
    trainer.Subdivisions = subdivisions
    return trainer


def ones(x, samples, device):
    return {x: Value.CreateBatch(x.Shape, np.ones(samples * x.Shape.TotalSize, np.float32), device)}


@pytest.mark.parametrize("subdivisions", [1, 2])
def test_time_goes_to_the_layer_and_the_pass_that_take_it(device, timed, clock, subdivisions):
    class Slow(UserFunction):
        def Forward(self, inputs, outputs):
            next(itertools.islice(clock, 998, None))

        def Backward(self, inputs, outputs, outputGradients, inputGradients):
            next(itertools.islice(clock, 2998, None))

    x = CNTKLib.InputVariable([8], DataType.Float)
    model = dense(Slow().Apply([dense(x, 256, device, "first")], "slow").Output, 4, device, "last")
    trainer = trainer_of(model, subdivisions)
    for _ in range(3):
        trainer.TrainMinibatch(ones(x, 16 * subdivisions, device), device)
    profile = trainer.GetProfile()
    layers = by_name(profile)
    assert [*layers][:4] == ["first", "slow", "last", "loss"]
    assert profile.Runs == 3 * subdivisions - 1
    slow = layers["slow"]
    assert (slow.ForwardSeconds, slow.BackwardSeconds) == pytest.approx((1, 3), abs=0.002)
    assert (slow.UpdateSeconds, slow.ParameterBytes, slow.Operations) == (0, 0, ["Slow"])
    for name in "first", "last":
        layer = layers[name]
        assert 0 < min(layer.ForwardSeconds, layer.BackwardSeconds, layer.UpdateSeconds) < 0.01
        assert sorted(layer.Operations) == ["Tanh", "Times"]
    assert (layers["first"].ParameterBytes, layers["last"].ParameterBytes) == (8 * 256 * 4, 256 * 4 * 4)
    assert slow.TemporaryBytes == 2 * 16 * 256 * 4 <= profile.ScratchBytes


def test_a_fused_kernel_is_shared_by_work(timed, clock, tmp_path):
    x = CNTKLib.InputVariable([100], DataType.Float)
    model = CNTKLib.Exp(CNTKLib.Negate(x, "cheap"), "dear")
    model.Evaluate(ones(x, 4, CPU), {model.Output: None}, CPU)
    profile = model.GetProfile()
    cheap, dear = profile.Layers
    assert profile.Seconds == pytest.approx(0.001)
    assert 0 < 4 * cheap.ForwardSeconds < dear.ForwardSeconds
    assert (cheap.TemporaryBytes, dear.TemporaryBytes) == (0, 1600)
    profile.SaveTrace(tmp_path / "trace.json")
    events = [x for x in json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"] if x["ph"] == "X"]
    assert sorted(x["name"] for x in events) == ["Kernel", "cheap forward", "dear forward"]
    assert sum(x["dur"] for x in events) == pytest.approx(2000)


def test_a_recurrence_is_timed_step_by_step(device, timed, clock):
    x = CNTKLib.InputVariable([3], DataType.Float)
    state = CNTKLib.PlaceholderVariable([5], x.DynamicAxes)
    cell = CNTKLib.Plus(dense(x, 5, device, "input"), dense(state, 5, device), "cell")
    trainer = trainer_of(cell.ReplacePlaceholder(CNTKLib.PastValue(cell)))
    found = []
    for length in 4, 8:
        CNTKLib.EnableNodeTiming()
        trainer.TrainMinibatch(
            {x: Value.CreateSequence([3], np.ones(3 * length, np.float32), device)}, device
        )
        found.append(by_name(trainer.GetProfile()))
    assert set(found[0]) == {"input", "cell", "loss"}
    for phase in "ForwardSeconds", "BackwardSeconds":
        assert getattr(found[1]["cell"], phase) > getattr(found[0]["cell"], phase) + 0.002


def test_timing_changes_no_result_and_stops(device):
    def train(steps_timed):
        CNTKLib.ResetRandomSeed(1)
        job = networks.Training(cntk_bridge, device, networks.convolutional(cntk_bridge, device))
        losses = job.run(1)
        if steps_timed:
            CNTKLib.EnableNodeTiming()
        losses += job.run(3)
        CNTKLib.DisableNodeTimeing()
        return job, losses + job.run(2)

    (job, timed_losses), (untimed, losses) = train(True), train(False)
    assert timed_losses == (losses if device is CPU else pytest.approx(losses))
    profile = job.trainer.GetProfile()
    assert profile.Runs == 2
    assert "(other)" not in by_name(profile)
    assert {"Convolution", "BatchNormalization", "Pooling"} <= set(by_name(profile)["scores"].Operations)
    assert job.model.GetProfile().Runs == 2
    with pytest.raises(RuntimeError, match="EnableNodeTiming"):
        untimed.trainer.GetProfile()


def test_paths_merge_to_a_depth(timed, clock):
    model = x = CNTKLib.InputVariable([2], DataType.Float)
    for name in "/encoder/layer.0/a", "/encoder/layer.0/b", "/encoder/layer.1/a", "head.first", "head.last":
        model = dense(model, 2, CPU, name)
    model = model.ToFunction()
    model.Evaluate(ones(x, 2, CPU), {model.Output: None}, CPU)
    profile = model.GetProfile()
    assert [*by_name(profile.ToDepth(2))] == ["encoder/layer.0", "encoder/layer.1", "head.first", "head.last"]
    merged = profile.ToDepth(1)
    assert [(x.Name, x.ParameterBytes) for x in merged.Layers] == [("encoder", 48), ("head", 32)]
    assert merged.Seconds == pytest.approx(profile.Seconds)
    assert len(profile.Layers) == 5


def test_print_node_timing(timed, capsys):
    x = CNTKLib.InputVariable([2], DataType.Float)
    metric = CNTKLib.Softplus(dense(x, 3, CPU, "odd\x1bname"))
    evaluator = CNTKLib.CreateEvaluator(metric)
    evaluator.PrintNodeTiming()
    assert capsys.readouterr() == ("", f"{cntk_bridge.api.profile._HOW_TO_TIME}\n")
    evaluator.TestMinibatch(ones(x, 2, CPU), CPU)
    evaluator.PrintNodeTiming()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split("  ")[0] for line in lines[:4]] == ["Layer", r"odd\x1bname", "Softplus [3]", "Total"]
    assert "100.0%" in lines[3]


@pytest.mark.parametrize("evaluate", [False, True])
def test_the_command_needs_only_a_model(tmp_path, capsys, monkeypatch, evaluate):
    monkeypatch.setattr("cntk_bridge.cli.profile._SECONDS", 0)
    words = CNTKLib.InputVariable([50], True, DataType.Float)
    model = CNTKLib.SequenceLast(dense(words, 4, CPU, "embedding"), "last")
    model.Save(tmp_path / "model")
    began = time.perf_counter()
    arguments = ["profile", str(tmp_path / "model"), "--cpu", "--trace", str(tmp_path / "trace.json")]
    assert main(arguments + ["--evaluate"] * evaluate) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("embedding")
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert any(x["name"] == "embedding backward" for x in events) != evaluate
    assert all(0 <= x["ts"] < 1e6 * (time.perf_counter() - began) for x in events if x["ph"] == "X")
