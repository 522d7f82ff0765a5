"""Operations along a sequence. Each is built as the block or primitive that CNTK's model files have."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, overload

from cntk_bridge.api.function import Function, as_function, block, operation
from cntk_bridge.api.functions.delay import FutureValue, PastValue
from cntk_bridge.api.functions.elementwise import ElementDivide, ElementTimes, Exp, Minus
from cntk_bridge.api.functions.operands import float_number, whole_numbers
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.variable import Operand
from cntk_bridge.ops import sequence_padding as padding
from cntk_bridge.ops import sequence_reductions, sequence_slice
from cntk_bridge.ops import sequence_selection as selection
from cntk_bridge.ops.reductions import REDUCE_ELEMENTS
from cntk_bridge.ops.sequence_axes import RECONCILE
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.axis import Axis

__all__ = [
    "ReconcileDynamicAxes",
    "SequenceBroadcastAs",
    "SequenceFirst",
    "SequenceGather",
    "SequenceIsFirst",
    "SequenceIsLast",
    "SequenceLast",
    "SequenceReduceMax",
    "SequenceReduceSum",
    "SequenceScatter",
    "SequenceSlice",
    "SequenceSoftmax",
    "SequenceUnpack",
    "SequenceWhere",
    "ToSequence",
    "ToSequenceLike",
]


def ReconcileDynamicAxes(operand: Operand, axesAsOperand: Operand, name: str = "") -> Function:
    """The operand, on the dynamic axes of `axesAsOperand`.

    It is repeated along an axis that it lacks. If both have a sequence axis, their lengths must be equal.
    """
    return operation(RECONCILE, [operand, axesAsOperand], name)


def SequenceBroadcastAs(operand: Operand, broadcastAs: Operand, name: str = "") -> Function:
    """Repeats an operand that has one sample for each sequence, at every time step of `broadcastAs`."""
    return block("Sequence::BroadcastAs", [operand, broadcastAs], ReconcileDynamicAxes, name)


def _within(x: Operand, steps: int) -> Function:
    """1 at the first `steps` steps, or the last if that is negative, and 0 elsewhere."""
    delay = PastValue if steps > 0 else FutureValue
    return delay(ReconcileDynamicAxes(float_number(0), x), float_number(1), abs(steps))


def SequenceIsFirst(operand: Operand, name: str = "") -> Function:
    """1 at the first step of each sequence, and 0 elsewhere."""
    return block("Sequence::IsFirst", [operand], lambda x: _within(x, 1), name)


def SequenceIsLast(operand: Operand, name: str = "") -> Function:
    """1 at the last step of each sequence, and 0 elsewhere."""
    return block("Sequence::IsLast", [operand], lambda x: _within(x, -1), name)


def SequenceWhere(condition: Operand, name: str = "") -> Function:
    """The indices of the time steps where the condition is 1, as a sequence. A 2 gives its index twice."""
    return operation(selection.WHERE, [condition], name)


def _index(x: Operand, condition: Operand, factors: Sequence[int] | None) -> Function:
    settings = {}
    if factors is not None:
        pair = whole_numbers(factors)
        if len(pair) != 2:
            raise ValueError(f"A derived sequence axis takes a scaling and an additive factor, not {pair}.")
        settings[selection.SCALING], settings[selection.ADDITIVE] = pair
    return operation(selection.PACKED_INDEX, [x, operation(selection.WHERE, [condition], "", **settings)], "")


def _gathered(x: Operand, condition: Operand, factors: Sequence[int] | None) -> Function:
    return operation(selection.GATHER_PACKED, [x, _index(x, condition, factors)], "")


@overload
def SequenceGather(
    operand: Operand,
    condition: Operand,
    newDerivedSequenceAxisScalingAndAdditiveFactor: Sequence[int] | None = None,
    name: str = "",
) -> Function: ...
@overload
def SequenceGather(operand: Operand, condition: Operand, name: str) -> Function: ...


@name_may_come_early
def SequenceGather(
    operand: Operand,
    condition: Operand,
    newDerivedSequenceAxisScalingAndAdditiveFactor: Sequence[int] | None = None,
    name: str = "",
) -> Function:
    """The time steps of the operand where the condition is 1, as a new sequence.

    Args:
        condition: 1 or 0 at each time step.
        newDerivedSequenceAxisScalingAndAdditiveFactor: A pair (a, b), which declares that a sequence of
            length n becomes one of length a * n + b. Results with the same pair share their sequence axis.
    """
    factors = newDerivedSequenceAxisScalingAndAdditiveFactor
    return block("Sequence::Gather", [operand, condition], lambda x, c: _gathered(x, c, factors), name)


@overload
def SequenceScatter(
    operand: Operand,
    condition: Operand,
    newDerivedSequenceAxisScalingAndAdditiveFactor: Sequence[int] | None = None,
    name: str = "",
) -> Function: ...
@overload
def SequenceScatter(operand: Operand, condition: Operand, name: str) -> Function: ...


@name_may_come_early
def SequenceScatter(
    operand: Operand,
    condition: Operand,
    newDerivedSequenceAxisScalingAndAdditiveFactor: Sequence[int] | None = None,
    name: str = "",
) -> Function:
    """Undoes SequenceGather: puts the operand's time steps where the condition is 1, and zeros elsewhere.

    Args:
        condition: 1 or 0 at each time step.
        newDerivedSequenceAxisScalingAndAdditiveFactor: A pair (a, b), which declares that a sequence of
            length n becomes one of length a * n + b. Results with the same pair share their sequence axis.
    """

    def body(x: Operand, c: Operand) -> Function:
        index = _index(c, c, newDerivedSequenceAxisScalingAndAdditiveFactor)
        return operation(selection.SCATTER_PACKED, [x, index, c], "")

    return block("Sequence::Scatter", [operand, condition], body, name)


def SequenceSlice(operand: Operand, beginIndex: int, endIndex: int, name: str = "") -> Function:
    """A range of the time steps of each sequence. For a single step, the result has no sequence axis.

    Args:
        beginIndex: The first time step. A negative one counts from the end.
        endIndex: One past the last time step. 0 or a negative one counts from the end.
    """
    begin, end = operator.index(beginIndex), operator.index(endIndex)
    if begin == end == 0:
        return as_function(operand)

    def body(x: Operand) -> Function:
        flags = []
        if begin:
            flags.append(Minus(float_number(1), _within(x, begin)) if begin > 0 else _within(x, begin))
        if end:
            flags.append(Minus(float_number(1), _within(x, end)) if end < 0 else _within(x, end))
        scaling = 1 if end <= begin else 0  # whether the result's length follows the operand's
        return _gathered(x, reduce(ElementTimes, flags), (scaling, end - begin))

    return block(sequence_slice.BLOCK_NAME, [operand], body, name)


def SequenceFirst(operand: Operand, name: str = "") -> Function:
    """The first time step of each sequence. The result has no sequence axis."""
    return SequenceSlice(operand, 0, 1, name)


def SequenceLast(operand: Operand, name: str = "") -> Function:
    """The last time step of each sequence. The result has no sequence axis."""
    return SequenceSlice(operand, -1, 0, name)


def SequenceUnpack(
    operand: Operand, paddingValue: float, supressMaskOutput: bool, name: str = ""
) -> Function:
    """Turns the sequence axis into a last static axis, padded to the longest sequence.

    Args:
        paddingValue: What fills the time steps after a sequence's end.
        supressMaskOutput: Whether to leave out the second output, which is 1 at the real time steps and 0 in
            the padding.
    """
    settings = {padding.PADDING: float(paddingValue), padding.NO_MASK: bool(supressMaskOutput)}
    return operation(padding.UNPACK, [operand], name, **settings)


def reduced_sequence(kind: str, operand: Operand, name: str = "") -> Function:
    """A reduction over the steps of each sequence, for a kind that has a neutral value to pad with."""

    def body(x: Operand) -> Function:
        padded = SequenceUnpack(x, sequence_reductions.NEUTRAL[kind], True, name)
        return operation(
            REDUCE_ELEMENTS, [padded], "", axis=Axis(-1), reductionOpName=kind, reductionKeepDimensions=False
        )

    return block(sequence_reductions.BLOCK_NAME, [operand], body, name)


def SequenceReduceSum(operand: Operand, name: str = "") -> Function:
    """The sum over the time steps of each sequence. The result has no sequence axis."""
    return reduced_sequence("Sum", operand, name)


def SequenceReduceMax(operand: Operand, name: str = "") -> Function:
    """Each element's maximum over the time steps of each sequence. The result has no sequence axis."""
    return reduced_sequence("Max", operand, name)


