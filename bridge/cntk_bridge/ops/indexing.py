"""Lookups by index, and the one-hot tensors that stand for indices."""

from __future__ import annotations

from functools import partial
from math import isfinite, prod

import numpy as np

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32
from cntk_bridge.compiler.ir.extents import constant
from cntk_bridge.compiler.ir.tensor import Tensor, reshape, where
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES

# Indices are 32-bit inside kernels.
_MOST_CLASSES = 2**31 - 256
# From this number on, a Float cannot hold every whole number.
_FLOAT_IDS = 2**24


def _bad_id(operation: str, size: int, is_float: bool, number: float) -> ValueError:
    if not isfinite(number):
        return ValueError(f"{operation}: an id is NaN or infinite. The table has {size} entries.")
    if is_float and _FLOAT_IDS <= number <= float(np.float32(size - 1)):
        return ValueError(
            f"{operation}: the id {number:.0f} may have been rounded, as a Float cannot tell the ids from "
            f"{_FLOAT_IDS} on apart. For a table of {size} entries, give the ids as Double."
        )
    return ValueError(f"{operation}: the id {number:.10g} is outside the table, which has {size} entries.")


def _infer_one_hot(op: OpContext) -> Signature:
    (shape,) = op.shapes
    classes = op["numClass"]
    if not 1 <= classes <= _MOST_CLASSES:
        raise op.error(f"the number of classes must be from 1 to {_MOST_CLASSES}, not {classes}")
    axis = op.axis(op["onehotAxis"], len(shape) + 1)
    return op.result((*shape[:axis], classes, *shape[axis:]), sparse=op["oneHotOutputSparse"])


def _one_hot(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    classes = op["numClass"]
    rank = len(x.shape)
    if x.dtype == FLOAT32 and classes > _FLOAT_IDS:
        rounded = (x >= _FLOAT_IDS) * (x <= classes - 1)
        context.require(1 - rounded, x, partial(_bad_id, str(op.node), classes, True))
    hot = reshape(p.one_hot(p.to_index(x, classes), classes, x.dtype), (*x.shape, classes))
    order = list(range(rank))
    order.insert(rank - op.axis(op["onehotAxis"], rank), rank)
    return permute(hot, order)


def _infer_gather(op: OpContext) -> Signature:
    indices, table = op.inputs
    if not table.shape or table.shape.IsUnknown or table.axes not in ((), UNKNOWN_AXES):
        raise op.error("the reference must have a static axis and no dynamic one")
    return op.result(table.shape[:-1] + indices.shape, dtype=table.dtype)


def _gather(op: OpContext, context: LoweringContext, indices: Tensor, table: Tensor) -> Tensor:
    context.looked_up(table, sparse=False)
    *slice_shape, entries = op.shapes[1]
    entries = constant(entries)
    is_float = indices.dtype == FLOAT32
    limit = min(entries, _FLOAT_IDS) if is_float else entries
    error = partial(_bad_id, str(op.node), entries, is_float)
    # CNTK truncates towards zero, so an index between -1 and 0 means row 0.
    context.require((indices > -1) * (indices < limit), indices, error)
    rows = p.to_index(where(indices < 0, 0, indices), entries)
    found = p.gather(reshape(table, (entries, prod(slice_shape))), rows)
    return reshape(found, context.shape(op.outputs[0]))


def _infer_eye(op: OpContext) -> Signature:
    (x,) = op.inputs
    if x.axes != UNKNOWN_AXES and (len(x.shape), x.axes) not in ((2, ()), (1, (BATCH,))):
        raise op.error("the operand must have two static axes, or one and the batch axis")
    return op.result(x.shape, sparse=op["OutputSparse"])


def _eye(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    diagonal = p.coordinate(x.shape[-2:-1], 0, INT32)
    return reshape(p.one_hot(diagonal, op.shapes[0][0], x.dtype), x.shape)


ONE_HOT = Op("OneHotOp", 68, _infer_one_hot, _one_hot)
GATHER = Op("Gather", 74, _infer_gather, _gather, same_type=False)
EYE_LIKE = Op("EyeLikeOp", 92, _infer_eye, _eye)
