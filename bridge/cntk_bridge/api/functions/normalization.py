"""Normalisation. Images have the axes [width, height, channels]."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.convolution import Convolution
from cntk_bridge.api.functions.elementwise import (
    ElementDivide,
    ElementTimes,
    Exp,
    Log,
    Minus,
    Plus,
    Sqrt,
    Square,
)
from cntk_bridge.api.functions.operands import number, shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.reductions import ReduceMean
from cntk_bridge.api.functions.shaping import Reshape, Splice
from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops.batch_normalization import BATCH_NORMALIZATION
from cntk_bridge.ops.layer_normalization import STANDARDIZE
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import INFERRED
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView

__all__ = [
    "BatchNormalization",
    "ImageScaler",
    "LayerNormalization",
    "LocalResponseNormalization",
    "MeanVarianceNormalization",
    "PerDimMeanVarianceNormalize",
]

_EPSILON = 0.00001


def _constant(like: Operand, value: float, shape: Iterable[int], name: str = "") -> Constant:
    return Constant(shape, var_of(like).signature.dtype, value, CPU, name)


@overload
def BatchNormalization(
    operand: Operand,
    scale: Operand,
    bias: Operand,
    runningMean: Operand,
    runningInvStd: Operand,
    runningCount: Operand,
    spatial: bool,
    normalizationTimeConstant: float = 0,
    blendTimeConstant: float = 0,
    epsilon: float = _EPSILON,
    useCuDNNEngine: bool = True,
    disableRegularization: bool = False,
    name: str = "",
) -> Function: ...
@overload
def BatchNormalization(
    operand: Operand,
    scale: Operand,
    bias: Operand,
    runningMean: Operand,
    runningInvStd: Operand,
    runningCount: Operand,
    spatial: bool,
    name: str,
) -> Function: ...
@overload
def BatchNormalization(
    operand: Operand,
    scale: Operand,
    bias: Operand,
    runningMean: Operand,
    runningInvStd: Operand,
    runningCount: Operand,
    spatial: bool,
    normalizationTimeConstant: float,
    blendTimeConstant: float,
    epsilon: float,
    useCuDNNEngine: bool,
    name: str,
) -> Function: ...


@name_may_come_early
def BatchNormalization(
    operand: Operand,
    scale: Operand,
    bias: Operand,
    runningMean: Operand,
    runningInvStd: Operand,
    runningCount: Operand,
    spatial: bool,
    normalizationTimeConstant: float = 0,
    blendTimeConstant: float = 0,
    epsilon: float = _EPSILON,
    useCuDNNEngine: bool = True,
    disableRegularization: bool = False,
    name: str = "",
) -> Function:
    """Normalises by the minibatch's statistics in training, and by their running averages in evaluation.

    Args:
        scale, bias: What the normalised operand is multiplied by, and what is then added. Usually Parameters.
        runningMean: A Constant for the running mean. Training overwrites it.
        runningInvStd: A Constant for the running variance, despite its name. Training overwrites it.
        runningCount: A scalar Constant for the number of samples seen. Training overwrites it.
        spatial: Whether all the pixels of a channel share their statistics, as after a convolution. Otherwise
            each element has its own.
        normalizationTimeConstant: Over about how many samples the running statistics are averaged. A negative
            number averages all of them equally.
        blendTimeConstant: Saved with the model. Training always normalises by the minibatch's own statistics.
        epsilon: Added to the variance.
        useCuDNNEngine: If false, a spatial `scale` may have any size that divides a sample's, as in CNTK's
            own engine.
        disableRegularization: Saved with the model, and has no effect.

    Raises:
        ValueError: A statistic has the wrong size, or is not a Constant or a Parameter.

    Warning:
        With the default `normalizationTimeConstant` of 0, evaluation uses the statistics of the last training
        minibatch alone.
    """
    return operation(
        BATCH_NORMALIZATION,
        [operand, scale, bias, runningMean, runningInvStd, runningCount],
        name,
        spatial=bool(spatial),
        normalizationTimeConstant=float(normalizationTimeConstant),
        blendTimeConstant=float(blendTimeConstant),
        epsilon=float(epsilon),
        useCuDNNEngine=bool(useCuDNNEngine),
        disableRegularization=bool(disableRegularization),
    )


def LocalResponseNormalization(
    operand: Operand, depthRadius: int, bias: float, alpha: float, beta: float, name: str = ""
) -> Function:
    """x / (bias + alpha * the mean of x² over the channels within `depthRadius`) ^ beta."""
    depth = 2 * operator.index(depthRadius) + 1
    if depth < 0:
        raise ValueError(f"LocalResponseNormalization of {var_of(operand)}: depthRadius is {depthRadius}.")

    # As in CNTK, a window of more than all the channels is cut to that many.
    shape = shape_of(operand)
    channels = shape[-1] if shape else INFERRED
    window = min(depth, channels) if channels > 0 else depth

    def body(x: Operand) -> Function:
        squares = Reshape(Square(x), [INFERRED, 1], Axis(2), Axis(3))
        sums = Convolution(_constant(operand, alpha / depth, [1, 1, window, 1]), squares)
        base = Plus(number(bias, operand), Reshape(sums, [INFERRED], Axis(2), Axis(4)))
        return ElementDivide(x, Exp(ElementTimes(number(beta, operand), Log(base))))

    settings = {"depthRadius": depth // 2, "bias": float(bias), "alpha": float(alpha), "beta": float(beta)}
    return block("LocalResponseNormalization", [operand], body, name, **settings)


def ImageScaler(operand: Operand, scaler: float, biases: Iterable[float], name: str = "") -> Function:
    """scaler * x + the bias of each channel.

    Args:
        biases: One for each channel.

    Raises:
        ValueError: The operand is not an image with that many channels.
    """
    shifts = [*map(float, biases)]
    shape = shape_of(operand)
    if not shifts or not (shape.IsUnknown or (len(shape) == 3 and shape[2] in (len(shifts), INFERRED))):
        raise ValueError(f"ImageScaler: {var_of(operand)} is not an image with {len(shifts)} channels.")

    kind = var_of(operand).signature.dtype or DataType.Float

    def body(x: Operand) -> Function:
        scaled = ElementTimes(x, number(scaler, operand))
        joined = Splice([Constant.Scalar(kind, shift) for shift in shifts], Axis(0))
        return Plus(scaled, Reshape(joined, [1, 1, len(shifts)]), name)

    return block("ImageScaler", [operand], body, name, Scaler=float(scaler), Biases=shifts)


@overload
def MeanVarianceNormalization(
    operand: Operand, useStatsAcrossChannels: bool, doVarianceScaling: bool = True, name: str = ""
) -> Function:
    return MeanVarianceNormalization(operand, _EPSILON, useStatsAcrossChannels, doVarianceScaling, name)


@overload
def MeanVarianceNormalization(
    operand: Operand,
    epsilon: float = _EPSILON,
    useStatsAcrossChannels: bool = False,
    doVarianceScaling: bool = True,
    name: str = "",
) -> Function:
    if not epsilon >= 0:
        raise ValueError(f"MeanVarianceNormalization of {var_of(operand)}: epsilon is {epsilon}.")
    shape = shape_of(operand)
    if shape.IsUnknown or not shape:
        raise ValueError(f"MeanVarianceNormalization: {var_of(operand)} has no axis to take statistics over.")
    axes = [*map(Axis, range(len(shape) if useStatsAcrossChannels else max(len(shape) - 1, 1)))]

    def body(x: Operand) -> Function:
        centred = Minus(x, ReduceMean(x, axes))
        if not doVarianceScaling:
            return centred
        deviation = Sqrt(ReduceMean(Square(centred), axes))
        return ElementDivide(centred, Plus(deviation, _constant(operand, epsilon, (), "mvn_epsilon")))

    return block(
        "MeanVarianceNormalization",
        [operand],
        body,
        name,
        epsilon=float(epsilon),
        useStatsAcrossChannels=bool(useStatsAcrossChannels),
        doVarianceScaling=bool(doVarianceScaling),
    )


@name_may_come_early
@dispatched
def MeanVarianceNormalization(*arguments: Any, **named: Any) -> Any:
    """(x - mean) / (standard deviation + epsilon), with the statistics of each sample by itself.

    Args:
        useStatsAcrossChannels: Whether the statistics are of the whole sample. Otherwise each channel has its
            own.
        doVarianceScaling: If false, the mean is subtracted and nothing is divided.

    Raises:
        ValueError: `epsilon` is negative, or the operand has no axes.
    """


def standardized(operand: Operand, axes: list[Axis], epsilon: float, like: Operand) -> Function:
    """(x - mean) / sqrt(variance + epsilon), over these axes of each sample. `like` has the element type."""

    def body(x: Operand) -> Function:
        centred = Minus(x, ReduceMean(x, axes))
        return ElementDivide(centred, Sqrt(Plus(ReduceMean(Square(centred), axes), number(epsilon, like))))

    return block(STANDARDIZE, [operand], body, "", axisVec=axes, epsilon=float(epsilon))


def LayerNormalization(
    operand: Operand, scale: Operand, bias: Operand, epsilon: float = 0.00001, name: str = ""
) -> Function:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with the statistics of each sample by itself.

    The statistics are taken over as many leading axes as `scale` has, and over axis 0 if it is a scalar. So
    with a scale of [384], each column of a [384 x 20] operand is normalised apart from the others.

    Args:
        scale, bias: Usually Parameters that start at 1 and at 0. Their dimensions may be inferred.
        epsilon: What is added to the variance.

    Raises:
        ValueError: `epsilon` is negative, or the shapes do not fit.
    """
    if not epsilon >= 0:
        raise ValueError(f"LayerNormalization of {var_of(operand)}: epsilon is {epsilon}.")
    axes = [*map(Axis, range(max(len(shape_of(scale)), 1)))]

    def body(x: Operand, factor: Operand, offset: Operand) -> Function:
        return Plus(ElementTimes(standardized(x, axes, epsilon, operand), factor), offset)

    settings = {"axisVec": axes, "epsilon": float(epsilon)}
    return block("Bridge::LayerNormalization", [operand, scale, bias], body, name, **settings)


def PerDimMeanVarianceNormalize(
    operand: Operand, mean: Operand | NDArrayView, invStdDev: Operand | NDArrayView, name: str = ""
) -> Function:
    """(x - mean) * invStdDev, with statistics such as ComputeInputPerDimMeansAndInvStdDevs gives."""
    operands = [Constant(x) if isinstance(x, NDArrayView) else x for x in (operand, mean, invStdDev)]
    return block("PerDimMeanVarianceNormalize", operands, lambda x, m, s: ElementTimes(Minus(x, m), s), name)
