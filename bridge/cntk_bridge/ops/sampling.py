"""Drawing classes in proportion to their weights, as a sampled softmax does."""

from __future__ import annotations

import math

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.extents import factor
from cntk_bridge.compiler.opcodes import Opcode
from cntk_bridge.compiler.routines import TopK
from cntk_bridge.compiler.tensor import Tensor, apply, cast, const, maximum, minimum, reshape, where
from cntk_bridge.compiler.views import narrow
from cntk_bridge.graph.axis import UNKNOWN_AXES
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.ops.generator import Generator

_BRANCHES = 16
# The search for a number of tries: two rounds on a grid of its logarithm, then Newton's steps.
_GRID, _GRID_STEPS, _NEWTON_STEPS = 8, (4.0, 0.5), 4


def _classes(site: Site) -> int:
    shape, count = site.shapes[0], site["numSamples"]
    if not shape or any(n != 1 for n in shape[1:]) or site.inputs[0].axes not in ((), UNKNOWN_AXES):
        raise site.error("the weights must be a vector without dynamic axes")
    if count < 1:
        raise site.error("at least one sample is needed")
    if not site["allowDuplicates"] and 0 <= shape[0] <= count:
        raise site.error(f"without duplicates there must be fewer samples than classes, not {count}")
    return shape[0]


def _weights(x: Tensor) -> Tensor:
    return maximum(reshape(p.detach(x), (1, x.size)), 0)


def _race(weights: Tensor, count: int, generator: Generator, draw: int) -> Tensor:
    """The first `count` of each row to finish, if each takes an exponential time at its weight's rate."""
    times = -apply(Opcode.LOG, generator.uniform(weights.shape, weights.dtype, draw))
    return p.call(TopK(), [weights / times], (weights.shape[0], count), INT32)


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


def _infer_sample(site: Site) -> Signature:
    return site.result((_classes(site), site["numSamples"]), sparse=True)


def _sample(site: Site, context: Context, x: Tensor) -> Tensor:
    count, weights, generator = site["numSamples"], _weights(x), Generator(site, context)
    if site["allowDuplicates"]:
        chosen = _with_duplicates(weights, count, generator)
    else:
        chosen = reshape(_race(weights, count, generator, 0), (count,))
    return reshape(p.one_hot(chosen, _classes(site), x.dtype), context.shape(site.outputs[0]))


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


def _frequency(site: Site, context: Context, x: Tensor) -> Tensor:
    weights, count = cast(_weights(x), FLOAT64), site["numSamples"]
    shares = weights / p.total(weights)
    return reshape(
        cast(shares * count if site["allowDuplicates"] else _inclusion(shares, count), x.dtype), x.shape
    )


def _infer_frequency(site: Site) -> Signature:
    _classes(site)
    return site.result(site.shapes[0])


RANDOM_SAMPLE = Op("RandomSample", 45, _infer_sample, _sample)
INCLUSION_FREQUENCY = Op("RandomSampleInclusionFrequency", 46, _infer_frequency, _frequency)
