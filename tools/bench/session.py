"""What a TrainingSession costs over a loop of GetNextMinibatch and TrainMinibatch."""

import io
import statistics
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial

import numpy as np

from cntk_bridge import (
    ArrayMinibatchSource,
    Axis,
    CNTKLib,
    DataType,
    DataUnit,
    DeviceDescriptor,
    Parameter,
    Trainer,
    TrainingParameterScheduleDouble,
    TrainingSession,
    Variable,
)
from tools.bench.contenders import Contender
from tools.bench.report import Report

PAIRS = 21
SECONDS = 0.12  # of one run
CLASSES = 10
# The inputs' width, whether they come as one index, the hidden layer and the minibatch size.
MODELS = {
    "4-8-10, minibatch 16": (4, False, 8, 16),
    "784-256-10, minibatch 128": (784, False, 256, 128),
    "lookup of 20,000 x 64, minibatch 8,192": (20_000, True, 64, 8192),
}


def session_cost(report: Report, device_name: str) -> None:
    device = DeviceDescriptor.GPUDevice(0) if device_name == "gpu" else DeviceDescriptor.CPUDevice
    title = f"session: microseconds a step, with progress shown; medians of {PAIRS} pairs of runs"
    report.table(title, ["bare loop", "session", "extra cost", "its quartiles"])
    for name, model in MODELS.items():
        report.row(Contender(name, []), partial(_compare, model, device))


def _build(
    width: int, indexed: bool, hidden: int, size: int, device: DeviceDescriptor
) -> tuple[Trainer, ArrayMinibatchSource]:
    def weights(*shape: int) -> Parameter:
        return Parameter(shape, DataType.Float, CNTKLib.GlorotUniformInitializer(), device)

    random, count = np.random.default_rng(0), size * 100
    x = Variable.InputVariable([1 if indexed else width], DataType.Float, "x")
    y = Variable.InputVariable([CLASSES], DataType.Float, "y")
    first = CNTKLib.Times(weights(hidden, width), CNTKLib.OneHotOp(x, width, True, Axis(0)) if indexed else x)
    model = CNTKLib.Times(weights(CLASSES, hidden), CNTKLib.ReLU(CNTKLib.Reshape(first, [hidden])))
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(0.01))
    data = {
        "x": np.float32(random.integers(width, size=count) if indexed else random.random((count, width))),
        "y": np.eye(CLASSES, dtype=np.float32)[random.integers(CLASSES, size=count)],
    }
    trainer = CNTKLib.CreateTrainer(model, CNTKLib.CrossEntropyWithSoftmax(model, y), [learner])
    return trainer, ArrayMinibatchSource(data)


def _compare(model: tuple[int, bool, int, int], device: DeviceDescriptor, _: Contender) -> list[str]:
    # Both ways drive one trainer, so that where its memory lies favours neither.
    trainer, source = _build(*model, device)
    size = model[-1]
    session = TrainingSession(trainer, source, size)
    (x, xs), (y, ys) = ((each, source.StreamInfo(each.Name)) for each in trainer.LossFunction().Arguments)

    def bare(steps: int) -> None:
        for _ in range(steps):
            minibatch = source.GetNextMinibatch(size, device)
            trainer.TrainMinibatch({x: minibatch[xs], y: minibatch[ys]}, device)
        trainer.PreviousMinibatchLossAverage()

    def managed(steps: int) -> None:
        with redirect_stderr(io.StringIO()):
            session.Train(session.Iterations + steps, DataUnit.Minibatch, device)

    managed(3)
    steps = max(round(SECONDS / min(_seconds_a_step(bare, 10) for _ in range(5))), 10)
    pairs = []
    for turn in range(PAIRS):
        times = {run: _seconds_a_step(run, steps) for run in (bare, managed)[:: 1 if turn % 2 else -1]}
        pairs.append((times[bare], times[managed]))
    low, middle, high = statistics.quantiles([second / first - 1 for first, second in pairs])
    medians = [f"{statistics.median(times) * 1e6:,.1f}" for times in zip(*pairs, strict=True)]
    return [*medians, f"{middle:+.1%}", f"{low:+.1%} to {high:+.1%}"]


def _seconds_a_step(run: Callable[[int], None], steps: int) -> float:
    start = time.perf_counter()
    run(steps)
    return (time.perf_counter() - start) / steps
