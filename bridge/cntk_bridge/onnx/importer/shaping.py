"""ONNX's operators that rearrange, cut and join."""

from __future__ import annotations

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from cntk_bridge.api.functions import elementwise, indexing, shaping
from cntk_bridge.api.functions.lengths import Length, Polynomial, larger, lowest, product, smaller
from cntk_bridge.onnx.importer import layout, sequences
from cntk_bridge.onnx.importer.elementwise import Rule
from cntk_bridge.onnx.importer.folding import FOLDS, clamped, cuts, element_type, filler
from cntk_bridge.onnx.importer.layout import expand, formula, pointwise, reshape
from cntk_bridge.onnx.importer.tensors import (
    AlongDynamicAxis,
    ImportedTensor,
    constant_of,
    integers_of,
    lengths_in,
    require,
)
from cntk_bridge.ops.slicing import PaddingMode

_PADDING_MODES = {"constant": PaddingMode.CONSTANTPAD, "reflect": PaddingMode.REFLECTPAD}
END = 2**31 - 1  # in a Slice, this and more is beyond any axis


class _Empty:
    """The origin of a slice without elements, which only a Concat can take."""

    def refusal(self) -> Exception:
        return NotImplementedError("an empty slice is not supported")


def _shape(x: ImportedTensor, start: int = 0, end: int | None = None) -> ImportedTensor:
    return x.context.known(np.array(x.shape[start:end], object))


def _reshape(x: ImportedTensor, shape: Any, allowzero: int = 0) -> ImportedTensor:
    return reshape(
        x, [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(lengths_in(shape))]
    )


def _flatten(x: ImportedTensor, axis: int = 1) -> ImportedTensor:
    split = axis if axis == x.rank else x.index(axis)
    return reshape(x, [product(x.shape[:split]), product(x.shape[split:])])


def _squeeze(x: ImportedTensor, axes: Any = None) -> ImportedTensor:
    if axes is not None:
        return layout.squeeze(x, {*map(x.index, integers_of(axes))})
    # CNTK writes this for the static axes alone.
    kept = [place.axis for place in x.places] if x.context.producer == "CNTK" else []
    return layout.squeeze(x, [axis for axis, n in enumerate(x.shape) if n == 1 and axis not in kept])


def concat(*parts: ImportedTensor, axis: int = 1) -> ImportedTensor:
    axis = parts[0].index(axis)
    rank = parts[0].rank
    if any(x.rank != rank for x in parts):
        raise ValueError(f"the shapes {' and '.join(str(x.shape) for x in parts)} have different ranks")
    filled = [x for x in parts if x.shape[axis] != 0]
    require(filled, "an empty result")
    if len(filled) == 1:
        return filled[0]
    if any(x.is_whole_axis(x.steps, axis) for x in filled):
        return sequences.joined(filled, axis)
    operands, shape, places = layout.aligned(filled, [axis - rank])
    shape[axis] = reduce(add, (x.shape[axis] for x in filled))
    along = ImportedTensor(parts[0].context, [n or 1 for n in shape], parts[0].dtype, places=tuple(places))
    return parts[0].with_operand(shaping.Splice(operands, along.axis(axis)), shape, places)


def _bound(index: Length, n: Length, low: Length, high: Length) -> Length:
    """One end of a slice, counted from the front of an axis of length n and held between two limits."""
    if isinstance(index, int) and abs(index) >= END:
        return high if index > 0 else low
    negative = smaller(larger(-index, 0), 1)
    return smaller(larger(index + n * negative, low), high)


