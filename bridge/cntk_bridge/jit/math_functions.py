"""Mathematical functions. The common ones are series that run on whole vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.jit.llvm import Val


class _Format(NamedTuple):
    integer: DType
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {FLOAT32: _Format(INT32, 23, 127, 7, 5), FLOAT64: _Format(INT64, 52, 1023, 13, 11)}
# ln 2 as a short part, whose small multiples are exact in float32, and the rest.
_LN2_HEAD, _LN2_TAIL = 355 / 512, -2.12194440054690582767878541823431924e-4


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    result = x.f.const(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _reduced_exp(x: Val, terms: int) -> tuple[Val, Val]:
    """A whole n and a small p with exp(x) = 2^n (1 + p)."""
    form = _FORMATS[x.dtype]
    magic = x.f.const(1.5 * 2.0**form.fraction_bits, x.dtype)  # adding it rounds to a whole number
    shifted = x * (1 / math.log(2)) + magic
    n = shifted - magic
    r = x - n * _LN2_HEAD - n * _LN2_TAIL
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, terms + 1)])
    return shifted.bits_as(form.integer) - magic.bits_as(form.integer), r * r * series + r


def _power_of_two(n: Val, dtype: DType) -> Val:
    return ((n + _FORMATS[dtype].bias) << _FORMATS[dtype].fraction_bits).bits_as(dtype)


def exp(x: Val, terms: int = 0) -> Val:
    form = _FORMATS[x.dtype]
    reach = (form.bias + form.fraction_bits + 2) * math.log(2)
    n, p = _reduced_exp(x.max(-reach).min(reach), terms or form.exp_terms)
    # Two factors, so that overflow and underflow happen in the multiplication.
    half = x.f.binary("ashr", n, 1)
    return (p + 1) * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype)


def log(x: Val, terms: int = 0) -> Val:
    f = x.f
    form = _FORMATS[x.dtype]
    bits = form.fraction_bits
    tiny = x < 2.0 ** (1 - form.bias)
    raw = f.select(tiny, x * 2.0**bits, x).bits_as(form.integer)
    # x = 2^n m with m within a factor of the root of 2 from 1; then ln m = 2 atanh((m - 1) / (m + 1)).
    n = f.binary("ashr", raw - f.const(math.sqrt(0.5), x.dtype).bits_as(form.integer), bits)
    m = (raw - (n << bits)).bits_as(x.dtype)
    whole = n.to(INT32).to(x.dtype)
    whole = f.select(tiny, whole - bits, whole)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(terms or form.log_terms)])
    result = whole * _LN2_HEAD + (whole * _LN2_TAIL + s * series)
    outside = f.select(x.eq(0), -math.inf, f.select(x < 0, math.nan, x))
    return f.select((x > 0) & (x < math.inf), result, outside)


def tanh(x: Val) -> Val:
    n, p = _reduced_exp(x.f.intrinsic("fabs", x).min(20) * 2, _FORMATS[x.dtype].exp_terms)
    scale = _power_of_two(n, x.dtype)
    grown = scale * p + (scale - 1)  # exp(2|x|) - 1, without cancellation
    return x.f.intrinsic("copysign", grown / (grown + 2), x)


def evaluate(op: Opcode, *operands: Val) -> Val:
    x = operands[0]
    if op in (Opcode.ABS, Opcode.FLOOR, Opcode.SQRT):
        return x.f.intrinsic("fabs" if op is Opcode.ABS else op, x)
    if op is Opcode.POW and x.dtype == FLOAT32:  # through double, so that whole powers come out exact
        return exp(operands[1].to(FLOAT64) * log(x.to(FLOAT64), 7), 9).to(FLOAT32)
    if op is Opcode.TANH:
        return tanh(x)
    if op in (Opcode.EXP, Opcode.LOG):
        return exp(x) if op is Opcode.EXP else log(x)
    return _from_c_library(op, x.f.match(*operands))


def _from_c_library(name: str, operands: list[Val]) -> Val:
    result = operands[0]
    for i in range(result.lanes):
        arguments = [x.lane(i) for x in operands]
        value = result.f.call(f"{name}f" if result.dtype is FLOAT32 else name, arguments, arguments[0])
        if result.lanes == 1:
            return value
        result = result.f.define(f"insertelement {result}, {value}, i32 {i}", result.dtype, result.lanes)
    return result
