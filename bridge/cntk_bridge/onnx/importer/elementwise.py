"""ONNX's operators on each element. A rule's parameters are the operator's inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from math import inf, nan
from typing import Any

import numpy as np
from onnx import helper

from cntk_bridge.api.functions import activations as act
from cntk_bridge.api.functions import elementwise as lib
from cntk_bridge.api.functions import logic, random
from cntk_bridge.api.functions.formulas import Formula
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer.folding import FOLDS, element_type
from cntk_bridge.onnx.importer.layout import formula, pointwise, unsqueeze
from cntk_bridge.onnx.importer.tensors import BOOL, ImportedTensor, constant_of, require
from cntk_bridge.values.types import DataType

Rule = Callable[..., Any]


def _unary(function: Callable[..., Operand]) -> Rule:
    return lambda x: x.then(function)


def _binary(function: Rule) -> Rule:
    def rule(a: ImportedTensor, b: ImportedTensor, broadcast: int = 0, axis: int | None = None) -> Any:
        if broadcast and axis is not None:  # before opset 7
            b = unsqueeze(b, range(b.rank, a.rank - a.index(axis)))
        return function(a, b)

    return rule


def _arithmetic(function: Callable[..., Operand]) -> Rule:
    return _binary(lambda a, b: _wrapped(pointwise(function, a, b)))


def _comparison(function: Callable[..., Operand]) -> Rule:
    return _binary(lambda a, b: pointwise(function, a, b, dtype=BOOL))


def _chained(function: Callable[..., Operand]) -> Rule:
    return lambda *operands: reduce(_arithmetic(function), operands)


def _wrapped(x: ImportedTensor) -> ImportedTensor:
    """Whole numbers of 8 or 16 bits overflow as they do in ONNX."""
    if not x.integer or x.dtype.itemsize > 2:
        return x
    low, span = int(np.iinfo(x.dtype).min), 1 << 8 * x.dtype.itemsize
    return formula(lambda y: y - (y - low) // span * span, x)


def _sign(x: Formula) -> Formula:
    return (x > 0) - (x < 0)


def _truncated(x: Formula) -> Formula:
    return (x < 0).then(lib.ElementSelect, -(-x // 1), x // 1)


def _in_double(function: Callable[..., Formula], *operands: ImportedTensor) -> ImportedTensor:
    def widened(*terms: Formula) -> Formula:
        return function(*(Formula(lib.Cast(x.operand, DataType.Double), DataType.Double) for x in terms))

    return formula(widened, *operands)


def _whole_quotient(a: Formula, b: Formula) -> Formula:
    """Cut towards 0. CNTK divides by way of the reciprocal, so a quotient may fall just short."""
    return abs(a) / abs(b) * (1 + 1e-15) // 1 * _sign(a) * _sign(b)


def _divide(a: ImportedTensor, b: ImportedTensor) -> ImportedTensor:
    if a.integer:
        return _in_double(_whole_quotient, a, b)
    if b.constant and constant_of(b).all():
        with np.errstate(over="ignore"):
            return pointwise(lib.ElementTimes, a, b.number(1 / constant_of(b)))
    return pointwise(lib.ElementDivide, a, b)


def _mod(a: ImportedTensor, b: ImportedTensor, fmod: int = 0) -> ImportedTensor:
    require(a.integer or b.constant, "the remainder of floating-point numbers by a computed divisor")

    def remainder(x: Formula, y: Formula) -> Formula:
        left = x - _whole_quotient(x, y) * y
        return left if fmod else left + y * (left * y < 0)

    require(not b.constant or (constant_of(b).all() and np.isfinite(constant_of(b)).all()), "this divisor")
    return _in_double(remainder, a, b)


def _power(base: ImportedTensor, exponent: ImportedTensor) -> ImportedTensor:
    if exponent.constant and exponent.rank <= base.rank and constant_of(exponent).size == 1:
        count = constant_of(exponent).item()
        if count in (2, 3):  # as layer normalisation and GELU have, and far quicker by multiplying
            return base.with_operand(reduce(lib.ElementTimes, [base.operand] * int(count)))
    if base.integer:
        return _in_double(lambda a, b: _truncated(a.then(lib.Pow, b) * (1 + 1e-14)), base, exponent)
    return pointwise(lib.Pow, base, exponent)


def _clip(x: ImportedTensor, min: Any = -inf, max: Any = inf) -> ImportedTensor:
    if any(isinstance(y, ImportedTensor) and not y.constant for y in (min, max)):
        low, high = (y if isinstance(y, ImportedTensor) else x.number(y) for y in (min, max))
        return pointwise(lib.ElementMin, pointwise(lib.ElementMax, x, low), high)
    # The upper bound wins where the two are the wrong way round.
    low = x.number(np.minimum(constant_of(min), constant_of(max)))
    return pointwise(lib.Clip, x, low, x.number(constant_of(max)))


def _cast(x: ImportedTensor, to: int, saturate: int = 1, round_mode: str = "") -> ImportedTensor:
    dtype = element_type(to)
    if dtype == x.dtype:
        return x
    if dtype == BOOL:
        return pointwise(lib.NotEqual, x, x.number(0), dtype=BOOL)
    if dtype.kind in "iu" and x.dtype.kind == "f":
        return _wrapped(formula(_truncated, x, dtype=dtype))
    return _wrapped(pointwise(lambda y: y, x, dtype=dtype))


def _cast_like(x: ImportedTensor, like: ImportedTensor, **attributes: Any) -> ImportedTensor:
    to = helper.np_dtype_to_tensor_dtype(like.dtype)
    return x.context.known(FOLDS["Cast"](x.array, to), x.name) if x.constant else _cast(x, to)


def _dropout(
    x: ImportedTensor, ratio: Any = 0.5, training_mode: Any = False, seed: int = 0, is_test: int = 1
) -> ImportedTensor:
    rate = float(constant_of(ratio).item())
    require(not (constant_of(training_mode).item() and rate), "training_mode=1")
    return x.then(random.Dropout, rate)


def _gelu(x: ImportedTensor, approximate: str = "none") -> ImportedTensor:
    require(approximate in ("none", "tanh"), f"approximate={approximate!r}")
    return x.then(act.Gelu, approximate == "tanh")


def _round(x: Formula) -> Formula:
    """A half goes to the even number."""
    low = x // 1
    odd = low - low // 2 * 2
    return low + (x - low > 0.5) + (x - low).then(lib.Equal, 0.5).then(lib.ElementSelect, odd, 0)


def _is_infinite(x: ImportedTensor, detect_negative: int = 1, detect_positive: int = 1) -> ImportedTensor:
    def found(y: Formula) -> Formula:
        return y.then(lib.Equal, -inf) * float(bool(detect_negative)) + y.then(lib.Equal, inf) * float(
            bool(detect_positive)
        )

    return formula(found, x, dtype=BOOL)


def _log_of_one_more(x: Formula) -> Formula:
    """Near 0, 1 + x would lose the digits of x."""
    near = abs(x) < 0.5
    small = near.then(lib.ElementSelect, x, 0)
    outside = x.then(lib.Equal, -1).then(lib.ElementSelect, -inf, nan)
    far = (x > -1).then(lib.ElementSelect, (x + 1).then(lib.Log), outside)
    return near.then(lib.ElementSelect, (small / (small + 2)).then(lib.Atanh) * 2, far)


def _acosh(x: Formula) -> Formula:
    return ((x - 1) * (x + 1)).then(lib.Pow, 0.5).then(lib.Asinh)


def _random_like(function: Callable[..., Operand]) -> Rule:
    """The stream of numbers is CNTK's, whatever the seed."""

    def rule(x: ImportedTensor, dtype: int | None = None, seed: float = 0, **settings: float) -> Any:
        return (x if dtype is None else _cast(x, dtype)).then(function, **settings)

    return rule


