"""Matrix products."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import prod

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import volume
from cntk_bridge.compiler.sparse import once_for_each_row
from cntk_bridge.compiler.tensor import Tensor, reshape
from cntk_bridge.compiler.views import permute
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.ops.sequence_axes import reconciled, without_sequence_axis
from cntk_bridge.ops.sequence_reductions import sequence_sum
from cntk_bridge.values.shape import FREE, INFERRED

# The inferInputRankToMap that sums the products over each sequence.
_OVER_SEQUENCE = -2
# From this size on, a product costs much more than finding the samples that have looked up the same row.
_LEAST_TERMS, _LEAST_WEIGHTS = 64, 1 << 14


def _matched(site: Site, inner: tuple[int, ...]) -> tuple[int, ...]:
    """The left operand's inner dimensions, checked against, and filled in from, the right's first."""
    right = site.shapes[1]
    if len(inner) > len(right) or any(min(a, b) >= 0 and a != b for a, b in zip(inner, right, strict=False)):
        raise site.error(
            f"the left operand's inner dimensions {list(inner)} do not begin the right one's {right}"
        )
    if any(a == INFERRED and b == FREE for a, b in zip(inner, right, strict=False)):
        raise site.error("a dimension cannot be inferred from a free one")
    site.settle(
        1, (*(a if b == INFERRED else b for a, b in zip(inner, right, strict=False)), *right[len(inner) :])
    )
    return tuple(b if a == INFERRED else a for a, b in zip(inner, right, strict=False))


def _infer_times(site: Site) -> Signature:
    (left, right), rank, kept = site.shapes, site["outputRank"], site["inferInputRankToMap"]
    if not 1 <= rank <= len(left) or left.IsUnknown or right.IsUnknown:
        raise site.error(f"outputRank must be from 1 to the left operand's rank, not {rank}")
    if kept < _OVER_SEQUENCE:
        raise site.error(f"inferInputRankToMap must not be less than {_OVER_SEQUENCE}")
    inner = left[rank:]
    if kept >= 0 and inner[-1:] == (INFERRED,):  # it stands for as many axes as leave `kept` of the right's
        inner += (INFERRED,) * (len(right) - kept - len(inner))
    site.settle(0, left[:rank] + _matched(site, inner))
    result = site.result(left[:rank] + right[len(inner) :])
    return replace(result, axes=without_sequence_axis(site)) if kept == _OVER_SEQUENCE else result


def _infer_transpose_times(site: Site) -> Signature:
    left, right = site.shapes
    if site["outputRank"] != 1 or len(left) not in (1, 2):
        raise site.error("outputRank must be 1 and the left operand's rank 1 or 2")
    site.settle(0, _matched(site, left[:1]) + left[1:])
    return site.result((left[1:] or (1,)) + right[1:])


def _product(
    site: Site, context: Context, left: Tensor, right: Tensor, inner: int, transposed: bool
) -> Tensor:
    outer, rest = prod(site.shapes[0]) // inner, prod(site.shapes[1]) // inner
    matrix = (outer, inner) if transposed else (inner, outer)
    if left.shape[0] == 1:
        context.looked_up(left, site.inputs[1].sparse)
        vectors = reshape(right, (volume((right.shape[0], rest)), inner))
        product = partial(p.matmul, b=reshape(left, matrix), transpose_b=transposed)
        costly = context.counts_on_device and inner >= _LEAST_TERMS and inner * outer >= _LEAST_WEIGHTS
        result = once_for_each_row(product, vectors) if costly else product(vectors)
    else:  # each sample has a matrix of its own
        matrices = reshape(left, (left.shape[0], 1, *matrix))
        matrices = permute(matrices, (0, 1, 3, 2)) if transposed else matrices
        result = p.reduce("sum", matrices * reshape(right, (right.shape[0], rest, inner, 1)), [2])
    rows = right.shape[0] if left.shape[0] == 1 else left.shape[0]
    return reshape(result, (rows, *site.outputs[0].shape[::-1]))


def _times(site: Site, context: Context, left: Tensor, right: Tensor) -> Tensor:
    inner, axes = prod(site.shapes[0][site["outputRank"] :]), site.inputs[0].axes
    if site["inferInputRankToMap"] != _OVER_SEQUENCE:
        return _product(site, context, left, right, inner, False)
    right = reconciled(site, context, right, site.inputs[1].axes, axes)
    return sequence_sum(context, _product(site, context, left, right, inner, False), axes)


def _transpose_times(site: Site, context: Context, left: Tensor, right: Tensor) -> Tensor:
    return _product(site, context, left, right, site.shapes[0][0], True)


TIMES = Op("Times", 31, _infer_times, _times)
TRANSPOSE_TIMES = Op("TransposeTimes", 32, _infer_transpose_times, _transpose_times)
