"""Following the dynamic axes through reshaping, transposing and broadcasting, and making them static."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from cntk_bridge.api.functions import elementwise, lengths, sequences, shaping
from cntk_bridge.api.functions.formulas import Formula
from cntk_bridge.api.functions.lengths import Length, Polynomial, product, quotient
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer.tensors import (
    AlongDynamicAxis,
    BatchSize,
    DynamicLength,
    ImportedTensor,
    Place,
    checked_size,
    static_axes,
)
from cntk_bridge.values.axis import Axis


def laid_out(x: ImportedTensor, shape: Sequence[Length], places: Sequence[Place]) -> ImportedTensor:
    """Each sample's elements in the same order, as a tensor of another shape."""
    if x.constant and x.array is not None and not places:
        return x if list(shape) == x.shape else x.context.known(x.array.reshape(np.array(shape, int)), x.name)
    wanted = list(static_axes(shape, places).values())
    return x.with_operand(lengths.reshaped(x.operand, x.lengths[::-1], wanted[::-1]), shape, places)


def reshape(x: ImportedTensor, wanted: Sequence[Length]) -> ImportedTensor:
    """ONNX's Reshape, to a shape in which one length may be -1."""
    declared = x.context.as_declared
    given = list(wanted)
    if given.count(-1) > 1 or any(isinstance(n, int) and n < 1 and n != -1 for n in given):
        raise ValueError(f"{given} is not a shape")
    shape = [*map(declared, given)] if x.places else given
    if -1 in given:
        total = product(x.shape)
        given[given.index(-1)] = total // -product(given)
        shape[wanted.index(-1)] = (declared(total) if x.places else total) // -product(shape)
    places = [found for place in x.places if (found := _place_in(x, place, shape, given))]
    for place in places:
        shape[place.axis] = shape[place.axis] // declared(place.length) * place.length
    if len(places) == 2 and places[0].axis == places[1].axis and 1 in (place.length for place in places):
        places = [place for place in places if place.sequence]
    # A batch of 1 that had lost its place gets it back when it can.
    if x.dynamic and not places and shape[:1] == [1] and _has_batch_of_one(x):
        places = [Place(False, 1, 0)]
    return laid_out(x, shape, places)


def _has_batch_of_one(x: ImportedTensor) -> bool:
    return x.batch is None and len(x.operand.var.signature.axes) == 1


def _place_in(x: ImportedTensor, place: Place, shape: list[Length], given: list[Length]) -> Place | None:
    """Where a dynamic axis lies after a reshape: at the same distance from either end of the data."""
    declared = x.context.as_declared
    length = declared(place.length)
    after = declared(product(x.shape[place.axis + 1 :])) * place.inner
    before = declared(product(x.shape[: place.axis + 1])) // (length * place.inner)
    for axis, n in enumerate(shape):
        rest = quotient(n, length)
        if rest is None or (length == 1 and n != 1):
            continue
        inner = quotient(after, product(shape[axis + 1 :]))
        if inner is None or quotient(rest, inner) is None:
            outer = quotient(before, product(shape[:axis]))
            inner = None if outer is None else quotient(rest, outer)
        if inner is not None:
            return place._replace(axis=axis, inner=inner)
    if place.length != 1:
        raise AlongDynamicAxis(f"reshaping the batch or a sequence, from {x.shape} to {given},")
    return None


def squeeze(x: ImportedTensor, axes: Collection[int]) -> ImportedTensor:
    """Without these axes, which count from the front and have length 1."""
    for axis in axes:
        x.axis(axis)
    kept = [axis for axis in range(x.rank) if axis not in axes]
    places = [place._replace(axis=kept.index(place.axis)) for place in x.places]
    return laid_out(x, [x.shape[axis] for axis in kept], places)


def unsqueeze(x: ImportedTensor, axes: Sequence[int]) -> ImportedTensor:
    rank = x.rank + len(axes)
    new = {x.index(axis, rank) for axis in axes}
    old = [axis for axis in range(rank) if axis not in new]
    if len(old) != x.rank:
        raise ValueError(f"the axes {list(axes)} are not distinct")
    shape = [1 if axis in new else x.shape[old.index(axis)] for axis in range(rank)]
    return laid_out(x, shape, [place._replace(axis=old[place.axis]) for place in x.places])


