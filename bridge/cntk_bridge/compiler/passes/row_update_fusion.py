"""Updates tables that no cache holds while a sample's rows are still at hand.

Adding sorted sums to tables that read each other's rows fetches each row from memory three or four times.
If a sample shares none of its rows with another, nothing can need their old values once it is done.
It updates them itself, straight after its forward pass. Only the other samples are sorted.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import ceil_div, factor
from cntk_bridge.compiler.ir.opcodes import ELEMENTWISE, Opcode
from cntk_bridge.compiler.ir.primitives import ALWAYS_MATERIALIZED
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import OccursOnce
from cntk_bridge.compiler.ir.tensor import Tensor, nodes, reshape, where, with_sources
from cntk_bridge.compiler.sparse_gradients import RowSum, Touched, added_in_place
from cntk_bridge.compiler.target import Target


class _Lookup(NamedTuple):
    """A table, and the rows that a step adds to it."""

    table: Tensor
    indices: Tensor
    rows: Tensor

    def read(self, index: Tensor) -> Tensor:
        return p.gather(self.table, index)


def fuse_row_updates(program: Program, target: Target) -> Program:
    lookups = _lookups(program, target)
    own = {x.read(x.indices): x for x in lookups.values()}
    formulas = {old: _formula(x.rows, lookups, own) for old, x in lookups.items()}
    if not lookups or not all(formulas.values()):
        return program
    first, *others = (_occurs_once(x.indices, factor(x.table.shape[0])) for x in lookups.values())
    unshared = p.materialize(prod(others, start=first))
    rest = {x.indices: p.materialize(where(unshared, -1, x.indices)) for x in lookups.values()}
    # The same indices, but the forward pass now waits for `unshared`, and so can share the update's kernel.
    waiting = {index: where(unshared, index, others) for index, others in rest.items()}
    reads = {read: x.read(waiting[x.indices]) for read, x in own.items()}
    later = {read: x.read(rest[x.indices]) for read, x in own.items()}

    done: dict[Tensor, Tensor] = {}
    for node in program.nodes():
        done[node] = reads.get(node) or with_sources(node, (done[x] for x in node.sources))
    for node in nodes(x.rows for x in lookups.values()):
        done.setdefault(node, with_sources(node, (done[x] for x in node.sources)))

    sorted_rows = {}
    for old, x in lookups.items():
        for node in formulas[old]:
            later.setdefault(node, with_sources(node, (later.get(y, done[y]) for y in node.sources)))
        height = factor(x.table.shape[0])
        sorted_rows[old] = Touched(RowSum(old, height, ((rest[x.indices], later[x.rows]),)), height)
    beside = frozenset(x.index.shape[0] for x in sorted_rows.values())
    updates = {old: done[new] for old, new in program.updates.items()}
    for old, x in lookups.items():
        rows = sorted_rows[old]
        index = waiting[x.indices]
        sources = (
            x.table,
            rows.index,
            rows.read(old) + rows.sums,
            index,
            x.read(index) + done[x.rows],
            unshared,
        )
        updates[old] = reshape(
            Tensor(Opcode.PUT_DISJOINT, sources, x.table.shape, old.dtype, beside), old.shape
        )
    return replace(program, outputs=[done[x] for x in program.outputs], updates=updates)


def _lookups(program: Program, target: Target) -> dict[Tensor, _Lookup]:
    """The tables that have wide rows added to them, if all are large and take one row from each sample."""
    found = {}
    for old, new in program.updates.items():
        part = added_in_place(old, new)
        if part and (width := p.row_width(part.pairs[0][1])) >= target.sorted_width:
            large = isinstance(old.size, int) and old.size * old.dtype.itemsize > target.cache_bytes
            if not large or len(part.pairs) > 1:
                return {}
            found[old] = _Lookup(reshape(old, (part.height, width)), *part.pairs[0])
    indices = [x.indices for x in found.values()]
    given = found.keys().isdisjoint(nodes(indices))
    return found if given and len({x.shape for x in indices}) == 1 else {}


def _formula(rows: Tensor, tables: Mapping[Tensor, object], own: Mapping[Tensor, object]) -> list[Tensor]:
    """The nodes through which `rows` reads the tables where they lie; none unless at a sample's own."""
    reading: dict[Tensor, None] = {}
    for node in postorder([rows], lambda x: () if x in own or x.op in ALWAYS_MATERIALIZED else x.sources):
        if node in own or (
            node.op not in ALWAYS_MATERIALIZED and not reading.keys().isdisjoint(node.sources)
        ):
            if node not in own and node.op not in ELEMENTWISE and node.op is not Opcode.RESHAPE:
                return []
            reading[node] = None
        elif node in tables:
            return []
    return list(reading)


def _occurs_once(index: Tensor, limit: int) -> Tensor:
    """1 for each index in [0, limit) that no other equals, else 0."""
    routine = OccursOnce(limit, extras=(((ceil_div(limit, 16),), INT32),))
    return p.custom_call(routine, [index], index.shape, INT32)
