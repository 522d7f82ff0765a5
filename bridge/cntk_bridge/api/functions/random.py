"""Dropout and random values. Each run draws anew; without a seed, the next automatic one is taken."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.variable import Operand
from cntk_bridge.graph.nodes import Op
from cntk_bridge.ops import random as ops
from cntk_bridge.ops import sampling
from cntk_bridge.values.random.streams import given_or_next
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType

__all__ = [
    "BernoulliRandom",
    "BernoulliRandomLike",
    "Dropout",
    "GumbelRandom",
    "GumbelRandomLike",
    "NormalRandom",
    "NormalRandomLike",
    "RandomSample",
    "RandomSampleInclusionFrequency",
    "UniformRandom",
    "UniformRandomLike",
]


def _seeded(op: Op, operands: list[Operand], seed: int | None, name: str, **attributes: Any) -> Function:
    return operation(op, operands, name, rngSeed=given_or_next(seed), rngOffset=0, **attributes)


def _like(
    operands: list[Operand], kind: str, arguments: Iterable[float], seed: int | None, name: str, **more: Any
) -> Function:
    settings = {"randomDistributionType": kind, "randomDistributionArgs": [*map(float, arguments)], **more}
    return _seeded(ops.RANDOM_DISTRIBUTION, operands, seed, name, **settings)


def _shaped(
    shape: Iterable[int],
    data_type: DataType,
    kind: str,
    arguments: Iterable[float],
    seed: int | None,
    name: str,
) -> Function:
    return _like(
        [], kind, arguments, seed, name, newShape=NDShape(shape), newDataType=operator.index(data_type)
    )


def _sampled(op: Op, weights: Operand, count: int, duplicates: bool, seed: int | None, name: str) -> Function:
    return _seeded(
        op, [weights], seed, name, numSamples=operator.index(count), allowDuplicates=bool(duplicates)
    )


def Dropout(operand: Operand, dropoutRate: float, seed: int | None = None, name: str = "") -> Function:
    """In training, zeroes elements at random and scales the others up to match. Otherwise it does nothing.

    Args:
        dropoutRate: The probability that an element is zeroed.
    """
    return _seeded(ops.DROPOUT, [operand], seed, name, dropoutRate=float(dropoutRate))


def UniformRandom(
    shape: Iterable[int],
    dataType: DataType,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Uniform values from `low` to `high`, shared by all the samples of a minibatch."""
    return _shaped(shape, dataType, "uniform", [low, high], seed, name)


def UniformRandomLike(
    operand: Operand, low: float = 0.0, high: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Uniform values from `low` to `high`, one for each element of each sample of the operand."""
    return _like([operand], "uniform", [low, high], seed, name)


def NormalRandom(
    shape: Iterable[int],
    dataType: DataType,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Normal values with standard deviation `scale`, shared by all the samples of a minibatch."""
    return _shaped(shape, dataType, "normal", [mean, scale], seed, name)


def NormalRandomLike(
    operand: Operand, mean: float = 0.0, scale: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Normal values with standard deviation `scale`, one for each element of each sample of the operand."""
    return _like([operand], "normal", [mean, scale], seed, name)


def GumbelRandom(
    shape: Iterable[int],
    dataType: DataType,
    loc: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str = "",
) -> Function:
    """Gumbel values with their mode at `loc`, shared by all the samples of a minibatch."""
    return _shaped(shape, dataType, "gumbel", [loc, scale], seed, name)


def GumbelRandomLike(
    operand: Operand, loc: float = 0.0, scale: float = 1.0, seed: int | None = None, name: str = ""
) -> Function:
    """Gumbel values with their mode at `loc`, one for each element of each sample of the operand."""
    return _like([operand], "gumbel", [loc, scale], seed, name)


def BernoulliRandom(
    shape: Iterable[int], dataType: DataType, mean: float = 0.5, seed: int | None = None, name: str = ""
) -> Function:
    """1 with probability `mean` and else 0, shared by all the samples of a minibatch."""
    return _shaped(shape, dataType, "bernoulli", [mean], seed, name)


def BernoulliRandomLike(
    operand: Operand, mean: float = 0.5, seed: int | None = None, name: str = ""
) -> Function:
    """1 with probability `mean` and else 0, one for each element of each sample of the operand."""
    return _like([operand], "bernoulli", [mean], seed, name)


def RandomSample(
    operand: Operand, numSamples: int, allowDuplicates: bool, seed: int | None = None, name: str = ""
) -> Function:
    """Draws classes in proportion to their weights, and gives a one-hot column for each.

    Args:
        operand: The weights of the classes: a vector without dynamic axes.
        numSamples: How many classes are drawn.
        allowDuplicates: Whether a class may be drawn more than once.
    """
    return _sampled(sampling.RANDOM_SAMPLE, operand, numSamples, allowDuplicates, seed, name)


def RandomSampleInclusionFrequency(
    operand: Operand, numSamples: int, allowDuplicates: bool, seed: int | None = None, name: str = ""
) -> Function:
    """How often each class is expected in a RandomSample. Without duplicates, it is an estimate.

    Args:
        operand: The weights of the classes: a vector without dynamic axes.
        numSamples: How many classes are drawn.
        allowDuplicates: Whether a class may be drawn more than once.
    """
    return _sampled(sampling.INCLUSION_FREQUENCY, operand, numSamples, allowDuplicates, seed, name)