_SAME_NAME = "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Reciprocal Sin Sinh Sqrt Tan"
_UNARY = {name: getattr(lib, name) for name in _SAME_NAME.split()} | {
    "Erf": act.Erf,
    "Neg": lib.Negate,
    "Not": logic.ElementNot,
    "Relu": act.ReLU,
    "Sigmoid": act.Sigmoid,
    "Softplus": act.Softplus,
    "Softsign": act.Softsign,
    "Tanh": act.Tanh,
}
_COMPARISONS: dict[str, Callable[..., Operand]] = {
    "And": logic.ElementAnd,
    "Equal": lib.Equal,
    "Greater": lib.Greater,
    "GreaterOrEqual": lib.GreaterEqual,
    "Less": lib.Less,
    "LessOrEqual": lib.LessEqual,
    "Or": logic.ElementOr,
    "Xor": logic.ElementXor,
}
RULES: dict[str, Rule] = {
    **{name: _unary(function) for name, function in _UNARY.items()},
    **{name: _comparison(function) for name, function in _COMPARISONS.items()},
    "Acosh": lambda x: formula(_acosh, x),
    "Add": _arithmetic(lib.Plus),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Clip": _clip,
    "Div": _binary(_divide),
    "Dropout": _dropout,
    "Elu": lambda x, alpha=1.0: x.then(act.ELU, None if alpha == 1 else alpha),
    "Expm1": lambda x: formula(lambda y: (y * 0.5).then(act.Tanh) * (y.then(lib.Exp) + 1), x),
    "Gelu": _gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: x.then(act.HardSigmoid, alpha, beta),
    "HardSwish": lambda x: x.then(lib.ElementTimes, act.HardSigmoid(x.operand, 1 / 6, 0.5)),
    "Identity": lambda x: x,
    "IsInf": _is_infinite,
    "IsNaN": lambda x: pointwise(lib.NotEqual, x, x, dtype=BOOL),
    "LeakyRelu": lambda x, alpha=0.01: x.then(act.LeakyReLU, alpha),
    "Log1p": lambda x: formula(_log_of_one_more, x),
    "Max": _chained(lib.ElementMax),
    "Mean": lambda *operands: pointwise(lambda *x: lib.Mean(x), *operands),
    "Min": _chained(lib.ElementMin),
    "Mod": _mod,
    "Mul": _arithmetic(lib.ElementTimes),
    "PRelu": lambda x, slope: pointwise(act.PReLU, slope, x),
    "Pow": _binary(_power),
    "RandomNormalLike": _random_like(random.NormalRandomLike),
    "RandomUniformLike": _random_like(random.UniformRandomLike),
    "Round": lambda x: formula(_round, x),
    "Selu": lambda x, **alpha_and_gamma: x.then(act.SELU, **alpha_and_gamma),
    "Sign": lambda x: formula(_sign, x),
    "Sub": _arithmetic(lib.Minus),
    "Sum": _chained(lib.Plus),
    "Where": lambda condition, yes, no: pointwise(lib.ElementSelect, condition, yes, no, dtype=yes.dtype),
}
