"""`cntk-bridge profile`: times a model's layers on random data."""

from __future__ import annotations

import argparse
from functools import reduce
from time import perf_counter

import numpy as np

from cntk_bridge import cntklib
from cntk_bridge.api.function import Function
from cntk_bridge.api.profile import Profile
from cntk_bridge.api.variable import Variable
from cntk_bridge.graph.walk import Flat, primitive_op
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.types import dtype_name
from cntk_bridge.values.value import Value

# So small a rate leaves the weights as they are, and the update still runs.
_RATE = 1e-30
_SECONDS, _LEAST_RUNS = 0.5, 3


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--batch", type=_count, default=32, metavar="N", help="sequences in a minibatch (%(default)s)")
    add(
        "--length",
        type=_count,
        metavar="N",
        help="steps in a sequence (20 if the model looks along it, or 1)",
    )
    add("--free", type=_count, default=32, metavar="N", help="the length of a free axis (%(default)s)")
    add("--evaluate", action="store_true", help="time the forward pass alone, and not a training step")
    add("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    add("--depth", type=_count, metavar="N", help="merge layers whose paths have the same first N parts")
    add("--trace", metavar="FILE", help="also write a Chrome trace")


def _random_value(
    variable: Variable, options: argparse.Namespace, length: int, device: DeviceDescriptor
) -> Value:
    """Dense numbers are between 0 and 1, so that they also serve as ids and as probabilities."""
    shape = NDShape(options.free if n < 0 else n for n in variable.Shape)
    axes = len(variable.DynamicAxes)
    layout = Layout.uniform(options.batch if axes else 1, length if axes == 2 else 1)
    size, dtype = layout.samples * shape.TotalSize, dtype_name(variable.DataType)
    random = np.random.default_rng(0)
    if variable.IsSparse and shape:
        data = SparseData.one_hot(shape[0], random.integers(shape[0], size=size // shape[0]), dtype)
        return Value.from_packed(data, shape, layout, axes, device)
    return Value.from_packed(random.random(size).astype(dtype), shape, layout, axes, device)


def _looks_along_sequences(model: Function) -> bool:
    """CNTK gives every input a sequence axis by default, even an image."""
    variables = Flat(model.node.outputs).variables
    ops = [op for var in variables if var.owner and (op := primitive_op(var.owner))]
    has_other_axes = len({var.signature.axes for var in variables if var.signature.axes}) > 1
    return has_other_axes or any(op.delays or op.carries for op in ops)


def profile(model: Function, options: argparse.Namespace, device: DeviceDescriptor) -> Profile:
    """A training step is plain SGD on the sum of all the outputs."""
    length = options.length or (20 if _looks_along_sequences(model) else 1)
    data = {x: _random_value(x, options, length, device) for x in model.Arguments}
    trainer = None
    if model.Parameters() and data and not options.evaluate:
        sums = (cntklib.ReduceSum(x, Axis.AllAxes()) for x in model.Outputs)
        loss = reduce(cntklib.Plus, sums)
        learner = cntklib.SGDLearner(model.Parameters(), TrainingParameterScheduleDouble(_RATE, 1))
        trainer = cntklib.CreateTrainer(model, loss, [learner])
    cntklib.EnableNodeTiming()
    try:
        runs, end = 0, 0.0
        while runs <= _LEAST_RUNS or perf_counter() < end:
            if trainer:
                trainer.TrainMinibatch(data, device)
            else:
                model.Evaluate(data, dict.fromkeys(model.Outputs), device)
            runs += 1
            end = end or perf_counter() + _SECONDS
    finally:
        cntklib.DisableNodeTimeing()
    found = (trainer or model).GetProfile()
    return found.ToDepth(options.depth) if options.depth else found
