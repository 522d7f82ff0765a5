"""Writing to a parameter or a constant from inside a graph."""

from __future__ import annotations

from cntk_bridge.compiler.ir.tensor import Tensor, cast
from cntk_bridge.graph.nodes import Op, Signature, VariableKind
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.axis import UNKNOWN_AXES
from cntk_bridge.values.shape import INFERRED
from cntk_bridge.values.types import dtype_name


def _infer(op: OpContext) -> Signature:
    target, _ = op.operands
    target_shape, value_shape = op.shapes
    if not target.stored and target.kind != VariableKind.Placeholder:
        raise op.error("only a Parameter or a Constant can be assigned to")
    if op.inputs[1].axes not in ((), UNKNOWN_AXES):
        raise op.error("the value must not have dynamic axes")
    if target_shape.IsUnknown:
        target_shape = value_shape
    pairs = list(zip(target_shape, value_shape, strict=False))
    if len(target_shape) != len(value_shape) or any(min(a, b) > 0 and a != b for a, b in pairs):
        raise op.error("the two shapes must be equal")
    shape = op.settle(0, (max(a, b, INFERRED) for a, b in pairs))
    return op.result(shape, ())


def _assign(op: OpContext, context: LoweringContext, target: Tensor, x: Tensor) -> Tensor:
    context.program.updates[target] = cast(x, target.dtype)
    return cast(x, dtype_name(op.outputs[0].dtype))


ASSIGN = Op("Assign", 73, _infer, _assign, same_type=False)
