"""Lookups by index, and the one-hot tensors that stand for indices."""

from __future__ import annotations

from math import prod

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.tensor import Tensor, reshape
from cntk_bridge.compiler.views import permute
from cntk_bridge.graph.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context

# Indices are 32-bit inside kernels.
_MOST_CLASSES = 2**31 - 256


def _infer_one_hot(site: Site) -> Signature:
    (shape,), classes = site.shapes, site["numClass"]
    if not 1 <= classes <= _MOST_CLASSES:
        raise site.error(f"the number of classes must be from 1 to {_MOST_CLASSES}, not {classes}")
    axis = site.axis(site["onehotAxis"], len(shape) + 1)
    return site.result((*shape[:axis], classes, *shape[axis:]), sparse=site["oneHotOutputSparse"])


def _one_hot(site: Site, context: Context, x: Tensor) -> Tensor:
    classes, rank = site["numClass"], len(x.shape)
    hot = reshape(p.one_hot(p.to_index(x, classes), classes, x.dtype), (*x.shape, classes))
    order = list(range(rank))
    order.insert(rank - site.axis(site["onehotAxis"], rank), rank)
    return permute(hot, order)


def _infer_gather(site: Site) -> Signature:
    indices, table = site.inputs
    if not table.shape or table.shape.IsUnknown or table.axes not in ((), UNKNOWN_AXES):
        raise site.error("the reference must have a static axis and no dynamic one")
    return site.result(table.shape[:-1] + indices.shape, dtype=table.dtype)


def _gather(site: Site, context: Context, indices: Tensor, table: Tensor) -> Tensor:
    context.looked_up(table, sparse=False)
    *slice_shape, height = site.shapes[1]
    found = p.gather(reshape(table, (height, prod(slice_shape))), p.to_index(indices, height))
    return reshape(found, context.shape(site.outputs[0]))


def _infer_eye(site: Site) -> Signature:
    (x,) = site.inputs
    if x.axes != UNKNOWN_AXES and (len(x.shape), x.axes) not in ((2, ()), (1, (BATCH,))):
        raise site.error("the operand must have two static axes, or one and the batch axis")
    return site.result(x.shape, sparse=site["OutputSparse"])


def _eye(site: Site, context: Context, x: Tensor) -> Tensor:
    diagonal = p.coordinate(x.shape[-2:-1], 0, "int32")
    return reshape(p.one_hot(diagonal, site.shapes[0][0], x.dtype), x.shape)


ONE_HOT = Op("OneHotOp", 68, _infer_one_hot, _one_hot)
GATHER = Op("Gather", 74, _infer_gather, _gather, same_type=False)
EYE_LIKE = Op("EyeLikeOp", 92, _infer_eye, _eye)
