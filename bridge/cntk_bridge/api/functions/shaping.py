"""Operations that rearrange, cut and join."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from math import prod
from typing import Any, overload

from cntk_bridge.api.function import Function, as_function, block, operation
from cntk_bridge.api.functions.operands import axes_of, listed, shape_of, whole_numbers
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops import batching, shaping, slicing
from cntk_bridge.ops.slicing import PaddingMode
from cntk_bridge.values.axis import BATCH, END_STATIC, Axis
from cntk_bridge.values.shape import INFERRED, NDShape

__all__ = [
    "ExpandDims",
    "Flatten",
    "Pad",
    "Reshape",
    "Slice",
    "Splice",
    "Squeeze",
    "ToBatch",
    "Transpose",
    "TransposeAxes",
    "UnpackBatch",
    "Unsqueeze",
]


@overload
def Reshape(
    operand: Operand,
    newShape: Iterable[int],
    beginAxis: Axis | None = None,
    endAxis: Axis = END_STATIC,
    name: str = "",
) -> Function: ...
@overload
def Reshape(operand: Operand, newShape: Iterable[int], name: str) -> Function: ...
@overload
def Reshape(operand: Operand, newShape: Iterable[int], beginAxis: Axis, name: str) -> Function: ...


@name_may_come_early
def Reshape(
    operand: Operand,
    newShape: Iterable[int],
    beginAxis: Axis | None = None,
    endAxis: Axis = END_STATIC,
    name: str = "",
) -> Function:
    """The same elements in the same column-major order, with another shape.

    Args:
        newShape: What replaces the axes from `beginAxis` up to `endAxis`. One dimension may be inferred.
        beginAxis: The first axis that is replaced. By default it is axis 0.
        endAxis: One past the last axis that is replaced. By default all the rest are.

    Raises:
        ValueError: The number of elements would change.
    """
    begin = Axis(0) if beginAxis is None else beginAxis
    return operation(
        shaping.RESHAPE, [operand], name, newShape=NDShape(newShape), beginAxis=begin, endAxis=endAxis
    )


@overload
def Flatten(operand: Operand, axis: Axis | None = None, name: str = "") -> Function: ...
@overload
def Flatten(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def Flatten(operand: Operand, axis: Axis | None = None, name: str = "") -> Function:
    """Reshapes the operand into a matrix.

    Args:
        axis: The axes before this one become the rows, and the others the columns. A negative axis is itself
            among the rows. By default all axes become the rows.
    """
    shape = shape_of(operand)
    (given,) = axes_of("Flatten", [Axis(-1) if axis is None else axis])
    index = 0 if given == BATCH else given.StaticAxisIndex(False)
    split = index + len(shape) + 1 if index < 0 else index
    if not 0 <= split <= len(shape) or (shape.IsUnknown and index not in (0, -1)):
        raise ValueError(f"Flatten: {var_of(operand)} cannot be split at {given}.")
    lengths = [
        prod(part) if min(part, default=1) > 0 else INFERRED for part in (shape[:split], shape[split:])
    ]
    return block("Flatten", [operand], lambda x: Reshape(x, lengths, name), name, axis=Axis(split))


@overload
def Squeeze(operand: Operand, axis: Iterable[Axis] | None = None, name: str = "") -> Function: ...
@overload
def Squeeze(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def Squeeze(operand: Operand, axis: Iterable[Axis] | None = None, name: str = "") -> Function:
    """Removes the given axes, which must have length 1. By default it removes every axis of length 1."""
    settings = {} if axis is None else {"axisVec": list(axis)}
    return operation(shaping.SQUEEZE, [operand], name, **settings)


def ExpandDims(operand: Operand, axis: Axis, name: str = "") -> Function:
    """Inserts an axis of length 1 before `axis`."""
    return block("ExpandDims", [operand], lambda x: Reshape(x, [1], axis, axis), name)


def Unsqueeze(operand: Operand, axes: Iterable[Axis], name: str = "") -> Function:
    """Inserts axes of length 1, so that they have these positions in the result."""
    wanted = axes_of("Unsqueeze", axes)
    shape = shape_of(operand)
    rank = len(shape) + len(wanted)
    indices = [axis.StaticAxisIndex(False) for axis in wanted]
    places = {i % rank for i in indices if -rank <= i < rank}
    if len(places) < len(wanted) or shape.IsUnknown:
        raise ValueError(f"Unsqueeze: {wanted} are not distinct places for new axes in {var_of(operand)}.")

    def body(x: Operand) -> Function:
        if sum(n < 0 for n in shape) > 1:  # one Reshape can infer only one length
            return as_function(reduce(ExpandDims, map(Axis, sorted(places)), x))
        lengths = (max(n, INFERRED) for n in shape)
        return Reshape(x, [1 if i in places else next(lengths) for i in range(rank)])

    return block("Unsqueeze", [operand], body, name, axisVec=wanted)


def TransposeAxes(operand: Operand, axis1: Axis, axis2: Axis, name: str = "") -> Function:
    """Swaps two axes. One beyond the rank counts as having length 1."""
    return operation(shaping.TRANSPOSE_AXES, [operand], name, axis1=axis1, axis2=axis2)


@overload
def Transpose(operand: Operand, permutation: Iterable[Axis] | None = None, name: str = "") -> Function: ...
@overload
def Transpose(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def Transpose(operand: Operand, permutation: Iterable[Axis] | None = None, name: str = "") -> Function:
    """Transposes a matrix, or permutes the axes of any operand.

    Args:
        permutation: For each axis of the result, the operand's axis that it comes from.

    Raises:
        ValueError: There is no permutation, and the operand is not a matrix.
    """
    if permutation is not None:
        return operation(shaping.TRANSPOSE_AXES, [operand], name, axisVec=axes_of("Transpose", permutation))
    if len(shape_of(operand)) != 2 and not shape_of(operand).IsUnknown:
        raise ValueError(f"Transpose: {var_of(operand)} is not a matrix, so it needs a permutation.")
    return TransposeAxes(operand, Axis(0), Axis(1), name)


@overload
def Slice(
    operand: Operand,
    axis: Iterable[Axis],
    beginIndex: Iterable[int],
    endIndex: Iterable[int],
    strides: Iterable[int] | None = None,
    name: str = "",
) -> Function: ...
@overload
def Slice(
    operand: Operand, axis: Iterable[Axis], beginIndex: Iterable[int], endIndex: Iterable[int], name: str
) -> Function: ...


@name_may_come_early
def Slice(
    operand: Operand,
    axis: Iterable[Axis],
    beginIndex: Iterable[int],
    endIndex: Iterable[int],
    strides: Iterable[int] | None = None,
    name: str = "",
) -> Function:
    """A range of each of some axes.

    Args:
        axis: The axes. Each of the other lists has one entry for each.
        beginIndex: The first index. A negative one counts from the end.
        endIndex: One past the last index. 0 or a negative one counts from the end.
        strides: The distance between the elements that are taken, by default 1. A negative one reverses them.

    Raises:
        ValueError: A range is not within its axis, or a stride is 0.
    """
    axes = axes_of("Slice", axis)
    lists: dict[str, list[Any]] = {
        "axis": axes,
        "beginIndex": whole_numbers(beginIndex),
        "endIndex": whole_numbers(endIndex),
        "sliceStrides": [1] * len(axes) if strides is None else whole_numbers(strides),
    }
    if all(len(values) == 1 for values in lists.values()):
        return operation(slicing.SLICE, [operand], name, **{key: values[0] for key, values in lists.items()})
    return operation(slicing.SLICE, [operand], name, **{f"{key}Vec": values for key, values in lists.items()})


def Splice(operands: Iterable[Operand], axis: Axis, name: str = "") -> Function:
    """Concatenates the operands along an axis. The other axes broadcast.

    Args:
        axis: A static axis. One beyond the operands' last axis is a new one, along which they are stacked.

    Raises:
        ValueError: There are no operands, or their other axes do not broadcast.
    """
    return operation(slicing.SPLICE, listed("Splice", operands), name, axis=axis)


def Pad(
    operand: Operand,
    mode: PaddingMode,
    head: Iterable[int],
    foot: Iterable[int],
    constantValue: float = 0,
    name: str = "",
) -> Function:
    """Adds elements before and after each axis.

    Args:
        mode: Whether they are a constant or mirror the operand.
        head, foot: For every axis, how many are added before it and after it.
        constantValue: The constant.
    """
    return operation(
        slicing.PAD,
        [operand],
        name,
        paddingHead=whole_numbers(head),
        paddingFoot=whole_numbers(foot),
        paddingMode=int(PaddingMode(mode)),
        paddingConstantValue=float(constantValue),
    )


def UnpackBatch(operand: Operand, name: str = "") -> Function:
    """Makes the batch axis the last static axis, of free length."""
    return operation(batching.UNPACK_BATCH, [operand], name)


def ToBatch(operand: Operand, name: str = "") -> Function:
    """Makes the last static axis the batch axis."""
    return operation(batching.TO_BATCH, [operand], name)
