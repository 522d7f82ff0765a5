"""Reductions over static axes, and over the batch."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.tensor import Tensor, reshape
from cntk_bridge.graph.axis import ALL, ALL_STATIC, BATCH, UNKNOWN_AXES
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context

_FORMULAS: dict[str, Callable[[Tensor, list[int]], Tensor]] = {
    "Sum": lambda x, axes: p.reduce("sum", x, axes),
}


def _infer(site: Site) -> Signature:
    (x,), axis = site.inputs, site["axis"]
    if axis in (ALL, ALL_STATIC):
        return site.result((), () if axis == ALL else None)
    if axis == BATCH:
        if x.axes not in ((BATCH,), UNKNOWN_AXES):
            raise site.error(
                "only an operand with a batch axis and no sequence axis can be reduced over the batch"
            )
        return site.result(x.shape, ())
    index = site.axis(axis, max(len(x.shape), 1))
    return site.result([1 if i == index else n for i, n in enumerate(x.shape)])


def _reduce(site: Site, context: Context, x: Tensor) -> Tensor:
    axis, rank = site["axis"], len(x.shape) - 1
    if axis in (ALL, ALL_STATIC, BATCH):
        axes = [0] * (axis != ALL_STATIC) + [*range(1, rank + 1)] * (axis != BATCH)
    else:
        axes = [rank - site.axis(axis, rank)] if rank else []
    return reshape(_FORMULAS[site["reductionOpName"]](x, axes), context.shape(site.outputs[0]))


REDUCE_ELEMENTS = Op("ReduceElements", 39, _infer, _reduce)
