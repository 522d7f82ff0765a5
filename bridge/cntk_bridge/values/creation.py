"""Checks the sequences that a Value is made from, and packs them."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.values.arrays import Joined, as_array, host_array, join_on_gpu
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.packing import Unpadded
from cntk_bridge.values.shape import FREE, NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType, dtype_name, is_list, type_of
from cntk_bridge.values.view import NDArrayView

_DTYPE, _SHAPE = operator.attrgetter("dtype"), operator.attrgetter("_shape")


def is_dimension(shape: object) -> bool:
    """Whether a number stands where a sample's shape could, which asks for one-hot data."""
    return isinstance(shape, (int, np.integer)) and not isinstance(shape, bool)


def sample_shape(shape: Any) -> NDShape:
    if is_dimension(shape) and shape < 1:
        raise ValueError(f"The dimension must be at least 1, not {shape}.")
    sample = NDShape([shape] if is_dimension(shape) else shape)
    if not sample.TotalSize:
        raise ValueError(f"A sample of shape {sample} has no elements.")
    return sample


def listed(sequences: Any) -> Any:
    """Sequences that can be counted and indexed. There is at least one."""
    numbers = isinstance(sequences, np.ndarray) and sequences.ndim < 2 and sequences.dtype != object
    if numbers or not is_list(sequences):
        raise TypeError(f"Expected a list of sequences, not {sequences!r}.")
    if not isinstance(sequences, (Joined, np.ndarray, list)):
        sequences = list(sequences)
    if not len(sequences.lengths if isinstance(sequences, Joined) else sequences):
        raise ValueError("A Value needs at least one sequence.")
    return sequences


def join(sequences: Any) -> tuple[Joined, DataType]:
    """The elements of all the sequences in one array, which may be the caller's, and their default type."""
    if isinstance(sequences, Joined):
        return sequences, type_of(sequences.flat)
    if isinstance(sequences, np.ndarray) and sequences.ndim > 1:
        return Joined(sequences, np.full(len(sequences), sequences[0].size)), type_of(sequences)
    arrays = sequences
    kind = type_of(sequences[0])
    if set(map(type, arrays)) != {np.ndarray}:
        arrays = [as_array(x, f"Sequence {i}") for i, x in enumerate(sequences)]
    on_host = arrays is sequences or set(map(type, arrays)) == {np.ndarray}
    flat = np.concatenate(arrays, axis=None) if on_host else join_on_gpu(arrays)
    return Joined(flat, np.array([x.size for x in arrays])), kind


def layout_of(lengths: Any, start_flags: Any) -> Layout:
    """The layout of sequences of these lengths. An empty list of flags means that all are new."""
    flags = host_array(start_flags, "The sequence start flags")
    if not flags.size:
        return Layout(lengths) if len(lengths) > 1 else Layout.uniform(1, int(lengths[0]))
    if flags.dtype.kind not in "biu" or flags.ndim != 1:
        raise TypeError(f"The sequence start flags must be a list of true or false, not {start_flags!r}.")
    if flags.size != len(lengths):
        raise ValueError(f"There are {flags.size} sequence start flags for {len(lengths)} sequence(s).")
    return Layout(lengths, flags == 0)


def count_samples(sizes: Any, each: int, sample: NDShape, unit: str = "elements") -> Any:
    """The length of each sequence, from its number of elements."""
    lengths, left = np.divmod(sizes, each)
    if np.count_nonzero(sizes) < sizes.size:
        raise ValueError(f"Sequence {sizes.argmin()} is empty: a sequence needs at least one sample.")
    if np.count_nonzero(left):
        at = left.astype(bool).argmax()
        raise ValueError(
            f"Sequence {at} has {sizes[at]} {unit}: not a whole number of samples of shape {sample}."
        )
    return lengths


def unpadded(storage: Storage, sample: NDShape, layout: Layout, read_only: bool) -> Unpadded:
    shape = tuple.__new__(NDShape, (*sample, layout.samples))
    return Unpadded(NDArrayView.over(storage, shape, bool(read_only)), layout, 2)


def dense(
    shape: Any, data: Joined, flags: Any, kind: DataType, device: DeviceDescriptor, read_only: bool
) -> Unpadded:
    sample = sample_shape(shape)
    layout = layout_of(count_samples(data.lengths, sample.TotalSize, sample), flags)
    return unpadded(Storage.copy_of(data.flat, kind, device), sample, layout, read_only)


def one_hot(
    shape: Any, data: Joined, flags: Any, kind: DataType, device: DeviceDescriptor, read_only: bool
) -> Unpadded:
    sample = sample_shape(shape)
    if not sample:
        raise ValueError("A one-hot sample needs at least one axis.")
    layout = layout_of(count_samples(data.lengths, math.prod(sample[1:]), sample, "indices"), flags)
    sparse = SparseData.one_hot(sample[0], data.flat, dtype_name(kind))
    return unpadded(Storage(sparse, device), sample, layout, read_only)


