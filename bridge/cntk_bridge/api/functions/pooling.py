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
    """The maximum or the average of each window. One of unknown shape covers all axes but the last.

    After operand, poolingType and poolingWindowShape come either strides, autoPadding, ceilOutDim,
    includePad, name; or strides, lowerPad, upperPad, ceilOutDim, includePad, name.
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
    """Puts each element where its window of `poolingInput` has its maximum, and 0 elsewhere."""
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
    """Max pools each region (x1, y1, x2, y2), times `spatialScale`, to a grid of `roiOutputShape`."""
    settings = {"roiOutputShape": NDShape(roiOutputShape), "spatialScale": float(spatialScale)}
    return operation(ROI_POOLING, [operand, rois], name, poolingType=int(poolingType), **settings)
