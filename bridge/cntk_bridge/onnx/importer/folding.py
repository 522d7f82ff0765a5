"""Constant folding, mostly of the arithmetic on shapes that exporters write."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from cntk_bridge.onnx.importer.tensors import integers_of

Array = NDArray[Any]
# Keeps a few bytes of a file from making a constant of gigabytes.
_MOST_ELEMENTS = 1 << 24


def _check_size(shape: Iterable[int]) -> list[int]:
    lengths = list(shape)
    if prod(lengths) > _MOST_ELEMENTS:
        raise ValueError(f"it makes a constant of shape {lengths}, with more than {_MOST_ELEMENTS} elements")
    return lengths


def _broadcasting(function: Callable[..., Array]) -> Callable[..., Array]:
    def fold(*operands: Array) -> Array:
        _check_size(np.broadcast_shapes(*(x.shape for x in operands)))
        return function(*operands)

    return fold


def _constant(**value: Any) -> Array:
    ((kind, given),) = value.items()
    if kind in ("sparse_value", "value_string", "value_strings"):
        raise NotImplementedError(f"the attribute {kind} is not supported")
    return np.asarray(given, np.float32 if kind.startswith("value_float") else None)


def _divide(a: Array, b: Array) -> Array:
    quotient: Array = (a / b).astype(a.dtype)  # whole numbers are cut towards 0
    return quotient


def _gather(x: Array, indices: Array, axis: int = 0) -> Array:
    _check_size([indices.size, x.size // max(x.shape[axis], 1)])
    return np.take(x, indices, axis)


def _concat(*parts: Array, axis: int) -> Array:
    _check_size([sum(x.size for x in parts)])
    return np.concatenate(parts, axis)


def _range(start: Array, limit: Array, delta: Array) -> Array:
    _check_size([int((limit.item() - start.item()) / delta.item())])
    return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def cuts(starts: Any, ends: Any, axes: Any, steps: Any) -> dict[int, slice]:
    """The settings of a Slice, by axis."""
    starts, ends = integers_of(starts), integers_of(ends)
    axes = range(len(starts)) if axes is None else integers_of(axes)
    steps = [1] * len(starts) if steps is None else integers_of(steps)
    settings = zip(axes, starts, ends, steps, strict=True)
    return {axis: slice(start, end, step) for axis, start, end, step in settings}


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, cut in cuts(starts, ends, axes, steps).items():
        index[axis] = cut
    return x[tuple(index)]


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(integers_of(shape))])


def _expand(x: Array, shape: Any) -> Array:
    return np.broadcast_to(x, _check_size(np.broadcast_shapes(x.shape, tuple(integers_of(shape)))))


def _filled(shape: Array, value: Any = None) -> Array:
    return _expand(np.zeros((), np.float32) if value is None else value.reshape(()), shape)


def _cast(x: Array, to: int, saturate: int = 1) -> Array:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    return x if x.dtype == object and dtype.kind == "i" else x.astype(dtype)


_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Div": _divide,
    "Equal": np.equal,
    "Mul": np.multiply,
    "Neg": partial(np.subtract, 0),
    "Sub": np.subtract,
    "Where": np.where,
}
FOLDS: dict[str, Callable[..., Array]] = {name: _broadcasting(x) for name, x in _ARITHMETIC.items()} | {
    "Cast": _cast,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Gather": _gather,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(integers_of(axes))),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, integers_of(axes)),
}
