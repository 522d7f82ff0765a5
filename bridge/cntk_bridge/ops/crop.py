"""Cropping the first two axes of one image to those of another."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from cntk_bridge.compiler.ir.tensor import Tensor, expand
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import Op, Signature, Var
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.convolution import CONVOLUTION, geometry_of
from cntk_bridge.ops.elementwise import broadcast
from cntk_bridge.ops.geometry import Slide, channels_first, channels_last
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.pooling import POOLING, slides_of

Signatures = Mapping[Var, Signature]  # with the lengths that free dimensions have in this minibatch
_KEEP_PIXELS_IN_PLACE = ("BatchNormalization", "Dropout", "NoOp")


class _AffineMap(NamedTuple):
    """Along one axis, pixel i of an image lies over position scale x i + shift of another."""

    scale: Fraction = Fraction(1)
    shift: Fraction = Fraction(0)

    def then(self, other: _AffineMap) -> _AffineMap:
        return _AffineMap(self.scale * other.scale, self.shift * other.scale + other.shift)

    def inverse(self) -> _AffineMap:
        return _AffineMap(1 / self.scale, -self.shift / self.scale)


def _infer(op: OpContext) -> Signature:
    if len(op.shapes) not in (2, 4) or min(map(len, op.shapes[:2])) < 2:
        raise op.error("the image and the referent must have at least two axes")
    x, referent = op.shapes[:2]
    if "offset" in op.node.attributes:
        _check_offsets(op, op["offset"])
    return op.result(referent[:2] + x[2:])


def _check_offsets(op: OpContext, offsets: list[int]) -> None:
    if len(offsets) != 2 or any(
        start < 0 or (have >= 0 and need >= 0 and start + need > have)
        for start, have, need in zip(offsets, *op.shapes[:2], strict=False)
    ):
        raise op.error(f"at offsets {list(offsets)} the referent does not lie within the image")


def _window_centres(op: OpContext, slide: Slide, length: int) -> _AffineMap:
    if length < 0 and slide.auto_pad and slide.stride > 1:
        raise op.error("give the offsets: they depend on a strided, padded window over a free dimension")
    before = slide.window(slide.span if length < 0 else length).before
    return _AffineMap(Fraction(slide.stride), Fraction((slide.span - 1) // 2 - before))


def _sources(
    crop: OpContext, graph: Flat, known: Signatures, var: Var, axis: int
) -> list[tuple[Var, _AffineMap]]:
    """The images that a variable is computed from, and where its pixels lie in them."""
    node = var.owner
    operands = graph.operands(var)
    if node is None or not isinstance(node.op, Op):
        return []
    if node.op.infer is broadcast:
        return [(x, _AffineMap()) for x in operands if x.signature.shape[:2] == var.signature.shape[:2]]
    if node.op.name in _KEEP_PIXELS_IN_PLACE:
        return [(operands[0], _AffineMap())]
    op = OpContext(node, node.op, [known.get(x, x.signature) for x in operands], operands)
    if node.op is CROP:
        return [(operands[0], _AffineMap(shift=Fraction(_offset(op, graph, known, axis))))]
    if node.op is POOLING:
        shape = op.shapes[0]
        return [(operands[0], _window_centres(crop, slides_of(op, shape)[axis], shape[axis]))]
    if node.op is CONVOLUTION:
        found = geometry_of(op)
        mapping = _window_centres(crop, found.slides[axis], found.image[axis])
        return [(operands[1], mapping.inverse() if op["transpose"] else mapping)]
    return []


def _ancestors(op: OpContext, whole: Flat, known: Signatures, image: Var, axis: int) -> dict[Var, _AffineMap]:
    """Where an image's pixels lie in each one that it comes from, nearest first."""
    graph = whole.below([image])
    found = {graph.resolve(image): _AffineMap()}
    for var in reversed(graph.variables):
        if var in found and len(var.signature.shape) >= 2:
            for source, mapping in _sources(op, graph, known, var, axis):
                found.setdefault(source, found[var].then(mapping))
    return found


def crop_offset(op: OpContext, axis: int) -> int:
    """The offset as far as the declared shapes decide it."""
    return _offset(op, Flat(op.node.inputs), {}, axis)


def _offset(op: OpContext, whole: Flat, known: Signatures, axis: int) -> int:
    """The given offset, or else the one that aligns both operands in an image that they come from."""
    if "offset" in op.node.attributes:
        return int(op["offset"][axis])
    image, referent = (_ancestors(op, whole, known, var, axis) for var in op.operands[:2])
    pairs = [(var, var) for var in referent]
    if len(op.operands) == 4:
        pairs.append((op.operands[2], op.operands[3]))
    for of_image, of_referent in pairs:
        if of_image in image and of_referent in referent:
            scale, shift = referent[of_referent].then(image[of_image].inverse())
            if scale != 1 or shift < 0:
                raise op.error(f"on axis {axis} the referent lies at scale {scale} and offset {shift}")
            return int(shift)
    raise op.error("give the offsets: no image leads to both operands by windows and elementwise steps")


def _lower(op: OpContext, context: LoweringContext, x: Tensor, *_: Tensor) -> Tensor:
    assert context.graph
    offsets = [_offset(op, context.graph, context.signatures, axis) for axis in range(2)]
    _check_offsets(op, offsets)
    has_channels = len(op.shapes[0]) > 2
    x = channels_last(x, has_channels)
    for axis, start in enumerate(offsets):
        x = narrow(x, -2 - axis, start, op.shapes[1][axis])
    return expand(channels_first(x, has_channels), context.shape(op.outputs[0]))


CROP = Op("Crop", 84, _infer, _lower)