def cut(x: ImportedTensor, axis: int, wanted: slice) -> ImportedTensor:
    n = x.shape[x.index(axis)]
    start, stop, step = wanted.start, wanted.stop, wanted.step or 1
    declared = x.context.as_declared
    to_end = (
        stop == n or lowest(stop - END) >= 0 or (isinstance(stop, int) and lowest(stop - declared(n)) >= 0)
    )
    if start == 0 and to_end and step == 1:
        return x
    plain = isinstance(start, int) and (to_end or isinstance(stop, int))
    if x.is_whole_axis(x.steps, axis):
        if not plain or step != 1 or stop == 0 or (start < 0 < stop and not to_end):
            raise AlongDynamicAxis("this slice of a sequence")
        return sequences.cut(x, start, 0 if to_end else stop)
    along = x.axis(axis)
    if isinstance(n, int) and isinstance(start, int) and isinstance(stop, int):
        chosen = range(n)[clamped(slice(start, stop, step), n)]
        if chosen == range(n):
            return x
        if not chosen:
            shape = [0 if i == x.index(axis) else length for i, length in enumerate(x.shape)]
            return ImportedTensor(x.context, shape, x.dtype, places=x.places, origin=_Empty())
        low, high = sorted((chosen[0], chosen[-1]))
        found = shaping.Slice(x.operand, [along], [low], [high + 1], [step if len(chosen) > 1 else 1])
        return x.resized(found, axis)
    if plain and step == 1:
        if start >= 0 and (to_end or -END < stop < 0):
            end = 0 if to_end else stop
            return x.resized(shaping.Slice(x.operand, [along], [start], [end]), axis, n - start + end)
        if (start == -1 and to_end) or (not to_end and stop == start + 1 and stop):
            return x.resized(shaping.Slice(x.operand, [along], [start], [0 if to_end else stop]), axis, 1)
    if step > 0:
        first = _bound(start, n, 0, n)
        count = (_bound(stop, n, 0, n) - first + (step - 1)) // step
    else:
        first = _bound(start, n, 0, n - 1)
        count = (first - _bound(stop, n, -1, n - 1) - (step + 1)) // -step
    require(not isinstance(count, int) or count > 0, "an empty slice")
    places = formula(lambda j, a: j * step + a, x.context.positions(count), x.context.known(np.array(first)))
    return taken(x, axis, places)


def taken(x: ImportedTensor, axis: int, indices: ImportedTensor) -> ImportedTensor:
    """The slices along an axis at a vector of indices, which has no place for a dynamic axis."""
    if x.dynamic or x.index(axis) or x.rank < 2:
        return x.resized(indexing.take(x.operand, indices.operand, x.axis(axis)), axis, indices.shape[0])
    return x.resized(indexing.GatherOp(indices.operand, x.operand), axis, indices.shape[0])


