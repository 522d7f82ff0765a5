"""ONNX's operators that sum or search: reductions, matmuls and softmaxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from string import ascii_letters
from typing import Any

import numpy as np

from cntk_bridge.api.functions import activations, elementwise, indexing, matmul, reductions, shaping
from cntk_bridge.api.functions import sequences as along_sequences
from cntk_bridge.api.functions.lengths import Length, product
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer import sequences
from cntk_bridge.onnx.importer.elementwise import Rule
from cntk_bridge.onnx.importer.layout import (
    aligned,
    formula,
    laid_out,
    moved,
    pointwise,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from cntk_bridge.onnx.importer.shaping import END, cut, pad
from cntk_bridge.onnx.importer.tensors import (
    INT64,
    AlongDynamicAxis,
    ImportedTensor,
    integers_of,
    require,
)
from cntk_bridge.values.axis import ALL, BATCH, Axis

_OVER_SEQUENCES: dict[Callable[..., Operand], Callable[[Operand], Operand]] = {
    reductions.ReduceMax: along_sequences.SequenceReduceMax,
    reductions.ReduceMean: sequences.mean,
    reductions.ReduceSum: along_sequences.SequenceReduceSum,
}


def reduced(function: Callable[..., Operand], x: ImportedTensor, axes: Sequence[int], keep: bool) -> Any:
    """Over axes that count from the front."""
    shape: list[Length] = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    if x.places and len(axes) == x.rank and not (x.steps and not x.batch):
        return laid_out(x.with_operand(function(x.operand, [ALL], False), [], []), shape if keep else [], [])
    if x.steps and x.steps.axis in axes:
        if function not in _OVER_SEQUENCES or not x.is_whole_axis(x.steps, x.steps.axis):
            raise AlongDynamicAxis
        x = sequences.summarised(x, _OVER_SEQUENCES[function])
    # In another exporter's file for one sample, an axis of length 1 need not be meant as the batch.
    alone = x.batch and x.places == (x.batch,) and (x.batch.length != 1 or x.context.producer == "CNTK")
    if alone and len(axes) == 1 and x.is_whole_axis(x.batch, axes[0]):
        total = x.with_operand(function(x.operand, [BATCH]), x.lengths, [])
        return unsqueeze(total, axes) if keep else total
    found = function(x.operand, [*map(x.axis, axes)], keep)
    kept = [axis for axis in range(x.rank) if keep or axis not in axes]
    places = [place._replace(axis=kept.index(place.axis)) for place in x.places]
    return x.with_operand(found, [shape[axis] for axis in kept], places)


def _reduction(function: Callable[..., Operand], of_one: Callable[[Operand], Operand] | None = None) -> Rule:
    """`of_one` is what the reduction makes of a single element."""

    def rule(x: ImportedTensor, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        chosen = sorted({x.index(axis) for axis in integers_of(axes)})
        if not chosen and not noop_with_empty_axes:
            chosen = [*range(x.rank)]
        if not chosen:
            return x.then(of_one) if of_one else x
        require(not x.integer or function not in _INEXACT, "this reduction of whole numbers")
        return reduced(function, x, chosen, bool(keepdims))

    return rule


def _log_of_sum(*arguments: Any) -> Operand:
    return elementwise.Log(reductions.ReduceSum(*arguments))


_INEXACT = (reductions.ReduceL2, reductions.ReduceLogSum, reductions.ReduceMean, _log_of_sum)


def _search(function: Callable[..., Operand]) -> Rule:
    def rule(x: ImportedTensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        searched = cut(x, axis, slice(-1, -END, -1)) if select_last_index else x
        found = searched.resized(function(searched.operand, searched.axis(axis)), axis, 1)
        last = x.context.known(np.array(x.shape[axis] - 1))
        found = pointwise(elementwise.Minus, last, found) if select_last_index else found
        found = pointwise(lambda y: y, found, dtype=INT64)
        return found if keepdims else squeeze(found, [x.index(axis)])

    return rule


def _normalising(function: Callable[[Operand, Axis], Operand]) -> Rule:
    def rule(x: ImportedTensor, axis: int | None = None) -> ImportedTensor:
        old = x.context.opset < 13  # then all axes from `axis` on were taken together
        axis = x.index((1 if old else -1) if axis is None else axis)
        if old and axis < x.rank - 1:
            flat = reshape(x, [*x.shape[:axis], product(x.shape[axis:])])
            return reshape(rule(flat, axis), x.shape)
        if function is activations.Softmax and x.is_whole_axis(x.steps, axis):
            return x.then(along_sequences.SequenceSoftmax)
        if function is _hardmax:
            x.fixed_length(axis)
        return x.then(function, x.axis(axis))

    return rule


def _hardmax(x: Operand, axis: Axis) -> Operand:
    first = reductions.Argmax(x, axis)
    classes = x.var.signature.shape[axis.StaticAxisIndex()]
    return indexing.OneHotOp(shaping.Squeeze(first, [axis]), classes, False, axis)


def _cumulative_sum(x: ImportedTensor, axis: Any, exclusive: int = 0, reverse: int = 0) -> ImportedTensor:
    along = x.index(integers_of(axis)[0])
    x.axis(along)
    n = x.shape[along]

    def shifted(y: ImportedTensor, count: int) -> ImportedTensor:
        longer = pad(y, [0, count] if reverse else [count, 0], axes=[along])
        return cut(longer, along, slice(count, END) if reverse else slice(0, -count))

    x = shifted(x, 1) if exclusive else x
    if isinstance(n, int):  # each round doubles the number of terms
        for level in range((n - 1).bit_length()):
            x = pointwise(elementwise.Plus, x, shifted(x, 1 << level))
        return x
    places = x.context.positions(n, x.dtype)
    compare = elementwise.GreaterEqual if reverse else elementwise.LessEqual
    return moved(_matmul(moved(x, along, -1), pointwise(compare, unsqueeze(places, [1]), places)), -1, along)


def _by_matrix(a: ImportedTensor, b: ImportedTensor, transposed: bool = False) -> ImportedTensor:
    a.axis(-1), b.axis(0), b.axis(1)
    found = (matmul.TransposeTimes if transposed else matmul.Times)(b.operand, a.operand)
    return a.resized(found, -1, b.shape[0 if transposed else 1])


def _matmul(a: ImportedTensor, b: ImportedTensor) -> ImportedTensor:
    if b.rank == 1:
        return squeeze(_matmul(a, unsqueeze(b, [1])), [a.rank - 1])
    if b.rank == 2:
        return _by_matrix(a, b)
    if a.rank == 1:
        return squeeze(_matmul(unsqueeze(a, [0]), b), [b.rank - 2])
    (left, right), shape, places = aligned([a, b], (-2, -1))
    return a.with_operand(matmul.MatMul(left, right), [*shape[:-2], a.shape[-2], b.shape[-1]], places)


def _gemm(
    a: ImportedTensor,
    b: ImportedTensor,
    c: ImportedTensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> ImportedTensor:
    a = moved(a, -1, -2) if transA else a
    y = _by_matrix(a, b, bool(transB)) if b.rank == 2 else _matmul(a, moved(b, -1, -2) if transB else b)
    if alpha != 1:
        y = formula(lambda z: z * alpha, y)
    if c is None:
        return y
    return pointwise(elementwise.Plus, y, c if beta == 1 else formula(lambda z: z * beta, c))


def _subscripts(equation: str, operands: Sequence[ImportedTensor]) -> tuple[list[str], str]:
    """Those of each operand and of the result, with letters in the place of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [x.rank - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(counts)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, counts, strict=True)]
    return terms, result.replace("...", spare)


