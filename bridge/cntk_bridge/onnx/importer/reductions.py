"""ONNX's operators that sum or search: reductions, matmuls and softmaxes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cntk_bridge.api.functions import activations, elementwise, indexing, matmul, reductions, shaping
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer.elementwise import Rule, pointwise
from cntk_bridge.onnx.importer.shaping import transpose
from cntk_bridge.onnx.importer.tensors import ImportedTensor, integers_of, require
from cntk_bridge.values.axis import ALL, Axis


def _reduction(function: Callable[..., Operand]) -> Rule:
    def rule(
        x: ImportedTensor, axes: Any = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> ImportedTensor:
        chosen = {x.index(axis) for axis in integers_of(axes)}
        if not chosen and not noop_with_empty_axes:
            chosen = set(range(x.rank))
        if not chosen:
            return x
        if x.dynamic_rank and len(chosen) == x.rank:
            total = replace(x.then(function, [ALL]), dynamic_rank=0)
            return total.reshaped([1] * x.rank if keepdims else [])
        return x.then(function, [x.axis(i) for i in sorted(chosen)], bool(keepdims))

    return rule


def _search(function: Callable[..., Operand]) -> Rule:
    def rule(
        x: ImportedTensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> ImportedTensor:
        require(not select_last_index, "select_last_index=1")
        found = x.then(function, x.axis(axis)).with_integer(True)
        return found if keepdims else found.then(shaping.Squeeze, [x.axis(axis)])

    return rule


def _normalising(function: Callable[[Operand, Axis], Operand]) -> Rule:
    def rule(x: ImportedTensor, axis: int | None = None) -> ImportedTensor:
        old = x.context.opset < 13  # then all axes from `axis` on were taken together
        if axis is None:
            axis = 1 if old else -1
        along = x.axis(axis)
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
    require(a.lengths and (not b.dynamic_rank or len(b.lengths) > 1), "a product along the batch axis")
    if b.rank == 1:
        return _matmul(a, b.reshaped([*b.lengths, 1])).reshaped(a.lengths[:-1])
    if b.rank == 2:
        return a.with_operand(matmul.Times(b.operand, a.operand))
    require(len(a.lengths) > 1, "a product of a vector with a stack of matrices")
    return pointwise(matmul.MatMul, a, b)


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
    require(not b.dynamic_rank, "a product along the batch axis")
    times = matmul.TransposeTimes if transB else matmul.Times
    y = a.with_operand(times(b.operand, a.operand))
    if alpha != 1:
        y = pointwise(elementwise.ElementTimes, y, y.number(alpha))
    if c is None:
        return y
    if beta != 1:
        c = pointwise(elementwise.ElementTimes, c, y.number(beta))
    return pointwise(elementwise.Plus, y, c)


_SAME_NAME = ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
RULES: dict[str, Rule] = {
    **{f"Reduce{name}": _reduction(getattr(reductions, f"Reduce{name}")) for name in _SAME_NAME},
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
