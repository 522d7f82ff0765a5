"""Operations that keep every element: reshaping and transposing."""

from __future__ import annotations

from math import prod

from cntk_bridge.compiler.ir.symbolic import equal
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.elementwise import aligned
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.axis import END_STATIC, Axis
from cntk_bridge.values.shape import NDShape

# Naming an axis that an operand lacks extends it, up to the largest rank that CNTK's tensors have.
_MOST_AXES = 12


def position(op: OpContext, axis: Axis, rank: int) -> int:
    """The index of a static axis that may lie beyond the last."""
    if axis == END_STATIC:
        op.resolved[axis] = Axis(rank)
        return rank
    beyond = isinstance(axis, Axis) and axis.IsStatic and axis.StaticAxisIndex() >= rank
    return op.axis(axis, max(rank + 1, _MOST_AXES) if beyond else rank)


def extended(shape: NDShape, rank: int) -> tuple[int, ...]:
    """A shape with further axes of length 1."""
    return (*shape, *(1,) * (rank - len(shape)))


def _infer_reshape(op: OpContext) -> Signature:
    (shape,) = op.shapes
    new = NDShape(op["newShape"])
    attributes = op.node.attributes
    begin = position(op, attributes.get("beginAxis", Axis(0)), len(shape))
    end = position(op, attributes.get("endAxis", END_STATIC), len(shape))
    if not begin <= end <= len(shape):
        raise op.error(f"axes {begin} to {end} are not a range among the operand's {len(shape)}")
    if new.IsUnknown or 0 in new or sum(n < 0 for n in new) > 1:
        raise op.error(f"the new shape {new} must have positive dimensions, and at most one to be inferred")
    old = NDShape(shape[begin:end])
    if old.HasUnboundDimension:
        rest = max(n for n in old if n < 0)
    else:
        rest, left_over = divmod(prod(old), prod(n for n in new if n > 0))
        if left_over or (rest != 1 and not new.HasUnboundDimension):
            raise op.error(f"the {prod(old)} elements of {old} do not fill {new}")
    lengths = (*shape[:begin], *(rest if n < 0 else n for n in new), *shape[end:])
    return op.result(lengths, sparse=op.inputs[0].sparse)


def _infer_squeeze(op: OpContext) -> Signature:
    (shape,) = op.shapes
    if "axisVec" not in op.node.attributes and "axis" not in op.node.attributes:
        return op.result(n for n in shape if not equal(n, 1))
    axes = op["axisVec"] if "axisVec" in op.node.attributes else [op["axis"]]
    dropped = {op.axis(axis, len(shape)) for axis in axes}
    for axis in dropped:
        if shape[axis] > 1:
            raise op.error(f"axis {axis} has length {shape[axis]}, not 1")
    return op.result(n for axis, n in enumerate(shape) if axis not in dropped)


def _reshape(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    return reshape(x, context.shape(op.outputs[0]))


def axis_order(op: OpContext) -> list[int]:
    """The operand's axis for each axis of the result."""
    rank = len(op.shapes[0])
    if "axisVec" in op.node.attributes:
        order = [op.axis(axis, rank) for axis in op["axisVec"]]
        if sorted(order) != [*range(rank)]:
            raise op.error(f"{order} is not a permutation of the axes")
        return order
    a, b = (position(op, op[name], rank) for name in ("axis1", "axis2"))
    order = list(range(max(rank, a + 1, b + 1)))
    order[a], order[b] = b, a
    return order


def _infer_transpose(op: OpContext) -> Signature:
    order = axis_order(op)
    shape = extended(op.shapes[0], len(order))
    return op.result(shape[axis] for axis in order)


def _transpose(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    order = axis_order(op)
    return permute(aligned(x, len(order)), [0, *(len(order) - axis for axis in reversed(order))])


TRANSPOSE_AXES = Op("TransposeAxes", 12, _infer_transpose, _transpose)
RESHAPE = Op("Reshape", 16, _infer_reshape, _reshape)
SQUEEZE = Op("Squeeze", 88, _infer_squeeze, _reshape)
