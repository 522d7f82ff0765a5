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


def _attributes(
    strides: Iterable[int],
    sharing: Iterable[bool],
    auto_padding: Iterable[bool],
    dilation: Iterable[int],
    workspace_samples: int,
    **overrides: Any,
) -> dict[str, Any]:
    """A convolution's attributes, as model files have them."""
    return {
        "strides": NDShape(strides),
        "dilation": NDShape(dilation),
        "sharing": [*map(bool, sharing)],
        "autoPadding": [*map(bool, auto_padding)],
        "sequential": False,
        "lowerPad": NDShape([0]),
        "upperPad": NDShape([0]),
        "transpose": False,
        "outputShape": NDShape([0]),
        "kernelShape": NDShape([0]),
        "maxTempMemSizeInSamples": operator.index(workspace_samples),
        "groups": 1,
        **overrides,
    }


def _convolution(
    kernel: Operand, operand: Operand, attributes: dict[str, Any], reduction_rank: int, name: str
) -> Function:
    """The primitive. With a reduction rank of 0, both operands are first given a channel axis of length 1."""
    sequential, transpose = attributes["sequential"], attributes["transpose"]
    op = CONVOLUTION_SEQUENCE_SHAPE if sequential else CONVOLUTION
    if reduction_rank == 1:
        return operation(op, [kernel, operand], name, **attributes)
    op_name = "ConvolutionTranspose" if transpose else "Convolution"
    weights, image = shape_of(kernel), shape_of(operand)
    sequence_axes = 1 if sequential else 0
    rank = len(weights) - 1 if image.IsUnknown else len(image) + sequence_axes
    if reduction_rank != 0 or len(weights) - rank not in (0, 1):
        raise ValueError(
            f"{op_name} of {var_of(kernel)} and {var_of(operand)}: reductionRank must be 1, or 0 with a "
            f"kernel that has the operand's axes and at most one more; it is {reduction_rank}."
        )
    extended = dict(attributes)
    if len(attributes["strides"]) == rank:
        extended["strides"] = attributes["strides"].AppendShape([1])
    if len(attributes["autoPadding"]) == rank:
        extended["autoPadding"] = [*attributes["autoPadding"], False]

    def with_one_channel(kernel: Operand, operand: Operand) -> Function:
        in_kernel = Axis(len(weights) if transpose else rank)
        in_operand = Axis(rank - sequence_axes)
        operands = [Reshape(kernel, [1], in_kernel, in_kernel), Reshape(operand, [1], in_operand, in_operand)]
        return operation(op, operands, name, **extended)

    if sequential:
        return with_one_channel(kernel, operand)
    return block(op_name, [kernel, operand], with_one_channel, name)


def _along_sequence(
    kernel: Operand, operand: Operand, attributes: dict[str, Any], reduction_rank: int, name: str
) -> Function:
    """As CNTK builds it: an ordinary convolution of the padded sequences, cut to their new lengths."""
    padded = SequenceUnpack(operand, 0, True)
    if reduction_rank:
        padded = TransposeAxes(padded, Axis(-1), Axis(-2))  # the time steps come before the channels
    result = _convolution(kernel, padded, attributes, reduction_rank, name)
    sequential = attributes | {"sequential": True}
    lengths = StopGradient(
        _convolution(kernel, operand, sequential, reduction_rank, f"{name}_sequence_shape")
    )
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
    """Slides a kernel over the operand, without flipping it.

    A list with fewer entries than the operand has axes repeats its last entry.

    Args:
        convolutionMap: The kernel, of shape [width x height x input channels x output channels] for an image.
            The input channels may be inferred.
        operand: The image, of shape [width x height x channels], or a signal of any other rank.
        strides: How far the window moves along each axis.
        sharing: Must be true for each axis along which the window moves.
        autoPadding: For each axis, whether it is padded with zeros so that a stride of 1 keeps its length.
        dilation: For each axis, the distance between the elements that the kernel reads.
        reductionRank: 1 if the operand's last axis is its channels, or 0 if it has no such axis.
        groups: Into how many groups the channels are split. Each output channel reads only its own group.
        maxTempMemSizeInSamples: Saved with the model, and has no effect.
        sequential: Whether the sequence is one more axis to slide along, just before the channels.

    Raises:
        ValueError: The kernel and the settings do not fit the operand.

    Warning:
        Strides and padding apply to the channel axis too. For an image, the usual `autoPadding` is true,
        true, false.
    """
    # A program for CNTK 2.2 has maxTempMemSizeInSamples in the place of groups, and passes 0.
    groups = operator.index(groups) or 1
    attributes = _attributes(strides, sharing, autoPadding, dilation, maxTempMemSizeInSamples, groups=groups)
    build = _along_sequence if sequential else _convolution
    return build(convolutionMap, operand, attributes, reductionRank, name)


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
    """Convolution with a `reductionRank` of 0, for an operand that has no channel axis."""
    attributes = _attributes(strides, sharing, autoPadding, dilation, maxTempMemSizeInSamples)
    return _convolution(convolutionMap, operand, attributes, 0, name)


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
    """The length that each sequence has after a sequential Convolution with these settings."""
    attributes = _attributes(
        strides, sharing, autoPadding, dilation, maxTempMemSizeInSamples, sequential=True
    )
    attributes.update(
        transpose=bool(transpose), outputShape=NDShape(outputShape), groups=operator.index(groups)
    )
    return _convolution(convolutionMap, operand, attributes, 1, name)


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
    attributes = _attributes(
        strides, sharing, autoPadding, dilation, maxTempMemSizeInSamples, sequential=True
    )
    return _convolution(convolutionMap, operand, attributes, 0, name)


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
    attributes = _attributes(strides, sharing, autoPadding, dilation, maxTempMemSizeInSamples, transpose=True)
    attributes.update(outputShape=NDShape(outputShape))
    return _convolution(convolutionMap, operand, attributes, reductionRank, name)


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
    attributes = _attributes(strides, sharing, [False], dilation, maxTempMemSizeInSamples, transpose=True)
    attributes.update(
        lowerPad=NDShape(lowerPad), upperPad=NDShape(upperPad), outputShape=NDShape(outputShape)
    )
    return _convolution(convolutionMap, operand, attributes, 1, name)


@name_may_come_early
@dispatched
def ConvolutionTranspose(*arguments: Any, **named: Any) -> Any:
    """The adjoint of a convolution, also called deconvolution. A stride above 1 enlarges the image.

    The settings are those of the Convolution that would turn the result into the operand's shape.

    Args:
        convolutionMap: The kernel, of shape [width x height x output channels x input channels].
        strides: How far apart neighbouring elements of the operand land in the result, for each axis.
        sharing: Must be true for each axis along which the window moves.
        autoPadding: For each axis, whether that convolution pads it.
        lowerPad, upperPad: In place of `autoPadding`, how much to cut from the start and the end of each
        axis.
        outputShape: The result's shape, since a stride above 1 allows several. By default it is worked out.
        dilation: For each axis, the distance between the elements that the kernel writes.
        reductionRank: 1 if the operand's last axis is its channels, or 0 if it has no such axis.
        maxTempMemSizeInSamples: Saved with the model, and has no effect.

    Raises:
        ValueError: The kernel and the settings do not fit the operand, or `outputShape`.
    """