def _einsum(*operands: ImportedTensor, equation: str) -> ImportedTensor:
    terms, result = _subscripts(equation, operands)
    require(all(len(set(term)) == len(term) for term in terms), "a diagonal")
    require(len(operands) < 3, "a product of more than two operands")
    letters = [*result, *sorted(set("".join(terms)) - set(result))]
    spread = []
    for x, term in zip(operands, terms, strict=True):
        ordered = transpose(x, [term.index(letter) for letter in letters if letter in term])
        spread.append(unsqueeze(ordered, [i for i, letter in enumerate(letters) if letter not in term]))
    y = reduce(partial(pointwise, elementwise.ElementTimes), spread)
    summed = range(len(result), len(letters))
    return reduced(reductions.ReduceSum, y, summed, False) if summed else y


_SAME_NAME = ("Max", "Mean", "Min", "Prod", "Sum")
RULES: dict[str, Rule] = {
    **{f"Reduce{name}": _reduction(getattr(reductions, f"Reduce{name}")) for name in _SAME_NAME},
    "ArgMax": _search(reductions.Argmax),
    "ArgMin": _search(reductions.Argmin),
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "Hardmax": _normalising(_hardmax),
    "LogSoftmax": _normalising(activations.LogSoftmax),
    "MatMul": _matmul,
    "ReduceL1": _reduction(reductions.ReduceL1, elementwise.Abs),
    "ReduceL2": _reduction(reductions.ReduceL2, elementwise.Abs),
    "ReduceLogSum": _reduction(_log_of_sum, elementwise.Log),
    "ReduceLogSumExp": _reduction(reductions.ReduceLogSum),
    "ReduceSumSquare": _reduction(reductions.ReduceSumSquare, elementwise.Square),
    "Softmax": _normalising(activations.Softmax),
}
