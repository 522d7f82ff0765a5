"""This project, from Python."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    Function,
    MatmulPrecision,
    NDArrayView,
    Parameter,
    ParameterCloningMethod,
    PoolingType,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from tools.bench.workers.job import ADAM_MOMENTA, MOMENTUM, Job
from tools.bench.workers.replay import Replayer, main

ARGUMENTS = {"axis": Axis, "axes": lambda axes: [*map(Axis, axes)], "pooling": PoolingType.__getitem__}


class Ours(Replayer):
    def __init__(self, folder: str, device_name: str) -> None:
        super().__init__(Job(folder), np.asarray)
        self.device = DeviceDescriptor.GPUDevice(0) if device_name == "gpu" else DeviceDescriptor.CPUDevice
        self.data_type = DataType.Double if self.job.dtype is np.float64 else DataType.Float
        if self.job.bfloat16:
            CNTKLib.SetMatmulPrecision(MatmulPrecision.BFloat16)

    def leaf(self, node: dict, read: Callable) -> Variable:
        if node["op"] == "parameter":
            return Parameter(NDArrayView(node["shape"], read(node), self.device), node["name"])
        if node["op"] == "constant":
            return Constant(node["shape"], self.data_type, node["value"], self.device)
        axes = [Axis.DefaultBatchAxis()] if node["kind"] == "sequence label" else None
        return Variable.InputVariable(
            node["shape"], self.data_type, node["name"], axes, node["kind"] == "tokens"
        )

    def argument(self, kind: str, value: Any) -> Any:
        return ARGUMENTS[kind](value) if kind in ARGUMENTS else value

    def call(self, op: str, arguments: list) -> Any:
        return getattr(CNTKLib, op)(*arguments)

    def close_loop(self, root: Function, replacements: dict) -> Function:
        return root.ReplacePlaceholders(replacements)

    def feeding(self, model: Function) -> Callable:
        """Return a function from a batch to the model's arguments."""
        device, variables = self.device, {variable.Name: variable for variable in model.Arguments}
        inputs = [(variables[node["name"]], node) for node in self.job.inputs]

        def value(node: dict, data: Any) -> Value:
            if node["kind"] == "tokens":
                return Value.CreateBatchOfSequences(node["shape"][0], data, device, dataType=self.data_type)
            return Value.CreateBatch(node.get("sample_shape") or data.shape[:0:-1], data, device)

        return lambda batch: {x: value(node, data) for (x, node), data in zip(inputs, batch, strict=True)}

    def training(self, model: Function) -> tuple:
        rate = TrainingParameterScheduleDouble(self.job.rate, 1)
        if self.job.learner == "adam":
            momentum, variance_momentum = map(TrainingParameterScheduleDouble, ADAM_MOMENTA)
            learner = CNTKLib.AdamLearner(model.Parameters(), rate, momentum, True, variance_momentum)
        elif self.job.learner == "adagrad":
            learner = CNTKLib.AdaGradLearner(model.Parameters(), rate, False)
        elif self.job.learner == "momentum":
            momentum = TrainingParameterScheduleDouble(MOMENTUM)
            learner = CNTKLib.MomentumSGDLearner(model.Parameters(), rate, momentum, False)
        else:
            learner = CNTKLib.SGDLearner(model.Parameters(), rate)
        trainer, feed = CNTKLib.CreateTrainer(model, model, model, [learner]), self.feeding(model)
        return (
            lambda batch: trainer.TrainMinibatch(feed(batch), False, self.device),
            lambda _: trainer.PreviousMinibatchLossAverage(),
        )

    def evaluation(self, model: Function) -> Callable:
        feed, output = self.feeding(model), model.Output

        def step(batch: tuple) -> np.ndarray:
            outputs = {output: None}
            model.Evaluate(feed(batch), outputs, self.device)
            return np.asarray(outputs[output])

        return step

    def save(self, model: Function) -> None:
        model.Save(self.job.model_path)

    def load(self) -> Function:
        return Function.Load(self.job.model_path, self.device)

    def clone(self, model: Function) -> Function:
        return model.Clone(ParameterCloningMethod.Share)


if __name__ == "__main__":
    main(Ours, *sys.argv[1:])
