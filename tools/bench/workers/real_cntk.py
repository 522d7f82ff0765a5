"""Microsoft's CNTK 2.7, under its own Python 3.6. With the option "gather", lookups avoid their one-hots.

It uses `cntk_py`, the thin wrapper of the C++ API, whose operations and axes are those of C#. That skips
the Python API's checks and conversions on every step.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

import cntk
import numpy as np
from cntk import cntk_py
from cntk.internal import map_if_possible

from .job import ADAM_MOMENTA, MOMENTUM, Job
from .replay import Replayer, main

RENAMED = {
    "TransposeTimes": "times_transpose",
    "SequenceFirst": "first",
    "SequenceLast": "last",
    "SequenceUnpack": "unpack",
}
ARGUMENTS = {
    "axis": cntk_py.Axis,
    "axes": lambda axes: [cntk_py.Axis(axis) for axis in axes],
    "nodes": lambda operands: [operand.output for operand in operands],
    "shape": lambda shape: tuple(shape[::-1]),
    "pooling": {"Max": cntk.MAX_POOLING, "Average": cntk.AVG_POOLING}.get,
}


class RealCntk(Replayer):
    def __init__(self, folder: str, device_name: str, *options: str) -> None:
        super().__init__(Job(folder), np.ndarray.tolist)
        self.gather = "gather" in options
        self.device = cntk.gpu(0) if device_name == "gpu" else cntk.cpu()
        cntk.try_set_default_device(self.device)
        ops = {node["op"] for node in self.job.nodes if "arguments" in node}
        names = {op: RENAMED.get(op) or re.sub("(?<=[a-z])(?=[A-Z])", "_", op).lower() for op in ops}
        self.functions = {op: getattr(cntk_py, name) for op, name in names.items()}

    def leaf(self, node: dict, read: Callable) -> Any:
        shape, dtype = tuple(node["shape"][::-1]), self.job.dtype
        if node["op"] == "parameter":
            return cntk.parameter(shape, read(node), dtype, name=node["name"])
        if node["op"] == "constant":
            return cntk.constant(float(node["value"]), shape, dtype)
        if node["kind"] == "tokens":
            return cntk.sequence.input_variable(shape, dtype, is_sparse=True, name=node["name"])
        return cntk.input_variable(shape, dtype, name=node["name"])

    def argument(self, kind: str, value: Any) -> Any:
        return ARGUMENTS[kind](value) if kind in ARGUMENTS else value

    def call(self, op: str, arguments: list) -> Any:
        function = self.functions[op](*arguments)
        map_if_possible(function)  # gives it the class that the rest of the Python API expects
        if self.gather and op in ("Times", "TransposeTimes"):
            table, one_hot = arguments
            table = table if op == "Times" else cntk.reshape(table, (-1, 1))
            return cntk.reshape(cntk.gather(table, one_hot.arguments[0]), function.shape)
        return function

    def close_loop(self, root: Any, replacements: dict) -> Any:
        return root.replace_placeholders({old: new.output for old, new in replacements.items()})

    def feeding(self, model: Any) -> Callable:
        """Return a function from a batch to the model's arguments."""
        device, variables = self.device, {variable.name: variable for variable in model.arguments}
        is_double = self.job.dtype is np.float64
        one_hots = cntk_py.Value.create_one_hot_double if is_double else cntk_py.Value.create_one_hot_float

        def maker(variable: Any) -> Callable:
            shape = variable.shape
            if variable.is_sparse:
                return lambda data: one_hots(shape, data, [], device, False)
            # The view borrows the array.
            if cntk.FreeDimension in shape:
                return lambda data: cntk_py.Value(cntk_py.NDArrayView(data, device, False, True))
            return lambda data: cntk_py.Value(
                cntk_py.NDArrayView(data.reshape(-1, *shape), device, False, True)
            )

        inputs = [(variables[node["name"]], maker(variables[node["name"]])) for node in self.job.inputs]
        return lambda batch: {variable: make(batch[number]) for number, (variable, make) in enumerate(inputs)}

    def training(self, model: Any) -> tuple:
        rate = cntk.learning_parameter_schedule_per_sample(self.job.rate)
        if self.job.learner == "adam":
            momentum, variance_momentum = map(cntk.momentum_schedule, ADAM_MOMENTA)
            learner = cntk.adam(model.parameters, rate, momentum, True, variance_momentum)
        elif self.job.learner == "adagrad":
            learner = cntk.adagrad(model.parameters, rate, False)
        elif self.job.learner == "momentum":
            learner = cntk.momentum_sgd(model.parameters, rate, cntk.momentum_schedule(MOMENTUM), False)
        else:
            learner = cntk.sgd(model.parameters, rate)
        trainer, feed = cntk.Trainer(model, (model, model), [learner]), self.feeding(model)
        return (
            lambda batch: cntk_py.Trainer.train_minibatch(trainer, feed(batch), False, self.device),
            lambda _: trainer.previous_minibatch_loss_average,
        )

    def evaluation(self, model: Any) -> Callable:
        feed, output = self.feeding(model), model.output

        def step(batch: tuple) -> np.ndarray:
            outputs = {output: None}
            cntk_py.Function.evaluate(model, feed(batch), outputs, self.device)
            return cntk_py.Value.data(outputs[output]).to_ndarray()

        return step

    def save(self, model: Any) -> None:
        model.save(self.job.model_path)

    def load(self) -> Any:
        return cntk.load_model(self.job.model_path, self.device)

    def clone(self, model: Any) -> Any:
        return model.clone(cntk.CloneMethod.share)


if __name__ == "__main__":
    main(RealCntk, *sys.argv[1:])
