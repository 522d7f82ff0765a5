"""ONNX's operators that look up, or give indices."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np

from cntk_bridge.api.functions import elementwise, indexing
from cntk_bridge.api.functions.lengths import Length, product
from cntk_bridge.onnx.importer.elementwise import Rule
from cntk_bridge.onnx.importer.layout import (
    formula,
    laid_out,
    moved,
    pointwise,
    squeeze,
    transpose,
    unsqueeze,
)
from cntk_bridge.onnx.importer.shaping import END, cut
from cntk_bridge.onnx.importer.tensors import (
    INT64,
    AlongDynamicAxis,
    ImportedTensor,
    constant_of,
    integers_of,
)

_DOUBLE = np.dtype(np.float64)


def _from_front(indices: ImportedTensor, n: Length) -> ImportedTensor:
    """Negative indices count from the end."""
    if indices.constant and isinstance(n, int):
        array = constant_of(indices)
        if ((array < -n) | (array >= n)).any():
            raise ValueError(f"it has an index outside an axis of length {n}")
        return indices.context.known(array % n, indices.name)
    return formula(lambda i, length: i + (i < 0) * length, indices, indices.context.known(np.array(n)))


def _gather(x: ImportedTensor, indices: ImportedTensor, axis: int = 0) -> ImportedTensor:
    axis = x.index(axis)
    if indices.constant and not indices.rank:
        (index,) = integers_of(indices)
        return squeeze(cut(x, axis, slice(index, index + 1 or END)), [axis])
    along = x.axis(axis)
    indices = _from_front(indices, x.shape[axis])
    count = indices.rank
    if not x.dynamic:
        table = moved(x, axis, 0)
        found = indexing.GatherOp(indices.operand, table.operand)
        y = x.with_operand(found, [*indices.shape, *table.shape[1:]], indices.places)
        return transpose(y, [*range(count, count + axis), *range(count), *range(count + axis, y.rank)])
    if indices.places:
        raise AlongDynamicAxis("looking up every sample's indices in every sample")
    flat = laid_out(indices, [product(indices.shape)], [])
    y = x.resized(indexing.take(x.operand, flat.operand, along), axis, flat.shape[0])
    places = [p._replace(axis=p.axis + count - 1) if p.axis > axis else p for p in x.places]
    return laid_out(y, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], places)


def _positions_along(like: ImportedTensor, axis: int) -> ImportedTensor:
    """Within a sample."""
    return unsqueeze(like.context.positions(like.static[axis]), range(1, like.rank - axis))


def _looked_up(
    x: ImportedTensor, coordinates: dict[int, ImportedTensor], like: ImportedTensor
) -> ImportedTensor:
    """The slices of each sample at these coordinates on its first axes, which broadcast to `like`."""
    shared = [axis for axis in x.static if axis not in coordinates and axis < max(coordinates, default=0)]
    coordinates = coordinates | {axis: _positions_along(like, axis) for axis in shared}
    axes = sorted(coordinates)
    terms = []
    for axis in axes:
        stride = x.context.known(np.array(product(x.static[i] for i in axes if i > axis)))
        widened = [pointwise(lambda y: y, z, dtype=_DOUBLE) for z in (coordinates[axis], stride)]
        terms.append(pointwise(elementwise.ElementTimes, *widened))
    flat = reduce(partial(pointwise, elementwise.Plus), terms)
    rest = x.lengths[len(axes) :]
    table = laid_out(x.with_operand(x.operand, x.lengths, []), [product(x.lengths[: len(axes)]), *rest], [])
    listed = laid_out(flat.with_operand(flat.operand, flat.lengths, []), [product(flat.lengths)], [])
    found = table.resized(indexing.take(table.operand, listed.operand, table.axis(0)), 0, listed.shape[0])
    return laid_out(found, [*flat.shape, *rest], flat.places)


def _check_same_samples(x: ImportedTensor, indices: ImportedTensor, shared: Any) -> None:
    """Each sample may only look into itself."""
    whole = all(x.is_whole_axis(place, place.axis) and place.axis in shared for place in x.places)
    if x.places and not (whole and x.places == indices.places):
        raise AlongDynamicAxis
    if any(place.axis in shared for place in indices.places if not x.places):
        raise AlongDynamicAxis


def _inside(indices: ImportedTensor, n: Length) -> ImportedTensor:
    """An index outside its own axis is made one that is outside the whole table, which is an error."""
    indices = _from_front(indices, n)
    length = indices.context.known(np.array(n))
    return formula(
        lambda i, n: ((i > -1) * (i < n)).then(elementwise.ElementSelect, i, -END), indices, length
    )


def _gather_elements(x: ImportedTensor, indices: ImportedTensor, axis: int = 0) -> ImportedTensor:
    axis = x.index(axis)
    _check_same_samples(x, indices, set(range(x.rank)) - {axis})
    coordinates = {i: _positions_along(indices, i) for i in x.static if i != axis}
    return _looked_up(x, coordinates | {axis: _inside(indices, x.shape[axis])}, indices)


def _gather_nd(x: ImportedTensor, indices: ImportedTensor, batch_dims: int = 0) -> ImportedTensor:
    _check_same_samples(x, indices, range(batch_dims))
    coordinates = {}
    for k in range(indices.fixed_length(-1)):
        column = squeeze(cut(indices, -1, slice(k, k + 1)), [indices.rank - 1])
        coordinates[batch_dims + k] = _inside(column, x.shape[batch_dims + k])
    return _looked_up(x, coordinates, column)


def _one_hot(indices: ImportedTensor, depth: Any, values: ImportedTensor, axis: int = -1) -> ImportedTensor:
    (classes,) = integers_of(depth)
    whole = formula(lambda i: i // 1 + (i < 0) * classes, indices)
    column = unsqueeze(whole, [axis])
    hot = indexing.OneHotOp(whole.operand, classes, False, column.axis(axis))
    y = column.resized(hot, axis, classes)
    if values.array is not None and constant_of(values).tolist() == [0, 1]:
        return pointwise(lambda z: z, y, dtype=values.dtype)
    off, on = (cut(values, 0, slice(i, i + 1)) for i in range(2))
    return pointwise(elementwise.ElementSelect, y, on, off, dtype=values.dtype)


def _top_k(
    x: ImportedTensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[ImportedTensor]:
    source = x.operand if largest else elementwise.Negate(x.operand)
    values, places = indexing.TopK(source, integers_of(k)[0], x.axis(axis)).Outputs
    found = x.resized(values if largest else elementwise.Negate(values), axis)
    return [found, pointwise(lambda i: i, x.resized(places, axis), dtype=INT64)]


RULES: dict[str, Rule] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "TopK": _top_k,
}
