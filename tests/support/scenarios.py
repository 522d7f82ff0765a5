"""Pieces of scenarios. They use only what CNTK's C# API has, so they run on both implementations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

SEQUENCE, BATCH, STATIC = 2, 1, 0  # how many dynamic axes an operand has


@dataclass
class Operand:
    """`data` is flat, and repeated to fill all samples; without it, values are drawn from `low` to `high`."""

    shape: Any
    axes: int = BATCH
    data: Any = None
    gradient: bool = True
    low: float = -2
    high: float = 2


def throws(action):
    """Whether the action raises what bad input may raise. A crash or a fault of the recorder gets through."""
    try:
        action()
    except (ValueError, RuntimeError, TypeError, LookupError, OSError):
        return True
    return False


def numbers(count, seed=0, low=-2, high=2):
    """Float32 values that are the same with every version of NumPy."""
    return np.random.RandomState(seed).uniform(low, high, count).astype(np.float32)


def dynamic_axes(api, count):
    return [api.Axis.DefaultDynamicAxis(), api.Axis.DefaultBatchAxis()][2 - count :]


def view(api, device, shape, data, dtype=np.float32):
    return api.NDArrayView(list(shape), np.asarray(data, dtype).ravel(), device)


def parameter(api, device, shape, seed=0, name=""):
    return api.Parameter(view(api, device, shape, numbers(math.prod(shape), seed)), name)


def evaluate(function, inputs, device):
    """The only output, as a flat array for each sequence."""
    return evaluate_all(function, inputs, device)[0]


def evaluate_all(function, inputs, device):
    outputs = dict.fromkeys(function.Outputs)
    function.Evaluate(inputs, outputs, device)
    return [value.GetDenseData(variable) for variable, value in outputs.items()]


def _value(api, device, shape, data, lengths):
    if len(set(lengths)) > 1:
        ends = np.cumsum(lengths) * math.prod(shape)
        return api.Value.CreateBatchOfSequences(list(shape), np.split(data, ends[:-1]), device)
    return api.Value(api.NDArrayView([*shape, lengths[0], len(lengths)], data, device))


def operation(build, *operands, lengths=(2, 2, 2), dtype=np.float32, seed=0):
    """A scenario that gives the shape, dynamic axes, outputs and gradients of `build(api, *variables)`.

    An operand is an `Operand` or a shape. `lengths` has the steps of each sequence, so also the batch size.
    Each gradient is that of a randomly weighted sum of the first output, summed over the samples.
    """
    operands = [x if isinstance(x, Operand) else Operand(x) for x in operands]

    def scenario(api, device):
        lib = api.CNTKLib
        kind = api.DataType.Double if np.dtype(dtype) == np.float64 else api.DataType.Float
        variables, inputs, offsets = [], {}, []
        for i, x in enumerate(operands):
            shape = list(x.shape)
            steps = {STATIC: [1], BATCH: [1] * len(lengths), SEQUENCE: list(lengths)}[x.axes]
            count = math.prod(shape) * sum(steps)
            data = numbers(count, seed + i, x.low, x.high) if x.data is None else np.resize(x.data, count)
            if x.axes:
                variable = api.Variable.InputVariable(shape, kind, f"x{i}", dynamic_axes(api, x.axes))
                inputs[variable] = _value(api, device, shape, data.astype(dtype), steps)
            else:
                variable = api.Constant(view(api, device, shape, data, dtype))
            if x.gradient:  # one step at rate 1 leaves minus the gradient in an offset that began at 0
                offsets.append(api.Parameter(shape, kind, 0.0, device))
                variable = lib.Plus(variable, offsets[-1]).Output
            variables.append(variable)
        function = build(api, *variables)
        outputs = evaluate_all(function, inputs, device)
        answer = {
            "shapes": [x.Shape for x in function.Outputs],
            "axes": [[_axis_kind(api, axis) for axis in x.DynamicAxes] for x in function.Outputs],
            "lengths": [[len(sequence) for sequence in x] for x in outputs],
            "outputs": [np.concatenate(x) for x in outputs],
        }
        if offsets:
            first = function.Outputs[0]
            data = numbers(len(answer["outputs"][0]), seed + 100, 0.5, 1.5).astype(dtype)
            if inputs and not first.DynamicAxes:
                weights = api.Constant(view(api, device, first.Shape, data, dtype))
            else:  # also when there is no other input, as a step needs one
                axes = first.DynamicAxes or dynamic_axes(api, BATCH)
                weights = api.Variable.InputVariable(first.Shape, kind, "weights", axes)
                steps = [len(x) // math.prod(first.Shape) for x in outputs[0]]
                inputs[weights] = _value(api, device, first.Shape, data, steps)
            loss = lib.ElementTimes(first, weights)
            learner = lib.SGDLearner(offsets, api.TrainingParameterScheduleDouble(1.0, 1))
            lib.CreateTrainer(loss, loss, [learner]).TrainMinibatch(inputs, False, device)
            answer["gradients"] = [-np.ravel(x.Value()) for x in offsets]
        return answer

    return scenario


def _axis_kind(api, axis):
    """An axis that an operation has made has a running number in its name, which cannot be compared."""
    return axis.Name if axis in dynamic_axes(api, SEQUENCE) else "derived"
