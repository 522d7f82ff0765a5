"""Pooling. A list with fewer entries than the window has axes repeats its last one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from cntk_bridge.model.function import Function, operation
from cntk_bridge.model.library.overloads import name_may_come_early
from cntk_bridge.model.variable import Operand
from cntk_bridge.ops.pooling import POOLING, UNPOOLING, PoolingType
from cntk_bridge.ops.roi_pooling import ROI_POOLING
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


def _padded_automatically(
    strides: Iterable[int] = (1,),
    autoPadding: Iterable[bool] = (False,),
    ceilOutDim: bool = False,
    includePad: bool = False,
) -> dict[str, Any]:
    return _placement(strides, autoPadding) | {"ceilOutDim": bool(ceilOutDim), "includePad": bool(includePad)}


def _padded_as_given(
    strides: Iterable[int],
    lowerPad: Iterable[int],
    upperPad: Iterable[int],
    ceilOutDim: bool = False,
    includePad: bool = False,
) -> dict[str, Any]:
    settings = _padded_automatically(ceilOutDim=ceilOutDim, includePad=includePad)
    return settings | _placement(strides, [False], lowerPad, upperPad)


@name_may_come_early
def Pooling(
    operand: Operand, poolingType: PoolingType, poolingWindowShape: Iterable[int], *rest: Any, **named: Any
) -> Function:
    """The maximum or the average of each window. One of unknown shape covers all axes but the last.

    The further arguments are either strides, autoPadding, ceilOutDim, includePad, name;
    or strides, lowerPad, upperPad, ceilOutDim, includePad, name.
    """
    name = named.pop("name", "")
    padded = "upperPad" in named or (len(rest) > 2 and isinstance(rest[2], Iterable))
    form: Callable[..., dict[str, Any]] = _padded_as_given if padded else _padded_automatically
    kind, window = int(poolingType), NDShape(poolingWindowShape)
    return operation(
        POOLING, [operand], name, poolingType=kind, poolingWindowShape=window, **form(*rest, **named)
    )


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
