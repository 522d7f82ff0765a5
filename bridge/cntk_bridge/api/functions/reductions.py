"""Reductions, along one axis or a list of them. A reduced static axis stays, with length 1, by default."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

from cntk_bridge.api.function import Function, as_function, block, operation
from cntk_bridge.api.functions.elementwise import Abs, ElementDivide, OnesLike, Sqrt, Square
from cntk_bridge.api.functions.operands import axes_of, shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.sequences import reduced_sequence
from cntk_bridge.api.functions.shaping import ExpandDims, Reshape, Squeeze
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops import reductions as ops
from cntk_bridge.values.axis import ALL, ALL_STATIC, END_STATIC, Axis

__all__ = [
    "Argmax",
    "Argmin",
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
]


def _primitive(kind: str, operand: Operand, axis: Axis | list[Axis], name: str = "") -> Function:
    key = "axisVec" if isinstance(axis, list) else "axis"
    axes = axis if isinstance(axis, list) else [axis]
    keep = ALL not in axes and ALL_STATIC not in axes
    settings = {key: axis, "reductionOpName": kind, "reductionKeepDimensions": keep}
    return operation(ops.REDUCE_ELEMENTS, [operand], name, **settings)


def _staged(kind: str, axes: list[Axis], operand: Operand) -> Function:
    """Reduces the static axes, then the sequence, which leaves a last axis of length 1, then the batch."""
    if ALL in axes or ALL_STATIC in axes:
        return _primitive(kind, operand, axes)
    static = [x for x in axes if not x.IsDynamic]
    batch = [x for x in axes if x.IsBatchAxis()]

    def body(x: Operand) -> Function:
        if static:
            x = _primitive(kind, x, static, "_static_axes_subop")
        if len(static) + len(batch) < len(axes):
            x = ExpandDims(_over_sequence(kind, x), END_STATIC, "_sequence_axes_subop")
        if batch:
            x = _primitive(kind, x, batch, "_batch_axes_subop")
        return as_function(x)

    return block("MultiAxisReduce", [operand], body, "")


def _over_sequence(kind: str, x: Operand) -> Function:
    if kind != "Mean":
        return reduced_sequence(kind, x)
    # CNTK divides by the longest sequence's length, as it averages the padding in.
    return ElementDivide(reduced_sequence("Sum", x), reduced_sequence("Sum", OnesLike(x)))


def _block(
    op_name: str,
    formula: Callable[[Operand], Function],
    operand: Operand,
    axes: list[Axis],
    keep: bool,
    name: str,
    **attributes: Any,
) -> Function:
    shape = shape_of(operand)
    static = [x for x in axes if x.IsStatic]

    def body(x: Operand) -> Function:
        if keep or not static or ALL in axes or ALL_STATIC in axes:
            return formula(x)
        if shape.IsUnknown or shape.HasUnboundDimension or not shape:
            return Squeeze(formula(x), static)
        dropped = {axis.StaticAxisIndex() % len(shape) for axis in static}
        return Reshape(formula(x), [n for i, n in enumerate(shape) if i not in dropped])

    return block(
        op_name, [operand], body, name, axisVec=axes, reductionKeepDimensions=bool(keep), **attributes
    )


def _reduction(kind: str, operand: Operand, axis: Axis | Iterable[Axis], keep: bool, name: str) -> Function:
    if not isinstance(axis, Iterable) and keep:
        return _primitive(kind, operand, axis, name)
    axes = axes_of(f"Reduce{kind}", axis)
    return _block(
        "ReduceElements", partial(_staged, kind, axes), operand, axes, keep, name, reductionOpName=kind
    )


@overload
def ReduceSum(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function: ...
@overload
def ReduceSum(operand: Operand, axis: Axis | Iterable[Axis], name: str) -> Function: ...


@name_may_come_early
def ReduceSum(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """The sum along one axis or several.

    Args:
        axis: Static or dynamic. Axis.AllStaticAxes() reduces each sample, and Axis.AllAxes() the whole
            minibatch.
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    return _reduction("Sum", operand, axis, keepDims, name)


