"""A stand-in for an operation that another runtime carries out."""

from __future__ import annotations

from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.types import DataType


def _infer(op: OpContext) -> Signature:
    return op.result(op["outputShape"], dtype=DataType(op["newDataType"]))


def _refuse(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
    raise NotImplementedError(
        f"Custom proxy operations are not supported: {op.node} only stands for {op['customOp']!r} "
        "in a saved model, and cannot be run."
    )


CUSTOM_PROXY_OP = Op("CustomProxyOp", 93, _infer, _refuse, same_type=False)
