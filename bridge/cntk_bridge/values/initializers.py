"""Initialisers: dictionaries that say how a parameter's first value is drawn."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, plain
from cntk_bridge.values.random import streams
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, dtype_name
from cntk_bridge.values.view import NDArrayView

__all__ = [
    "BilinearInitializer",
    "ConstantInitializer",
    "DefaultParamInitScale",
    "GlorotNormalInitializer",
    "GlorotUniformInitializer",
    "HeNormalInitializer",
    "HeUniformInitializer",
    "NormalInitializer",
    "RandomInitializerWithRank",
    "SentinelValueForInferParamInitRank",
    "TruncatedNormalInitializer",
    "UniformInitializer",
    "XavierInitializer",
]

SentinelValueForInferParamInitRank = _INFER = 2**31 - 1
DefaultParamInitScale = 1
_AUTOMATIC = 2**64 - 3  # how CNTK's dictionaries say that there is no seed yet
# For a fan in and a fan out, the square of each kind's uniform bound or normal deviation.
_UNIFORM: dict[str, Callable[[int, int], float]] = {
    "uniform1": lambda fan_in, fan_out: 1,
    "xavier": lambda fan_in, fan_out: 3 / fan_in,
    "heUniform": lambda fan_in, fan_out: 6 / fan_in,
    "glorotUniform": lambda fan_in, fan_out: 6 / (fan_in + fan_out),
}
_NORMAL: dict[str, Callable[[int, int], float]] = {
    "normal": lambda fan_in, fan_out: 1,
    "TruncNormal": lambda fan_in, fan_out: 1,
    "heNormal": lambda fan_in, fan_out: 2 / fan_in,
    "glorotNormal": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
}


def ConstantInitializer(value: float = 0.0) -> CNTKDictionary:
    """The same value everywhere."""
    return CNTKDictionary(initializerType="constant", value=float(value))


def UniformInitializer(scale: float, seed: int | None = None) -> CNTKDictionary:
    """Uniform values within ±scale."""
    return _random("uniform1", scale, seed)


def TruncatedNormalInitializer(scale: float = 1, seed: int | None = None) -> CNTKDictionary:
    """Normal values with standard deviation `scale`. Those beyond twice that are drawn again."""
    return _random("TruncNormal", scale, seed)


def NormalInitializer(
    scale: float, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Normal values with standard deviation `scale`. The ranks do not change them."""
    return _random("normal", scale, seed, outputRank=outputRank, filterRank=filterRank)


