"""The largest elements along axis 0, and their indices."""

from __future__ import annotations

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.dtypes import INT32
from cntk_bridge.compiler.extents import volume
from cntk_bridge.compiler.routines import PutAlong, TakeAlong, TopK
from cntk_bridge.compiler.tensor import Tensor, cast, reshape
from cntk_bridge.graph.axis import Axis
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.ops.elementwise import aligned


def _infer(site: Site) -> list[Signature]:
    (shape,), k = site.shapes, site["numItems"]
    if site.axis(site.node.attributes.get("axis", Axis(0)), max(len(shape), 1)) != 0:
        raise site.error("the primitive works along axis 0")
    if k < 1 or 0 <= (*shape, 1)[0] < k:
        raise site.error(f"k must be from 1 to the length of the axis, not {k}")
    return [site.result((k, *shape[1:]) if shape else ())] * 2


def _top_k(site: Site, context: Context, x: Tensor) -> list[Tensor]:
    x = aligned(x, max(len(site.shapes[0]), 1))
    rows = reshape(x, (volume(x.shape[:-1]), x.shape[-1]))
    chosen = (rows.shape[0], site["numItems"])
    indices = p.call(TopK(), [rows], chosen, INT32)
    values = p.call(TakeAlong(), [rows, indices], chosen, x.dtype)

    def gradient(g: Tensor, y: Tensor, rows: Tensor) -> list[Tensor]:
        return [p.call(PutAlong(), [g, indices], rows.shape, g.dtype)]

    results = p.with_gradient(values, [rows], gradient), cast(indices, x.dtype)
    return [reshape(result, context.shape(site.outputs[0])) for result in results]


TOP_K = Op("TopK", 87, _infer, _top_k, outputs=2, second_output="_TopKIndexMask")
