"""Checks gradients against finite differences, for graphs on which CNTK has no right answer."""

import math

import numpy as np

import cntk_bridge
from tests.support.scenarios import Operand, numbers, operation, view

_STEP = 1e-6


def slopes(build, *operands, device, lengths=(2, 2, 2), seed=0):
    """The slope along a random direction of each operand: from our gradients, and from differences."""
    operands = [x if isinstance(x, Operand) else Operand(x) for x in operands]
    directions = {
        i: numbers(math.prod(x.shape), seed + 200 + i).astype(float)
        for i, x in enumerate(operands)
        if x.gradient
    }

    def run(moved, step):
        def shifted(api, *variables):
            variables = list(variables)
            for i, direction in directions.items():
                distance = step if i == moved else 0
                shift = view(api, device, operands[i].shape, direction * distance, np.float64)
                variables[i] = api.CNTKLib.Plus(variables[i], api.Constant(shift)).Output
            return build(api, *variables)

        scenario = operation(shifted, *operands, lengths=lengths, dtype=np.float64, seed=seed)
        return scenario(cntk_bridge, device)

    def difference(i):
        change = run(i, _STEP)["outputs"][0] - run(i, -_STEP)["outputs"][0]
        return change @ numbers(len(change), seed + 100, 0.5, 1.5) / (2 * _STEP)  # `operation`'s weights

    gradients = run(None, 0)["gradients"]
    from_gradients = [g @ d for g, d in zip(gradients, directions.values(), strict=True)]
    return from_gradients, [difference(i) for i in directions]


def agree(found):
    return np.allclose(*found, rtol=1e-5, atol=1e-6)
