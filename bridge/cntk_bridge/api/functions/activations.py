"""Activation functions and softmaxes."""

from __future__ import annotations

import math
from typing import overload

from cntk_bridge.api.function import Function, block, operation
from cntk_bridge.api.functions.elementwise import (
    Abs,
    ElementDivide,
    ElementSelect,
    ElementTimes,
    Exp,
    Greater,
    Less,
    Log,
    LogAddExp,
    Minus,
    Plus,
)
from cntk_bridge.api.functions.formulas import Formula
from cntk_bridge.api.functions.operands import number, shape_of
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.functions.reductions import ReduceMax, ReduceSum
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.ops import elementwise as ops
from cntk_bridge.ops import softmax
from cntk_bridge.ops.error_function import erfc
from cntk_bridge.values.axis import ALL_STATIC, Axis
from cntk_bridge.values.types import DataType

__all__ = [
    "ELU",
    "SELU",
    "Erf",
    "Gelu",
    "HardSigmoid",
    "Hardmax",
    "LeakyReLU",
    "LogSoftmax",
    "PReLU",
    "ReLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softsign",
    "StraightThrough",
    "Tanh",
]


def Sigmoid(operand: Operand, name: str = "") -> Function:
    """The logistic function, 1 / (1 + exp(-x))."""
    return operation(ops.STABLE_SIGMOID, [operand], name)


def Tanh(operand: Operand, name: str = "") -> Function:
    """The hyperbolic tangent."""
    return operation(ops.TANH, [operand], name)


def ReLU(operand: Operand, name: str = "") -> Function:
    """The rectified linear unit: x where it is positive, else 0."""
    return operation(ops.RELU, [operand], name)


def StraightThrough(operand: Operand, name: str = "") -> Function:
    """1 where x is positive, else -1. The gradient passes unchanged where x is from -1 to 1."""
    return operation(ops.STRAIGHT_THROUGH, [operand], name)


def _scaled_below_zero(x: Operand, alpha: Operand, negative: Operand, like: Operand) -> Function:
    return ElementSelect(Less(x, number(0, like)), ElementTimes(alpha, negative), x)