def XavierInitializer(
    scale: float = 1, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Uniform values within ±scale * sqrt(3 / fan in).

    Args:
        scale: What the values are multiplied by. It must be positive.
        outputRank: How many axes make up the fan out: the first ones after the filter's, or the last ones if
            it is negative. By default it is 1. For a convolution's kernel, give -1.
        filterRank: How many leading axes are a convolution's window, such as 2 for an image. By default none
            are.
    """
    return _random("xavier", scale, seed, outputRank=outputRank, filterRank=filterRank)


def GlorotUniformInitializer(
    scale: float = 1, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Uniform values within ±scale * sqrt(6 / (fan in + fan out)).

    Args:
        scale: What the values are multiplied by. It must be positive.
        outputRank: How many axes make up the fan out: the first ones after the filter's, or the last ones if
            it is negative. By default it is 1. For a convolution's kernel, give -1.
        filterRank: How many leading axes are a convolution's window, such as 2 for an image. By default none
            are.
    """
    return _random("glorotUniform", scale, seed, outputRank=outputRank, filterRank=filterRank)


def GlorotNormalInitializer(
    scale: float = 1, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Normal values with standard deviation scale * sqrt(2 / (fan in + fan out)).

    Args:
        scale: What the values are multiplied by. It must be positive.
        outputRank: How many axes make up the fan out: the first ones after the filter's, or the last ones if
            it is negative. By default it is 1. For a convolution's kernel, give -1.
        filterRank: How many leading axes are a convolution's window, such as 2 for an image. By default none
            are.
    """
    return _random("glorotNormal", scale, seed, outputRank=outputRank, filterRank=filterRank)


def HeUniformInitializer(
    scale: float = 1, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Uniform values within ±scale * sqrt(6 / fan in).

    Args:
        scale: What the values are multiplied by. It must be positive.
        outputRank: How many axes make up the fan out: the first ones after the filter's, or the last ones if
            it is negative. By default it is 1. For a convolution's kernel, give -1.
        filterRank: How many leading axes are a convolution's window, such as 2 for an image. By default none
            are.
    """
    return _random("heUniform", scale, seed, outputRank=outputRank, filterRank=filterRank)


def HeNormalInitializer(
    scale: float = 1, outputRank: int = _INFER, filterRank: int = _INFER, seed: int | None = None
) -> CNTKDictionary:
    """Normal values with standard deviation scale * sqrt(2 / fan in).

    Args:
        scale: What the values are multiplied by. It must be positive.
        outputRank: How many axes make up the fan out: the first ones after the filter's, or the last ones if
            it is negative. By default it is 1. For a convolution's kernel, give -1.
        filterRank: How many leading axes are a convolution's window, such as 2 for an image. By default none
            are.
    """
    return _random("heNormal", scale, seed, outputRank=outputRank, filterRank=filterRank)


def BilinearInitializer(kernelWidth: int, kernelHeight: int) -> CNTKDictionary:
    """A kernel with which ConvolutionTranspose enlarges each channel by interpolation."""
    return CNTKDictionary(
        initializerType="bilinear", kernelWidth=SizeT(kernelWidth), kernelHeight=SizeT(kernelHeight)
    )


def RandomInitializerWithRank(
    initializer: CNTKDictionary, outputRank: int, filterRank: int
) -> CNTKDictionary:
    """A copy of an initialiser with these ranks, if it is of a kind that has ranks.

    Raises:
        ValueError: It has other ranks already.
    """
    recipe = _checked(initializer)
    for key, rank in (("outputRank", outputRank), ("filterRank", filterRank)):
        if key in recipe:
            if recipe[key] not in (_INFER, rank):
                raise ValueError(f"The initializer's {key} is {recipe[key]}, and cannot become {rank}.")
            recipe[key] = operator.index(rank)
    return recipe


def _random(kind: str, scale: float, seed: int | None, **ranks: int) -> CNTKDictionary:
    if not 0 < scale < math.inf:
        raise ValueError(f"An initializer's scale must be positive, not {scale}.")
    return CNTKDictionary(
        {key: operator.index(rank) for key, rank in ranks.items()},
        initializerType=kind,
        scale=float(scale),
        randomSeed=SizeT(_AUTOMATIC if seed is None else streams.checked_seed(seed)),
    )


def _checked(initializer: CNTKDictionary) -> CNTKDictionary:
    if not isinstance(initializer, dict):
        raise TypeError(f"An initializer is a CNTKDictionary, not {initializer!r}.")
    recipe = CNTKDictionary({key: plain(value) for key, value in initializer.items()})
    if recipe.get("initializerType") not in ("constant", "bilinear", *_UNIFORM, *_NORMAL):
        raise ValueError(
            "The dictionary is not an initializer; make one with CNTKLib.GlorotUniformInitializer()."
        )
    return recipe


def seeded(initializer: CNTKDictionary) -> CNTKDictionary:
    """A copy of the initialiser for one parameter. A random one without a seed takes the next seed."""
    recipe = _checked(initializer)
    if recipe.get("randomSeed") == _AUTOMATIC:
        recipe["randomSeed"] = SizeT(streams.next_seed())
    return recipe


def _fans(recipe: CNTKDictionary, shape: NDShape) -> tuple[int, int]:
    """The fan in and the fan out of a parameter of this shape."""
    if "outputRank" not in recipe:
        return 1, 1
    outputs = min(len(shape), 1) if recipe["outputRank"] == _INFER else recipe["outputRank"]
    filters = 0 if recipe["filterRank"] == _INFER else recipe["filterRank"]
    if filters < 0 or filters + abs(outputs) > len(shape):
        raise ValueError(
            f"An initializer's filter rank {filters} and output rank {outputs} exceed shape {shape}."
        )
    rest = shape[filters:]
    fan_out = math.prod(rest[:outputs] if outputs >= 0 else rest[outputs:])
    return math.prod(shape) // fan_out, fan_out * math.prod(shape[:filters])


def _bilinear(width: int, height: int, shape: NDShape) -> NDArray[np.float32]:
    if len(shape) != 4 or shape[:2] != (width, height) or shape[2] != shape[3]:
        raise ValueError(
            f"A bilinear kernel of {width} x {height} needs shape [{width} x {height} x n x n], not {shape}."
        )
    across, down = (
        1 - abs(np.arange(n) - (n - 1) / 2).astype(np.float32) / ((n + 1) // 2) for n in (width, height)
    )
    return np.multiply.outer(np.eye(shape[2], dtype=np.float32), np.outer(down, across)).ravel()


def _drawn(recipe: CNTKDictionary, shape: NDShape, data_type: DataType) -> NDArray[Any]:
    kind = recipe["initializerType"]
    seed = recipe["randomSeed"]
    rounded = np.dtype(dtype_name(data_type)).type
    # Both factors are rounded before they are multiplied, as in CNTK.
    size = rounded(math.sqrt((_UNIFORM | _NORMAL)[kind](*_fans(recipe, shape)))) * rounded(recipe["scale"])
    if kind in _UNIFORM:
        return streams.uniform(shape.TotalSize, -size, size, seed, data_type)
    return streams.normal(shape.TotalSize, 0, size, seed, data_type, 2 if kind == "TruncNormal" else math.inf)


def initial_value(
    recipe: CNTKDictionary, shape: NDShape, data_type: DataType, device: DeviceDescriptor
) -> NDArrayView:
    if recipe["initializerType"] == "constant":
        storage = Storage.allocate(shape.TotalSize, data_type, device)
        storage.backend.assign(storage.array, float(recipe["value"]))
        return NDArrayView.over(storage, shape)
    if recipe["initializerType"] == "bilinear":
        kernel = _bilinear(recipe["kernelWidth"], recipe["kernelHeight"], shape)
        return NDArrayView(shape, kernel, device, dataType=data_type)
    return NDArrayView.over(Storage(_drawn(recipe, shape, data_type), device), shape)
