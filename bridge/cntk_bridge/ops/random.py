"""Dropout, and values drawn from a distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, expand
from cntk_bridge.compiler.ir.views import in_stored_order
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.random_generator import NodeGenerator, positions
from cntk_bridge.values.types import DataType, dtype_name


def _infer_dropout(op: OpContext) -> Signature:
    if not 0 <= op["dropoutRate"] < 1:
        raise op.error(f"the rate must be at least 0 and below 1, not {op['dropoutRate']}")
    return op.result(op.shapes[0])


def _dropout(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    keep_rate: float = 1 - op["dropoutRate"]
    if not context.training or keep_rate == 1:
        return x
    generator = NodeGenerator(op, context)

    def formula(x: Tensor, samples: Tensor, elements: Tensor) -> Tensor:
        return x * (generator.bernoulli(keep_rate, samples, elements, x.dtype) * (1 / keep_rate))

    return in_stored_order(formula, [x, *positions(x.shape, context)])


# Maps an index to a tensor of uniform random numbers. Those of different indices are independent.
Draws = Callable[[int], Tensor]


class _Distribution(NamedTuple):
    arguments: int
    condition: str
    allows: Callable[..., bool]
    formula: Callable[..., Tensor]


def _sine(angle: Tensor) -> Tensor:
    """The Taylor series, for angles within ±π/2. Unlike the CPU's general sine, it runs on SIMD vectors."""
    series = angle * 0
    square = angle * angle
    for k in reversed(range(11 if angle.dtype == FLOAT64 else 6)):
        series = series * square + (-1) ** k / math.factorial(2 * k + 1)
    return angle * series


def _normal(u: Draws, mean: float, scale: float) -> Tensor:
    """The Box-Muller transform."""
    radius = apply(Opcode.SQRT, -2 * apply(Opcode.LOG, u(0)))
    return mean + scale * radius * _sine(math.pi * (u(1) - 0.5))


def _gumbel(u: Draws, loc: float, scale: float) -> Tensor:
    return loc - scale * apply(Opcode.LOG, -apply(Opcode.LOG, u(0)))


_DISTRIBUTIONS = {
    "uniform": _Distribution(2, "low below high", lambda a, b: a < b, lambda u, a, b: a + (b - a) * u(0)),
    "normal": _Distribution(2, "a mean, and a scale of 0 or more", lambda _, scale: scale >= 0, _normal),
    "gumbel": _Distribution(2, "a location, and a scale of 0 or more", lambda _, scale: scale >= 0, _gumbel),
    "bernoulli": _Distribution(1, "a mean from 0 to 1", lambda x: 0 <= x <= 1, lambda u, mean: u(0) < mean),
}


def _infer_distribution(op: OpContext) -> Signature:
    name, given = op["randomDistributionType"], op["randomDistributionArgs"]
    found = _DISTRIBUTIONS.get(name)
    if found is None:
        raise op.error(f"there is no distribution called {name!r}")
    if len(given) != found.arguments or not all(map(math.isfinite, given)) or not found.allows(*given):
        raise op.error(f"a {name} distribution needs finite arguments, {found.condition}, not {given}")
    if op.inputs:
        return op.result(op.shapes[0])
    shape, kind = op["newShape"], op["newDataType"]
    if shape.IsUnknown or min(shape, default=1) < 1 or kind not in (DataType.Float, DataType.Double):
        raise op.error(f"it needs a definite shape and Float or Double, not {shape} and type {kind}")
    return op.result(shape, (), DataType(kind))


def _distribution(op: OpContext, context: LoweringContext, *like: Tensor) -> Tensor:
    generator = NodeGenerator(op, context)
    output = op.outputs[0]
    shape = like[0].shape if like else context.shape(output)
    dtype = dtype_name(output.dtype)
    formula = _DISTRIBUTIONS[op["randomDistributionType"]].formula
    return expand(formula(lambda i: generator.uniform(shape, dtype, i), *op["randomDistributionArgs"]), shape)


DROPOUT = Op("Dropout", 15, _infer_dropout, _dropout)
RANDOM_DISTRIBUTION = Op("RandomDistribution", 76, _infer_distribution, _distribution)
