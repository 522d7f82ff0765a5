"""The lengths that sequences have after a convolution along them."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from cntk_bridge.compiler.ir.tensor import Tensor, cast
from cntk_bridge.graph.nodes import Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.convolution import geometry_of
from cntk_bridge.ops.geometry import Slide
from cntk_bridge.ops.lowering_context import Derived, LoweringContext
from cntk_bridge.ops.sequence_axes import sequence_op, without_sequence_axis
from cntk_bridge.values.layout import Layout, Numbers
from cntk_bridge.values.shape import FREE, NDShape
from cntk_bridge.values.types import dtype_name


def sequence_slide(op: OpContext) -> Slide:
    """How the kernel moves along the sequence, which counts as the axis before the channels."""
    kernel, x = op.shapes
    if op["transpose"] or not 1 <= len(x) < len(kernel) <= 2 * len(x) + 2:
        raise op.error("the kernel must have an axis for the sequence before the channels, and no transpose")
    unpacked = copy(op)
    unpacked.inputs = [op.inputs[0], replace(op.inputs[1], shape=NDShape((*x[:-1], FREE, x[-1])))]
    slide = geometry_of(unpacked).slides[-2]
    op.settle(0, unpacked.shapes[0])
    return slide


def _infer(op: OpContext) -> Signature:
    if not any(x.IsUnknown for x in op.shapes) and min(op.shapes[1][-1:], default=1) > 0:
        sequence_slide(op)
    return op.result((1,), without_sequence_axis(op, 1))


def _lengths(layout: Layout, slide: Slide) -> Numbers:
    counts: Numbers = np.maximum(slide.windows_along(layout.lengths), 0)
    return counts


def _lower(op: OpContext, context: LoweringContext, kernel: Tensor, x: Tensor) -> Tensor:
    lengths = Derived(_lengths, op.inputs[1].axes, (sequence_slide(op),))
    output = op.outputs[0]
    return cast(context.derived(lengths, context.shape(output)), dtype_name(output.dtype))


CONVOLUTION_SEQUENCE_SHAPE = sequence_op("ConvolutionSequenceShape", 97, _infer, _lower)
