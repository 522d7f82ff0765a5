"""LayerNormalization's standardising, with a gradient that needs only its result."""

from __future__ import annotations

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.shortcuts import shortcut, whole_block

STANDARDIZE = "Bridge::Standardize"


def _standardized(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    axes = [len(x.shape) - 1 - op.axis(axis, len(op.shapes[0])) for axis in op["axisVec"]]
    share = 1 / p.length(volume(x.shape[axis] for axis in axes), x.dtype)

    def mean(y: Tensor) -> Tensor:
        return p.reduce("sum", y, axes) * share

    centred = x - mean(x)
    scale = 1 / apply(Opcode.SQRT, mean(centred * centred) + op["epsilon"])
    return p.with_gradient(centred * scale, [x], lambda g, y, x: [(g - mean(g) - y * mean(g * y)) * scale])


shortcut(whole_block(STANDARDIZE, lambda op: op.result(op.shapes[0]), _standardized), operands=1)
