"""Losses and metrics of whole sequences, or of groups of samples. Each gives one number for a minibatch."""

from __future__ import annotations

import operator
from collections.abc import Iterable

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.functions.operands import whole_numbers
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops import ctc, edit_distance, ranking

__all__ = [
    "EditDistanceError",
    "ForwardBackward",
    "LabelsToGraph",
    "LambdaRank",
    "LatticeSequenceWithSoftmax",
    "NDCGAt1",
]


def LabelsToGraph(labels: Operand, name: str = "") -> Function:
    """Labels for ForwardBackward: a one-hot for each step, with 2 in place of 1 where a label begins."""
    return operation(ctc.LABELS_TO_GRAPH, [labels], name)


def ForwardBackward(
    graph: Operand, features: Operand, blankTokenId: int, delayConstraint: int, name: str = ""
) -> Function:
    """The CTC loss of unnormalised scores. A label may end up to `delayConstraint` steps late; -1 is any."""
    blank, delay = operator.index(blankTokenId), operator.index(delayConstraint)
    return operation(ctc.FORWARD_BACKWARD, [graph, features], name, BlankTokenId=blank, DelayConstraint=delay)


def EditDistanceError(
    prediction: Operand,
    labels: Operand,
    substitutionPenalty: float,
    deletionPenalty: float,
    insertionPenalty: float,
    squashInputs: bool,
    tokensToIgnore: Iterable[int],
    name: str = "",
) -> Function:
    """The edits for each label on the cheapest way from the most likely tokens, times the number of steps."""
    penalties = map(float, (substitutionPenalty, deletionPenalty, insertionPenalty))
    return operation(
        edit_distance.EDIT_DISTANCE_ERROR,
        [prediction, labels],
        name,
        **dict(zip(edit_distance.PENALTIES, penalties, strict=True)),
        SquashInputs=bool(squashInputs),
        TokensToIgnore=whole_numbers(tokensToIgnore),
    )


def LambdaRank(prediction: Operand, gains: Operand, groupId: Operand, name: str = "") -> Function:
    """1 - the groups' mean NDCG, in percent, times the number of samples; the gradient is LambdaRank's."""
    return operation(ranking.LAMBDA_RANK, [prediction, gains, groupId], name)


def NDCGAt1(prediction: Operand, gains: Operand, groupId: Operand, name: str = "") -> Function:
    """The gain ranked first, as a mean percentage of its group's best, times the number of samples."""
    return operation(ranking.NDCG, [prediction, gains, groupId], name)


def LatticeSequenceWithSoftmax(
    labels: Operand,
    prediction: Operand,
    scaledLogLikelihood: Operand,
    lattice: Operand,
    symbolListPath: str,
    phonePath: str,
    stateListPath: str,
    transitionProbabilityPath: str,
    configFilePath: str,
    smoothingWeight: float,
    frameDropThreshold: float,
    doReferenceAlign: bool,
    gammarUsesMBR: bool,
    gammarAMF: float,
    gammarLMF: float,
    gammarBMMIFactor: float,
    gammarWordPenalty: float,
    name: str = "",
) -> Function:
    """Not supported: it always throws."""
    raise NotImplementedError("LatticeSequenceWithSoftmax: training on speech lattices is not supported.")
