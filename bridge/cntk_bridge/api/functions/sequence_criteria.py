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
    """Prepares labels for ForwardBackward.

    Args:
        labels: A one-hot vector for each time step, with 2 in place of 1 where a label begins.
    """
    return operation(ctc.LABELS_TO_GRAPH, [labels], name)


def ForwardBackward(
    graph: Operand, features: Operand, blankTokenId: int, delayConstraint: int, name: str = ""
) -> Function:
    """The connectionist temporal classification (CTC) loss, as one number for the minibatch.

    Args:
        graph: The labels, from LabelsToGraph.
        features: The scores of the classes at each time step, before any softmax.
        blankTokenId: The index of the blank class.
        delayConstraint: How many time steps late a label may end, or -1 for no limit.
    """
    blank = operator.index(blankTokenId)
    delay = operator.index(delayConstraint)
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
    """The edit distance between the most likely tokens and the labels, as one number for the minibatch.

    It is the number of edits for each label, times the number of time steps, so that a Trainer's average is
    the error rate.

    Args:
        substitutionPenalty, deletionPenalty, insertionPenalty: The cost of each kind of edit. They choose the
        alignment, whose edits are then counted.
        squashInputs: Whether a run of equal tokens counts as one.
        tokensToIgnore: Tokens that are left out, such as CTC's blank.
    """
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
    """The LambdaRank loss for learning to rank.

    Its value is 1 minus the mean NDCG of the groups, in percent, times the number of samples. Its gradient is
    LambdaRank's.

    Args:
        prediction: Each item's score.
        gains: Each item's relevance.
        groupId: Which group, such as a query, each item belongs to.
    """
    return operation(ranking.LAMBDA_RANK, [prediction, gains, groupId], name)


def NDCGAt1(prediction: Operand, gains: Operand, groupId: Operand, name: str = "") -> Function:
    """The gain of each group's top-ranked item, as a percentage of the group's highest gain.

    The result is the mean over the groups, times the number of samples.

    Args:
        prediction: Each item's score.
        gains: Each item's relevance.
        groupId: Which group, such as a query, each item belongs to.
    """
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
    """Not supported.

    Raises:
        NotImplementedError: Always.
    """
    raise NotImplementedError("LatticeSequenceWithSoftmax: training on speech lattices is not supported.")