def transpose(x: ImportedTensor, order: Sequence[int]) -> ImportedTensor:
    order = [*map(x.index, order)]
    if sorted(order) != [*range(x.rank)]:
        raise ValueError(f"{order} is not an order of the {x.rank} axes")
    if order == sorted(order):
        return x
    static = [*x.static][::-1]
    moved = [static.index(axis) for axis in reversed(order) if axis in x.static]
    operand = x.operand if moved == sorted(moved) else shaping.Transpose(x.operand, map(Axis, moved))
    places = [place._replace(axis=order.index(place.axis)) for place in x.places]
    return x.with_operand(operand, [x.shape[axis] for axis in order], places)


def moved(x: ImportedTensor, source: int, destination: int) -> ImportedTensor:
    order = [*range(x.rank)]
    order.insert(x.index(destination), order.pop(x.index(source)))
    return transpose(x, order)


def unbatched(x: ImportedTensor) -> ImportedTensor:
    """With the batch as part of a static axis. A batch of 1 only loses its place."""
    place = x.batch
    if place is None:
        return x
    if place.length == 1:
        return laid_out(x, x.shape, [p for p in x.places if p is not place])
    if len(x.operand.var.signature.axes) > 1:
        raise AlongDynamicAxis
    axis = place.axis
    whole = x.with_operand(shaping.UnpackBatch(x.operand), [place.length, *x.lengths], [])
    outer = x.shape[axis] // (place.length * place.inner)
    apart = [place.length, *x.shape[:axis], outer, place.inner, *x.shape[axis + 1 :]]
    if axis or outer != 1:
        whole = moved(laid_out(whole, apart, []), 0, axis + 1)
    return laid_out(whole, x.shape, [])


def batched(x: ImportedTensor, axis: int) -> ImportedTensor:
    """With an axis as the batch axis. A constant that is the same for every sample needs none."""
    axis = x.index(axis)
    if x.is_whole_axis(x.batch, axis):
        return x
    n = x.shape[axis]
    if x.batch or (x.dynamic and n != 1):
        raise AlongDynamicAxis
    if x.dynamic:
        return laid_out(x, x.shape, [*x.places, Place(False, 1, axis)])
    return x.with_operand(shaping.ToBatch(moved(x, axis, 0).operand), places=[Place(False, n, axis)])


class Aligned(NamedTuple):
    """Operands that broadcast by CNTK's rule, with their result's shape and places. None is not known."""

    operands: list[Operand]
    shape: list[Length | None]
    places: list[Place]


def aligned(tensors: Sequence[ImportedTensor], apart: Collection[int] = ()) -> Aligned:
    """The axes in `apart`, which count from the end, must be static and need not broadcast.

    ONNX aligns shapes at their last axes, which are CNTK's first, so only the dynamic axes need care.
    """
    rank = max(x.rank for x in tensors)
    found = {place._replace(axis=place.axis + rank - x.rank) for x in tensors for place in x.places}
    places = sorted(found, key=lambda place: place.sequence)
    if len({place.sequence for place in places}) < len(places) or any(p.axis - rank in apart for p in places):
        raise AlongDynamicAxis("broadcasting along the batch or a sequence")
    shape: list[Length | None] = []
    tensors = list(tensors)
    for axis in range(-rank, 0):
        own = [sum(place.axis - x.rank == axis for place in x.places) for x in tensors]
        here = sum(place.axis - rank == axis for place in places)
        if here:
            if max(own) < here:
                raise AlongDynamicAxis("broadcasting along the batch or a sequence")
            n = tensors[own.index(here)].shape[axis]
            tensors = [x if k == here and x.shape[axis] == n else once(x, axis, n)
                       for x, k in zip(tensors, own, strict=True)]  # fmt: skip
            shape.append(n)
        else:
            distinct = {x.shape[axis] for x in tensors if x.rank >= -axis} - {1}
            shape.append(None if axis in apart or len(distinct) > 1 else distinct.pop() if distinct else 1)
    static = static_axes([1 if n is None else n for n in shape], places)
    widest = max(x.context.type_for(x.dtype) for x in tensors)
    operands = []
    for x in tensors:
        kept = [x.static.get(axis, 1) for axis in range(x.rank) if axis + rank - x.rank in static]
        if x.constant:
            operand = laid_out(x, kept, []).operand
        else:
            operand = lengths.reshaped(x.operand, x.lengths[::-1], kept[::-1])
        operands.append(
            operand if x.context.type_for(x.dtype) == widest else elementwise.Cast(operand, widest)
        )
    return Aligned(operands, shape, places)


