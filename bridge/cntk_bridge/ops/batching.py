"""Moving the batch axis among the static axes, and back. Each batch size then needs a plan of its own."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Extent, constant, factor
from cntk_bridge.compiler.ir.tensor import Tensor, const, reshape
from cntk_bridge.graph.nodes import LayOut, Node, Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import BatchMetadata, LoweringContext
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import FREE


def _same_rows(x: Tensor, rows: Extent) -> Tensor:
    """`x`, with another expression for its number of rows."""
    return p.gather(x, p.coordinate((rows,), 0, INT32))


def _infer_unpack(op: OpContext) -> Signature:
    if op.inputs[0].axes not in ((BATCH,), UNKNOWN_AXES):
        raise op.error("the operand must have a batch axis and no sequence axis")
    return op.result((*op.shapes[0], FREE), ())


def _unpack(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    x = _same_rows(x, context.free_rows((BATCH,)))
    return reshape(x, (1, *x.shape))


def _infer_to_batch(op: OpContext) -> Signature:
    if op.inputs[0].axes not in ((), UNKNOWN_AXES) or not op.shapes[0]:
        raise op.error("the operand must have a static axis and no dynamic one")
    return op.result(op.shapes[0][:-1], (BATCH,))


def _batch_layout(node: Node, metadata: BatchMetadata, *length: NDArray[Any]) -> Layout:
    return Layout.uniform(int(length[0][0]) if length else node.inputs[0].signature.shape[-1], 1)


def _needs_length(node: Node) -> tuple[int, ...]:
    """A free length is known only once the operand has been lowered."""
    return (0,) if node.inputs[0].signature.shape[-1] < 0 else ()


def _last_length(position: int, x: Tensor) -> Tensor:
    return const(factor(x.shape[1]), (1,), INT32)


def _to_batch(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    if context.batch or x.shape[1] != context.free_rows((BATCH,)):
        # Which batch the result lies on depends on both lengths.
        constant(x.shape[1])
        context.fixed_rows((BATCH,))
    return _same_rows(reshape(x, x.shape[1:]), context.rows((BATCH,)))


UNPACK_BATCH = Op("UnpackBatchAxis", 79, _infer_unpack, _unpack)
TO_BATCH = Op(
    "ToBatchAxis", 80, _infer_to_batch, _to_batch, lay_out=LayOut(_batch_layout, _needs_length, _last_length)
)
