"""The largest elements along axis 0, and their indices."""

from __future__ import annotations

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import volume
from cntk_bridge.compiler.ir.routines import PutAlong, TakeAlong, TopK
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.elementwise import aligned
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.axis import Axis


def _infer(op: OpContext) -> list[Signature]:
    (shape,) = op.shapes
    k = op["numItems"]
    if op.axis(op.node.attributes.get("axis", Axis(0)), max(len(shape), 1)) != 0:
        raise op.error("the primitive works along axis 0")
    length = shape[0] if shape else 1
    if k < 1 or 0 <= length < k:
        raise op.error(f"k must be from 1 to the length of the axis, not {k}")
    result = op.result((k, *shape[1:]) if shape else ())
    return [result, result]


def _top_k(op: OpContext, context: LoweringContext, x: Tensor) -> list[Tensor]:
    x = aligned(x, max(len(op.shapes[0]), 1))
    rows = reshape(x, (volume(x.shape[:-1]), x.shape[-1]))
    chosen = (rows.shape[0], op["numItems"])
    indices = p.custom_call(TopK(), [rows], chosen, INT32)
    values = p.custom_call(TakeAlong(), [rows, indices], chosen, x.dtype)

    def gradient(g: Tensor, y: Tensor, rows: Tensor) -> list[Tensor]:
        return [p.custom_call(PutAlong(), [g, indices], rows.shape, g.dtype)]

    results = p.with_gradient(values, [rows], gradient), cast(indices, x.dtype)
    return [reshape(result, context.shape(op.outputs[0])) for result in results]


TOP_K = Op("TopK", 87, _infer, _top_k, outputs=2, second_output="_TopKIndexMask")