def once(x: ImportedTensor, axis: int, n: Length) -> ImportedTensor:
    """With length 1 along an axis that meets a dynamic one of length n, and counts from the end.

    For a batch of fixed size, exporters write constants that repeat the same values for each sample.
    """
    if x.rank < -axis or (x.shape[axis] == 1 and all(p.axis != x.index(axis) for p in x.places)):
        return x
    if x.array is not None and x.shape[axis] == x.context.as_declared(n):
        first = x.array.take([0], axis)
        if (x.array == first).all():
            return x.context.known(first, x.name)
    raise AlongDynamicAxis("broadcasting along the batch or a sequence")


def pointwise(
    function: Callable[..., Operand], *tensors: ImportedTensor, dtype: Any = None
) -> ImportedTensor:
    """Apply a function that broadcasts. By default the result has the first tensor's type."""
    operands, shape, places = aligned(tensors)
    return with_type(tensors[0], function(*operands), shape, places, dtype or tensors[0].dtype)


def formula(function: Callable[..., Formula], *tensors: ImportedTensor, dtype: Any = None) -> ImportedTensor:
    """As `pointwise`, for a function that is written with operators."""

    def applied(*operands: Operand) -> Operand:
        return function(*(Formula(x, x.var.signature.dtype) for x in operands)).operand

    return pointwise(applied, *tensors, dtype=dtype)


def with_type(
    like: ImportedTensor,
    operand: Operand,
    shape: Sequence[Length | None],
    places: Sequence[Place],
    dtype: Any,
) -> ImportedTensor:
    kind = like.context.type_for(np.dtype(dtype))
    operand = operand if operand.var.signature.dtype == kind else elementwise.Cast(operand, kind)
    return like.with_operand(operand, shape, places, dtype)


def expand(x: ImportedTensor, wanted: Sequence[Length]) -> ImportedTensor:
    """ONNX's Expand. The batch size, or a number of time steps, becomes that dynamic axis."""
    context = x.context
    x = unsqueeze(x, range(len(wanted) - x.rank)) if len(wanted) > x.rank else x
    fixed: list[int] = [1] * x.rank
    for axis, n in enumerate(wanted, x.rank - len(wanted)):
        own = x.shape[axis]
        if n == 1 or context.as_declared(n) == context.as_declared(own):
            continue
        if isinstance(n, int):
            x.axis(axis)
            fixed[axis] = n
        elif own == 1 or isinstance(own, Polynomial):
            x = _repeated(x, axis, n)
    if set(fixed) <= {1}:
        return x
    return pointwise(elementwise.ElementTimes, x, x.number(np.ones(checked_size(fixed))))


def _repeated(x: ImportedTensor, axis: int, n: Polynomial) -> ImportedTensor:
    x.axis(axis)
    dynamic = [symbol for symbol in lengths.symbols(n) if isinstance(symbol, DynamicLength)]
    if not dynamic:
        ones = x.context.positions(n, x.dtype).then(elementwise.OnesLike)
        return pointwise(elementwise.ElementTimes, x, unsqueeze(ones, range(1, x.rank - axis)))
    symbol = dynamic[0]
    place = Place(not isinstance(symbol, BatchSize), lengths.symbolic(symbol), axis)
    rest = quotient(n, place.length)
    if len(dynamic) > 1 or rest is None or x.shape[axis] != 1 or (x.steps if place.sequence else x.batch):
        raise AlongDynamicAxis("repeating along the batch or a sequence")
    x = expand(x, [rest, *[1] * (x.rank - axis - 1)])
    operand = x.operand if rest != 1 else squeeze(x, [axis]).operand
    like = symbol.operand
    if not place.sequence and len(like.var.signature.axes) > 1:
        like = sequences.SequenceFirst(like)
    if len(operand.var.signature.axes) < len(like.var.signature.axes):
        operand = sequences.ReconcileDynamicAxes(operand, like)
    shape = [*x.shape[:axis], n, *x.shape[axis + 1 :]]
    return x.with_operand(operand, shape, [*x.places, place._replace(inner=rest)])
