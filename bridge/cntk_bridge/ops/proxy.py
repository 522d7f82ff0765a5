"""A stand-in for an operation that another runtime carries out."""

from __future__ import annotations

from cntk_bridge.compiler.tensor import Tensor
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.values.types import DataType


def _infer(site: Site) -> Signature:
    return site.result(site["outputShape"], dtype=DataType(site["newDataType"]))


def _refuse(site: Site, context: Context, *operands: Tensor) -> Tensor:
    raise NotImplementedError(
        f"Custom proxy operations are not supported: {site.node} only stands for {site['customOp']!r} "
        "in a saved model, and cannot be run."
    )


CUSTOM_PROXY_OP = Op("CustomProxyOp", 93, _infer, _refuse, same_type=False)
