"""Rules for the operations on each element, with CNTK's values at the edges."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, broadcastable
from cntk_bridge.ops.elementwise import LOG_FLOOR, LOG_OF_FLOOR
from cntk_bridge.values.types import dtype_name


def log(x: Term) -> Term:
    return where(x < LOG_FLOOR, LOG_OF_FLOOR, x.op("Log"))


def reciprocal(x: Term) -> Term:
    return where(x.eq(0), 0, x.op("Reciprocal"))


def _power(base: Term, exponent: Term) -> Term:
    return where(base.eq(0) & (exponent < 0), 0, base.op("Pow", exponent))


def _log_plus(a: Term, b: Term) -> Term:
    gap = where(a.eq(b), 0, (a - b).op("Abs"))  # the difference of equal infinities is NaN
    return a.op("Max", b) + ((-gap).op("Exp") + 1).op("Log")


def _select(condition: Term, yes: Term, no: Term) -> Term:
    return where(condition.truth, yes, no) if condition.truth else where(condition.eq(0), no, yes)


def _operator(op_type: str) -> Callable[..., Term]:
    return lambda x, *others: x.op(op_type, *others)


def _rule(formula: Callable[..., Term]) -> Rule:
    return lambda op, context, *operands: formula(*broadcastable(op, operands)).cast(operands[0].dtype)


def _clip(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    """ONNX's Clip takes only scalar bounds, and differs from CNTK's if the lower one is the larger."""
    bounds = [
        np.asarray(var.stored_value()) for var in op.operands[1:] if var.stored and not var.signature.shape
    ]
    x, low, high = broadcastable(op, operands)
    if len(bounds) == 2 and bounds[0] <= bounds[1]:
        return x.op("Clip", low, high)
    return where(x < low, low, where(x > high, high, x))


def _filled(op: OpContext, context: ExportContext, x: Term) -> Term:
    return x.like(op["fillValue"]).op("Expand", x.op("Shape"))


_SAME_NAME = "Abs Acos Asin Asinh Atan Atanh Cos Cosh Equal Exp Floor Greater Less Sigmoid Sin Sinh Tan Tanh"
_OPERATORS = {name: name for name in _SAME_NAME.split()} | {
    "ELU": "Elu",
    "ElementTimes": "Mul",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "Minus": "Sub",
    "Negate": "Neg",
    "Plus": "Add",
    "ReLU": "Relu",
    "StableSigmoid": "Sigmoid",
}
_FORMULAS: dict[str, Callable[..., Term]] = {
    **{name: _operator(op_type) for name, op_type in _OPERATORS.items()},
    **dict.fromkeys(("Dropout", "NoOp", "Pass", "StopGradient"), lambda x: x),
    "Log": log,
    "LogPlus": _log_plus,
    "NotEqual": lambda a, b: a.eq(b).op("Not"),
    "Pow": _power,
    "Reciprocal": reciprocal,
    "Select": _select,
    "Sqrt": lambda x: where(x > 0, x, 0).op("Sqrt"),
    "StraightThrough": lambda x: where(x <= 0, x.like(-1), 1),
}
RULES: dict[str, Rule] = {
    **{name: _rule(formula) for name, formula in _FORMULAS.items()},
    "Cast": lambda op, context, x: x.cast(dtype_name(op.outputs[0].dtype)),
    "Clip": _clip,
    "ConstantOp": _filled,
}
