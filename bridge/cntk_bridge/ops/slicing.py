"""Operations that shorten or lengthen axes: slices, splices and padding."""

from __future__ import annotations

from enum import IntEnum

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.tensor import Tensor, expand
from cntk_bridge.compiler.views import narrow, permute, restoring_order
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.ops.elementwise import aligned, common_length
from cntk_bridge.ops.shaping import extended, position
from cntk_bridge.values.shape import INFERRED


class PaddingMode(IntEnum):
    """What fills the margins: a constant, or a mirror image without or with the edge itself."""

    CONSTANTPAD = 0
    REFLECTPAD = 1
    SYMMETRICPAD = 2


def _cuts(site: Site) -> dict[int, tuple[int, int, int]]:
    """The first index, the length and the step for each sliced axis. The length may stay open."""
    (shape,), settings, cuts = site.shapes, site.node.attributes, {}
    if "axisVec" in settings:
        axes, begins, ends = site["axisVec"], site["beginIndexVec"], site["endIndexVec"]
        steps = settings.get("sliceStridesVec", [1] * len(axes))
    else:
        axes, begins, ends = [site["axis"]], [site["beginIndex"]], [site["endIndex"]]
        steps = [settings.get("sliceStrides", 1)]
    if not len(axes) == len(begins) == len(ends) == len(steps):
        raise site.error("each axis needs one begin index, one end index and one stride")
    for named, begin, end, step in zip(axes, begins, ends, steps, strict=True):
        axis = site.axis(named, len(shape))
        n = shape[axis]
        if step == 0:
            raise site.error(f"the stride of axis {axis} is 0")
        if n < 0 and (begin < 0 or end <= 0):
            cuts[axis] = (0, n, step)
            continue
        first, stop = begin + n * (begin < 0), end + n * (end <= 0)
        # An axis that is named again is cut from what the earlier cut has left.
        start, left, stride = cuts.get(axis, (0, n, 1))
        if first >= stop or (left >= 0 and (first < 0 or stop > left)):
            raise site.error(f"indices {begin} to {end} are not a range within axis {axis}")
        start += stride * (first if step > 0 else stop - 1)
        cuts[axis] = (start, len(range(first, stop, abs(step))), stride * step)
    return cuts


def _infer_slice(site: Site) -> Signature:
    cuts = _cuts(site)
    return site.result(cuts[axis][1] if axis in cuts else n for axis, n in enumerate(site.shapes[0]))


def _slice(site: Site, context: Context, x: Tensor) -> Tensor:
    for axis, cut in _cuts(site).items():
        x = narrow(x, -1 - axis, *cut)
    return x


def spliced_axis(site: Site) -> int:
    return position(site, site["axis"], max(map(len, site.shapes)))


def _infer_splice(site: Site) -> Signature:
    along = spliced_axis(site)
    rank, shape = max(along + 1, *map(len, site.shapes)), []
    for axis, lengths in enumerate(zip(*(extended(x, rank) for x in site.shapes), strict=True)):
        if axis != along:
            shape.append(common_length(site, lengths))
        else:
            shape.append(
                INFERRED if INFERRED in lengths else min(lengths) if min(lengths) < 0 else sum(lengths)
            )
    return site.result(shape)


def _splice(site: Site, context: Context, *operands: Tensor) -> Tensor:
    shape = context.shape(site.outputs[0])
    axis = len(shape) - 1 - spliced_axis(site)
    parts = [aligned(x, len(shape) - 1) for x in operands]
    parts = [expand(x, (*shape[:axis], x.shape[axis], *shape[axis + 1 :])) for x in parts]
    # Images stay in the order that a convolution left them in.
    order = next(filter(None, map(restoring_order, parts)), [*range(len(shape))])
    joined = p.concat([permute(x, order) for x in parts], order.index(axis))
    return permute(joined, [*map(order.index, range(len(order)))])


def _infer_pad(site: Site) -> Signature:
    (shape,), heads, feet, mode = site.shapes, site["paddingHead"], site["paddingFoot"], site["paddingMode"]
    if mode not in tuple(PaddingMode):
        raise site.error(f"{mode} is not a padding mode")
    if not len(heads) == len(feet) == len(shape) or min((*heads, *feet), default=0) < 0:
        raise site.error(f"head {heads} and foot {feet} must each give a count for every axis")
    margins = list(zip(shape, heads, feet, strict=True))
    for axis, (n, head, foot) in enumerate(margins):
        if (
            mode != PaddingMode.CONSTANTPAD
            and n > 0
            and max(head, foot) > n - (mode == PaddingMode.REFLECTPAD)
        ):
            raise site.error(f"axis {axis} is too short to mirror {max(head, foot)} elements")
    return site.result(n if n < 0 else head + n + foot for n, head, foot in margins)


def _pad(site: Site, context: Context, x: Tensor) -> Tensor:
    mode, margins = (
        site["paddingMode"],
        zip(site.shapes[0], site["paddingHead"], site["paddingFoot"], strict=True),
    )
    for i, (n, head, foot) in enumerate(margins):
        axis, skip = -1 - i, int(mode == PaddingMode.REFLECTPAD)
        if mode == PaddingMode.CONSTANTPAD:
            x = narrow(x, axis, -head, head + n + foot, fill=site["paddingConstantValue"])
        else:
            before = [narrow(x, axis, head - 1 + skip, head, -1)] if head else []
            after = [narrow(x, axis, n - 1 - skip, foot, -1)] if foot else []
            x = p.concat([*before, x, *after], axis)
    return x


SLICE = Op("Slice", 14, _infer_slice, _slice)
SPLICE = Op("Splice", 43, _infer_splice, _splice)
PAD = Op("Pad", 83, _infer_pad, _pad)
