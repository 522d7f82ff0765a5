"""ONNX's operators that sum or search: reductions, products and softmaxes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cntk_bridge.api.functions import activations, elementwise, indexing, matmul, reductions, shaping
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer.elementwise import Rule, each
from cntk_bridge.onnx.importer.shaping import transpose
from cntk_bridge.onnx.importer.tensors import ImportedTensor, require, whole
from cntk_bridge.values.axis import ALL, Axis


def _reduction(function: Callable[..., Operand]) -> Rule:
    def rule(
        x: ImportedTensor, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> ImportedTensor:
        chosen = {*map(x.index, whole(axes))} or set(range(0 if noop_with_empty_axes else x.rank))
        if x.lead and chosen == set(range(x.rank)):
            return replace(x.then(function, [ALL]), lead=0).reshaped([1] * x.rank * keepdims)
        return x.then(function, [*map(x.axis, sorted(chosen))], bool(keepdims)) if chosen else x

    return rule


def _search(function: Callable[..., Operand]) -> Rule:
    def rule(
        x: ImportedTensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> ImportedTensor:
        require(not select_last_index, "select_last_index=1")
        found = x.then(function, x.axis(axis)).typed(True)
        return found if keepdims else found.then(shaping.Squeeze, [x.axis(axis)])

    return rule


def _normalising(function: Callable[[Operand, Axis], Operand]) -> Rule:
    def rule(x: ImportedTensor, axis: int | None = None) -> ImportedTensor:
        old = x.setting.opset < 13  # then all axes from `axis` on were taken together
        along = x.axis((1 if old else -1) if axis is None else axis)
        if not old or along == Axis(0):
            return x.then(function, along)
        count = along.StaticAxisIndex() + 1
        return x.reshaped([*x.lengths[:-count], -1]).then(function, Axis(0)).reshaped(x.lengths)

    return rule


def _hardmax(x: Operand, axis: Axis) -> Operand:
    first = reductions.Argmax(x, axis)
    classes = x.var.signature.shape[axis.StaticAxisIndex()]
    return indexing.OneHotOp(shaping.Squeeze(first, [axis]), classes, False, axis)


def _matmul(a: ImportedTensor, b: ImportedTensor) -> ImportedTensor:
    require(a.lengths and (not b.lead or len(b.lengths) > 1), "a product along the batch axis")
    if b.rank == 1:
        return _matmul(a, b.reshaped([*b.lengths, 1])).reshaped(a.lengths[:-1])
    if b.rank == 2:
        return a.becomes(matmul.Times(b.operand, a.operand))
    require(len(a.lengths) > 1, "a product of a vector with a stack of matrices")
    return each(matmul.MatMul, a, b)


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
    a = transpose(a) if transA else a
    require(not b.lead, "a product along the batch axis")
    y = a.becomes((matmul.TransposeTimes if transB else matmul.Times)(b.operand, a.operand))
    y = y if alpha == 1 else each(elementwise.ElementTimes, y, y.number(alpha))
    if c is None:
        return y
    return each(elementwise.Plus, y, c if beta == 1 else each(elementwise.ElementTimes, c, y.number(beta)))


_SAME = ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
RULES: dict[str, Rule] = {
    **{f"Reduce{name}": _reduction(getattr(reductions, f"Reduce{name}")) for name in _SAME},
    "ArgMax": _search(reductions.Argmax),
    "ArgMin": _search(reductions.Argmin),
    "Gemm": _gemm,
    "Hardmax": _normalising(_hardmax),
    "LogSoftmax": _normalising(activations.LogSoftmax),
    "MatMul": _matmul,
    "ReduceLogSum": _reduction(lambda *arguments: elementwise.Log(reductions.ReduceSum(*arguments))),
    "ReduceLogSumExp": _reduction(reductions.ReduceLogSum),
    "Softmax": _normalising(activations.Softmax),
}
