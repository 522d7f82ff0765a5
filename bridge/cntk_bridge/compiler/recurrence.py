"""Finds the cycles that delays close, and makes each a scan over waves of rows.

A recurrence is written as flat formulas over all samples, in which a `delay` reads a later-defined
tensor at other rows. Only the nodes on a cycle need to go wave by wave; the rest stay flat.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.dag import components, postorder
from cntk_bridge.compiler.extents import Count, Dim, Extent, Shape, factor
from cntk_bridge.compiler.program import Program
from cntk_bridge.compiler.tensor import ELEMENTWISE, Tensor, cast, reshape, with_sources

_VIEWS = frozenset({"reshape", "expand", "view"})
_ROW_WISE = ELEMENTWISE | _VIEWS | {"reduce", "concat", "stored", "gather", "call", "extra", "delay"}
# Cheaper to work out again inside a scan than to read from memory.
_FREE = _VIEWS | {"const", "coordinate", "gather"}


@dataclass(eq=False)
class Body:
    """What a scan runs for each wave.

    An array with the key ("operand", i) is the scan's operand; ("result", i) and ("history", i) are
    both its result, as written and as read. They never meet at a row within one wave.
    """

    program: Program
    rows: Count
    offset: Count


def close_loops(program: Program) -> Program:
    """The same program with no delays."""
    if not program.definitions:
        return program
    definitions = program.definitions
    order = postorder([*program.outputs, *program.updates.values()], program.inputs_of)
    users: dict[Tensor, list[Tensor | None]] = defaultdict(list)
    for node in order:
        for source in program.inputs_of(node):
            users[source].append(node)
    for root in (*program.outputs, *program.updates.values()):
        users[root].append(None)
    done: dict[Tensor, Tensor] = {}
    for group in components(order, program.inputs_of):
        node = group[0]
        if len(group) > 1 or node in program.inputs_of(node):
            inside = set(group)
            wanted = [x for x in group if not inside.issuperset(users[x])]
            done.update(_Scan(inside, definitions, done).results(wanted))
        elif node.op == "delay":
            done[node] = p.gather(done[definitions[node.attr.key]], done[node.sources[0]])
        else:
            done[node] = with_sources(node, [done[x] for x in node.sources])
    outputs, updates = [done[x] for x in program.outputs], {k: done[x] for k, x in program.updates.items()}
    return replace(program, outputs=outputs, updates=updates, definitions={})


class _Scan:
    def __init__(
        self, inside: set[Tensor], definitions: Mapping[Hashable, Tensor], done: Mapping[Tensor, Tensor]
    ) -> None:
        self._inside, self._definitions, self._done = inside, definitions, done
        delays = [x for x in inside if x.op == "delay"]
        if len({x.sources[2:4] for x in delays}) > 1:
            raise ValueError("A recurrence must run one way along one sequence axis; this one mixes them.")
        order, table = (done[x] for x in delays[0].sources[2:4])
        self._all = order.shape[0]
        self._rows, self._offset = (Count(object(), (delays[0].attr.widest,), 2**31) for _ in range(2))
        self._operands = {table: 0}
        self._saved: dict[Tensor, int] = {}
        self._outer: dict[Tensor, Tensor] = {}
        self._inner: dict[Tensor, Tensor] = {}
        places = p.coordinate((Dim(self._rows),), 0, "int32") + cast(p.scalar(self._offset), "int32")
        self._wave = p.gather(self._operand(order), places)

    def results(self, wanted: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """The flat tensor for each node of the cycle that is used outside it."""
        rebuilt = postorder(wanted, self._read_through)
        saved = [x for x in rebuilt if not self._read_through(x)]
        for node in saved:
            self._saved[node] = len(self._saved)
        # A delay read inside needs its definition saved, and that is on the cycle too.
        pending = list(saved)
        while pending:
            for node in postorder([pending.pop()], self._unbuilt_sources):
                if node not in self._inner:
                    if (
                        node.op == "delay"
                        and (definition := self._definitions[node.attr.key]) not in self._saved
                    ):
                        self._saved[definition] = len(self._saved)
                        pending.append(definition)
                    self._inner[node] = self._step(node)
        updates = {}
        for node, i in self._saved.items():
            table = p.array(("result", i), self._table_shape(node), node.dtype)
            rows = reshape(self._inner[node], (Dim(self._rows), *table.shape[1:]))
            updates[table] = p.put(table, self._wave, rows)
        first, *others = self._saved
        body = Body(Program(updates=updates), self._rows, self._offset)
        routine = p.Routine("scan", (body,), tuple((x.shape, x.dtype) for x in others))
        scan = p.call(routine, list(self._operands), first.shape, first.dtype)
        flat = {first: scan} | {x: p.extra(scan, i) for i, x in enumerate(others)}
        for node in rebuilt:
            if node not in flat:
                (source,) = (flat[x] for x in self._read_through(node))
                delayed = node.op == "delay"
                flat[node] = (
                    p.gather(source, self._done[node.sources[0]]) if delayed else with_sources(node, [source])
                )
        return flat

    def _read_through(self, node: Tensor) -> list[Tensor]:
        """What to save in the place of a node that only rearranges it."""
        if node.op == "delay":
            definition = self._definitions[node.attr.key]
            return [] if self._only_rearranges(definition) else [definition]
        return list(node.sources) if node.op in _VIEWS else []

    @staticmethod
    def _only_rearranges(node: Tensor) -> bool:
        while node.op in _VIEWS:
            node = node.sources[0]
        return node.op == "delay"

    def _unbuilt_sources(self, node: Tensor) -> list[Tensor]:
        return [x for x in node.sources if x in self._inside and x not in self._inner]

    def _table_shape(self, node: Tensor) -> Shape:
        return node.shape if node.shape[0] == self._all else (self._all, factor(node.size))

    def _by_sample(self, x: Tensor) -> Tensor:
        return reshape(x, self._table_shape(x))

    def _narrowed(self, shape: Shape) -> Shape:
        lead: Extent = shape[0]
        if not isinstance(lead, Dim) or Dim(lead.count) != self._all:
            raise ValueError("A recurrence cannot pass through an operation that changes its dynamic axes.")
        return (Dim(self._rows, lead.factor), *shape[1:])

    def _operand(self, x: Tensor) -> Tensor:
        """A flat tensor from outside the cycle, as the body sees it."""

        def free(node: Tensor) -> bool:
            return node.op in _FREE and (node.op in ("const", "reshape") or isinstance(node.size, Dim))

        for node in postorder(
            [x], lambda node: node.sources if free(node) and node not in self._outer else ()
        ):
            if node in self._outer:
                continue
            if free(node):
                self._outer[node] = with_sources(node, [self._outer[source] for source in node.sources])
            else:
                key = ("operand", self._operands.setdefault(node, len(self._operands)))
                self._outer[node] = p.array(key, node.shape, node.dtype)
        return self._outer[x]

    def _on_wave(self, x: Tensor) -> Tensor:
        if x in self._inside:
            return self._inner[x]
        shape = self._narrowed(x.shape)
        return reshape(p.gather(self._by_sample(self._operand(self._done[x])), self._wave), shape)

    def _step(self, node: Tensor) -> Tensor:
        """A node of the cycle, for the rows of one wave."""
        shape, attr = self._narrowed(node.shape), node.attr
        if node.op == "delay":
            key = ("history", self._saved[self._definitions[attr.key]])
            return p.gather(p.array(key, node.shape, node.dtype), self._on_wave(node.sources[0]))
        product = node.op == "call" and attr.name == "matmul"
        shared = 0 if node.op == "gather" else 1 if product else None  # the source that all rows read
        mixes_rows = (product and attr.settings[0]) or (
            shared is not None and node.sources[shared] in self._inside
        )
        if node.op not in _ROW_WISE or mixes_rows:
            raise ValueError("A recurrence cannot pass through an operation that combines different samples.")
        if node.op == "call":
            attr = replace(attr, extras=tuple((self._narrowed(s), dtype) for s, dtype in attr.extras))
        sources = (
            self._operand(self._done[x]) if i == shared else self._on_wave(x)
            for i, x in enumerate(node.sources)
        )
        if node.op == "reshape":
            return reshape(next(sources), shape)
        return Tensor(node.op, tuple(sources), shape, node.dtype, attr)
