"""Constant folding, mostly of the arithmetic on shapes that exporters write.

An array of objects has lengths that are known only at run time. What cannot be worked out from those raises
a TypeError, and is left to the graph.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from cntk_bridge.api.functions.lengths import Length, larger, lowest, smaller
from cntk_bridge.onnx.importer.tensors import checked_size, integers_of, lengths_in, require

Array = NDArray[Any]


def element_type(code: int, name: str = "") -> np.dtype[Any]:
    """Floats of 16 bits are read as Float."""
    kind = TensorProto.DataType.Name(code)
    if kind in ("FLOAT16", "BFLOAT16"):
        return np.dtype(np.float32)
    if not re.fullmatch("FLOAT|DOUBLE|BOOL|U?INT(8|16|32|64)", kind):
        raise NotImplementedError(
            f"{repr(name) if name else 'its result'} has the type {kind}, which is not supported"
        )
    return helper.tensor_dtype_to_np_dtype(code)


def _broadcasting(function: Callable[..., Array]) -> Callable[..., Array]:
    def fold(*operands: Array, **attributes: Any) -> Array:
        checked_size(np.broadcast_shapes(*(x.shape for x in operands)))
        return function(*operands, **attributes)

    return fold


def _of_lengths(plain: Callable[..., Any], symbolic: Callable[..., Any], dtype: Any = object) -> Any:
    def fold(a: Array, b: Array) -> Any:
        if object not in (a.dtype, b.dtype):
            return plain(a, b)
        return np.asarray(np.frompyfunc(symbolic, 2, 1)(a.astype(object), b.astype(object)), dtype)

    return fold


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    def decided(a: Length, b: Length) -> Any:
        low, high = lowest(a - b), -lowest(b - a)
        answers = {compare(gap, 0) for gap in (low, high, min(max(0, low), high))}
        if len(answers) > 1:
            raise TypeError
        return answers.pop()

    return _of_lengths(compare, decided, bool)


def _constant(**value: Any) -> Array:
    ((kind, given),) = value.items()
    require(kind not in ("sparse_value", "value_string", "value_strings"), f"the attribute {kind}")
    return np.asarray(given, np.float32 if kind.startswith("value_float") else None)


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b  # whole numbers are cut towards 0


def _divide_lengths(a: Length, b: Length) -> Length:
    if lowest(b) < 0:
        raise TypeError
    return a // b if lowest(a) >= 0 else larger(a, 0) // b - larger(-a, 0) // b


def _mod(a: Array, b: Array, fmod: int = 0) -> Any:
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _gather(x: Array, indices: Array, axis: int = 0) -> Array:
    checked_size([indices.size, x.size // max(x.shape[axis], 1)])
    return np.asarray(np.take(x, indices, axis), x.dtype)


def _concat(*parts: Array, axis: int) -> Array:
    checked_size([sum(x.size for x in parts)])
    return np.concatenate(parts, axis)


def _range(start: Array, limit: Array, delta: Array) -> Array:
    checked_size([int((limit.item() - start.item()) / delta.item())])
    return np.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


def cuts(starts: Any, ends: Any, axes: Any, steps: Any) -> dict[int, slice]:
    """The settings of a Slice, by axis."""
    starts, ends = lengths_in(starts), lengths_in(ends)
    axes = range(len(starts)) if axes is None else integers_of(axes)
    steps = [1] * len(starts) if steps is None else integers_of(steps)
    settings = zip(axes, starts, ends, steps, strict=True)
    return {axis: slice(start, end, step) for axis, start, end, step in settings}


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for axis, cut in cuts(starts, ends, axes, steps).items():
        index[axis] = clamped(cut, x.shape[axis])
    return x[tuple(index)]


def clamped(cut: slice, length: int) -> slice:
    """Going backwards from before the first element, ONNX begins at that element, and Python takes none."""
    return slice(max(cut.start, -length), cut.stop, cut.step)


def _reshape(x: Array, shape: Any, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(shape.tolist())])


def _expand(x: Array, shape: Any) -> Array:
    return np.broadcast_to(x, checked_size(np.broadcast_shapes(x.shape, tuple(integers_of(shape)))))


def filler(value: Any) -> Array:
    return np.zeros((), np.float32) if value is None else value.reshape(())


def _cast(x: Array, to: int, saturate: int = 1, round_mode: str = "") -> Array:
    dtype = element_type(to)
    if x.dtype == object and dtype.kind == "b":
        return ~FOLDS["Equal"](x, np.zeros((), np.int64))
    return x if x.dtype == object and dtype.kind == "i" else x.astype(dtype)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def fold(x: Array, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        chosen = tuple(integers_of(axes))
        return function(x, chosen if chosen or noop_with_empty_axes else None, x.dtype, None, bool(keepdims))

    return fold


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _of_lengths(_divide, _divide_lengths),
    "Equal": _comparison(operator.eq),
    "Floor": np.floor,
    "Greater": _comparison(operator.gt),
    "GreaterOrEqual": _comparison(operator.ge),
    "Less": _comparison(operator.lt),
    "LessOrEqual": _comparison(operator.le),
    "Max": lambda *operands: reduce(_of_lengths(np.maximum, larger), operands),
    "Min": lambda *operands: reduce(_of_lengths(np.minimum, smaller), operands),
    "Mod": _mod,
    "Mul": np.multiply,
    "Neg": partial(np.subtract, 0),
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda a, b: np.power(a.astype(np.float64), b.astype(np.float64)).astype(a.dtype),
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
FOLDS: dict[str, Callable[..., Array]] = {name: _broadcasting(x) for name, x in _ARITHMETIC.items()} | {
    "Cast": _cast,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=None: _expand(filler(value), shape),
    "Expand": _expand,
    "Gather": _gather,
    "Range": _range,
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(integers_of(axes))),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, integers_of(axes)),
}
