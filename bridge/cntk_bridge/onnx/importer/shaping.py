"""ONNX's operators that rearrange, cut, join and look up."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from cntk_bridge.api.functions import elementwise, indexing, sequences, shaping
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.onnx.importer.elementwise import Rule, pointwise
from cntk_bridge.onnx.importer.folding import FOLDS, cuts
from cntk_bridge.onnx.importer.tensors import ImportedTensor, OpenLength, constant_of, integers_of, require
from cntk_bridge.ops.slicing import PaddingMode
from cntk_bridge.values.axis import Axis

_PADDING_MODES = {"constant": PaddingMode.CONSTANTPAD, "reflect": PaddingMode.REFLECTPAD}


def _shape(x: ImportedTensor, start: int = 0, end: int | None = None) -> ImportedTensor:
    return ImportedTensor(x.context, array=np.array(x.shape[start:end], object))


def _reshape(x: ImportedTensor, shape: Any, allowzero: int = 0) -> ImportedTensor:
    wanted = [
        x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(constant_of(shape).tolist())
    ]
    # CNTK's own exporter writes a batch of 1 after the sequence axis, and a reshape may drop it.
    dynamic_rank = min(x.dynamic_rank, 2 if wanted[1:2] == [1] else 1)
    rest = [-1 if n is OpenLength.FREE else n for n in wanted[dynamic_rank:]]
    if dynamic_rank:
        inferred = wanted[:1] == [-1] and OpenLength.BATCH not in rest and prod(rest) == prod(x.lengths) > 0
        kept = inferred or wanted[:1] in ([OpenLength.BATCH], [x.context.batch])
        require(kept, f"reshaping the batch axis, from {x.shape} to {wanted},")
    require(OpenLength.BATCH not in rest, "reshaping to the batch size")
    if min(rest, default=0) < -1:
        raise ValueError(f"{wanted} is not a shape")
    y = x.reshaped(rest)
    return (
        y if dynamic_rank == x.dynamic_rank else replace(y.with_operand(y.operand), dynamic_rank=dynamic_rank)
    )


def _flatten(x: ImportedTensor, axis: int = 1) -> ImportedTensor:
    split = axis if axis == x.rank else x.index(axis)
    if not x.dynamic_rank:
        return x.reshaped([prod(x.lengths[:split]), -1])
    require(split and set(x.shape[1:split]) <= {1}, "flattening the batch axis")
    return _reshape(x, [0, -1])


def _squeeze(x: ImportedTensor, axes: Any = None) -> ImportedTensor:
    if axes is None:
        require(
            not x.dynamic_rank or (x.dynamic_rank == 1 and x.context.batch != 1), "squeezing the batch axis"
        )
        return x.then(shaping.Squeeze)
    return x.then(shaping.Squeeze, [*map(x.axis, integers_of(axes))])


def _unsqueeze(x: ImportedTensor, axes: Any) -> ImportedTensor:
    rank = x.rank + len(integers_of(axes))
    places = [x.index(axis, rank) for axis in integers_of(axes)]
    require(min(places) >= x.dynamic_rank, "a new axis before the batch axis")
    return x.then(shaping.Unsqueeze, [Axis(rank - 1 - i) for i in places])


def transpose(x: ImportedTensor, perm: Any = None) -> ImportedTensor:
    order = [*range(x.rank)][::-1] if perm is None else integers_of(perm)
    require(order[: x.dynamic_rank] == [*range(x.dynamic_rank)], "moving the batch axis")
    if order == sorted(order):
        return x
    return x.then(shaping.Transpose, [x.axis(i) for i in reversed(order[x.dynamic_rank :])])


def _concat(*parts: ImportedTensor, axis: int = 1) -> ImportedTensor:
    widest = max(parts, key=lambda x: x.dynamic_rank)
    return pointwise(lambda *operands: shaping.Splice(operands, widest.axis(axis)), *parts)


def _cut(x: ImportedTensor, axis: int, cut: slice) -> ImportedTensor:
    length = x.shape[x.index(axis)]
    step = cut.step or 1
    if isinstance(length, OpenLength):
        to_end = cut.stop >= 2**31 - 1
        if cut.start == 0 and to_end and step == 1:
            return x
        require(step > 0 and cut.stop, "slicing a free dimension backwards")
        return x.then(shaping.Slice, [x.axis(axis)], [cut.start], [0 if to_end else cut.stop], [step])
    chosen = range(length)[cut]
    if chosen == range(length):
        return x
    require(chosen, "an empty slice")
    first, last = sorted((chosen[0], chosen[-1]))
    return x.then(shaping.Slice, [x.axis(axis)], [first], [last + 1], [step if len(chosen) > 1 else 1])


def _slice(x: ImportedTensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> ImportedTensor:
    for axis, cut in cuts(starts, ends, axes, steps).items():
        x = _cut(x, axis, cut)
    return x


def _split(x: ImportedTensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[ImportedTensor]:
    length = x.lengths[-1 - x.axis(axis).StaticAxisIndex()]
    require(length > 0 or split is not None, "splitting a free dimension evenly")
    sizes = [ceil_div(length, num_outputs)] * num_outputs if split is None else integers_of(split)
    return [
        _cut(x, axis, slice(end - n, end))
        for n, end in zip(sizes, integers_of(np.cumsum(sizes)), strict=True)
    ]


def _gather(x: ImportedTensor, indices: ImportedTensor, axis: int = 0) -> ImportedTensor:
    along = x.axis(axis)
    i = x.index(axis) - x.dynamic_rank
    length = x.lengths[i]
    require(length > 0, "gathering along a free dimension")
    if x.dynamic_rank:  # CNTK's Gather takes no batch of tables
        picks = [_cut(x, axis, slice(n, n + 1 or None)).operand for n in integers_of(indices)]
        joined = x.with_operand(shaping.Splice(picks, along) if len(picks) > 1 else picks[0])
        return joined.reshaped([*x.lengths[:i], *indices.lengths, *x.lengths[i + 1 :]])
    negative = pointwise(elementwise.Less, indices, x.number(0))  # these count from the end
    places = pointwise(
        elementwise.Plus, indices, pointwise(elementwise.ElementTimes, negative, x.number(length))
    )
    table = transpose(x, [i, *range(i), *range(i + 1, x.rank)])
    found = places.then(indexing.GatherOp, table.operand).with_integer(x.integer)
    count = indices.rank
    return transpose(found, [*range(count, count + i), *range(count), *range(count + i, found.rank)])


def pad(
    x: ImportedTensor,
    pads: Any,
    constant_value: Any = None,
    axes: Any = None,
    mode: str = "constant",
    value: float = 0,
) -> ImportedTensor:
    require(mode in _PADDING_MODES or mode == "edge", f"mode={mode!r}")
    along = range(x.rank) if axes is None else integers_of(axes)
    counts = integers_of(pads)
    heads, feet = [0] * len(x.lengths), [0] * len(x.lengths)
    for axis, head, foot in zip(along, counts[: len(along)], counts[len(along) :], strict=True):
        if min(head, foot) < 0:
            x = _cut(x, axis, slice(max(-head, 0), foot if foot < 0 else 2**63))
        if max(head, foot) > 0:
            i = x.axis(axis).StaticAxisIndex()
            heads[i], feet[i] = max(head, 0), max(foot, 0)
    if mode == "edge":
        for i, (head, foot) in enumerate(zip(heads, feet, strict=True)):
            before = [_repeated(_cut(x, -1 - i, slice(0, 1)), -1 - i, head)] if head else []
            after = [_repeated(_cut(x, -1 - i, slice(-1, 2**63)), -1 - i, foot)] if foot else []
            x = _concat(*before, x, *after, axis=-1 - i) if head or foot else x
        return x
    fill = value if constant_value is None else constant_of(constant_value).item()
    return x.then(shaping.Pad, _PADDING_MODES[mode], heads, feet, fill) if any(heads + feet) else x


def _repeated(x: ImportedTensor, axis: int, count: int) -> ImportedTensor:
    """Along an axis of length 1, which counts from the end."""
    return expand(x, [count] + [1] * (-1 - axis))


def expand(x: ImportedTensor, shape: Any) -> ImportedTensor:
    wanted = constant_of(shape).tolist()
    if wanted[:1] == [OpenLength.BATCH] and not x.dynamic_rank:
        like = x.context.batched[0]
        one = expand(x, [1, *wanted[1:]])
        sample = one.reshaped(one.lengths[like.dynamic_rank :])
        return like.with_operand(sequences.ReconcileDynamicAxes(sample.operand, like.operand)).with_integer(
            x.integer
        )
    rank = max(x.rank, len(wanted))
    own = [1] * (rank - x.rank) + x.shape
    wanted = [1] * (rank - len(wanted)) + wanted
    repeats = [
        1 if n == have or (have is OpenLength.BATCH and n == x.context.batch) else n
        for have, n in zip(own, wanted, strict=True)
    ]
    if set(repeats) <= {1} and rank == x.rank:
        return x
    return pointwise(elementwise.ElementTimes, x.number(FOLDS["Expand"](np.float32(1), repeats)), x)


def _top_k(
    x: ImportedTensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[ImportedTensor]:
    source = x.operand if largest else elementwise.Negate(x.operand)
    values, places = indexing.TopK(source, integers_of(k)[0], x.axis(axis)).Outputs
    return [
        x.with_operand(values if largest else elementwise.Negate(values)),
        x.with_operand(places).with_integer(True),
    ]


def _filled(shape: ImportedTensor, value: Any = None) -> ImportedTensor:
    return expand(ImportedTensor(shape.context, array=FOLDS["ConstantOfShape"]([], value)), shape)


RULES: dict[str, Rule] = {
    "Concat": _concat,
    "ConstantOfShape": _filled,
    "Expand": expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Pad": pad,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Transpose": transpose,
    "Unsqueeze": _unsqueeze,
}
