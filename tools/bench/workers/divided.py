"""Trains one model, in subdivisions or on the ranks that mpirun started, and prints figures as JSON."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import psutil

from cntk_bridge import (
    Axis,
    DataType,
    DeviceDescriptor,
    Function,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from cntk_bridge import CNTKLib as lib

Model = tuple[Function, Callable[[int], dict[Variable, Value]]]
random = np.random.default_rng(0)


def _weights(shape: list[int], device: DeviceDescriptor) -> Parameter:
    return Parameter(shape, DataType.Float, lib.GlorotUniformInitializer(), device)


def perceptron(widths: list[int], device: DeviceDescriptor) -> Model:
    x, labels = (Variable.InputVariable([n], DataType.Float) for n in (widths[0], widths[-1]))
    y = x
    for inputs, outputs in pairwise(widths):
        y = lib.Times(_weights([outputs, inputs], device), y if y is x else lib.ReLU(y))

    def minibatch(size: int) -> dict[Variable, Value]:
        classes = np.eye(widths[-1], dtype=np.float32)[random.integers(widths[-1], size=size)]
        data = {x: random.random((size, widths[0]), np.float32), labels: classes}
        return {key: Value.CreateBatch(key.Shape, array, device) for key, array in data.items()}

    return lib.CrossEntropyWithSoftmax(y, labels), minibatch


def tables(widths: list[int], device: DeviceDescriptor) -> Model:
    words, width = widths
    inputs = [Variable.InputVariable([words], DataType.Float, isSparse=True) for _ in range(2)]
    product = lib.ElementTimes(*(lib.Times(_weights([width, words], device), x) for x in inputs))
    loss = lib.Square(lib.Exp(lib.ReduceSum(product, Axis(0))))
    return loss, lambda size: {
        x: Value.CreateBatch(words, random.integers(words, size=size), device) for x in inputs
    }


def _bytes_in_use(device: DeviceDescriptor) -> int:
    if device is DeviceDescriptor.CPUDevice:
        return psutil.Process().memory_info().rss
    import cupy

    return cupy.get_default_memory_pool().used_bytes()


def main(job: dict[str, Any]) -> None:
    team = lib.MPICommunicator() if job.get("ranks") else None
    if team:
        lib.SetMaxNumCPUThreads(1)
    device = DeviceDescriptor.GPUDevice(0) if job.get("device") == "gpu" else DeviceDescriptor.CPUDevice
    loss, minibatch = {"perceptron": perceptron, "tables": tables}[job["kind"]](job["widths"], device)
    learner = lib.SGDLearner(loss.Parameters(), TrainingParameterScheduleDouble(0.1))
    learner = lib.CreateDataParallelDistributedLearner(team, learner) if team else learner
    trainer = lib.CreateTrainer(None, loss, [learner])
    # Drawn first, so that every run has the same data whatever it warms up on.
    batch, trainer.Subdivisions = minibatch(job["size"]), job.get("parts", 1)

    def step(arguments: dict[Variable, Value]) -> tuple[float, float]:
        start = time.perf_counter()
        trainer.TrainGlobalMinibatch(arguments, False, device)
        return trainer.PreviousMinibatchLossAverage(), time.perf_counter() - start

    # Compiling and the gradients' sums take memory too, which does not grow with the minibatch.
    step(minibatch(64))
    before = _bytes_in_use(device)
    losses, times = zip(*(step(batch) for _ in range(1 + job["steps"])), strict=True)
    if not team or team.CurrentWorker().IsMain():
        figures = {"loss": losses[-1], "seconds": statistics.median(times[1:])}
        print(json.dumps(figures | {"bytes": _bytes_in_use(device) - before}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
