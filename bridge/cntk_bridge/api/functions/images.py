"""Rearranging the pixels of images, whose axes are [width, height, channels]."""

from __future__ import annotations

import operator
from typing import Any, overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.operands import shape_of
from cntk_bridge.api.functions.shaping import Reshape, Transpose
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops.crop import CROP
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import INFERRED

__all__ = ["Crop", "DepthToSpace", "SpaceToDepth"]


@overload
def Crop(nodeInput: Operand, nodeReferent: Operand, name: str = "") -> Function:
    return operation(CROP, [nodeInput, nodeReferent], name)


@overload
def Crop(nodeInput: Operand, nodeReferent: Operand, offsetX: int, offsetY: int, name: str = "") -> Function:
    return operation(CROP, [nodeInput, nodeReferent], name, offset=[int(offsetX), int(offsetY)])


@overload
def Crop(
    nodeInput: Operand,
    nodeReferent: Operand,
    ancestorInput: Operand,
    ancestorReferent: Operand,
    name: str = "",
) -> Function:
    return operation(CROP, [nodeInput, nodeReferent, ancestorInput, ancestorReferent], name)


@dispatched
def Crop(*arguments: Any, **named: Any) -> Any:
    """The part of an image that has another's width and height.

    Without offsets, it is the part that lines up with the referent, as worked out from an image that both are
    computed from.

    Args:
        nodeInput: The image to crop.
        nodeReferent: The image whose width and height the result has.
        offsetX, offsetY: Where the part begins.
        ancestorInput, ancestorReferent: Two images that line up with each other, from which the input and the
        referent are computed.
    """


def _checked_block_size(op_name: str, operand: Operand, size: int, divisors: tuple[int, int, int]) -> int:
    shape = shape_of(operand)
    fits = (
        len(shape) == 3
        and size > 0
        and all(n < 0 or n % d == 0 for n, d in zip(shape, divisors, strict=True))
    )
    if size < 1 or not (fits or shape.IsUnknown):
        raise ValueError(
            f"{op_name}: the block size {size} must be positive, and {var_of(operand)} must have "
            f"three axes with multiples of {list(divisors)}."
        )
    return operator.index(size)


def DepthToSpace(operand: Operand, blockSize: int, name: str = "") -> Function:
    """Spreads the channels of each pixel over a square of `blockSize` pixels a side.

    Raises:
        ValueError: The operand is not an image whose channels are a multiple of the square of `blockSize`.
    """
    size = _checked_block_size("DepthToSpace", operand, blockSize, (1, 1, blockSize * blockSize))

    def body(x: Operand) -> Function:
        x = Transpose(Reshape(x, [INFERRED, size, size], Axis(2), Axis(3)), [*map(Axis, (3, 0, 4, 1, 2))])
        return Reshape(Reshape(x, [INFERRED], Axis(2), Axis(4)), [INFERRED], Axis(0), Axis(2))

    return block("DepthToSpace", [operand], body, name, blockSize=size)


def SpaceToDepth(operand: Operand, blockSize: int, name: str = "") -> Function:
    """Gathers each square of `blockSize` pixels a side into the channels of one pixel.

    Raises:
        ValueError: The operand is not an image whose width and height are multiples of `blockSize`.
    """
    size = _checked_block_size("SpaceToDepth", operand, blockSize, (blockSize, blockSize, 1))

    def body(x: Operand) -> Function:
        x = Reshape(Reshape(x, [size, INFERRED], Axis(0), Axis(1)), [size, INFERRED], Axis(2), Axis(3))
        return Reshape(Transpose(x, [*map(Axis, (1, 3, 4, 0, 2))]), [INFERRED], Axis(2), Axis(5))

    return block("SpaceToDepth", [operand], body, name, blockSize=size)
