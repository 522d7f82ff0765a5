"""Times and TransposeTimes: matrix multiplication."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import prod

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import volume
from cntk_bridge.compiler.ir.symbolic import always
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.compiler.sparse_gradients import once_for_each_row
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext, differ
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.sequence_axes import reconciled, without_sequence_axis
from cntk_bridge.ops.sequence_reductions import sequence_sum
from cntk_bridge.values.shape import FREE, INFERRED

# The inferInputRankToMap that sums the products over each sequence.
_OVER_SEQUENCE = -2
# From this size on, a matmul costs much more than finding the samples that have looked up the same row.
_LEAST_TERMS = 64
_LEAST_WEIGHTS = 1 << 14


def _match_inner(op: OpContext, inner: tuple[int, ...]) -> tuple[int, ...]:
    """The left operand's inner dimensions, which must equal the right operand's leading ones.

    A dimension that is to be inferred on one side is taken from the other.
    """
    right = op.shapes[1]
    pairs = list(zip(inner, right, strict=False))
    if len(inner) > len(right) or any(differ(a, b) for a, b in pairs):
        raise op.error(
            f"the left operand's inner dimensions {list(inner)} do not begin the right one's {right}"
        )
    if any(a == INFERRED and b == FREE for a, b in pairs):
        raise op.error("a dimension cannot be inferred from a free one")
    op.settle(1, (*(a if b == INFERRED else b for a, b in pairs), *right[len(inner) :]))
    op.conform(1, inner)
    return tuple(b if a == INFERRED else a for a, b in pairs)


def _infer_times(op: OpContext) -> Signature:
    left, right = op.shapes
    rank = op["outputRank"]
    kept = op["inferInputRankToMap"]
    if not 1 <= rank <= len(left) or left.IsUnknown or right.IsUnknown:
        raise op.error(f"outputRank must be from 1 to the left operand's rank, not {rank}")
    if kept < _OVER_SEQUENCE:
        raise op.error(f"inferInputRankToMap must not be less than {_OVER_SEQUENCE}")
    inner = left[rank:]
    if kept >= 0 and inner[-1:] == (INFERRED,):
        # The inferred dimension expands to all the right operand's remaining axes but its last `kept`.
        inner += (INFERRED,) * (len(right) - kept - len(inner))
    op.settle(0, left[:rank] + _match_inner(op, inner))
    result = op.result(left[:rank] + right[len(inner) :])
    return replace(result, axes=without_sequence_axis(op)) if kept == _OVER_SEQUENCE else result


def _infer_transpose_times(op: OpContext) -> Signature:
    left, right = op.shapes
    if op["outputRank"] != 1 or len(left) not in (1, 2):
        raise op.error("outputRank must be 1 and the left operand's rank 1 or 2")
    op.settle(0, _match_inner(op, left[:1]) + left[1:])
    return op.result((left[1:] or (1,)) + right[1:])


def _matmul(
    op: OpContext, context: LoweringContext, left: Tensor, right: Tensor, inner: int, transposed: bool
) -> Tensor:
    outer = prod(op.shapes[0]) // inner
    rest = prod(op.shapes[1]) // inner
    matrix = (outer, inner) if transposed else (inner, outer)
    if left.shape[0] == 1:
        context.looked_up(left, op.inputs[1].sparse)
        vectors = reshape(right, (volume((right.shape[0], rest)), inner))
        multiply = partial(p.matmul, b=reshape(left, matrix), transpose_b=transposed)
        costly = (
            context.counts_on_device
            and always(inner - _LEAST_TERMS)
            and always(inner * outer - _LEAST_WEIGHTS)
        )
        result = once_for_each_row(multiply, vectors) if costly else multiply(vectors)
    else:  # each sample has a matrix of its own
        matrices = reshape(left, (left.shape[0], 1, *matrix))
        matrices = permute(matrices, (0, 1, 3, 2)) if transposed else matrices
        result = p.reduce("sum", matrices * reshape(right, (right.shape[0], rest, inner, 1)), [2])
    rows = right.shape[0] if left.shape[0] == 1 else left.shape[0]
    return reshape(result, (rows, *op.outputs[0].shape[::-1]))


def _times(op: OpContext, context: LoweringContext, left: Tensor, right: Tensor) -> Tensor:
    inner = prod(op.shapes[0][op["outputRank"] :])
    axes = op.inputs[0].axes
    if op["inferInputRankToMap"] != _OVER_SEQUENCE:
        return _matmul(op, context, left, right, inner, transposed=False)
    right = reconciled(op, context, right, op.inputs[1].axes, axes)
    return sequence_sum(context, _matmul(op, context, left, right, inner, transposed=False), axes)


def _transpose_times(op: OpContext, context: LoweringContext, left: Tensor, right: Tensor) -> Tensor:
    return _matmul(op, context, left, right, op.shapes[0][0], transposed=True)


TIMES = Op("Times", 31, _infer_times, _times)
TRANSPOSE_TIMES = Op("TransposeTimes", 32, _infer_transpose_times, _transpose_times)