def SequenceSoftmax(operand: Operand, name: str = "") -> Function:
    """Each element's softmax over the steps of each sequence."""

    def body(x: Operand) -> Function:
        powers = Exp(Minus(x, SequenceBroadcastAs(SequenceReduceMax(x), x)))
        return ElementDivide(powers, SequenceBroadcastAs(SequenceReduceSum(powers), x))

    return block("Sequence::Softmax", [operand], body, name)


@overload
def ToSequence(operand: Operand, sequenceAxisNamePrefix: str, name: str = "") -> Function:
    return operation(padding.TO_SEQUENCE, [operand], name, sequenceAxis=sequenceAxisNamePrefix)


@overload
def ToSequence(
    operand: Operand, sequenceLengths: Operand, sequenceAxisNamePrefix: str = "", name: str = ""
) -> Function:
    return operation(
        padding.TO_SEQUENCE, [operand, sequenceLengths], name, sequenceAxis=sequenceAxisNamePrefix
    )


@dispatched
def ToSequence(*arguments: Any, **named: Any) -> Any:
    """Turns the last static axis into a new sequence axis.

    Args:
        sequenceLengths: The length to which each sequence is cut. By default none is cut.
        sequenceAxisNamePrefix: The start of the new axis's name.
    """


def ToSequenceLike(operand: Operand, dynamicAxesLike: Operand, name: str = "") -> Function:
    """Turns the last static axis into the sequence axis of `dynamicAxesLike`, cut to its lengths."""
    return operation(padding.TO_SEQUENCE_LIKE, [operand, dynamicAxesLike], name)
