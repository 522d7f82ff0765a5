"""Reads packed samples back, as a variable's sequences."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.arrays import Joined
from cntk_bridge.values.layout import Layout, Numbers
from cntk_bridge.values.packing import columns_of
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.view import NDArrayView


@lru_cache(maxsize=16)
def _elements(layout: Layout, size: int) -> NDArray[np.int64]:
    return layout.lengths.astype(np.int64) * size


def dense(sample: NDShape, layout: Layout, flat: NDArray[Any]) -> Joined:
    return tuple.__new__(Joined, (flat, _elements(layout, math.prod(sample))))


def copy_into(destination: object, flat: NDArray[Any]) -> int:
    if not isinstance(destination, np.ndarray) or destination.dtype != flat.dtype:
        found = getattr(destination, "dtype", type(destination).__name__)
        raise TypeError(f"The destination must be a NumPy array of {flat.dtype}, not {found}.")
    if not destination.flags.c_contiguous or not destination.flags.writeable:
        raise ValueError("The destination must be a writable, contiguous array in row-major order.")
    if destination.size < flat.size:
        raise ValueError(f"The destination has {destination.size} elements, and the data {flat.size}.")
    np.asarray(destination).reshape(-1)[: flat.size] = flat
    return flat.size


def one_hot(sample: NDShape, layout: Layout, view: NDArrayView) -> Joined:
    """It may share the view's memory."""
    sparse = columns_of(view)
    lengths = layout.lengths * math.prod(sample[1:])
    if sparse.owners is None:
        return Joined(sparse.indices, lengths)
    rows, owners, values = sparse.entries()
    if not (present := values != 0).all():
        rows, owners, values = rows[present], owners[present], values[present]
    wrong = values != 1
    wrong[1:] |= owners[1:] == owners[:-1]
    if wrong.any():
        column = owners[wrong.argmax()]
        at, found = column // math.prod(sample[1:]), values[owners == column]
        raise ValueError(
            f"Sample {layout.positions[at]} of sequence {layout.owners[at]} is not one-hot: "
            f"its non-zero elements are {np.array2string(found, threshold=6)}."
        )
    indices = np.full(sparse.columns, -1, np.int32)
    indices[owners] = rows
    return Joined(indices, lengths)


def csc(layout: Layout, view: NDArrayView) -> tuple[int, Numbers, Numbers, NDArray[Any], int]:
    if layout.sequences != 1:
        raise ValueError(f"GetSparseData takes a Value of one sequence, not of {layout.sequences}.")
    starts, rows, values = columns_of(view).csc()
    return layout.samples, starts, rows, values, values.size
