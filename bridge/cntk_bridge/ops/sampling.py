"""Drawing classes in proportion to their weights, as a sampled softmax does."""

from __future__ import annotations

import math

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.ir.extents import ceil_div, constant, factor
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import TopK
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, maximum, minimum, reshape, where
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.random_generator import NodeGenerator
from cntk_bridge.values.axis import UNKNOWN_AXES

_BRANCHES = 16
# `_inclusion` searches for a number of tries on a coarse and a fine logarithmic grid, then by Newton's rule.
_GRID = 8
_GRID_STEPS = (4.0, 0.5)
_NEWTON_STEPS = 4


def _classes(op: OpContext) -> int:
    shape = op.shapes[0]
    count = op["numSamples"]
    if not shape or any(n != 1 for n in shape[1:]) or op.inputs[0].axes not in ((), UNKNOWN_AXES):
        raise op.error("the weights must be a vector without dynamic axes")
    if count < 1:
        raise op.error("at least one sample is needed")
    if not op["allowDuplicates"] and 0 <= shape[0] <= count:
        raise op.error(f"without duplicates there must be fewer samples than classes, not {count}")
    return shape[0]


def _weights(x: Tensor) -> Tensor:
    return maximum(reshape(p.detach(x), (1, x.size)), 0)


def _without_duplicates(weights: Tensor, count: int, generator: NodeGenerator, draw: int) -> Tensor:
    """Draw `count` distinct indices from each row of weights.

    This is an exponential race: each index takes a random time at its weight's rate, and the quickest win.
    """
    times = -apply(Opcode.LOG, generator.uniform(weights.shape, weights.dtype, draw))
    return p.custom_call(TopK(), [weights / times], (weights.shape[0], count), INT32)


def _with_duplicates(weights: Tensor, count: int, generator: NodeGenerator) -> Tensor:
    """Each sample walks down a tree of summed weights, so it looks at few of the classes."""
    levels: list[Tensor] = []
    constant(weights.size)  # The depth of the tree depends on it.
    while not levels or weights.size != 1:
        groups = ceil_div(factor(weights.size), _BRANCHES)
        levels.append(reshape(narrow(weights, 1, 0, groups * _BRANCHES), (groups, _BRANCHES)))
        weights = reshape(p.reduce("sum", levels[-1], [1]), (1, groups))
    chosen = const(0, (count,), INT32)
    for draw, level in enumerate(reversed(levels)):
        branch = _without_duplicates(p.gather(level, chosen), 1, generator, draw)
        chosen = chosen * _BRANCHES + reshape(branch, (count,))
    return chosen


def _infer_sample(op: OpContext) -> Signature:
    return op.result((_classes(op), op["numSamples"]), sparse=True)


def _sample(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    count = op["numSamples"]
    weights = _weights(x)
    generator = NodeGenerator(op, context)
    if op["allowDuplicates"]:
        chosen = _with_duplicates(weights, count, generator)
    else:
        chosen = reshape(_without_duplicates(weights, count, generator, 0), (count,))
    return reshape(p.one_hot(chosen, _classes(op), x.dtype), context.shape(op.outputs[0]))


def _inclusion(probabilities: Tensor, count: int) -> Tensor:
    """Each class's chance to come up in the number of tries that gives `count` classes on average."""
    decay = apply(Opcode.LOG, maximum(1 - probabilities, 1e-300))

    def included(tries: Tensor) -> Tensor:
        return 1 - apply(Opcode.EXP, tries * decay)

    tries = const(count, (1, 1), probabilities.dtype)
    for step in _GRID_STEPS:
        candidates = tries * apply(Opcode.EXP, p.coordinate((_GRID, 1), 0, probabilities.dtype) * step)
        too_few = p.reduce("sum", included(candidates), [1]) < count
        tries = p.reduce("max", where(too_few, candidates, tries), [0])
    for _ in range(_NEWTON_STEPS):
        slope = p.reduce("sum", (included(tries) - 1) * decay, [1])
        tries = minimum(tries + (count - p.reduce("sum", included(tries), [1])) / slope, tries * math.e)
    return included(tries)


def _frequency(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    count = op["numSamples"]
    weights = cast(_weights(x), FLOAT64)
    probabilities = weights / p.total(weights)
    frequencies = probabilities * count if op["allowDuplicates"] else _inclusion(probabilities, count)
    return reshape(cast(frequencies, x.dtype), x.shape)


def _infer_frequency(op: OpContext) -> Signature:
    _classes(op)
    return op.result(op.shapes[0])


RANDOM_SAMPLE = Op("RandomSample", 45, _infer_sample, _sample)
INCLUSION_FREQUENCY = Op("RandomSampleInclusionFrequency", 46, _infer_frequency, _frequency)
