"""Recipes for a parameter's first value."""

from __future__ import annotations

import math

from cntk_bridge.values import random
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.dictionary import CNTKDictionary
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

__all__ = [
    "ConstantInitializer",
    "DefaultParamInitScale",
    "GlorotUniformInitializer",
    "SentinelValueForInferParamInitRank",
    "UniformInitializer",
]

SentinelValueForInferParamInitRank = _INFER = 2**31 - 1
DefaultParamInitScale = 1


def ConstantInitializer(value: float = 0.0) -> CNTKDictionary:
    """The same value everywhere."""
    return CNTKDictionary(initializerType="constant", value=float(value))


def UniformInitializer(scale: float, seed: int | None = None) -> CNTKDictionary:
    """Uniform within ±scale."""
    return _random("uniform", scale, _INFER, _INFER, seed)


def GlorotUniformInitializer(
    scale: float = 1, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Uniform within ±scale √(6 / (fan in + fan out))."""
    return _random("glorotUniform", scale, outputRank, filterRank, seed)


def _random(kind: str, scale: float, output_rank: int, filter_rank: int, seed: int | None) -> CNTKDictionary:
    if not 0 < scale < math.inf:
        raise ValueError(f"An initializer's scale must be positive, not {scale}.")
    return CNTKDictionary(
        initializerType=kind,
        scale=float(scale),
        outputRank=output_rank,
        filterRank=filter_rank,
        randomSeed=seed,
    )


def seeded(initializer: CNTKDictionary) -> CNTKDictionary:
    """The recipe for one parameter: a random one without a seed takes the next."""
    if "initializerType" not in initializer:
        raise ValueError(
            "The dictionary is not an initializer; make one with CNTKLib.GlorotUniformInitializer()."
        )
    unseeded = initializer.get("randomSeed", 0) is None
    return (
        CNTKDictionary(initializer, randomSeed=random.next_seed())
        if unseeded
        else CNTKDictionary(initializer)
    )


def _fans(recipe: CNTKDictionary, shape: NDShape) -> tuple[int, int]:
    outputs = 1 if recipe["outputRank"] == _INFER else recipe["outputRank"]
    filters = 0 if recipe["filterRank"] == _INFER else recipe["filterRank"]
    if filters < 0 or filters + abs(outputs) > len(shape):
        raise ValueError(
            f"An initializer's filter rank {filters} and output rank {outputs} exceed shape {shape}."
        )
    rest = shape[filters:]
    fan_out = math.prod(rest[:outputs] if outputs >= 0 else rest[outputs:])
    return math.prod(shape) // fan_out, fan_out * math.prod(shape[:filters])


def initial_value(
    recipe: CNTKDictionary, shape: NDShape, data_type: DataType, device: DeviceDescriptor
) -> NDArrayView:
    if recipe["initializerType"] == "constant":
        view = NDArrayView(data_type, shape, device)
        view.SetValue(recipe["value"])
        return view
    reach = recipe["scale"]
    if recipe["initializerType"] == "glorotUniform":
        reach *= math.sqrt(6 / sum(_fans(recipe, shape)))
    return NDArrayView.RandomUniform(shape, -reach, reach, recipe["randomSeed"], device, dataType=data_type)
