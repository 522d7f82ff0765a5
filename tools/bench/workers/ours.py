"""This project, from Python."""

import sys

from cntk_bridge import (
    Axis,
    CNTKLib,
    Constant,
    DataType,
    DeviceDescriptor,
    NDArrayView,
    Parameter,
    TrainingParameterScheduleDouble,
    Value,
    Variable,
)
from tools.bench.workers.job import Job, serve


def main(folder: str, device_name: str) -> None:
    job = Job(folder)
    device = DeviceDescriptor.GPUDevice(0) if device_name == "gpu" else DeviceDescriptor.CPUDevice

    def leaf(node: dict) -> Variable:
        if node["op"] == "input":
            return Variable.InputVariable(node["shape"], DataType.Float, node["name"])
        if node["op"] == "parameter":
            return Parameter(NDArrayView(node["shape"], job.data(node), device), node["name"])
        return Constant(node["shape"], DataType.Float, node["value"], device)

    nodes = job.build(leaf, lambda op, arguments: getattr(CNTKLib, op)(*arguments), Axis)
    model = nodes[job.nodes[-1]["name"]]
    learner = CNTKLib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(job.rate, 1))
    trainer = CNTKLib.CreateTrainer(model, model, model, [learner])
    inputs = [(nodes[node["name"]], node["sample_shape"]) for node in job.inputs]

    def step(batch: tuple) -> None:
        arguments = {
            variable: Value.CreateBatch(shape, data, device)
            for (variable, shape), data in zip(inputs, batch, strict=True)
        }
        trainer.TrainMinibatch(arguments, False, device)

    serve(job.batches(), step, trainer.PreviousMinibatchLossAverage)


if __name__ == "__main__":
    main(*sys.argv[1:])
