"""Graphs whose order of parameters, constants or nodes is easy to get wrong, and their training."""

import numpy as np

from tests.support.scenarios import BATCH, SEQUENCE, dynamic_axes, numbers


def _parts(api, device, kind):
    lib = api.CNTKLib

    def weights(name, *shape):
        return api.Parameter(list(shape), kind, lib.UniformInitializer(0.8), device, name)

    return lib, api.Variable.InputVariable([2], kind, "x"), weights


def slopes(api, device):
    """PReLU, with parameters of one shape on both sides of it."""
    lib, x, weights = _parts(api, device, api.DataType.Float)
    hidden = lib.Plus(lib.ElementTimes(weights("gain", 2), x), weights("bias", 2))
    return lib.PReLU(weights("slope", 2), hidden)


def loop(api, device):
    """The root is part of the loop, and a placeholder's dynamic axes are open."""
    lib, x, weights = _parts(api, device, api.DataType.Float)
    before = lib.PlaceholderVariable([2])
    state = lib.Plus(lib.ElementTimes(weights("keep", 2), lib.PastValue(before, weights("start", 2))), x)
    output = lib.ElementTimes(lib.Tanh(state), lib.Plus(weights("gate", 2), x))
    return output.ReplacePlaceholders({before: output.Output})


def broadcast(api, device):
    """An operand with one sample for each sequence."""
    lib, x, weights = _parts(api, device, api.DataType.Float)
    context = api.Variable.InputVariable([2], api.DataType.Float, "context", dynamic_axes(api, BATCH))
    return lib.Plus(lib.Times(weights("u", 2, 2), context), lib.Times(weights("w", 2, 2), x))


def double(api, device):
    """Constants that are Float in a Double graph, and others that wait for their type."""
    lib, x, weights = _parts(api, device, api.DataType.Double)
    leaky = lib.LeakyReLU(lib.PlaceholderVariable("hole"), 0.1)
    leaky.ReplacePlaceholder(lib.Times(weights("w", 2, 2), x))
    return lib.BinaryCrossEntropy(lib.Sigmoid(leaky), lib.Round(lib.Sigmoid(x)))


GRAPHS = {graph.__name__: graph for graph in (slopes, loop, broadcast, double)}


def training(api, device, model, listed=False):
    """A trainer with momentum, and a function that gives the losses of further steps."""
    lib, schedule = api.CNTKLib, api.TrainingParameterScheduleDouble
    parameters = sorted(model.Parameters(), key=lambda x: x.Name) if listed else model.Parameters()
    learner = lib.MomentumSGDLearner(parameters, schedule(0.1, 1), schedule(0.9))
    trainer = lib.CreateTrainer(model, lib.ElementTimes(model, model), [learner])
    inputs = {}
    for x in model.Arguments:
        data = numbers(8 if len(x.DynamicAxes) == SEQUENCE else 2)
        data = data.astype(np.float64 if x.DataType == api.DataType.Double else np.float32)
        inputs[x] = api.Value.CreateSequence([2], data, device)

    def step():
        trainer.TrainMinibatch(inputs, False, device)
        return trainer.PreviousMinibatchLossAverage()

    return trainer, lambda steps: [step() for _ in range(steps)]
