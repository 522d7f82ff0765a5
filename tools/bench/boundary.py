"""What C# costs beyond Python, on the CPU: copies, small calls, two threads and exiting."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from cntk_bridge import (
    CNTKLib,
    DataType,
    DeviceDescriptor,
    Function,
    NDArrayView,
    Parameter,
    TrainingParameterScheduleDouble,
    Utils,
    Value,
    Variable,
)
from tools.bench.contenders import Contender, ours_in_csharp
from tools.bench.report import Report, line
from tools.workspace import ROOT

CPU = DeviceDescriptor.CPUDevice
SECONDS = 2.5  # for each comparison, after as long again to warm up
CALLS = 500
Timer = Callable[[], float]


def boundary(report: Report) -> None:
    program = ours_in_csharp(ROOT / "dotnet" / "Checks")
    Utils.SetMaxNumCPUThreads(1)
    mlp, pairs = _mlp(), _pairs()
    with tempfile.TemporaryDirectory() as folder:
        mlp.Save(Path(folder, "mlp.model"))
        pairs.Save(Path(folder, "pairs.model"))
        with _start(program, "ServeTimings", folder) as server:

            def csharp(name: str, calls: int = 1) -> float:
                print(name, calls, file=server.stdin, flush=True)
                if not (answer := server.stdout.readline()):
                    raise OSError(f"the C# program failed: {server.stderr.read()}")
                return float(answer)

            _calls(report, csharp, _evaluation(mlp), _training(pairs))
            _copies(report, csharp)
            _views(report, csharp, mlp)
            _threads(report, csharp)
        _exits(report, program, folder)


def _calls(report: Report, csharp: Callable[..., float], *steps: Callable[[], object]) -> None:
    report.table("boundary: microseconds a call, with nothing disposed", ["Python", "C#", "C# - Python"])
    titles = {
        "evaluate": "Evaluate the mlp on one sample, array to array",
        "train": "A step fed as GloVe's is, with 3 x 10,000 floats",
    }
    for (name, title), step in zip(titles.items(), steps, strict=True):
        python, ours = _medians(partial(_time, step), partial(csharp, name, CALLS))
        print(line([title, *(f"{seconds * 1e6:.1f}" for seconds in (python, ours, ours - python))]))


def _copies(report: Report, csharp: Callable[..., float]) -> None:
    report.table("boundary: 10 million floats, from C#", ["milliseconds", "/ array copy"])
    titles = {
        "copy": "Array.Clone",
        "from-array": "CreateBatch from an array",
        "from-list": "CreateBatch from a List",
        "fetch-sequence": "GetDenseData, one sequence",
        "fetch": "GetDenseData, 10,000 sequences",
        "fetch-samples": "GetDenseData, a million sequences",
        "fetch-array": "GetDenseArray, a million sequences",
        "fetch-into": "CopyDenseDataTo, a million sequences",
    }

    def timer(name: str) -> float:
        csharp(name, 2)  # these calls pay for collecting what the one before left
        return csharp(name, 4)

    times = _medians(*(partial(timer, name) for name in titles))
    for title, seconds in zip(titles.values(), times, strict=True):
        print(line([title, f"{seconds * 1e3:.1f}", f"{seconds / times[0]:.2f}"]))


def _views(report: Report, csharp: Callable[..., float], mlp: Function) -> None:
    report.table("boundary: a batch from 64 new views of 784 floats", ["microseconds", "/ the mlp's step"])
    shape, images = mlp.Arguments[0].Shape, list(np.zeros((64, 784), np.float32))

    def in_python() -> Value:
        return Value.Create(shape, [NDArrayView(shape, x, CPU) for x in images], CPU)

    timers = {
        "The mlp's training step on it, one thread": partial(csharp, "mlp-step", CALLS),
        "Making it in C#": partial(csharp, "from-views", CALLS),
        "Making it in Python, where a view is a copy": partial(_time, in_python),
    }
    times = _medians(*timers.values())
    for title, seconds in zip(timers, times, strict=True):
        print(line([title, f"{seconds * 1e6:.1f}", f"{seconds / times[0]:.2f}"]))


def _threads(report: Report, csharp: Callable[..., float]) -> None:
    report.table("boundary: two single-threaded mlps evaluating 256 samples, from C#", ["throughput"])
    serial, parallel = _medians(partial(csharp, "one-thread"), partial(csharp, "two-threads"))
    print(line(["two threads / one thread", f"{serial / parallel:.2f}"]))


def _exits(report: Report, program: Contender, folder: str) -> None:
    report.table("boundary: ending a program whose other threads are training", ["milliseconds"])
    scenarios = {
        "ReturnWhileThreadsWork": "returning from Main",
        "ThrowWhileThreadsWork": "an unhandled exception",
        **({} if sys.platform == "win32" else {"TrainUntilInterrupted": "Ctrl+C"}),
    }
    # A job in the background ignores Ctrl+C, and the program would inherit that and never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for scenario, title in scenarios.items():
        with _start(program, scenario, folder) as process:
            if not process.stdout.readline():
                raise OSError(f"the C# program failed: {process.stderr.read()}")
            start = time.perf_counter()
            if title == "Ctrl+C":
                process.send_signal(signal.SIGINT)
            process.communicate()
            print(line([title, f"{(time.perf_counter() - start) * 1e3:.0f}"]))


def _start(program: Contender, scenario: str, folder: str) -> subprocess.Popen[str]:
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*program.command, scenario], cwd=folder, env=program.environment, text=True, **pipes
    )


def _medians(*timers: Timer) -> list[float]:
    """They take turns, so that a change in the machine's load falls on all alike."""
    rounds, end = [], time.perf_counter() + 2 * SECONDS
    while time.perf_counter() < end:
        rounds.append([timer() for timer in timers])
    return [statistics.median(times) for times in zip(*rounds[len(rounds) // 2 :], strict=True)]


def _time(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        step()
    return (time.perf_counter() - start) / CALLS


def _mlp() -> Function:
    def dense(x: Variable | Function, inputs: int, outputs: int) -> Function:
        w = Parameter([outputs, inputs], DataType.Float, CNTKLib.GlorotUniformInitializer(), CPU)
        return CNTKLib.Plus(CNTKLib.Times(w, x), Parameter([outputs], DataType.Float, 0.0, CPU))

    return dense(CNTKLib.Sigmoid(dense(Variable.InputVariable([784], DataType.Float), 784, 200)), 200, 10)


def _pairs() -> Function:
    """GloVe's three inputs with next to no arithmetic, whose noise would hide the difference."""
    a, b, c = (Variable.InputVariable([1], DataType.Float) for _ in range(3))
    return CNTKLib.SquaredError(CNTKLib.ElementTimes(Parameter([1], DataType.Float, 1.0, CPU), a), b + c)


def _evaluation(model: Function) -> Callable[[], object]:
    x, output = model.Arguments[0], model.Output
    shape, data = x.Shape, np.zeros(x.Shape.TotalSize, np.float32)

    def step() -> object:
        outputs = {output: None}
        model.Evaluate({x: Value.CreateBatch(shape, data, CPU)}, outputs, CPU)
        return outputs[output].GetDenseData(output)[0]

    return step


def _training(loss: Function) -> Callable[[], object]:
    learner = CNTKLib.SGDLearner(loss.Parameters(), TrainingParameterScheduleDouble(1e-6, 1))
    trainer, inputs = CNTKLib.CreateTrainer(loss, loss, loss, [learner]), loss.Arguments
    shape, data = inputs[0].Shape, np.zeros(10_000, np.float32)
    return lambda: trainer.TrainMinibatch(
        {x: Value.CreateBatch(shape, data, CPU) for x in inputs}, False, CPU
    )
