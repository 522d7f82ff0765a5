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
from cntk_bridge.onnx.importer.tensors import ImportedTensor, constant_of, require
from cntk_bridge.values.types import DataType

Rule = Callable[..., Any]


def pointwise(function: Callable[..., Operand], *operands: ImportedTensor) -> ImportedTensor:
    """Apply a function that broadcasts.

    ONNX aligns shapes at their last axes, which are CNTK's first, so only the batch axis needs care.
    """
    widest = max(operands, key=lambda x: (x.dynamic_rank, x.rank))
    fitted = []
    for x in operands:
        if widest.dynamic_rank:
            # An operand without dynamic axes may have axes of length 1 in their place.
            surplus = x.lengths[: max(len(x.lengths) - len(widest.lengths), 0)]
            if x.dynamic_rank:
                aligns = x.rank == widest.rank and x.dynamic_rank == widest.dynamic_rank
            else:
                aligns = x.rank <= widest.rank and all(n == 1 for n in surplus)
            require(aligns, "broadcasting along the batch axis")
            x = x.reshaped(x.lengths[len(surplus) :])
        fitted.append(x.operand)
    return widest.with_operand(function(*fitted)).with_integer(operands[-1].integer)


def _unary(function: Callable[..., Operand]) -> Rule:
    return lambda x: x.then(function)


def _binary(function: Callable[..., Operand]) -> Rule:
    def rule(
        a: ImportedTensor, b: ImportedTensor, broadcast: int = 0, axis: int | None = None
    ) -> ImportedTensor:
        if broadcast and axis is not None:  # before opset 7
            b = b.reshaped(b.lengths + [1] * (a.rank - a.index(axis) - b.rank))
        require(function is not lib.ElementDivide or not a.integer, "division of whole numbers")
        return pointwise(function, a, b)

    return rule


def _chained(function: Callable[..., Operand]) -> Rule:
    return lambda *operands: reduce(_binary(function), operands)


def _clip(x: ImportedTensor, min: Any = -np.inf, max: Any = np.inf) -> ImportedTensor:
    if any(isinstance(y, ImportedTensor) and y.array is None for y in (min, max)):
        low, high = (y if isinstance(y, ImportedTensor) else x.number(y) for y in (min, max))
        return pointwise(lib.ElementMin, pointwise(lib.ElementMax, x, low), high)
    # The upper bound wins where the two are the wrong way round.
    low = x.number(np.minimum(constant_of(min), constant_of(max)))
    high = x.number(constant_of(max))
    return pointwise(lib.Clip, x, low, high).with_integer(x.integer)


def _cast(x: ImportedTensor, to: int, saturate: int = 1) -> ImportedTensor:
    dtype = helper.tensor_dtype_to_np_dtype(to)
    own = x.operand.var.signature.dtype
    if dtype.kind == "b":
        return pointwise(lib.NotEqual, x, x.number(0))
    if dtype.kind in "iu":
        if x.integer:
            return x
        negative = lib.Less(x.operand, x.number(0).operand)
        truncated = lib.ElementSelect(negative, lib.Ceil(x.operand), lib.Floor(x.operand))
        return x.with_operand(truncated).with_integer(True)
    require(dtype.name in ("float32", "float64"), f"the type {dtype}")
    kind = DataType.Double if dtype.name == "float64" else DataType.Float
    return (x if kind == own else x.then(lib.Cast, kind)).with_integer(False)


def _dropout(
    x: ImportedTensor, ratio: Any = 0.5, training_mode: Any = False, seed: int = 0, is_test: int = 1
) -> ImportedTensor:
    return x.then(Dropout, float(constant_of(ratio).item()))


def _hard_swish(x: ImportedTensor) -> ImportedTensor:
    return x.then(lib.ElementTimes, act.HardSigmoid(x.operand, 1 / 6, 0.5))


def _sign(x: ImportedTensor) -> ImportedTensor:
    zero = x.number(0).operand
    return x.with_operand(lib.Minus(lib.Greater(x.operand, zero), lib.Less(x.operand, zero)))


_SAME_NAME = "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Reciprocal Sin Sinh Sqrt Tan"
_UNARY = {name: getattr(lib, name) for name in _SAME_NAME.split()} | {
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
    "Mean": lambda *operands: pointwise(lambda *x: lib.Mean(x), *operands),
    "Min": _chained(lib.ElementMin),
    "PRelu": lambda x, slope: pointwise(act.PReLU, slope, x),
    "Pow": lambda base, exponent: pointwise(lib.Pow, base, exponent).with_integer(base.integer),
    "Selu": lambda x, **alpha_and_gamma: x.then(act.SELU, **alpha_and_gamma),
    "Sign": _sign,
    "Sum": _chained(lib.Plus),
    "Where": lambda condition, yes, no: pointwise(lib.ElementSelect, condition, yes, no),
}
