"""Pooling. A list with fewer entries than the window has axes repeats its last one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, overload

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops.pooling import POOLING, UNPOOLING, PoolingType
from cntk_bridge.ops.roi_pooling import ROI_POOLING
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.shape import NDShape

__all__ = ["Pooling", "ROIPooling", "Unpooling"]


def _placement(
    strides: Iterable[int],
    autoPadding: Iterable[bool],
    lowerPad: Iterable[int] = (0,),
    upperPad: Iterable[int] = (0,),
) -> dict[str, Any]:
    return {
        "strides": NDShape(strides),
        "autoPadding": [*map(bool, autoPadding)],
        "lowerPad": NDShape(lowerPad),
        "upperPad": NDShape(upperPad),
    }


def _pooling(
    operand: Operand,
    kind: PoolingType,
    window: Iterable[int],
    placement: dict[str, Any],
    ceil: bool,
    include_pad: bool,
    name: str,
) -> Function:
    settings = {"poolingType": int(kind), "poolingWindowShape": NDShape(window), **placement}
    return operation(
        POOLING, [operand], name, **settings, ceilOutDim=bool(ceil), includePad=bool(include_pad)
    )


@overload
def Pooling(
    operand: Operand,
    poolingType: PoolingType,
    poolingWindowShape: Iterable[int],
    strides: Iterable[int] = (1,),
    autoPadding: Iterable[bool] = (False,),
    ceilOutDim: bool = False,
    includePad: bool = False,
    name: str = "",
) -> Function:
    placement = _placement(strides, autoPadding)
    return _pooling(operand, poolingType, poolingWindowShape, placement, ceilOutDim, includePad, name)


@overload
def Pooling(
    operand: Operand,
    poolingType: PoolingType,
    poolingWindowShape: Iterable[int],
    strides: Iterable[int],
    lowerPad: Iterable[int],
    upperPad: Iterable[int],
    ceilOutDim: bool = False,
    includePad: bool = False,
    name: str = "",
) -> Function:
    placement = _placement(strides, [False], lowerPad, upperPad)
    return _pooling(operand, poolingType, poolingWindowShape, placement, ceilOutDim, includePad, name)


@overload
def Pooling(
    operand: Operand, poolingType: PoolingType, poolingWindowShape: Iterable[int], name: str
) -> Function:
    return Pooling(operand, poolingType, poolingWindowShape, name=name)


@overload
def Pooling(
    operand: Operand,
    poolingType: PoolingType,
    poolingWindowShape: Iterable[int],
    strides: Iterable[int],
    autoPadding: Iterable[bool],
    name: str,
) -> Function:
    return Pooling(operand, poolingType, poolingWindowShape, strides, autoPadding, name=name)


@name_may_come_early
@dispatched
def Pooling(*arguments: Any, **named: Any) -> Any:
    """The maximum or the average of each window of the operand.

    Args:
        poolingWindowShape: The window, such as [2 x 2]. NDShape.Unknown() covers all axes but the last, which
            is global pooling.
        strides: How far the window moves along each axis. A list that is too short repeats its last entry.
        autoPadding: For each axis, whether it is padded so that a stride of 1 keeps its length.
        lowerPad, upperPad: In place of `autoPadding`, the padding before and after each axis.
        ceilOutDim: Whether the number of windows along an axis is rounded up, and not down.
        includePad: Whether padding counts as zeros in an average.

    Raises:
        ValueError: The window does not fit the operand.
    """


@overload
def Unpooling(
    operand: Operand,
    poolingInput: Operand,
    UnpoolingType: PoolingType,
    UnpoolingWindowShape: Iterable[int],
    strides: Iterable[int] = (1,),
    autoPadding: Iterable[bool] = (False,),
    name: str = "",
) -> Function: ...
@overload
def Unpooling(
    operand: Operand,
    poolingInput: Operand,
    UnpoolingType: PoolingType,
    UnpoolingWindowShape: Iterable[int],
    name: str,
) -> Function: ...
@overload
def Unpooling(
    operand: Operand,
    poolingInput: Operand,
    UnpoolingType: PoolingType,
    UnpoolingWindowShape: Iterable[int],
    strides: Iterable[int],
    name: str,
) -> Function: ...


@name_may_come_early
def Unpooling(
    operand: Operand,
    poolingInput: Operand,
    UnpoolingType: PoolingType,
    UnpoolingWindowShape: Iterable[int],
    strides: Iterable[int] = (1,),
    autoPadding: Iterable[bool] = (False,),
    name: str = "",
) -> Function:
    """Undoes max pooling: each element goes where its window had its maximum, and the rest is 0.

    Args:
        operand: Values with the shape of the pooled result.
        poolingInput: What was pooled. The result has its shape.
        UnpoolingType: Must be Max.
        UnpoolingWindowShape: The window of that pooling.
        strides: How far the window moves along each axis. A list that is too short repeats its last entry.
        autoPadding: For each axis, whether it is padded so that a stride of 1 keeps its length.
    """
    settings = {"poolingType": int(UnpoolingType), "unpoolingWindowShape": NDShape(UnpoolingWindowShape)}
    return operation(UNPOOLING, [operand, poolingInput], name, **settings, **_placement(strides, autoPadding))


def ROIPooling(
    operand: Operand,
    rois: Operand,
    poolingType: PoolingType,
    roiOutputShape: Iterable[int],
    spatialScale: float,
    name: str = "",
) -> Function:
    """Max pools each region of interest of an image to a grid of a fixed size.

    Args:
        rois: The regions, of shape [4 x regions]. Each is x1, y1, x2, y2.
        poolingType: Must be Max.
        roiOutputShape: The grid's width and height.
        spatialScale: What the regions' coordinates are multiplied by, to give pixels of the operand.
    """
    settings = {"roiOutputShape": NDShape(roiOutputShape), "spatialScale": float(spatialScale)}
    return operation(ROI_POOLING, [operand, rois], name, poolingType=int(poolingType), **settings)
