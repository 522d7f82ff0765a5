"""The losses and metrics that are primitives. Each gives one number for the whole minibatch."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.tensor import Tensor, expand, reshape, where
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.elementwise import aligned, broadcast, log
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.reductions import first_extreme, numbering, one_number
from cntk_bridge.ops.softmax import column_axes, log_softmax


def _summed(name: str, code: int, formula: Callable[..., Tensor]) -> Op:
    """The sum of `formula`, which takes the op context and the operands, broadcast to one shape."""

    def infer(op: OpContext) -> Signature:
        broadcast(op)
        return one_number(op)

    def lower(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
        common = broadcast(op)
        if any(x.axes not in ((), common.axes) for x in op.inputs):
            raise op.error("the operands have different dynamic axes")
        tensors = (expand(aligned(x, len(common.shape)), context.shape(common)) for x in operands)
        return reshape(p.total(formula(op, *tensors)), (1,))

    return Op(name, code, infer, lower)


def _cross_entropy(op: OpContext, z: Tensor, labels: Tensor) -> Tensor:
    return -labels * log_softmax(z, column_axes(op, z))


def _misses(op: OpContext, z: Tensor, labels: Tensor, top: Tensor | float = 1) -> Tensor:
    """Whether at least `top` classes rank before the labelled one, counted so that nothing is sorted."""
    axes = column_axes(op, z)
    number = numbering(z, axes)
    label = first_extreme("max", labels, axes)
    score = p.reduce("sum", where(number.eq(label), z, 0), axes)
    before = p.reduce("sum", where(z.eq(score), number < label, 1 - (z < score)), axes)
    return before >= (p.reduce("max", top, axes) if isinstance(top, Tensor) else top)


def _logistic(op: OpContext, probability: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    labels = p.detach(labels)
    losses = -log((2 * labels - 1) * probability + (1 - labels))
    if weights is None:
        return losses
    # CNTK divides the value by the mean weight, but not the gradient.
    weighted = p.total(losses * p.detach(weights))
    value = weighted * p.length(weights.size, weights.dtype) / p.total(weights)
    return p.with_gradient(value, [weighted], lambda g, y, weighted: [g])


SQUARED_ERROR = _summed("SquaredError", 34, lambda op, a, b: (a - b) * (a - b))
CROSS_ENTROPY_WITH_SOFTMAX = _summed("CrossEntropyWithSoftmax", 35, _cross_entropy)
CLASSIFICATION_ERROR = _summed("ClassificationError", 36, _misses)
LOGISTIC = _summed("Logistic", 48, _logistic)
