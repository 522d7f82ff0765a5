"""Losses and metrics."""

from __future__ import annotations

import operator

import numpy as np

from cntk_bridge.graph.axis import ALL_STATIC, Axis
from cntk_bridge.model.function import Function, block, operation
from cntk_bridge.model.library.activations import Hardmax
from cntk_bridge.model.library.elementwise import (
    ElementTimes,
    Equal,
    GreaterEqual,
    Log,
    Minus,
    Negate,
    NotEqual,
    Plus,
    Square,
)
from cntk_bridge.model.library.operands import number, shape_of, whole_numbers
from cntk_bridge.model.library.overloads import name_may_come_early
from cntk_bridge.model.library.products import TransposeTimes
from cntk_bridge.model.library.reductions import ReduceLogSum, ReduceMax, ReduceMean, ReduceSum
from cntk_bridge.model.variable import Operand, var_of
from cntk_bridge.ops import distances
from cntk_bridge.ops import losses as ops

__all__ = [
    "BinaryCrossEntropy",
    "ClassificationError",
    "CosineDistance",
    "CosineDistanceWithNegativeSamples",
    "CrossEntropyWithSoftmax",
    "SquaredError",
    "WeightedBinaryCrossEntropy",
]

# CNTK rounds both to Float, which leaves 9.5e-7 for the second's distance from 1.
_EPSILON, _ONE_PLUS_EPSILON = float(np.float32(1e-6)), float(np.float32(1 + 1e-6))


def SquaredError(prediction: Operand, targets: Operand, name: str = "") -> Function:
    """The sum of the squared differences in each sample."""
    return block(
        "SquaredError", [prediction, targets], lambda a, b: ReduceSum(Square(Minus(a, b)), ALL_STATIC), name
    )


def BinaryCrossEntropy(prediction: Operand, targets: Operand, name: str = "") -> Function:
    """The cross entropy of each predicted probability, which is kept 1e-6 away from 0 and 1."""

    def body(chance: Operand, label: Operand) -> Function:
        yes = Log(Plus(number(_EPSILON, prediction), chance))
        no = Log(Minus(number(_ONE_PLUS_EPSILON, prediction), chance))
        return Negate(Plus(ElementTimes(label, yes), ElementTimes(Minus(number(1, prediction), label), no)))

    return block("BinaryCrossEntropy", [prediction, targets], body, name)


def WeightedBinaryCrossEntropy(
    prediction: Operand, targets: Operand, weights: Operand, name: str = ""
) -> Function:
    """The whole minibatch's cross entropy for targets of 0 or 1, with the weights scaled to average 1."""
    return operation(ops.LOGISTIC, [prediction, targets, weights], name)


def _is_column(operand: Operand) -> bool:
    return shape_of(operand)[1:] in ((), (1,))


@name_may_come_early
def CrossEntropyWithSoftmax(
    prediction: Operand, labels: Operand, axis: Axis | None = None, name: str = ""
) -> Function:
    """The cross entropy of the prediction's softmax along an axis, by default 0. Labels should sum to 1."""
    along = Axis(0) if axis is None else axis

    def body(z: Operand, label: Operand) -> Function:
        if along == Axis(0) and _is_column(labels):
            return Minus(ReduceLogSum(z, along), TransposeTimes(label, z))
        return Minus(ReduceLogSum(z, along), ReduceSum(ElementTimes(label, z), along))

    return block("CrossEntropyWithSoftmax", [prediction, labels], body, name)


@name_may_come_early
def ClassificationError(
    prediction: Operand, labels: Operand, topN: int | Axis = 1, axis: Axis | None = None, name: str = ""
) -> Function:
    """1 for each sample whose top class is wrong; with `topN` above 1, the minibatch's count of misses."""
    top, along = (
        (1, topN) if isinstance(topN, Axis) else (operator.index(topN), Axis(0) if axis is None else axis)
    )
    if top < 1 or (top > 1 and along != Axis(0)):
        raise ValueError(
            f"ClassificationError of {var_of(prediction)} and {var_of(labels)}: "
            f"topN must be positive, and 1 unless the axis is 0; it is {top} along {along}."
        )
    if top > 1:
        return operation(ops.CLASSIFICATION_ERROR, [prediction, labels, number(top, prediction)], name)

    def body(z: Operand, label: Operand) -> Function:
        one = number(1, prediction)
        if along == Axis(0) and _is_column(labels) and _is_column(prediction):
            return Minus(one, TransposeTimes(label, Hardmax(z)))
        wrong = ReduceSum(NotEqual(label, Equal(z, ReduceMax(z, along))), along)
        return ReduceMean(GreaterEqual(wrong, one), ALL_STATIC)

    return block("ClassificationError", [prediction, labels], body, name)


def CosineDistance(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The cosine of the angle between two samples: 1 when they point the same way, 0 if one is all zeros."""
    return operation(distances.COS_DISTANCE, [leftOperand, rightOperand], name)


def CosineDistanceWithNegativeSamples(
    leftOperand: Operand,
    rightOperand: Operand,
    shiftWindow: int,
    numberOfNegativeSamples: int,
    name: str = "",
) -> Function:
    """Each left sample's cosine with its right one, then with those from `shiftWindow` samples further on."""
    counts = [number(n, leftOperand) for n in whole_numbers([shiftWindow, numberOfNegativeSamples])]
    return operation(distances.COS_DISTANCE_WITH_NEGATIVE_SAMPLES, [leftOperand, rightOperand, *counts], name)
