"""Writing to a parameter or a constant from inside a graph."""

from __future__ import annotations

from cntk_bridge.compiler.tensor import Tensor, cast
from cntk_bridge.graph.axis import UNKNOWN_AXES
from cntk_bridge.graph.nodes import Op, Signature, VariableKind
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.values.shape import INFERRED
from cntk_bridge.values.types import dtype_name


def _infer(site: Site) -> Signature:
    (target, _), (own, given) = site.operands, site.shapes
    if not target.stored and target.kind != VariableKind.Placeholder:
        raise site.error("only a Parameter or a Constant can be assigned to")
    if site.inputs[1].axes not in ((), UNKNOWN_AXES):
        raise site.error("the value must not have dynamic axes")
    own = given if own.IsUnknown else own
    if len(own) != len(given) or any(min(a, b) > 0 and a != b for a, b in zip(own, given, strict=True)):
        raise site.error("the two shapes must be equal")
    return site.result(site.settle(0, (max(a, b, INFERRED) for a, b in zip(own, given, strict=True))), ())


def _assign(site: Site, context: Context, target: Tensor, x: Tensor) -> Tensor:
    context.program.updates[target] = cast(x, target.dtype)
    return cast(x, dtype_name(site.outputs[0].dtype))


ASSIGN = Op("Assign", 73, _infer, _assign, same_type=False)