def one_hot_batch(
    dimension: Any, indices: Any, kind: DataType, device: DeviceDescriptor, read_only: bool
) -> Unpadded:
    sparse = SparseData.one_hot(dimension, indices, dtype_name(kind))
    if not sparse.columns:
        raise ValueError("A batch cannot be empty: it has no indices.")
    layout = Layout.uniform(sparse.columns, 1)
    return unpadded(Storage(sparse, device), NDShape([dimension]), layout, read_only)


def csc(
    shape: Any,
    length: int,
    parts: Sequence[Any],
    flags: Any,
    kind: DataType | None,
    device: DeviceDescriptor,
    read_only: bool,
) -> Unpadded:
    if operator.index(length) < 1:
        raise ValueError(f"A sequence needs at least one sample, but its length is {length}.")
    starts, rows, values = parts
    dimensions = (*sample_shape(shape), length)
    view = NDArrayView(dimensions, starts, rows, values, device, bool(read_only), dataType=kind)
    return Unpadded(view, layout_of([length], flags), 2)


class JoinedViews(NamedTuple):
    """Several dense views, as .NET sends them: their elements end to end, and the shape of each."""

    flat: NDArray[Any]
    shapes: list[NDShape]


def of_views(
    shape: Any, views: Sequence[NDArrayView], flags: Any, device: DeviceDescriptor, read_only: bool
) -> Unpadded:
    first = views[0]
    if not all(issubclass(kind, NDArrayView) for kind in set(map(type, views))):
        _check_kinds(views)
    arrays = [view.storage.array for view in views]
    forms = set(map(type, arrays))
    if len(forms) > 1 or len(set(map(_DTYPE, arrays))) > 1:
        _check_kinds(views)
    shapes = list(map(_SHAPE, views))
    sample, layout = _sequences_of(shape, shapes, flags)
    if len(views) == 1:
        view = first.AsShape((*sample, layout.samples))
        return Unpadded(
            view.Alias(read_only) if view.Device is device else view.DeepClone(device, read_only), layout, 2
        )
    data: Array
    if first.IsSparse:
        height = sample[0] if sample else 1
        data = SparseData.join([view.sparse.with_height(height) for view in views])
    elif forms == {np.ndarray} and sum(map(len, arrays)) == layout.samples * sample.TotalSize:
        data = np.concatenate(arrays)  # each view is the whole of its storage
    else:
        data = np.concatenate([view.host for view in views])
    return unpadded(Storage(data, device), sample, layout, read_only)


def of_joined_views(
    shape: Any, views: JoinedViews, flags: Any, device: DeviceDescriptor, read_only: bool
) -> Unpadded:
    sample, layout = _sequences_of(shape, views.shapes, flags)
    return unpadded(Storage(views.flat.copy(), device), sample, layout, read_only)


def _check_kinds(views: Sequence[NDArrayView]) -> None:
    first = views[0]
    for index, view in enumerate(views):
        if not isinstance(view, NDArrayView):
            raise TypeError(
                f"Sequence {index} must be an NDArrayView like the first, not {type(view).__name__}."
            )
        if (view.DataType, view.IsSparse) != (first.DataType, first.IsSparse):
            raise ValueError(
                f"Sequence {index} is {view.StorageFormat.name} {view.DataType.name}, "
                f"but the first is {first.StorageFormat.name} {first.DataType.name}."
            )


def _sequences_of(shape: Any, shapes: list[NDShape], flags: Any) -> tuple[NDShape, Layout]:
    """The shape of a sample, and the layout of views with these shapes. Each distinct one is checked once."""
    if not is_dimension(shape) and FREE in (shape := NDShape.CreateNDShape(shape)):
        given = itertools.chain(shapes[0], itertools.repeat(FREE))  # the first view gives it its length
        shape = [length if n == FREE else n for n, length in zip(shape, given, strict=False)]
    sample = sample_shape(shape)
    if shapes.count(shapes[0]) == len(shapes) and not host_array(flags, "The sequence start flags").size:
        return sample, Layout.uniform(len(shapes), _length_of(shapes[0], 0, sample))
    lengths: dict[NDShape, int] = {}
    for index, own in enumerate(shapes):
        if own not in lengths:
            lengths[own] = _length_of(own, index, sample)
    return sample, layout_of([lengths[own] for own in shapes], flags)


def _length_of(view_shape: NDShape, index: int, sample: NDShape) -> int:
    shape: tuple[int, ...] = view_shape
    if sample == (1,) and shape[:1] != (1,):
        shape = (1, *shape)  # a sequence of single numbers needs no axis for them
    if shape[: len(sample)] != sample or len(shape) > len(sample) + 1:
        raise ValueError(
            f"Sequence {index}, of shape {view_shape}, is not a list of samples of shape {sample}."
        )
    if not view_shape.TotalSize:
        raise ValueError(f"Sequence {index} is empty: a sequence needs at least one sample.")
    return math.prod(shape[len(sample) :])
