"""Take: the slices of each sample at a list of positions along one axis. CNTK 2.7 lacks it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import volume
from cntk_bridge.compiler.ir.tensor import Tensor, cast, expand, reshape, where
from cntk_bridge.compiler.ir.views import permute, restoring_order
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.shortcuts import in_loop, shortcut


def _infer(op: OpContext) -> Signature:
    x, indices = op.inputs
    axis = op.axis(op["axis"], len(x.shape))
    if len(indices.shape) != 1:
        raise op.error("the indices must be a vector")
    return op.result((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), dtype=x.dtype)


def _bad_index(operation: str, number: float) -> ValueError:
    return ValueError(f"{operation}: the index {number:.10g} is outside the axis.")


def _taken(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """`index` is a matrix, with one row or as many as `x`."""
    order = restoring_order(x)
    if order and order[0] == 0:  # so that an image's channels stay together
        taken = _taken(x.sources[0], index, order.index(axis))
        return permute(taken, [order.index(i) for i in range(len(order))])
    rows = index.shape[0] if x.shape[0] == 1 else x.shape[0]
    outer, count = volume(x.shape[1:axis]), index.shape[1]
    cells = (rows, outer, count)
    line = p.coordinate(cells, 1, INT32)
    if x.shape[0] != 1:
        line = line + p.coordinate(cells, 0, INT32) * p.length(outer, INT32)
    places = line * p.length(x.shape[axis], INT32) + expand(reshape(index, (index.shape[0], 1, count)), cells)
    table = reshape(x, (volume(x.shape[: axis + 1]), volume(x.shape[axis + 1 :])))
    found = p.gather(table, reshape(places, (places.size,)))
    return reshape(found, (rows, *x.shape[1:axis], count, *x.shape[axis + 1 :]))


def _selected(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The same as a sum of products with one-hot vectors, which reads no other row."""
    apart = reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    wanted = reshape(
        indices, (indices.shape[0], *[1] * axis, indices.shape[1], *[1] * len(x.shape[axis + 1 :]))
    )
    found = p.reduce("sum", where(p.coordinate(apart.shape, axis, x.dtype).eq(wanted), apart, 0), [axis])
    return reshape(found, (*found.shape[:axis], *found.shape[axis + 1 :]))


def _take(op: OpContext, context: LoweringContext, x: Tensor, indices: Tensor) -> Tensor:
    axis = len(x.shape) - 1 - op.axis(op["axis"], len(op.shapes[0]))
    valid = (indices >= 0) * (indices < p.length(x.shape[axis], indices.dtype))
    context.require(valid, indices, partial(_bad_index, str(op.node)))
    if in_loop(op, context):
        return _selected(x, cast(indices, x.dtype), axis)
    return _taken(x, cast(where(valid, indices, 0), INT32), axis)


TAKE = Op("Take", 203, _infer, _take, same_type=False)
# Along an axis of fixed length it is a block, a product with one-hot vectors, which CNTK 2.7 can load.
shortcut(replace(TAKE, name="Bridge::Take"), operands=2)
