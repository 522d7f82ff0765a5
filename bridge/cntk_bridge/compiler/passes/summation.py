"""Chooses how scattered rows and long reductions are summed."""

from __future__ import annotations

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.ir.extents import Dim, Shape, factor, is_constant, volume
from cntk_bridge.compiler.ir.kernel import ROW_WORK, WINDOW_TERMS
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import CountingSort
from cntk_bridge.compiler.ir.symbolic import nominal
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const
from cntk_bridge.compiler.target import Target


def lower_scatter(target: Target, node: Tensor) -> Tensor:
    """Choose how scattered rows are summed. Any number of them can have one destination."""
    if node.op is not Opcode.SCATTER_ADD:
        return node
    return (
        _sorted_scatter(node)
        if nominal(p.row_width(node)) >= target.sorted_width
        else _unsorted_scatter(node)
    )


def _unsorted_scatter(node: Tensor) -> Tensor:
    """Add the rows as they come, to zeros in double, where one long chain of additions loses nothing."""
    pairs = ((index, cast(rows, FLOAT64)) for index, rows in p.scattered(node))
    return node.sources[0] + cast(p.scatter_add(const(0, node.shape, FLOAT64), *pairs), node.dtype)


def _sorted_scatter(node: Tensor) -> Tensor:
    """Sort the rows by destination, so that each destination is summed by one thread, in order."""
    result = node.sources[0]
    height = node.shape[0]
    for index, rows in p.scattered(node):
        routine = CountingSort(extras=(((height,), INT32), ((height,), INT32)))
        order = p.custom_call(routine, [index], index.shape, INT32)
        sources = (rows, order, p.extra_result(order, 0), p.extra_result(order, 1))
        result = result + Tensor(Opcode.SEGMENT_SUM, sources, node.shape, node.dtype)
    return result


def _is_short(shape: Shape) -> bool:
    return nominal(factor(volume(shape))) <= ROW_WORK


def split_reduction(node: Tensor) -> Tensor:
    """Reduce within rows first, in parallel and beside their producer, and only then across them."""
    if node.op is not Opcode.REDUCE:
        return node
    (x,), (reducer, axes) = node.sources, node.attr
    if p.is_matmul(node):
        if len(axes) > 1 and isinstance(x.shape[axes[0]], Dim):
            # The CPU adds the partial sums of each sample to the result's memory, which must be in double.
            return cast(Tensor(Opcode.REDUCE, (x,), node.shape, FLOAT64, node.attr), node.dtype)
        return node
    if not isinstance(x.shape[axes[0]], Dim) and _is_short(x.shape[axes[0] :]):
        return node
    terms = volume(x.shape[axis] for axis in axes)
    if is_constant(terms) and factor(terms) <= WINDOW_TERMS:
        return node
    near = [axis for axis in axes[1:] if _is_short(x.shape[axis:])] or axes[1:][-1:]
    return p.reduce(reducer, p.reduce(reducer, x, near), axes) if near else node