def _slice(x: ImportedTensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> ImportedTensor:
    for axis, wanted in cuts(starts, ends, axes, steps).items():
        x = cut(x, axis, wanted)
    return x


def _split(x: ImportedTensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[ImportedTensor]:
    even = (x.shape[x.index(axis)] + (num_outputs - 1)) // num_outputs
    sizes = [even] * num_outputs if split is None else lengths_in(split)
    ends = np.cumsum(np.array(sizes, object))
    return [cut(x, axis, slice(end - n, end)) for n, end in zip(sizes, ends, strict=True)]


def pad(
    x: ImportedTensor,
    pads: Any,
    constant_value: Any = None,
    axes: Any = None,
    mode: str = "constant",
    value: float = 0,
) -> ImportedTensor:
    require(mode in (*_PADDING_MODES, "edge", "wrap"), f"mode={mode!r}")
    along = range(x.rank) if axes is None else integers_of(axes)
    counts = lengths_in(pads)
    fill = value if constant_value is None else constant_of(constant_value).item()
    for axis, head, foot in zip(along, counts[: len(along)], counts[len(along) :], strict=True):
        if isinstance(head, int) and isinstance(foot, int) and min(head, foot) < 0:
            x = cut(x, axis, slice(max(-head, 0), foot if foot < 0 else END))
            head, foot = max(head, 0), max(foot, 0)
        if (head, foot) != (0, 0):
            x = _padded(x, x.index(axis), head, foot, mode, fill)
    return x


def _padded(x: ImportedTensor, axis: int, head: Length, foot: Length, mode: str, fill: float) -> Any:
    n = x.shape[axis]
    if isinstance(head, int) and isinstance(foot, int):
        if mode == "constant" and x.is_whole_axis(x.steps, axis):
            return sequences.with_margins(x, head, foot, fill)
        if mode == "constant" or (mode == "reflect" and (isinstance(n, Polynomial) or max(head, foot) < n)):
            heads, feet = [0] * len(x.lengths), [0] * len(x.lengths)
            i = x.axis(axis).StaticAxisIndex()
            heads[i], feet[i] = head, foot
            found = shaping.Pad(x.operand, _PADDING_MODES[mode], heads, feet, fill)
            return x.resized(found, axis, head + n + foot)
    x.axis(axis)
    context = x.context
    before, length = (context.known(np.array(count)) for count in (head, n))
    places = pointwise(elementwise.Minus, context.positions(head + n + foot), before)
    y = taken(x, axis, formula(_SOURCES[mode], places, length))
    if mode != "constant":
        return y
    inside = layout.unsqueeze(
        formula(lambda j, n: (j > -1) * (j < n), places, length), range(1, x.rank - axis)
    )
    return pointwise(elementwise.ElementSelect, inside, y, x.number(fill), dtype=x.dtype)


def _wrapped(j: Any, n: Any) -> Any:
    return j - (j + 0.5) / n // 1 * n


# Where position j of a padded axis, counted from the first of its n own elements, reads.
_SOURCES: dict[str, Any] = {
    "constant": lambda j, n: j.clip(0, n - 1),
    "edge": lambda j, n: j.clip(0, n - 1),
    "reflect": lambda j, n: (n - 1 - abs(_wrapped(j, n * 2 - 2) - (n - 1))).clip(0, n - 1),
    "wrap": _wrapped,
}


def _tile(x: ImportedTensor, repeats: Any) -> ImportedTensor:
    counts = lengths_in(repeats)
    if len(counts) != x.rank:
        raise ValueError(f"{counts} is not a count for each of the {x.rank} axes")
    for axis, count in enumerate(counts):
        if count != 1 and x.shape[axis] == 1:
            x = expand(x, [count, *[1] * (x.rank - axis - 1)])
        elif count != 1:
            copies = expand(layout.unsqueeze(x, [axis]), [count, *[1] * (x.rank - axis)])
            x = reshape(copies, [*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :]])
    return x


def _range(start: ImportedTensor, limit: ImportedTensor, delta: ImportedTensor) -> ImportedTensor:
    if constant_of(start).dtype.kind == "f":  # initializers, which were taken for weights
        return start.context.known(FOLDS["Range"](*map(constant_of, (start, limit, delta))))
    (first,), (end,), (step,) = lengths_in(start), lengths_in(limit), integers_of(delta)
    steps = start.context.positions(-((first - end) // step))
    return steps if (first, step) == (0, 1) else formula(lambda j, a: j * step + a, steps, start)


def _diagonals(x: ImportedTensor) -> ImportedTensor:
    """For each element of the last two axes, its column less its row."""
    x.axis(-1), x.axis(-2)
    rows, columns = map(x.context.positions, x.shape[-2:])
    return pointwise(elementwise.Minus, columns, layout.unsqueeze(rows, [1]))


def _trilu(x: ImportedTensor, k: ImportedTensor | None = None, upper: int = 1) -> ImportedTensor:
    compare = elementwise.GreaterEqual if upper else elementwise.LessEqual
    kept = pointwise(compare, _diagonals(x), k or x.number(0))
    return pointwise(elementwise.ElementSelect, kept, x, x.number(0), dtype=x.dtype)


def _eye_like(x: ImportedTensor, dtype: int | None = None, k: int = 0) -> ImportedTensor:
    kind = x.dtype if dtype is None else element_type(dtype)
    return formula(lambda d: d.then(elementwise.Equal, k), _diagonals(x), dtype=kind)


RULES: dict[str, Rule] = {
    "Compress": sequences.compress,
    "Concat": concat,
    "ConstantOfShape": lambda shape, value=None: expand(
        shape.context.known(filler(value)), lengths_in(shape)
    ),
    "Expand": lambda x, shape: expand(x, lengths_in(shape)),
    "EyeLike": _eye_like,
    "Flatten": _flatten,
    "Pad": pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda x: x.context.known(np.array(product(x.shape))),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda x, perm=None: layout.transpose(x, range(x.rank)[::-1] if perm is None else perm),
    "Trilu": _trilu,
    "Unsqueeze": lambda x, axes: layout.unsqueeze(x, integers_of(axes)),
}
