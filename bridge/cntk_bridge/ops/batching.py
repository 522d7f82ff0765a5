"""Moving the batch axis among the static axes, and back. The plan then holds for one batch size."""

from __future__ import annotations

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import Extent
from cntk_bridge.compiler.tensor import Tensor, reshape
from cntk_bridge.graph.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.graph.nodes import LayOut, Node, Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context, Facts
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import FREE


def _same_rows(x: Tensor, rows: Extent) -> Tensor:
    """`x`, with another expression for its number of rows."""
    return p.gather(x, p.coordinate((rows,), 0, "int32"))


def _infer_unpack(site: Site) -> Signature:
    if site.inputs[0].axes not in ((BATCH,), UNKNOWN_AXES):
        raise site.error("the operand must have a batch axis and no sequence axis")
    return site.result((*site.shapes[0], FREE), ())


def _unpack(site: Site, context: Context, x: Tensor) -> Tensor:
    x = _same_rows(x, context.fixed_rows((BATCH,)))
    return reshape(x, (1, *x.shape))


def _infer_to_batch(site: Site) -> Signature:
    if site.inputs[0].axes not in ((), UNKNOWN_AXES) or not site.shapes[0]:
        raise site.error("the operand must have a static axis and no dynamic one")
    return site.result(site.shapes[0][:-1], (BATCH,))


def _batch_layout(node: Node, facts: Facts) -> Layout:
    (operand,) = node.inputs
    if (count := operand.signature.shape[-1]) > 0:
        return Layout.uniform(count, 1)
    if (BATCH,) not in facts:
        raise ValueError(f"{node}: the last axis of {operand} is free, and no input gives the batch size.")
    layout: Layout = facts[BATCH,]
    return layout


def _to_batch(site: Site, context: Context, x: Tensor) -> Tensor:
    if (count := context.fixed_rows((BATCH,))) != x.shape[1]:
        raise site.error(f"the last axis must have the length of the batch, {count}")
    return _same_rows(reshape(x, x.shape[1:]), context.rows((BATCH,)))


UNPACK_BATCH = Op("UnpackBatchAxis", 79, _infer_unpack, _unpack)
TO_BATCH = Op("ToBatchAxis", 80, _infer_to_batch, _to_batch, lay_out=LayOut(_batch_layout))