@overload
def ELU(operand: Operand, alpha: float | None = None, name: str = "") -> Function: ...
@overload
def ELU(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def ELU(operand: Operand, alpha: float | None = None, name: str = "") -> Function:
    """The exponential linear unit: x, but alpha * (exp(x) - 1) below 0. By default alpha is 1."""
    if alpha is None:
        return operation(ops.ELU, [operand], name)

    def body(x: Operand) -> Function:
        return _scaled_below_zero(x, number(alpha, operand), ELU(x, f"{name}_ELU"), operand)

    return block("ELU", [operand], body, name, alpha=float(alpha))


def SELU(
    operand: Operand, gamma: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = ""
) -> Function:
    """The scaled exponential linear unit: gamma * ELU(x, alpha)."""

    def body(x: Operand) -> Function:
        return ElementTimes(
            number(gamma, operand), _scaled_below_zero(x, number(alpha, operand), ELU(x), operand)
        )

    return block("SELU", [operand], body, name, gamma=float(gamma), alpha=float(alpha))


@overload
def LeakyReLU(operand: Operand, alpha: float = 0.01, name: str = "") -> Function: ...
@overload
def LeakyReLU(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def LeakyReLU(operand: Operand, alpha: float = 0.01, name: str = "") -> Function:
    """x, but alpha * x below 0. By default alpha is 0.01, as in CNTK up to 2.3.1."""
    scale = number(alpha, operand)
    return block(
        "LeakyReLU", [operand], lambda x: _scaled_below_zero(x, scale, x, operand), name, alpha=float(alpha)
    )


def PReLU(alpha: Operand, operand: Operand, name: str = "") -> Function:
    """The parametric ReLU: x, but alpha * x below 0.

    Args:
        alpha: The slope below 0, usually a Parameter. It broadcasts against the operand.
    """
    return block("PReLU", [operand, alpha], lambda x, scale: _scaled_below_zero(x, scale, x, operand), name)


def Softplus(operand: Operand, name: str = "") -> Function:
    """log(1 + exp(x))."""
    return block("Softplus", [operand], lambda x: LogAddExp(x, number(0, operand)), name)


def Softsign(operand: Operand, name: str = "") -> Function:
    """x / (1 + abs(x))."""
    return block("Softsign", [operand], lambda x: ElementDivide(x, Plus(Abs(x), number(1, operand))), name)


def HardSigmoid(operand: Operand, alpha: float, beta: float, name: str = "") -> Function:
    """alpha * x + beta, clipped to the range from 0 to 1."""

    def body(x: Operand) -> Function:
        zero, one = number(0, operand), number(1, operand)
        line = Plus(ElementTimes(x, number(alpha, operand)), number(beta, operand))
        capped = ElementSelect(Less(line, one), line, one)
        return ElementSelect(Greater(capped, zero), capped, zero)

    return block("HardSigmoid", [operand], body, name, alpha=float(alpha), beta=float(beta))


def _erf(operand: Operand, dtype: DataType, name: str = "") -> Function:
    def body(x: Operand) -> Function:
        y = Formula(x, dtype)
        size = 1 - erfc(abs(y), lambda z: z.then(Exp), dtype == DataType.Float)
        return (y < 0).then(ElementSelect, -size, size).function

    return block("Bridge::Erf", [operand], body, name)


def _constants_type(operand: Operand) -> DataType:
    """Double suits an operand whose type is not known yet, as a constant takes the type of what it meets."""
    return var_of(operand).signature.dtype or DataType.Double


def Erf(operand: Operand, name: str = "") -> Function:
    """The error function."""
    return _erf(operand, _constants_type(operand), name)


def Gelu(operand: Operand, approximate: bool = False, name: str = "") -> Function:
    """The Gaussian error linear unit: x * (1 + erf(x / sqrt(2))) / 2.

    Args:
        approximate: Whether erf(x / sqrt(2)) is replaced by tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)), as in
            GPT-2.
    """
    dtype = _constants_type(operand)

    def body(x: Operand) -> Function:
        y = Formula(x, dtype)
        if approximate:
            curve = (y * (y * y * 0.044715 + 1) * math.sqrt(2 / math.pi)).then(Tanh)
        else:
            curve = (y * math.sqrt(0.5)).then(lambda z: _erf(z, dtype))
        return (y * (curve + 1) * 0.5).function

    return block("Bridge::TanhGelu" if approximate else "Bridge::Gelu", [operand], body, name)


@overload
def Softmax(operand: Operand, axis: Axis | None = None, name: str = "") -> Function: ...
@overload
def Softmax(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def Softmax(operand: Operand, axis: Axis | None = None, name: str = "") -> Function:
    """exp(x), scaled to sum to 1.

    Args:
        axis: The axis along which the result sums to 1. By default it does so over each whole sample, or over
            each column of a parameter.
    """
    if axis is None:
        return operation(softmax.SOFTMAX, [operand], name)
    shape = shape_of(operand)
    if axis == ALL_STATIC or (axis == Axis(0) and len(shape) == 1 and not shape.IsUnknown):
        return operation(softmax.SOFTMAX, [operand], name, axis=axis)

    def body(x: Operand) -> Function:
        powers = Exp(Minus(x, ReduceMax(x, axis)))
        return ElementDivide(powers, ReduceSum(powers, axis))

    return block("Softmax", [operand], body, name, axis=axis)


@overload
def LogSoftmax(operand: Operand, axis: Axis | None = None, name: str = "") -> Function: ...
@overload
def LogSoftmax(operand: Operand, name: str) -> Function: ...


@name_may_come_early
def LogSoftmax(operand: Operand, axis: Axis | None = None, name: str = "") -> Function:
    """The logarithm of the softmax along an axis, by default axis 0."""
    along = Axis(0) if axis is None else axis

    def body(x: Operand) -> Function:
        largest = ReduceMax(x, along)
        return Minus(Minus(x, largest), Log(ReduceSum(Exp(Minus(x, largest)), along)))

    return block("LogSoftmax", [operand], body, name, axis=along)


def Hardmax(operand: Operand, name: str = "") -> Function:
    """1 at the first maximum of each sample, or each column of a parameter, and 0 elsewhere."""
    return operation(softmax.HARDMAX, [operand], name)
