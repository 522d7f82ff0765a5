"""Metrics of where the one positive of a group is ranked. A group is a sequence, so nothing can split it."""

from __future__ import annotations

import math
from collections.abc import Callable

from cntk_bridge.api.function import Function, block
from cntk_bridge.api.functions.elementwise import (
    ElementDivide,
    ElementSelect,
    ElementTimes,
    Equal,
    Greater,
    Less,
    LessEqual,
    Log,
    Minus,
    Plus,
)
from cntk_bridge.api.functions.sequences import SequenceBroadcastAs, SequenceReduceSum
from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.values.arguments import whole_number

__all__ = ["HitRatioAtK", "NDCGAtK"]

Number = Callable[[float], Constant]


def HitRatioAtK(scores: Operand, labels: Operand, k: int, name: str = "") -> Function:
    """For each sequence, 1 if its positive candidate is among the k highest scores, else 0.

    Args:
        scores: One for each candidate. The candidates of a group are the time steps of a sequence. One that
            ties with the positive, or is NaN, ranks ahead of it.
        labels: 1 for the positive candidate, else 0. Without exactly one positive, the result is NaN.
        k: How many of the highest scores count.

    Raises:
        ValueError: An operand is not a sequence of single numbers, or `k` is below 1.
    """
    return _ranked("HitRatioAtK", scores, labels, k, name or f"HR@{k}", lambda _, number: number(1))


def NDCGAtK(scores: Operand, labels: Operand, k: int, name: str = "") -> Function:
    """For each sequence, 1 / log2(1 + rank) of its positive candidate, or 0 if the rank is above k.

    Args:
        scores: One for each candidate. The candidates of a group are the time steps of a sequence. One that
            ties with the positive, or is NaN, ranks ahead of it.
        labels: 1 for the positive candidate, else 0. Without exactly one positive, the result is NaN.
        k: How many of the highest scores count.

    Raises:
        ValueError: An operand is not a sequence of single numbers, or `k` is below 1.
    """

    def gain(ahead: Operand, number: Number) -> Operand:
        return ElementDivide(number(math.log(2)), Log(Plus(ahead, number(2))))

    return _ranked("NDCGAtK", scores, labels, k, name or f"NDCG@{k}", gain)


def _ranked(
    op: str, scores: Operand, labels: Operand, k: int, name: str, gain: Callable[[Operand, Number], Operand]
) -> Function:
    k = whole_number("k", k, 1)
    for var in map(var_of, (scores, labels)):
        if len(var.signature.axes) < 2 or any(size != 1 for size in var.signature.shape):
            raise ValueError(f"{op} needs one number at each step of a sequence, and {var} is not that.")
    data_type = var_of(scores).signature.dtype

    def number(value: float) -> Constant:
        return Constant.Scalar(data_type, value)

    def body(scores: Operand, labels: Operand) -> Function:
        zero, one = number(0), number(1)
        positive = Greater(labels, zero)
        target = SequenceReduceSum(ElementSelect(positive, scores, zero))
        # A comparison with NaN is false, so a negative is behind only if it is known to be lower.
        behind = Less(scores, SequenceBroadcastAs(target, scores))
        ahead = Minus(SequenceReduceSum(Minus(one, behind)), one)
        hit = ElementTimes(Less(ahead, number(k)), LessEqual(target, number(math.inf)))
        well_formed = Equal(SequenceReduceSum(positive), one)
        return ElementSelect(well_formed, ElementTimes(hit, gain(ahead, number)), number(math.nan))

    return block(op, [scores, labels], body, name)
