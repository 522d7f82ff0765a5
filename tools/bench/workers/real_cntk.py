"""Microsoft's CNTK 2.7, under its own Python 3.6.

It uses `cntk_py`, the thin wrapper of the C++ API, whose operations and axes are those of C#.
"""

import re
import sys

import cntk
from cntk import cntk_py
from cntk.internal import map_if_possible
from job import Job, serve

RENAMED = {"TransposeTimes": "times_transpose"}


def call(op: str, arguments: list) -> object:
    name = RENAMED.get(op) or re.sub("(?<=[a-z])(?=[A-Z])", "_", op).lower()
    function = getattr(cntk_py, name)(*arguments)
    map_if_possible(function)  # gives it the class that the rest of the Python API expects
    return function


def main(folder: str, device_name: str) -> None:
    job = Job(folder)
    device = cntk.gpu(0) if device_name == "gpu" else cntk.cpu()
    cntk.try_set_default_device(device)

    def leaf(node: dict) -> object:
        shape = tuple(node["shape"][::-1])
        if node["op"] == "input":
            return cntk.sequence.input_variable(shape, name=node["name"])
        if node["op"] == "parameter":
            return cntk.parameter(shape, job.data(node), name=node["name"])
        return cntk.constant(float(node["value"]), shape)

    nodes = job.build(leaf, call, cntk_py.Axis)
    model = nodes[job.nodes[-1]["name"]]
    learner = cntk.sgd(model.parameters, cntk.learning_parameter_schedule_per_sample(job.rate))
    trainer = cntk.Trainer(model, (model, model), [learner])
    inputs = [nodes[node["name"]] for node in job.inputs]

    def step(batch: tuple) -> None:
        # The shape that C#'s Value.CreateBatch gives: a sample, then one step, then the batch.
        values = [cntk_py.Value(cntk.NDArrayView.from_dense(data[:, None], device)) for data in batch]
        arguments = {variable: values[number] for number, variable in enumerate(inputs)}
        cntk_py.Trainer.train_minibatch(trainer, arguments, False, device)

    serve(job.batches(), step, lambda: trainer.previous_minibatch_loss_average)


if __name__ == "__main__":
    main(*sys.argv[1:])