@overload
def ReduceMean(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function: ...
@overload
def ReduceMean(operand: Operand, axis: Axis | Iterable[Axis], name: str) -> Function: ...


@name_may_come_early
def ReduceMean(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """The mean along one axis or several.

    Args:
        axis: Static or dynamic. Axis.AllStaticAxes() reduces each sample, and Axis.AllAxes() the whole
            minibatch.
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    return _reduction("Mean", operand, axis, keepDims, name)


@overload
def ReduceMax(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function: ...
@overload
def ReduceMax(operand: Operand, axis: Axis | Iterable[Axis], name: str) -> Function: ...


@name_may_come_early
def ReduceMax(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """The maximum along one axis or several. On a tie, each gets the whole gradient.

    Args:
        axis: Static or dynamic. Axis.AllStaticAxes() reduces each sample, and Axis.AllAxes() the whole
            minibatch.
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    return _reduction("Max", operand, axis, keepDims, name)


@overload
def ReduceMin(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function: ...
@overload
def ReduceMin(operand: Operand, axis: Axis | Iterable[Axis], name: str) -> Function: ...


@name_may_come_early
def ReduceMin(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """The minimum along one axis or several. On a tie, each gets the whole gradient.

    Args:
        axis: Static or dynamic. Axis.AllStaticAxes() reduces each sample, and Axis.AllAxes() the whole
            minibatch.
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    return _reduction("Min", operand, axis, keepDims, name)


@overload
def ReduceProd(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function: ...
@overload
def ReduceProd(operand: Operand, axis: Axis | Iterable[Axis], name: str) -> Function: ...


@name_may_come_early
def ReduceProd(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """The product along one axis or several.

    Args:
        axis: Static or dynamic. Axis.AllStaticAxes() reduces each sample, and Axis.AllAxes() the whole
            minibatch.
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    return _reduction("Prod", operand, axis, keepDims, name)


@overload
def ReduceLogSum(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function: ...
@overload
def ReduceLogSum(operand: Operand, axis: Axis | Iterable[Axis], name: str) -> Function: ...


@name_may_come_early
def ReduceLogSum(
    operand: Operand, axis: Axis | Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """log(sum(exp(x))), without overflow, along one axis or several.

    Args:
        axis: Static or dynamic. Axis.AllStaticAxes() reduces each sample, and Axis.AllAxes() the whole
            minibatch.
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    return _reduction("LogSum", operand, axis, keepDims, name)


def ReduceL1(operand: Operand, axes: Iterable[Axis], keepDims: bool = True, name: str = "") -> Function:
    """The sum of the absolute values along the axes.

    Args:
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    along = axes_of("ReduceL1", axes)
    return _block("ReduceL1", lambda x: ReduceSum(Abs(x), along), operand, along, keepDims, name)


def ReduceL2(operand: Operand, axes: Iterable[Axis], keepDims: bool = True, name: str = "") -> Function:
    """The square root of the sum of the squares along the axes.

    Args:
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    along = axes_of("ReduceL2", axes)
    return _block("ReduceL2", lambda x: Sqrt(ReduceSumSquare(x, along)), operand, along, keepDims, name)


def ReduceSumSquare(
    operand: Operand, axes: Iterable[Axis], keepDims: bool = True, name: str = ""
) -> Function:
    """The sum of the squares along the axes.

    Args:
        keepDims: Whether each reduced static axis stays, with length 1.
    """
    along = axes_of("ReduceSumSquare", axes)
    return _block("ReduceSumSquare", lambda x: ReduceSum(Square(x), along), operand, along, keepDims, name)


def Argmax(operand: Operand, axis: Axis, name: str = "") -> Function:
    """The index of the first maximum along an axis.

    Returns:
        The indices, counted from 0, in the operand's data type. The axis stays, with length 1.
    """
    return _primitive("Argmax", operand, axis, name)


def Argmin(operand: Operand, axis: Axis, name: str = "") -> Function:
    """The index of the first minimum along an axis.

    Returns:
        The indices, counted from 0, in the operand's data type. The axis stays, with length 1.
    """
    return _primitive("Argmin", operand, axis, name)
