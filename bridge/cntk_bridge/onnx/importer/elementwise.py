"""ONNX's operators on each element. A rule's parameters are the operator's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from cntk_bridge.api.functions import activations as act
from cntk_bridge.api.functions import elementwise as lib
from cntk_bridge.api.functions import logic
from cntk_bridge.api.functions.random import Dropout
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer.tensors import ImportedTensor, known, require
from cntk_bridge.values.types import DataType

Rule = Callable[..., Any]


def each(function: Callable[..., Operand], *operands: ImportedTensor) -> ImportedTensor:
    """ONNX aligns shapes at their last axes, which are CNTK's first. Only the batch axis needs care."""
    widest = max(operands, key=lambda x: (x.lead, x.rank))
    static, fitted = len(widest.lengths), []
    for x in operands:
        if widest.lead:
            surplus = x.lengths[: max(len(x.lengths) - static, 0)]
            along = x.rank == widest.rank and x.lead == widest.lead
            require(
                along if x.lead else set(surplus) <= {1} and x.rank <= widest.rank,
                "broadcasting along the batch axis",
            )
            x = x.reshaped(x.lengths[len(surplus) :])
        fitted.append(x.operand)
    return widest.becomes(function(*fitted)).typed(operands[-1].integer)


def _unary(function: Callable[..., Operand]) -> Rule:
    return lambda x: x.then(function)


def _binary(function: Callable[..., Operand]) -> Rule:
    def rule(
        a: ImportedTensor, b: ImportedTensor, broadcast: int = 0, axis: int | None = None
    ) -> ImportedTensor:
        if broadcast and axis is not None:  # before opset 7
            b = b.reshaped(b.lengths + [1] * (a.rank - a.index(axis) - b.rank))
        require(function is not lib.ElementDivide or not a.integer, "division of whole numbers")
        return each(function, a, b)

    return rule


def _chained(function: Callable[..., Operand]) -> Rule:
    return lambda *operands: reduce(_binary(function), operands)


def _clip(x: ImportedTensor, min: Any = -float("inf"), max: Any = float("inf")) -> ImportedTensor:
    if any(isinstance(y, ImportedTensor) and y.array is None for y in (min, max)):
        low, high = (y if isinstance(y, ImportedTensor) else x.number(y) for y in (min, max))
        return each(lib.ElementMin, each(lib.ElementMax, x, low), high)
    # The upper bound wins where the two are the wrong way round.
    return each(lib.Clip, x, x.number(np.minimum(known(min), known(max))), x.number(known(max))).typed(
        x.integer
    )


def _cast(x: ImportedTensor, to: int, saturate: int = 1) -> ImportedTensor:
    dtype, own = helper.tensor_dtype_to_np_dtype(to), x.operand.var.signature.dtype
    if dtype.kind == "b":
        return each(lib.NotEqual, x, x.number(0))
    if dtype.kind in "iu":
        cut = lib.ElementSelect(
            lib.Less(x.operand, x.number(0).operand), lib.Ceil(x.operand), lib.Floor(x.operand)
        )
        return x if x.integer else x.becomes(cut).typed(True)
    require(dtype.name in ("float32", "float64"), f"the type {dtype}")
    kind = DataType.Double if dtype.name == "float64" else DataType.Float
    return (x if kind == own else x.then(lib.Cast, kind)).typed(False)


def _dropout(
    x: ImportedTensor, ratio: Any = 0.5, training_mode: Any = False, seed: int = 0, is_test: int = 1
) -> ImportedTensor:
    return x.then(Dropout, float(known(ratio).item()))


def _hard_swish(x: ImportedTensor) -> ImportedTensor:
    return x.then(lib.ElementTimes, act.HardSigmoid(x.operand, 1 / 6, 0.5))


def _sign(x: ImportedTensor) -> ImportedTensor:
    zero = x.number(0).operand
    return x.becomes(lib.Minus(lib.Greater(x.operand, zero), lib.Less(x.operand, zero)))


_SAME = "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Reciprocal Sin Sinh Sqrt Tan"
_UNARY = {name: getattr(lib, name) for name in _SAME.split()} | {
    "Neg": lib.Negate,
    "Not": logic.ElementNot,
    "Relu": act.ReLU,
    "Sigmoid": act.Sigmoid,
    "Softplus": act.Softplus,
    "Softsign": act.Softsign,
    "Tanh": act.Tanh,
}
_BINARY: dict[str, Callable[..., Operand]] = {
    "Add": lib.Plus,
    "And": logic.ElementAnd,
    "Div": lib.ElementDivide,
    "Equal": lib.Equal,
    "Greater": lib.Greater,
    "GreaterOrEqual": lib.GreaterEqual,
    "Less": lib.Less,
    "LessOrEqual": lib.LessEqual,
    "Mul": lib.ElementTimes,
    "Or": logic.ElementOr,
    "Sub": lib.Minus,
    "Xor": logic.ElementXor,
}
RULES: dict[str, Rule] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "Cast": _cast,
    "Clip": _clip,
    "Dropout": _dropout,
    "Elu": lambda x, alpha=1.0: x.then(act.ELU, None if alpha == 1 else alpha),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: x.then(act.HardSigmoid, alpha, beta),
    "HardSwish": _hard_swish,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: x.then(act.LeakyReLU, alpha),
    "Max": _chained(lib.ElementMax),
    "Mean": lambda *operands: each(lambda *x: lib.Mean(x), *operands),
    "Min": _chained(lib.ElementMin),
    "PRelu": lambda x, slope: each(act.PReLU, slope, x),
    "Pow": lambda base, exponent: each(lib.Pow, base, exponent).typed(base.integer),
    "Selu": lambda x, **alpha_and_gamma: x.then(act.SELU, **alpha_and_gamma),
    "Sign": _sign,
    "Sum": _chained(lib.Plus),
    "Where": lambda condition, yes, no: each(lib.ElementSelect, condition, yes, no),
}
