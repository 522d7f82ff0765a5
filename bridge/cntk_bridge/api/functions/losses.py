"""Losses and metrics."""

from __future__ import annotations

from typing import Any, overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.activations import Hardmax
from cntk_bridge.api.functions.elementwise import (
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
from cntk_bridge.api.functions.matmul import TransposeTimes
from cntk_bridge.api.functions.operands import float_number, number, shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.reductions import ReduceLogSum, ReduceMax, ReduceMean, ReduceSum
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops import distances
from cntk_bridge.ops import losses as ops
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.axis import ALL_STATIC, Axis

__all__ = [
    "BinaryCrossEntropy",
    "ClassificationError",
    "CosineDistance",
    "CosineDistanceWithNegativeSamples",
    "CrossEntropyWithSoftmax",
    "SquaredError",
    "WeightedBinaryCrossEntropy",
]


def SquaredError(prediction: Operand, targets: Operand, name: str = "") -> Function:
    """The sum of the squared differences: one number, with no static axes, for each sample."""
    return block(
        "SquaredError", [prediction, targets], lambda a, b: ReduceSum(Square(Minus(a, b)), ALL_STATIC), name
    )


def BinaryCrossEntropy(prediction: Operand, targets: Operand, name: str = "") -> Function:
    """The cross entropy of each predicted probability against its target.

    Args:
        prediction: Probabilities, such as Sigmoid gives. 1e-6 is added inside each logarithm to keep it
            finite.
        targets: From 0 to 1.
    """

    def body(chance: Operand, label: Operand) -> Function:
        yes = Log(Plus(float_number(1e-6), chance))
        no = Log(Minus(float_number(1 + 1e-6), chance))
        return Negate(Plus(ElementTimes(label, yes), ElementTimes(Minus(float_number(1), label), no)))

    return block("BinaryCrossEntropy", [prediction, targets], body, name)


def WeightedBinaryCrossEntropy(
    prediction: Operand, targets: Operand, weights: Operand, name: str = ""
) -> Function:
    """The weighted cross entropy of predicted probabilities, as one number for the whole minibatch.

    Args:
        targets: Each is 0 or 1.
        weights: How much each term counts. They are scaled to average 1.
    """
    return operation(ops.LOGISTIC, [prediction, targets, weights], name)


def _is_column(operand: Operand) -> bool:
    return all(n == 1 for n in shape_of(operand)[1:])


def _dot_product_fits(prediction: Operand, labels: Operand) -> bool:
    """Whether CNTK's TransposeTimes with the labels is right. For two matrices it would mix columns."""
    return len(shape_of(labels)) <= 2 and (_is_column(labels) or _is_column(prediction))


@overload
def CrossEntropyWithSoftmax(
    prediction: Operand, labels: Operand, axis: Axis | None = None, name: str = ""
) -> Function: ...
@overload
def CrossEntropyWithSoftmax(prediction: Operand, labels: Operand, name: str) -> Function: ...


@name_may_come_early
def CrossEntropyWithSoftmax(
    prediction: Operand, labels: Operand, axis: Axis | None = None, name: str = ""
) -> Function:
    """The cross entropy between the labels and the softmax of the prediction: the usual loss of a classifier.

    Args:
        prediction: The scores before any softmax.
        labels: One-hot, or any probabilities that sum to 1. They may be sparse.
        axis: The axis of the classes. By default it is axis 0.
    """
    along = Axis(0) if axis is None else axis

    def body(z: Operand, label: Operand) -> Function:
        if along == Axis(0) and _dot_product_fits(prediction, labels):
            return Minus(ReduceLogSum(z, along), TransposeTimes(label, z))
        return Minus(ReduceLogSum(z, along), ReduceSum(ElementTimes(label, z), along))

    return block("CrossEntropyWithSoftmax", [prediction, labels], body, name)


@overload
def ClassificationError(prediction: Operand, labels: Operand, axis: Axis, name: str = "") -> Function:
    def body(z: Operand, label: Operand) -> Function:
        one = number(1, prediction)
        if axis == Axis(0) and _dot_product_fits(prediction, labels) and _is_column(prediction):
            return Minus(one, TransposeTimes(label, Hardmax(z)))
        wrong = ReduceSum(NotEqual(label, Equal(z, ReduceMax(z, axis))), axis)
        return ReduceMean(GreaterEqual(wrong, one), ALL_STATIC)

    return block("ClassificationError", [prediction, labels], body, name)


@overload
def ClassificationError(
    prediction: Operand, labels: Operand, topN: int = 1, axis: Axis | None = None, name: str = ""
) -> Function:
    along = Axis(0) if axis is None else axis
    if topN == 1:
        return ClassificationError(prediction, labels, along, name=name)
    if topN < 1 or along != Axis(0):
        raise ValueError(
            f"ClassificationError of {var_of(prediction)} and {var_of(labels)}: "
            f"topN must be positive, and 1 unless the axis is 0; it is {topN} along {along}."
        )
    return operation(ops.CLASSIFICATION_ERROR, [prediction, labels, float_number(topN)], name)


@overload
def ClassificationError(prediction: Operand, labels: Operand, name: str) -> Function:
    return ClassificationError(prediction, labels, 1, None, name)


@overload
def ClassificationError(prediction: Operand, labels: Operand, topN: int, name: str) -> Function:
    return ClassificationError(prediction, labels, topN, None, name)


@dispatched
def ClassificationError(*arguments: Any, **named: Any) -> Any:
    """1 for each sample whose highest score is not at its label, else 0.

    Args:
        prediction: A score for each class.
        labels: One-hot.
        topN: A sample is right if its label is among this many highest scores.
        axis: The axis of the classes. By default it is axis 0.

    Raises:
        ValueError: `topN` is below 1, or above 1 with an axis other than 0.

    Warning:
        With `topN` above 1, the result is one number: the count of wrong samples in the minibatch.
    """


def CosineDistance(leftOperand: Operand, rightOperand: Operand, name: str = "") -> Function:
    """The cosine similarity of two samples: 1 if they point the same way, and 0 if one is all zeros."""
    return operation(distances.COS_DISTANCE, [leftOperand, rightOperand], name)


def CosineDistanceWithNegativeSamples(
    leftOperand: Operand,
    rightOperand: Operand,
    shiftWindow: int,
    numberOfNegativeSamples: int,
    name: str = "",
) -> Function:
    """The cosine of each left sample with its own right sample, and then with those of other samples.

    Args:
        shiftWindow: How many samples further on in the minibatch the first negative is.
        numberOfNegativeSamples: How many consecutive samples serve as negatives.
    """
    counts = map(float_number, (shiftWindow, numberOfNegativeSamples))
    return operation(distances.COS_DISTANCE_WITH_NEGATIVE_SAMPLES, [leftOperand, rightOperand, *counts], name)
