"""Operations on indices."""

from __future__ import annotations

import operator
from typing import overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.elementwise import Cast
from cntk_bridge.api.functions.matmul import Times
from cntk_bridge.api.functions.operands import shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.shaping import TransposeAxes
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops import indexing as ops
from cntk_bridge.ops.take import TAKE
from cntk_bridge.ops.top_k import TOP_K
from cntk_bridge.values.axis import Axis

__all__ = ["EyeLike", "GatherOp", "OneHotOp", "TopK"]


def OneHotOp(operand: Operand, numClass: int, outputSparse: bool, axis: Axis, name: str = "") -> Function:
    """Turns indices into one-hot vectors. An index out of range gives zeros.

    Args:
        operand: The indices, counted from 0.
        numClass: The length of each vector.
        outputSparse: Whether the result is declared sparse.
        axis: Where the axis of the classes is inserted.
    """
    settings = {
        "numClass": operator.index(numClass),
        "oneHotOutputSparse": bool(outputSparse),
        "onehotAxis": axis,
    }
    return operation(ops.ONE_HOT, [operand], name, **settings)


@overload
def GatherOp(indices: Operand, reference: Operand, axis: Axis | None = None, name: str = "") -> Function: ...
@overload
def GatherOp(indices: Operand, reference: Operand, name: str) -> Function: ...


@name_may_come_early
def GatherOp(indices: Operand, reference: Operand, axis: Axis | None = None, name: str = "") -> Function:
    """Looks up slices of a table, as an embedding does.

    Args:
        indices: Which slices, counted from 0. An index out of range is an error when the graph runs.
        reference: The table.
        axis: The table's axis that the indices refer to. By default it is the last.
    """
    if axis is None:
        return operation(ops.GATHER, [indices, reference], name)
    last = Axis(-1)
    if axis == last:
        return operation(ops.GATHER, [indices, reference], name, axis=axis)

    def body(wanted: Operand, table: Operand) -> Function:
        return TransposeAxes(GatherOp(wanted, TransposeAxes(table, last, axis), f"{name}_inner"), last, axis)

    return block("GatherOp", [indices, reference], body, name, axis=axis)


def take(operand: Operand, indices: Operand, axis: Axis, length: int | None = None) -> Function:
    """The slices along an axis at a vector of indices. Unlike GatherOp's table, it may be a batch.

    Args:
        length: That of the axis, for an operand whose shape is not known yet. A free one is negative.
    """
    length = shape_of(operand)[axis.StaticAxisIndex()] if length is None else length
    if length < 0:
        return operation(TAKE, [operand, indices], "", axis=axis)

    dtype = var_of(operand).signature.dtype

    def body(x: Operand, wanted: Operand) -> Function:
        first = Axis(0)
        choices = OneHotOp(wanted, length, False, Axis(1))
        choices = Cast(choices, dtype) if dtype and dtype != var_of(indices).signature.dtype else choices
        return TransposeAxes(Times(choices, TransposeAxes(x, first, axis)), first, axis)

    return block("Bridge::Take", [operand, indices], body, "", axis=axis)


@overload
def TopK(operand: Operand, k: int, axis: Axis | None = None, name: str = "") -> Function: ...
@overload
def TopK(operand: Operand, k: int, name: str) -> Function: ...


@name_may_come_early
def TopK(operand: Operand, k: int, axis: Axis | None = None, name: str = "") -> Function:
    """The k largest elements along an axis, which by default is axis 0.

    Returns:
        A Function with two outputs: the elements in descending order, and their indices.
    """
    first = Axis(0)
    count = operator.index(k)
    if axis is None or axis == first:
        return operation(TOP_K, [operand], name, axis=first, numItems=count)

    def body(x: Operand) -> Function:
        found = TopK(TransposeAxes(x, first, axis), count, name)
        return Function.Combine([TransposeAxes(output, first, axis) for output in found.Outputs])

    return block("TopK", [operand], body, name, axis=axis, numItems=count)


def EyeLike(operand: Operand, isOutputSparse: bool, name: str = "") -> Function:
    """Ones on the diagonal of a matrix of the operand's shape. The batch can be one of its two axes."""
    return operation(ops.EYE_LIKE, [operand], name, OutputSparse=bool(isOutputSparse))
