"""Measures of how well scores rank the samples of each group: a run of samples with the same id."""

from __future__ import annotations

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import GroupRanks, LambdaGradients, TopGains
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, reshape, where, zeros_like
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.columns import samples_by_column
from cntk_bridge.ops.elementwise import reciprocal
from cntk_bridge.ops.lowering_context import Derived, LoweringContext
from cntk_bridge.values.layout import Layout, Numbers


def _infer(op: OpContext) -> Signature:
    op.result(())  # refuses unrelated dynamic axes
    if any(not x.axes or max((1, *x.shape)) > 1 for x in op.inputs):
        raise op.error("each operand must have dynamic axes, and one number for each sample")
    return op.result((), ())


def _across_sequences(layout: Layout) -> Numbers:
    samples = samples_by_column(layout)
    return samples[samples >= 0]


def _operands(
    op: OpContext, context: LoweringContext, scores: Tensor, gains: Tensor, ids: Tensor
) -> list[Tensor]:
    """The group ids, scores and gains, ordered so that each group's samples are together.

    CNTK reads across the sequences and then along time, which tears apart a group that is one sequence.
    So the sequences are read one after another if that gives fewer groups.
    """
    if len({x.axes for x in op.inputs}) > 1 or any(p.row_width(x) > 1 for x in (scores, gains, ids)):
        raise op.error("the operands must have the same dynamic axes, and one number for each sample")
    operands = [reshape(x, x.shape[:1]) for x in (apply(Opcode.FLOOR, ids), scores, gains)]
    axes = op.inputs[0].axes
    if len(axes) < 2:
        return operands
    groups = operands[0]
    across = context.derived(Derived(_across_sequences, axes), groups.shape)
    torn = _group_count(groups) < _group_count(p.gather(groups, across))
    order = where(cast(torn, INT32), p.coordinate(groups.shape, 0, INT32), across)
    return [p.gather(x, order) for x in operands]


def _group_count(groups: Tensor) -> Tensor:
    before = p.gather(groups, p.coordinate(groups.shape, 0, INT32) - 1)
    later = p.coordinate(groups.shape, 0, groups.dtype) > 0
    return 1 + p.total(later * groups.ne(before))


def _mean_over_groups(terms: Tensor, groups: Tensor) -> Tensor:
    return p.total(terms) / _group_count(groups)


def _as_criterion(fraction: Tensor, samples: Tensor) -> Tensor:
    """A trainer divides by the number of samples, which leaves a percentage."""
    return reshape(fraction * 100 * p.length(samples.shape[0], fraction.dtype), (1,))


def _lambda_rank(op: OpContext, context: LoweringContext, *inputs: Tensor) -> Tensor:
    operands = _operands(op, context, *inputs)
    groups, scores, gains = operands
    ranks = p.custom_call(GroupRanks(extras=((groups.shape, INT32),) * 2), operands, groups.shape, INT32)
    discounts, best_discounts = (
        1 / apply(Opcode.LOG, cast(x, gains.dtype) + 2) for x in (ranks, p.extra_result(ranks, 0))
    )
    firsts = p.extra_result(ranks, 1)
    # Each group's ideal DCG is summed in the row of its first sample.
    ideal_dcg = p.scatter_add(zeros_like(gains), (firsts, gains * best_discounts))
    scale = reciprocal(p.gather(ideal_dcg, firsts))

    def gradient(g: Tensor, y: Tensor, scores: Tensor) -> list[Tensor]:
        lambdas = p.custom_call(LambdaGradients(), [*operands, discounts], scores.shape, scores.dtype)
        return [g * lambdas * apply(Opcode.ABS, scale)]

    loss = _as_criterion(1 - _mean_over_groups(gains * discounts * scale, groups), groups)
    return p.with_gradient(loss, [scores], gradient)


def _ndcg(op: OpContext, context: LoweringContext, *inputs: Tensor) -> Tensor:
    operands = _operands(op, context, *inputs)
    groups, _, gains = operands
    tops = p.custom_call(TopGains(), operands, gains.shape, gains.dtype)
    return p.detach(_as_criterion(_mean_over_groups(tops, groups), groups))


LAMBDA_RANK = Op("LambdaRank", 59, _infer, _lambda_rank)
NDCG = Op("NDCG", 60, _infer, _ndcg)
