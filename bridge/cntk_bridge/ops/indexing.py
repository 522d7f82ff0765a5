"""Operations whose operand is a set of indices."""

from __future__ import annotations

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.tensor import Tensor, reshape
from cntk_bridge.compiler.views import permute
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context

# Indices are 32-bit inside kernels.
_MOST_CLASSES = 2**31 - 256


def _infer_one_hot(site: Site) -> Signature:
    (shape,), classes = site.shapes, site["numClass"]
    if not 1 <= classes <= _MOST_CLASSES:
        raise site.error(f"the number of classes must be from 1 to {_MOST_CLASSES}, not {classes}")
    axis = site.axis(site["onehotAxis"], len(shape) + 1)
    return site.result((*shape[:axis], classes, *shape[axis:]), sparse=site["oneHotOutputSparse"])


def _one_hot(site: Site, context: Context, x: Tensor) -> Tensor:
    classes, rank = site["numClass"], len(x.shape)
    hot = reshape(p.one_hot(p.to_index(x, classes), classes, x.dtype), (*x.shape, classes))
    order = list(range(rank))
    order.insert(rank - site.axis(site["onehotAxis"], rank), rank)
    return permute(hot, order)


ONE_HOT = Op("OneHotOp", 68, _infer_one_hot, _one_hot)
