"""Convolutions. A list with fewer entries than the kernel has axes repeats its last one."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.elementwise import StopGradient
from cntk_bridge.api.functions.operands import shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.sequences import SequenceUnpack, ToSequence
from cntk_bridge.api.functions.shaping import Reshape, TransposeAxes
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops.convolution import CONVOLUTION
from cntk_bridge.ops.sequence_convolution import CONVOLUTION_SEQUENCE_SHAPE
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import NDShape

__all__ = [
    "Convolution",
    "ConvolutionSequenceShape",
    "ConvolutionTranspose",
    "SpatialConvolution",
    "SpatialConvolutionSequenceShape",
]


def _convolution(
    kernel: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    dilation: Iterable[int],
    reductionRank: int,
    maxTempMemSizeInSamples: int,
    name: str,
    **settings: Any,
) -> Function:
    attributes = {
        "strides": NDShape(strides),
        "dilation": NDShape(dilation),
        "sharing": [*map(bool, sharing)],
        "autoPadding": [*map(bool, autoPadding)],
        "sequential": False,
        "lowerPad": NDShape([0]),
        "upperPad": NDShape([0]),
        "transpose": False,
        "outputShape": NDShape([0]),
        "kernelShape": NDShape([0]),
        "maxTempMemSizeInSamples": operator.index(maxTempMemSizeInSamples),
        "groups": 1,
        **settings,
    }
    op = CONVOLUTION_SEQUENCE_SHAPE if attributes["sequential"] else CONVOLUTION
    if reductionRank == 1:
        return operation(op, [kernel, operand], name, **attributes)
    op_name = "ConvolutionTranspose" if attributes["transpose"] else "Convolution"
    weights, image = shape_of(kernel), shape_of(operand)
    rank = len(weights) - 1 if image.IsUnknown else len(image) + attributes["sequential"]
    if reductionRank != 0 or len(weights) - rank not in (0, 1):
        raise ValueError(
            f"{op_name} of {var_of(kernel)} and {var_of(operand)}: reductionRank must be 1, or 0 with a "
            f"kernel that has the operand's axes and at most one more; it is {reductionRank}."
        )

    def with_one_channel(kernel: Operand, operand: Operand) -> Function:
        place = Axis(len(weights) if attributes["transpose"] else rank)
        last = Axis(rank - attributes["sequential"])
        operands = [Reshape(kernel, [1], place, place), Reshape(operand, [1], last, last)]
        return operation(op, operands, name, **attributes)

    if len(attributes["strides"]) == rank:
        attributes["strides"] = attributes["strides"].AppendShape([1])
    if len(attributes["autoPadding"]) == rank:
        attributes["autoPadding"].append(False)
    if attributes["sequential"]:
        return with_one_channel(kernel, operand)
    return block(op_name, [kernel, operand], with_one_channel, name)


def _along_sequence(kernel: Operand, operand: Operand, *settings: Any, groups: int) -> Function:
    """As CNTK builds it: an ordinary convolution of the padded sequences, cut to their new lengths."""
    geometry, (rank, memory, name) = [*map(list, settings[:4])], settings[4:]

    def convolved(x: Operand, name: str, sequential: bool) -> Function:
        arguments: tuple[Any, ...] = (*geometry, rank, memory, name)
        return _convolution(kernel, x, *arguments, groups=groups, sequential=sequential)

    padded = SequenceUnpack(operand, 0, True)
    result = convolved(TransposeAxes(padded, Axis(-1), Axis(-2)) if rank else padded, name, False)
    lengths = StopGradient(convolved(operand, f"{name}_sequence_shape", True))
    return ToSequence(TransposeAxes(result, Axis(-1), Axis(-2)), lengths, "ConvOverSequenceAxisPrefix")


@overload
def Convolution(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int] = (1,),
    sharing: Iterable[bool] = (True,),
    autoPadding: Iterable[bool] = (True,),
    dilation: Iterable[int] = (1,),
    reductionRank: int = 1,
    groups: int = 1,
    maxTempMemSizeInSamples: int = 0,
    sequential: bool = False,
    name: str = "",
) -> Function: ...
@overload
def Convolution(convolutionMap: Operand, operand: Operand, name: str) -> Function: ...
@overload
def Convolution(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    name: str,
) -> Function: ...
@overload
def Convolution(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    dilation: Iterable[int],
    reductionRank: int,
    groups: int,
    name: str,
) -> Function: ...
@overload
def Convolution(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    dilation: Iterable[int],
    reductionRank: int,
    groups: int,
    maxTempMemSizeInSamples: int,
    name: str,
) -> Function: ...


@name_may_come_early
def Convolution(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int] = (1,),
    sharing: Iterable[bool] = (True,),
    autoPadding: Iterable[bool] = (True,),
    dilation: Iterable[int] = (1,),
    reductionRank: int = 1,
    groups: int = 1,
    maxTempMemSizeInSamples: int = 0,
    sequential: bool = False,
    name: str = "",
) -> Function:
    """Slides a kernel of [width, height, channels, maps], not flipped, over the operand.

    Strides and padding apply to the channel axis too. With `reductionRank` 0 there is no such axis.
    With `sequential`, the sequence is one more axis of the operand, just before the channels.
    """
    settings = strides, sharing, autoPadding, dilation, reductionRank, maxTempMemSizeInSamples, name
    form = _along_sequence if sequential else _convolution
    # A program for CNTK 2.2 has maxTempMemSizeInSamples in the place of groups, and passes 0.
    return form(convolutionMap, operand, *settings, groups=operator.index(groups) or 1)


def SpatialConvolution(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    dilation: Iterable[int],
    maxTempMemSizeInSamples: int,
    name: str = "",
) -> Function:
    """A convolution of an operand that has no channel axis."""
    return _convolution(
        convolutionMap, operand, strides, sharing, autoPadding, dilation, 0, maxTempMemSizeInSamples, name
    )


def ConvolutionSequenceShape(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    dilation: Iterable[int],
    transpose: bool,
    outputShape: Iterable[int],
    groups: int,
    maxTempMemSizeInSamples: int,
    name: str = "",
) -> Function:
    """The length that each sequence has after a sequential convolution."""
    settings = strides, sharing, autoPadding, dilation, 1, maxTempMemSizeInSamples, name
    others: dict[str, Any] = {"transpose": bool(transpose), "outputShape": NDShape(outputShape)}
    return _convolution(
        convolutionMap, operand, *settings, sequential=True, groups=operator.index(groups), **others
    )


def SpatialConvolutionSequenceShape(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    autoPadding: Iterable[bool],
    dilation: Iterable[int],
    maxTempMemSizeInSamples: int,
    name: str = "",
) -> Function:
    """The length that each sequence has after a sequential convolution without a channel axis."""
    settings = strides, sharing, autoPadding, dilation, 0, maxTempMemSizeInSamples, name
    return _convolution(convolutionMap, operand, *settings, sequential=True)


@overload
def ConvolutionTranspose(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int] = (1,),
    sharing: Iterable[bool] = (True,),
    autoPadding: Iterable[bool] = (True,),
    outputShape: Iterable[int] = (0,),
    dilation: Iterable[int] = (1,),
    reductionRank: int = 1,
    maxTempMemSizeInSamples: int = 0,
    name: str = "",
) -> Function:
    settings = strides, sharing, autoPadding, dilation, reductionRank, maxTempMemSizeInSamples, name
    return _convolution(convolutionMap, operand, *settings, transpose=True, outputShape=NDShape(outputShape))


@overload
def ConvolutionTranspose(
    convolutionMap: Operand,
    operand: Operand,
    strides: Iterable[int],
    sharing: Iterable[bool],
    lowerPad: Iterable[int],
    upperPad: Iterable[int],
    outputShape: Iterable[int],
    dilation: Iterable[int],
    maxTempMemSizeInSamples: int,
    name: str = "",
) -> Function:
    settings = strides, sharing, [False], dilation, 1, maxTempMemSizeInSamples, name
    shapes: dict[str, Any] = {
        "lowerPad": NDShape(lowerPad),
        "upperPad": NDShape(upperPad),
        "outputShape": NDShape(outputShape),
    }
    return _convolution(convolutionMap, operand, *settings, transpose=True, **shapes)


@name_may_come_early
@dispatched
def ConvolutionTranspose(*arguments: Any, **named: Any) -> Any:
    """The adjoint of a convolution, with a kernel of [width, height, result's channels, operand's channels].

    The further arguments are either
    strides, sharing, autoPadding, outputShape, dilation, reductionRank, maxTempMemSizeInSamples, name; or
    strides, sharing, lowerPad, upperPad, outputShape, dilation, maxTempMemSizeInSamples, name.
    """
