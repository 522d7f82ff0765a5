"""Drawing classes in proportion to their weights, as a sampled softmax does."""

from __future__ import annotations

import math

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import TopK
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, maximum, minimum, reshape, where
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.random_generator import Generator
from cntk_bridge.values.axis import UNKNOWN_AXES

_BRANCHES = 16
# The search for a number of tries: two rounds on a grid of its logarithm, then Newton's steps.
_GRID, _GRID_STEPS, _NEWTON_STEPS = 8, (4.0, 0.5), 4


def _classes(op: OpContext) -> int:
    shape, count = op.shapes[0], op["numSamples"]
    if not shape or any(n != 1 for n in shape[1:]) or op.inputs[0].axes not in ((), UNKNOWN_AXES):
        raise op.error("the weights must be a vector without dynamic axes")
    if count < 1:
        raise op.error("at least one sample is needed")
    if not op["allowDuplicates"] and 0 <= shape[0] <= count:
        raise op.error(f"without duplicates there must be fewer samples than classes, not {count}")
    return shape[0]


def _weights(x: Tensor) -> Tensor:
    return maximum(reshape(p.detach(x), (1, x.size)), 0)


def _race(weights: Tensor, count: int, generator: Generator, draw: int) -> Tensor:
    """The first `count` of each row to finish, if each takes an exponential time at its weight's rate."""
    times = -apply(Opcode.LOG, generator.uniform(weights.shape, weights.dtype, draw))
    return p.custom_call(TopK(), [weights / times], (weights.shape[0], count), INT32)


def _with_duplicates(weights: Tensor, count: int, generator: Generator) -> Tensor:
    """Each sample walks down a tree of summed weights, so it looks at few of the classes."""
    levels: list[Tensor] = []
    while not levels or weights.size != 1:
        groups = -(-factor(weights.size) // _BRANCHES)
        levels.append(reshape(narrow(weights, 1, 0, groups * _BRANCHES), (groups, _BRANCHES)))
        weights = reshape(p.reduce("sum", levels[-1], [1]), (1, groups))
    chosen = const(0, (count,), INT32)
    for draw, level in enumerate(reversed(levels)):
        chosen = chosen * _BRANCHES + reshape(_race(p.gather(level, chosen), 1, generator, draw), (count,))
    return chosen


def _infer_sample(op: OpContext) -> Signature:
    return op.result((_classes(op), op["numSamples"]), sparse=True)


def _sample(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    count, weights, generator = op["numSamples"], _weights(x), Generator(op, context)
    if op["allowDuplicates"]:
        chosen = _with_duplicates(weights, count, generator)
    else:
        chosen = reshape(_race(weights, count, generator, 0), (count,))
    return reshape(p.one_hot(chosen, _classes(op), x.dtype), context.shape(op.outputs[0]))


def _inclusion(shares: Tensor, count: int) -> Tensor:
    """Each class's chance to come up in the number of tries that gives `count` classes on average."""
    decay = apply(Opcode.LOG, maximum(1 - shares, 1e-300))

    def included(tries: Tensor) -> Tensor:
        return 1 - apply(Opcode.EXP, tries * decay)

    tries = const(count, (1, 1), shares.dtype)
    for step in _GRID_STEPS:
        candidates = tries * apply(Opcode.EXP, p.coordinate((_GRID, 1), 0, shares.dtype) * step)
        too_few = p.reduce("sum", included(candidates), [1]) < count
        tries = p.reduce("max", where(too_few, candidates, tries), [0])
    for _ in range(_NEWTON_STEPS):
        slope = p.reduce("sum", (included(tries) - 1) * decay, [1])
        tries = minimum(tries + (count - p.reduce("sum", included(tries), [1])) / slope, tries * math.e)
    return included(tries)


def _frequency(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    weights, count = cast(_weights(x), FLOAT64), op["numSamples"]
    shares = weights / p.total(weights)
    return reshape(
        cast(shares * count if op["allowDuplicates"] else _inclusion(shares, count), x.dtype), x.shape
    )


def _infer_frequency(op: OpContext) -> Signature:
    _classes(op)
    return op.result(op.shapes[0])


RANDOM_SAMPLE = Op("RandomSample", 45, _infer_sample, _sample)
INCLUSION_FREQUENCY = Op("RandomSampleInclusionFrequency", 46, _infer_frequency, _frequency)
