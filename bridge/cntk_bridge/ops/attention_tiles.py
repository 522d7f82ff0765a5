"""Attention along sequences as block-sparse matmuls, where there is no fused routine.

Each sequence is cut into tiles of a few time steps. The work is a small matmul for each pair of a tile of
queries and a tile of keys of the same sequence, so no sequence pays for the length of another.
"""

from __future__ import annotations

from functools import lru_cache
from math import inf
from typing import NamedTuple

import numpy as np

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Extent
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import SequenceMax
from cntk_bridge.compiler.ir.tensor import Tensor, apply, cast, const, reshape, where
from cntk_bridge.compiler.ir.views import permute
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import Axes, Derived, LoweringContext, Together
from cntk_bridge.ops.sequence_axes import as_rows
from cntk_bridge.ops.stacked_matmul import stacked_product, swapped
from cntk_bridge.values.layout import Layout, Numbers

_TILE = 16


def _tile_counts(layout: Layout, size: int) -> Numbers:
    counts: Numbers = (layout.lengths + (size - 1)) // size
    return counts


def _starts(counts: Numbers) -> Numbers:
    return (np.cumsum(counts) - counts).astype(np.int32)


def _tile_total(layout: Layout, size: int) -> int:
    return int(_tile_counts(layout, size).sum())


def _slots(layout: Layout, size: int) -> Numbers:
    """Each sample's row among those of all the tiles."""
    return (_starts(_tile_counts(layout, size))[layout.owners] * size + layout.positions).astype(np.int32)


def _samples(layout: Layout, size: int) -> Numbers:
    """Each of those rows' sample, or -1."""
    rows = np.full(_tile_total(layout, size) * size, -1, np.int32)
    rows[_slots(layout, size)] = np.arange(layout.samples)
    return rows


class _Pairs(NamedTuple):
    queries: Numbers  # each pair's tile of queries, in order
    keys: Numbers
    lead: Numbers  # how many time steps its first query is after its first key
    spans: Numbers  # for each tile of queries, its first pair and its number of pairs


@lru_cache(maxsize=4)
def _pairs(queries: Layout, keys: Layout, size: int, causal: bool) -> _Pairs:
    tiles, key_tiles = _tile_counts(queries, size), _tile_counts(keys, _TILE)
    owners = np.repeat(np.arange(len(tiles)), tiles)
    first_steps = (np.arange(len(owners)) - _starts(tiles)[owners]) * size
    counts = key_tiles[owners]
    if causal:
        counts = np.minimum(counts, (first_steps + size - 1) // _TILE + 1)
    own = np.repeat(np.arange(len(owners)), counts)
    within = np.arange(len(own)) - _starts(counts)[own]
    spans = np.stack([_starts(counts), counts], 1).ravel()
    found = own, _starts(key_tiles)[owners[own]] + within, first_steps[own] - within * _TILE, spans
    return _Pairs(*(x.astype(np.int32) for x in found))


def _pair_count(queries: Layout, keys: Layout, size: int, causal: bool) -> int:
    return len(_pairs(queries, keys, size, causal).queries)


def _of_pairs(queries: Layout, keys: Layout, size: int, causal: bool, field: str) -> Numbers:
    found: Numbers = getattr(_pairs(queries, keys, size, causal), field)
    return found


def _rows(x: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
    """A gather that reads no row twice, whose gradient is therefore the inverse gather."""
    return p.with_gradient(p.gather(x, index), [x], lambda g, y, x: [p.gather(g, inverse)])


class _Tiles:
    """The tiles of the sequences on some axes. Tiled tensors are (tiles, heads, time steps, features)."""

    def __init__(self, context: LoweringContext, axes: Axes) -> None:
        self.size = _TILE if len(axes) == 2 else 1
        self.count = context.length(Derived(_tile_total, axes, (self.size,)))
        self._samples = context.derived(Derived(_samples, axes, (self.size,)), (self.count * self.size,))
        self._slots = context.derived(Derived(_slots, axes, (self.size,)), (context.rows(axes),))

    def tiled(self, x: Tensor) -> Tensor:
        padded = reshape(_rows(x, self._samples, self._slots), (self.count, self.size, *x.shape[1:]))
        return permute(padded, (0, 2, 1, 3))

    def packed(self, x: Tensor) -> Tensor:
        rows = reshape(permute(x, (0, 2, 1, 3)), (self.count * self.size, x.shape[1], x.shape[3]))
        return _rows(rows, self._slots, self._samples)


def tiled_attention(
    op: OpContext, context: LoweringContext, query: Tensor, key: Tensor, value: Tensor, bias: Tensor
) -> Tensor:
    """The operands are (samples, heads, features). `bias` is 0, or -inf for a key that is left out."""
    queries, keys = (_Tiles(context, x.axes) for x in op.inputs[:2])
    subject, settings = Together(x.axes for x in op.inputs[:2]), (queries.size, op["isCausal"])
    pairs = context.length(Derived(_pair_count, subject, settings))

    def derived(field: str, *shape: Extent) -> Tensor:
        return context.derived(Derived(_of_pairs, subject, (*settings, field)), shape)

    own, other = derived("queries", pairs), derived("keys", pairs)

    def each_pair(tiles: Tensor, index: Tensor) -> Tensor:
        return p.gather(tiles, index)

    def summed(x: Tensor, index: Tensor, count: Extent) -> Tensor:
        return p.scatter_add(const(0, (count, *x.shape[1:]), x.dtype), (index, x))

    allowed = each_pair(swapped(keys.tiled(bias.eq(0))), other)
    scores = stacked_product(
        each_pair(queries.tiled(query * op["scale"]), own), each_pair(swapped(keys.tiled(key)), other)
    )
    scores = where(allowed, scores, -inf)
    if op["isCausal"]:
        steps = reshape(derived("lead", pairs), (pairs, 1, 1, 1)) + p.coordinate(scores.shape, 2, INT32)
        scores = where(cast(p.coordinate(scores.shape, 3, INT32) <= steps, scores.dtype), scores, -inf)
    highest = p.reduce("max", scores, [3])
    spans = derived("spans", queries.count, 2)
    shift = p.custom_call(
        SequenceMax(), [spans, as_rows(highest)], (queries.count, *highest.shape[1:]), key.dtype
    )
    powers = apply(Opcode.EXP, scores - p.detach(p.gather(where(shift > -inf, shift, 0), own)))
    total = summed(p.reduce("sum", powers, [3]), own, queries.count)
    mixed = summed(stacked_product(powers, each_pair(keys.tiled(value), other)), own, queries.count)
    return queries.packed(mixed * (1 / where(total.eq(0), 1, total)))
