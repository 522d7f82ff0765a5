"""ONNX's operators that rearrange, cut, join and look up."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from cntk_bridge.api.functions import elementwise, indexing, sequences, shaping
from cntk_bridge.onnx.importer.elementwise import Rule, each
from cntk_bridge.onnx.importer.folding import FOLDS, cuts
from cntk_bridge.onnx.importer.tensors import ImportedTensor, Open, known, require, whole
from cntk_bridge.ops.slicing import PaddingMode
from cntk_bridge.values.axis import Axis

_PADDING_MODES = {"constant": PaddingMode.CONSTANTPAD, "reflect": PaddingMode.REFLECTPAD}


def _shape(x: ImportedTensor, start: int = 0, end: int | None = None) -> ImportedTensor:
    return ImportedTensor(x.setting, array=np.array(x.shape[start:end], object))


def _reshape(x: ImportedTensor, shape: Any, allowzero: int = 0) -> ImportedTensor:
    wanted = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(known(shape).tolist())]
    lead = min(x.lead, 1 + (wanted[1:2] == [1]))
    rest = [-1 if n is Open.FREE else n for n in wanted[lead:]]
    if lead:
        inferred = wanted[:1] == [-1] and Open.BATCH not in rest and prod(rest) == prod(x.lengths) > 0
        kept = inferred or wanted[:1] in ([Open.BATCH], [x.setting.batch])
        require(kept, f"reshaping the batch axis, from {x.shape} to {wanted},")
    require(Open.BATCH not in rest, "reshaping to the batch size")
    if min(rest, default=0) < -1:
        raise ValueError(f"{wanted} is not a shape")
    y = x.reshaped(rest)
    return y if lead == x.lead else replace(y.becomes(y.operand), lead=lead)


def _flatten(x: ImportedTensor, axis: int = 1) -> ImportedTensor:
    split = axis if axis == x.rank else x.index(axis)
    if not x.lead:
        return x.reshaped([prod(x.lengths[:split]), -1])
    require(split and set(x.shape[1:split]) <= {1}, "flattening the batch axis")
    return _reshape(x, [0, -1])


def _squeeze(x: ImportedTensor, axes: Any = None) -> ImportedTensor:
    if axes is None:
        require(not x.lead or (x.lead == 1 and x.setting.batch != 1), "squeezing the batch axis")
        return x.then(shaping.Squeeze)
    return x.then(shaping.Squeeze, [*map(x.axis, whole(axes))])


def _unsqueeze(x: ImportedTensor, axes: Any) -> ImportedTensor:
    rank = x.rank + len(whole(axes))
    places = [x.index(axis, rank) for axis in whole(axes)]
    require(min(places) >= x.lead, "a new axis before the batch axis")
    return x.then(shaping.Unsqueeze, [Axis(rank - 1 - i) for i in places])


def transpose(x: ImportedTensor, perm: Any = None) -> ImportedTensor:
    order = [*range(x.rank)][::-1] if perm is None else whole(perm)
    require(order[: x.lead] == [*range(x.lead)], "moving the batch axis")
    return x if order == sorted(order) else x.then(shaping.Transpose, [*map(x.axis, order[x.lead :][::-1])])


def _concat(*parts: ImportedTensor, axis: int = 1) -> ImportedTensor:
    widest = max(parts, key=lambda x: x.lead)
    return each(lambda *operands: shaping.Splice(operands, widest.axis(axis)), *parts)


def _cut(x: ImportedTensor, axis: int, cut: slice) -> ImportedTensor:
    length, step = x.shape[x.index(axis)], cut.step or 1
    if isinstance(length, Open):
        to_end = cut.stop >= 2**31 - 1
        if (cut.start, to_end, step) == (0, True, 1):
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
    sizes = [-(-length // num_outputs)] * num_outputs if split is None else whole(split)
    return [_cut(x, axis, slice(end - n, end)) for n, end in zip(sizes, whole(np.cumsum(sizes)), strict=True)]


def _gather(x: ImportedTensor, indices: ImportedTensor, axis: int = 0) -> ImportedTensor:
    along, i = x.axis(axis), x.index(axis) - x.lead
    length = x.lengths[i]
    require(length > 0, "gathering along a free dimension")
    if x.lead:  # CNTK's Gather takes no batch of tables
        picks = [_cut(x, axis, slice(n, n + 1 or None)).operand for n in whole(indices)]
        joined = x.becomes(shaping.Splice(picks, along) if len(picks) > 1 else picks[0])
        return joined.reshaped([*x.lengths[:i], *indices.lengths, *x.lengths[i + 1 :]])
    wrapped = each(elementwise.ElementTimes, each(elementwise.Less, indices, x.number(0)), x.number(length))
    places = each(elementwise.Plus, indices, wrapped)
    table = transpose(x, [i, *range(i), *range(i + 1, x.rank)])
    found = places.then(indexing.GatherOp, table.operand).typed(x.integer)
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
    along, counts = range(x.rank) if axes is None else whole(axes), whole(pads)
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
    fill = value if constant_value is None else known(constant_value).item()
    return x.then(shaping.Pad, _PADDING_MODES[mode], heads, feet, fill) if any(heads + feet) else x


def _repeated(x: ImportedTensor, axis: int, count: int) -> ImportedTensor:
    """Along an axis of length 1, which counts from the end."""
    return expand(x, [count] + [1] * (-1 - axis))


def expand(x: ImportedTensor, shape: Any) -> ImportedTensor:
    wanted = known(shape).tolist()
    if wanted[:1] == [Open.BATCH] and not x.lead:
        like = x.setting.batched[0]
        one = expand(x, [1, *wanted[1:]])
        sample = one.reshaped(one.lengths[like.lead :])
        return like.becomes(sequences.ReconcileDynamicAxes(sample.operand, like.operand)).typed(x.integer)
    rank = max(x.rank, len(wanted))
    own, wanted = ([1] * (rank - len(lengths)) + lengths for lengths in (x.shape, wanted))
    more = [
        1 if n == have or (have is Open.BATCH and n == x.setting.batch) else n
        for have, n in zip(own, wanted, strict=True)
    ]
    if set(more) <= {1} and rank == x.rank:
        return x
    return each(elementwise.ElementTimes, x.number(FOLDS["Expand"](np.float32(1), more)), x)


def _top_k(
    x: ImportedTensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[ImportedTensor]:
    source = x.operand if largest else elementwise.Negate(x.operand)
    values, places = indexing.TopK(source, whole(k)[0], x.axis(axis)).Outputs
    return [x.becomes(values if largest else elementwise.Negate(values)), x.becomes(places).typed(True)]


def _filled(shape: ImportedTensor, value: Any = None) -> ImportedTensor:
    return expand(ImportedTensor(shape.setting, array=FOLDS["ConstantOfShape"]([], value)), shape)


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
