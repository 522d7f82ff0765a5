"""Checks the Values of a minibatch against a graph's arguments, and takes their arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.nodes import Signature, Var
from cntk_bridge.ops.lowering_context import Axes
from cntk_bridge.values.axis import BATCH
from cntk_bridge.values.device import DeviceDescriptor, checked_device
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import FREE, NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView


class Encoding(Enum):
    """How an argument's data comes: in one array, as indices, or as owners, indices and values."""

    DENSE = 0
    ONE_HOT = 1
    SPARSE = 2


class Fed(NamedTuple):
    signature: Signature
    encoding: Encoding

    def __str__(self) -> str:
        return f"{self.signature.shape} {self.encoding.name.lower()}"


def shape_key(var: Var) -> Hashable:
    """The key in the batch metadata of the shape that an argument with a free dimension is given."""
    return "shape", var


def declared(var: Var, fed: Fed) -> Fed:
    """What an argument is given, but with its free dimensions left free."""
    if not (own := var.signature.shape).HasFreeDimension:
        return fed
    shape = NDShape([a if a == FREE else b for a, b in zip(own, fed.signature.shape, strict=True)])
    return fed._replace(signature=replace(fed.signature, shape=shape))


def take(
    arguments: Sequence[Var], values: Mapping[Var, Value], device: DeviceDescriptor
) -> tuple[list[Array], Hashable]:
    """The arguments' arrays, and a key that is equal for minibatches that differ only in those."""
    arrays: list[Array] = []
    key: list[Hashable] = []
    for var in arguments:
        value = values.get(var)
        if not isinstance(value, Value):
            raise _bad_argument(var, arguments, values)
        if bare := value.bare:
            arrays.append(array := bare[0])
            key += bare[1], array.dtype, value.packed_axes
            continue
        if view := value.plain:
            arrays.append(array := _dense(view, device))
            key += view.Shape, array.dtype, value.packed_axes
            continue
        shape, layout, data = value.packed(var.signature.shape, len(var.signature.axes), var)
        if isinstance(data, NDArrayView):
            arrays.append(array := _dense(data, device))
            key += shape, layout, array.dtype
        else:
            arrays += [data.indices] if data.owners is None else [data.owners, data.indices, data.values]
            key += shape, layout, data.dtype, "one-hot" if data.owners is None else data.owners.size
    return arrays, tuple(key)


def _dense(view: NDArrayView, device: DeviceDescriptor) -> Array:
    # Host data can go to any device, but never straight from memory that this run may update.
    storage = view.storage
    if storage.resident or (storage.device is not device and type(storage.array) is not np.ndarray):
        return view.DeepClone(checked_device(device)).flat
    return view.flat


def _bad_argument(var: Var, arguments: Sequence[Var], values: Mapping[Var, Value]) -> Exception:
    if values.get(var) is not None:
        return TypeError(f"{var} must be given a Value, not {type(values[var]).__name__}.")
    missing = [x for x in arguments if values.get(x) is None]
    return ValueError(f"No Value is given for {', '.join(map(str, missing))}.")


def describe(
    arguments: Sequence[Var], values: Mapping[Var, Value]
) -> tuple[tuple[Fed, ...], dict[Hashable, Any]]:
    """What each argument is given, and the minibatch's metadata: layouts, and the entries of sparse data."""
    fed: list[Fed] = []
    metadata: dict[Hashable, Any] = {(): Layout.uniform(1, 1)}
    for var in arguments:
        own = var.signature
        value = values.get(var)
        if not isinstance(value, Value):
            raise _bad_argument(var, arguments, values)
        if value.DataType != own.dtype:
            raise ValueError(f"{var} is {own.dtype.name}, but its Value holds {value.DataType.name} data.")
        if not value.Shape.TotalSize:
            raise ValueError(f"The Value for {var} is empty: its shape is {value.Shape}.")
        shape, layout, data = value.packed(own.shape, len(own.axes), var)
        encoding = Encoding.DENSE
        if isinstance(data, SparseData):
            encoding = Encoding.ONE_HOT if data.owners is None else Encoding.SPARSE
            metadata[var] = data.indices.size
        if own.shape.HasFreeDimension:
            metadata[shape_key(var)] = shape
        fed.append(Fed(replace(own, shape=shape), encoding))
        add_layout(metadata, own.axes, layout, var)
    return tuple(fed), metadata


def add_layout(metadata: dict[Hashable, Any], axes: Axes, layout: Layout, var: Var) -> None:
    """Everything on the same dynamic axes must have the same lengths."""
    for key, part in [((BATCH,), Layout.uniform(layout.sequences, 1)), (axes, layout)][: len(axes)]:
        known, other = metadata.setdefault(key, part), metadata.setdefault(("first on", key), var)
        if not known.same_lengths(part):
            mine, theirs = (x if len(key) == 2 else f"{x.sequences} sequence(s)" for x in (part, known))
            raise ValueError(f"{var} has {mine}, but {other}, on the same axes, has {theirs}.")
        if known.continued is None:  # start flags on any one of them count
            metadata[key] = part if part.continued is not None else known
