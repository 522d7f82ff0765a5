"""Describing and running a whole graph inside a scenario."""

import math
import zlib

import numpy as np

from tests.support.scenarios import evaluate_all, numbers


def by_name(variables):
    return {x.Name: x for x in variables}


def described(function):
    """All that a program sees of a graph from outside, but for uids."""

    def variable(x):
        return x.Name, x.Kind, x.Shape, x.DataType, len(x.DynamicAxes), x.NeedsGradient

    root = function.RootFunction
    return (
        function.Name,
        root.Name,
        root.OpName,
        [*map(variable, function.Inputs), *map(variable, function.Outputs)],
    )


def inputs_for(api, function, device, seed=0, batch=3):
    """Numbers that depend on each argument's name."""
    inputs = {}
    for x in function.Arguments:
        data = numbers(math.prod(x.Shape) * batch, zlib.crc32(f"{x.Name}{seed}".encode()), 0.1, 2)
        dtype = np.float64 if x.DataType == api.DataType.Double else np.float32
        inputs[x] = api.Value.CreateBatch(x.Shape, data.astype(dtype), device)
    return inputs


def outputs_of(api, function, device):
    return [np.concatenate(x) for x in evaluate_all(function, inputs_for(api, function, device), device)]
