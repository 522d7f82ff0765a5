"""Operations that shorten or lengthen axes: slices, splices and padding."""

from __future__ import annotations

from enum import IntEnum

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.ir.tensor import Tensor, expand
from cntk_bridge.compiler.ir.views import narrow, permute, restoring_order
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.elementwise import aligned, common_length, conform_for_broadcast
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.shaping import extended, position
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.shape import INFERRED


class PaddingMode(IntEnum):
    """What fills the margins: a constant, or a mirror image without or with the edge itself."""

    CONSTANTPAD = 0
    REFLECTPAD = 1
    SYMMETRICPAD = 2


def slice_attributes(op: OpContext) -> list[tuple[Axis, int, int, int]]:
    """The axis, begin index, end index and stride of each cut, from either of the two forms in files."""
    attributes = op.node.attributes
    if "axisVec" in attributes:
        axes, begins, ends = op["axisVec"], op["beginIndexVec"], op["endIndexVec"]
        steps = attributes.get("sliceStridesVec", [1] * len(axes))
    else:
        axes, begins, ends = [op["axis"]], [op["beginIndex"]], [op["endIndex"]]
        steps = [attributes.get("sliceStrides", 1)]
    if not len(axes) == len(begins) == len(ends) == len(steps):
        raise op.error("each axis needs one begin index, one end index and one stride")
    return list(zip(axes, begins, ends, steps, strict=True))


def _cuts(op: OpContext) -> dict[int, tuple[int, int, int]]:
    """The first index, the length and the step for each sliced axis. A length may stay free or inferred."""
    (shape,) = op.shapes
    cuts: dict[int, tuple[int, int, int]] = {}
    for named, begin, end, step in slice_attributes(op):
        axis = op.axis(named, len(shape))
        n = shape[axis]
        if step == 0:
            raise op.error(f"the stride of axis {axis} is 0")
        if n < 0 and (begin < 0 or end <= 0):
            cuts[axis] = (0, n, step)
            continue
        first = begin + n if begin < 0 else begin
        stop = end + n if end <= 0 else end
        # An axis that is named again is cut from what the earlier cut has left.
        start, left, stride = cuts.get(axis, (0, n, 1))
        if first >= stop or (left >= 0 and (first < 0 or stop > left)):
            raise op.error(f"indices {begin} to {end} are not a range within axis {axis}")
        start += stride * (first if step > 0 else stop - 1)
        cuts[axis] = (start, ceil_div(stop - first, abs(step)), stride * step)
    return cuts


def _infer_slice(op: OpContext) -> Signature:
    cuts = _cuts(op)
    return op.result(cuts[axis][1] if axis in cuts else n for axis, n in enumerate(op.shapes[0]))


def _slice(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    for axis, cut in _cuts(op).items():
        x = narrow(x, -1 - axis, *cut)
    return x


def spliced_axis(op: OpContext) -> int:
    return position(op, op["axis"], max(map(len, op.shapes)))


def _infer_splice(op: OpContext) -> Signature:
    along = spliced_axis(op)
    rank = max(along + 1, *map(len, op.shapes))
    shape = []
    for axis, lengths in enumerate(zip(*(extended(x, rank) for x in op.shapes), strict=True)):
        if axis != along:
            shape.append(common_length(op, lengths))
        elif INFERRED in lengths:
            shape.append(INFERRED)
        elif any(n < 0 for n in lengths):  # free
            shape.append(min(lengths))
        else:
            shape.append(sum(lengths))
    for i, own in enumerate(op.shapes):
        conform_for_broadcast(op, i, (*shape[:along], *own[along : along + 1], *shape[along + 1 :]))
    return op.result(shape)


def _splice(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
    shape = context.shape(op.outputs[0])
    axis = len(shape) - 1 - spliced_axis(op)
    parts = [aligned(x, len(shape) - 1) for x in operands]
    parts = [expand(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :])) for x in parts]
    # Images stay in the order that a convolution left them in.
    orders = [restoring_order(x) for x in parts]
    order = next((x for x in orders if x), list(range(len(shape))))
    joined = p.concat([permute(x, order) for x in parts], order.index(axis))
    return permute(joined, [order.index(i) for i in range(len(order))])


def _infer_pad(op: OpContext) -> Signature:
    (shape,) = op.shapes
    heads, feet = op["paddingHead"], op["paddingFoot"]
    mode = op["paddingMode"]
    if mode not in tuple(PaddingMode):
        raise op.error(f"{mode} is not a padding mode")
    if not len(heads) == len(feet) == len(shape) or min((*heads, *feet), default=0) < 0:
        raise op.error(f"head {heads} and foot {feet} must each give a count for every axis")
    margins = list(zip(shape, heads, feet, strict=True))
    for axis, (n, head, foot) in enumerate(margins):
        mirrorable = n - 1 if mode == PaddingMode.REFLECTPAD else n
        if mode != PaddingMode.CONSTANTPAD and n > 0 and max(head, foot) > mirrorable:
            raise op.error(f"axis {axis} is too short to mirror {max(head, foot)} elements")
    return op.result(n if n < 0 else head + n + foot for n, head, foot in margins)


def _pad(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    mode = op["paddingMode"]
    skip = 1 if mode == PaddingMode.REFLECTPAD else 0  # a reflection leaves out the edge itself
    margins = zip(op.shapes[0], op["paddingHead"], op["paddingFoot"], strict=True)
    for i, (n, head, foot) in enumerate(margins):
        axis = -1 - i
        if mode == PaddingMode.CONSTANTPAD:
            x = narrow(x, axis, -head, head + n + foot, fill=op["paddingConstantValue"])
        else:
            before = [narrow(x, axis, head - 1 + skip, head, -1)] if head else []
            after = [narrow(x, axis, n - 1 - skip, foot, -1)] if foot else []
            x = p.concat([*before, x, *after], axis)
    return x


SLICE = Op("Slice", 14, _infer_slice, _slice)
SPLICE = Op("Splice", 43, _infer_splice, _splice)
PAD = Op("Pad", 83, _infer_pad, _pad)
