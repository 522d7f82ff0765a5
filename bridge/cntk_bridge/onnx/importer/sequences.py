"""What ONNX's operators do along an axis that is a sequence axis here. Each sequence has its own length."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cntk_bridge.api.functions import delay, elementwise
from cntk_bridge.api.functions import sequences as lib
from cntk_bridge.api.functions.lengths import Length, symbolic
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer.layout import aligned, moved, once, unsqueeze
from cntk_bridge.onnx.importer.tensors import AlongDynamicAxis, DynamicLength, ImportedTensor, Place


class Cut(NamedTuple):
    """The origin of a slice. An end of 0 is that of the sequence."""

    source: ImportedTensor
    begin: int
    end: int


class Margins(NamedTuple):
    """The origin of a padded sequence. CNTK has no such operation, but a slice of it can be a delay."""

    source: ImportedTensor
    head: int
    foot: int
    fill: float

    def refusal(self) -> Exception:
        return AlongDynamicAxis("padding a sequence")


def _others(x: ImportedTensor) -> list[Place]:
    return [place for place in x.places if not place.sequence]


def on_new_axis(x: ImportedTensor, operand: Operand, axis: int) -> ImportedTensor:
    """Like `x`, but for the sequence axis of the operand in the place of an axis."""
    n = symbolic(DynamicLength(operand, -1))
    shape = [*x.shape[:axis], n, *x.shape[axis + 1 :]]
    return x.with_operand(operand, shape, [*_others(x), Place(True, n, axis)])


def summarised(x: ImportedTensor, function: Callable[[Operand], Operand]) -> ImportedTensor:
    """By a function that leaves one sample of each sequence. The axis stays, with length 1."""
    assert x.steps
    axis = x.steps.axis
    places = [place._replace(axis=place.axis - (place.axis > axis)) for place in _others(x)]
    found = x.with_operand(function(x.operand), [*x.shape[:axis], *x.shape[axis + 1 :]], places)
    return unsqueeze(found, [axis])


def cut(x: ImportedTensor, begin: int, end: int) -> ImportedTensor:
    assert x.steps
    if isinstance(x.origin, Margins) and (begin, end) == (x.origin.foot, -x.origin.head):
        source, head, foot, fill = x.origin
        return _shifted(source, source.number(fill), head - foot)
    if (begin, end) == (0, 0):
        return x
    operand = lib.SequenceSlice(x.operand, begin, end)
    one_step = len(operand.var.signature.axes) < 2
    found = summarised(x, lambda _: operand) if one_step else on_new_axis(x, operand, x.steps.axis)
    found.origin = Cut(x, begin, end)
    return found


def with_margins(x: ImportedTensor, head: int, foot: int, fill: float) -> ImportedTensor:
    assert x.steps
    if head and foot:
        raise AlongDynamicAxis("padding a sequence")
    shape = list(x.shape)
    shape[x.steps.axis] = n = x.steps.length + head + foot
    places = (*_others(x), x.steps._replace(length=n))
    return ImportedTensor(x.context, shape, x.dtype, places=places, origin=Margins(x, head, foot, fill))


def _shifted(x: ImportedTensor, initial: ImportedTensor, offset: int) -> ImportedTensor:
    (operand, state), shape, places = aligned([x, initial])
    shift = delay.PastValue if offset > 0 else delay.FutureValue
    return x.with_operand(shift(operand, state, abs(offset)), shape, places)


def joined(parts: list[ImportedTensor], axis: int) -> ImportedTensor:
    """Concat, if it puts an initial state in the place of the steps that a slice has left out."""
    for (initial, rest), sign in ((parts, 1), (parts[::-1], -1)) if len(parts) == 2 else ():
        count = initial.shape[axis]
        if isinstance(rest.origin, Cut) and isinstance(count, int):
            source, *bounds = rest.origin
            if bounds == ([0, -count] if sign > 0 else [count, 0]):
                return _shifted(source, once(initial, axis - initial.rank, count), sign * count)
    raise AlongDynamicAxis("joining sequences")


def compress(x: ImportedTensor, condition: ImportedTensor, axis: int | None = None) -> ImportedTensor:
    if axis is None or not x.is_whole_axis(x.steps, axis) or condition.shape != [x.shape[axis]]:
        raise NotImplementedError("compressing anything but a sequence is not supported")
    return on_new_axis(x, lib.SequenceGather(x.operand, condition.operand), x.index(axis))


def as_sequence(
    x: ImportedTensor, axis: int, like: Operand | None = None, counts: Operand | None = None
) -> ImportedTensor:
    """With an axis as a sequence axis: that of `like`, or a new one. The operand must have a batch axis."""
    axis = x.index(axis)
    if x.is_whole_axis(x.steps, axis):
        return x
    x.axis(axis)
    if len(x.operand.var.signature.axes) != 1:
        raise AlongDynamicAxis("a recurrence across a sequence")
    operand = moved(x, axis, 0).operand
    if like:
        operand = lib.ToSequenceLike(operand, like)
    else:
        operand = lib.ToSequence(operand, counts, "steps") if counts else lib.ToSequence(operand, "steps")
    return x.with_operand(operand, places=[*x.places, Place(True, x.shape[axis], axis)])


def padded(x: ImportedTensor, n: Length | None = None) -> ImportedTensor:
    """With the sequence axis as a static one of length n, and zeros after the ends of shorter sequences."""
    assert x.steps
    axis = x.steps.axis
    if not x.is_whole_axis(x.steps, axis):
        raise AlongDynamicAxis
    x = moved(x, axis, 0)
    return moved(
        x.with_operand(lib.SequenceUnpack(x.operand, 0, True), [n, *x.shape[1:]], _others(x)), 0, axis
    )


def step_counts(x: ImportedTensor) -> Operand:
    """The length of each sequence."""
    return lib.SequenceReduceSum(lib.ReconcileDynamicAxes(x.number(1).operand, x.operand))


def mean(operand: Operand) -> Operand:
    return elementwise.ElementDivide(
        lib.SequenceReduceSum(operand), lib.SequenceReduceSum(elementwise.OnesLike(operand))
    )
