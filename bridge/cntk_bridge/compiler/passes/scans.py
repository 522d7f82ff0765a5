"""Finds the cycles that delays close, and makes each a scan over time steps.

A recurrence is written as flat formulas over all samples, in which a `delay` reads a later-defined
tensor at other rows. Only the nodes on a cycle need to go one time step after another; the rest stay flat.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from cntk_bridge.compiler.dag import components, postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Shape, factor
from cntk_bridge.compiler.ir.opcodes import ELEMENTWISE, Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import Matmul, Scan, ScanBody
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape, unshaped, with_sources

_VIEWS = frozenset({Opcode.RESHAPE, Opcode.EXPAND, Opcode.VIEW})
_ROW_WISE = (
    ELEMENTWISE
    | _VIEWS
    | {
        Opcode.REDUCE,
        Opcode.CONCAT,
        Opcode.MATERIALIZE,
        Opcode.GATHER,
        Opcode.CUSTOM_CALL,
        Opcode.EXTRA_RESULT,
        Opcode.DELAY,
    }
)
# Cheaper to work out again inside a scan than to read from memory.
_FREE = _VIEWS | {Opcode.CONST, Opcode.GATHER}


def read_in_loops(program: Program) -> set[Tensor]:
    """The sources of the nodes that are on a cycle."""
    groups = components(_order(program), program.inputs_of) if program.definitions else []
    return {x for group in groups if len(group) > 1 for node in group for x in node.sources}


def _order(program: Program) -> list[Tensor]:
    return postorder([*program.outputs, *program.updates.values()], program.inputs_of)


def close_loops(program: Program) -> Program:
    """The same program with no delays."""
    if not program.definitions:
        return program
    definitions = program.definitions
    order = _order(program)
    users: dict[Tensor, list[Tensor | None]] = defaultdict(list)
    for node in order:
        for source in program.inputs_of(node):
            users[source].append(node)
    for root in (*program.outputs, *program.updates.values()):
        users[root].append(None)
    done: dict[Tensor, Tensor] = {}
    used_once: set[Tensor] = set()
    looped: set[Tensor] = set()
    for group in components(order, program.inputs_of):
        node = group[0]
        if len(group) > 1 or node in program.inputs_of(node):
            # A routine's further results come with it, whether or not they lead back into the cycle.
            group += [
                x
                for member in group
                for x in users[member]
                if x and x.op is Opcode.EXTRA_RESULT and x not in group
            ]
            inside = set(group)
            looped |= inside
            wanted = [x for x in group if not inside.issuperset(users[x])]
            done.update(_ScanBuilder(inside, definitions, done, used_once).results(wanted))
        elif node.op is Opcode.DELAY:
            done[node] = p.gather(done[definitions[node.attr.key]], done[node.sources[0]])
        elif node.op is not Opcode.EXTRA_RESULT or node.sources[0] not in looped:
            done[node] = with_sources(node, [done[x] for x in node.sources])
            if node.op in ELEMENTWISE and len(users[node]) == 1:
                used_once.add(done[node])
    outputs = [done[x] for x in program.outputs]
    updates = {k: done[x] for k, x in program.updates.items()}
    return replace(program, outputs=outputs, updates=updates, definitions={})


class _ScanBuilder:
    """`done` has the new form of all that the cycle depends on; `used_once` its arithmetic with one user."""

    def __init__(
        self,
        inside: set[Tensor],
        definitions: Mapping[Hashable, Tensor],
        done: Mapping[Tensor, Tensor],
        used_once: set[Tensor],
    ) -> None:
        self._inside = inside
        self._definitions = definitions
        self._done = done
        self._used_once = used_once
        delays = [x for x in inside if x.op is Opcode.DELAY]
        if len({x.sources[2:4] for x in delays}) > 1:
            raise ValueError("A recurrence must run one way along one sequence axis; this one mixes them.")
        order, table = (done[x] for x in delays[0].sources[2:4])
        self._all = order.shape[0]
        self._rows, self._offset = (Count(object(), (delays[0].attr.widest,), 2**31) for _ in range(2))
        self._operands = {unshaped(table): 0}
        self._saved: dict[Tensor, int] = {}
        self._outer: dict[Tensor, Tensor] = {}
        self._inner: dict[Tensor, Tensor] = {}
        places = p.coordinate((Dim(self._rows),), 0, INT32) + cast(p.scalar(self._offset), INT32)
        self._step_rows = p.gather(self._operand(order), places)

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
                        node.op is Opcode.DELAY
                        and (definition := self._definitions[node.attr.key]) not in self._saved
                    ):
                        self._saved[definition] = len(self._saved)
                        pending.append(definition)
                    self._inner[node] = self._step(node)
        updates = {}
        for node, i in self._saved.items():
            table = p.array(("result", i), self._table_shape(node), node.dtype)
            rows = reshape(self._inner[node], (Dim(self._rows), *table.shape[1:]))
            updates[table] = p.put(table, self._step_rows, rows)
        first, *others = self._saved
        body = ScanBody(Program(updates=updates), self._rows, self._offset)
        routine = Scan(body, extras=tuple((x.shape, x.dtype) for x in others))
        scan = p.custom_call(routine, list(self._operands), first.shape, first.dtype)
        flat = {first: scan} | {x: p.extra_result(scan, i) for i, x in enumerate(others)}
        for node in rebuilt:
            if node not in flat:
                (source,) = (flat[x] for x in self._read_through(node))
                delayed = node.op is Opcode.DELAY
                flat[node] = (
                    p.gather(source, self._done[node.sources[0]]) if delayed else with_sources(node, [source])
                )
        return flat

    def _read_through(self, node: Tensor) -> list[Tensor]:
        """What to save in the place of a node that only rearranges it."""
        if node.op is Opcode.DELAY:
            definition = self._definitions[node.attr.key]
            return [] if self._only_rearranges(definition) else [definition]
        return list(node.sources) if node.op in _VIEWS else []

    @staticmethod
    def _only_rearranges(node: Tensor) -> bool:
        while node.op in _VIEWS:
            node = node.sources[0]
        return node.op is Opcode.DELAY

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
        """A whole tensor from outside the cycle, as the body sees it."""
        if x.op is Opcode.CONST and not isinstance(x.size, Dim):  # only operands bring their counts along
            return x
        source = unshaped(x)
        key = ("operand", self._operands.setdefault(source, len(self._operands)))
        return reshape(p.array(key, source.shape, source.dtype), x.shape)

    def _shared(self, node: Tensor) -> int | None:
        """Which source, if any, all rows read."""
        if node.op is Opcode.GATHER or (node.op is Opcode.EXPAND and node.sources[0].shape[0] == 1):
            return 0
        return 1 if isinstance(node.attr, Matmul) else None

    def _outside(self, x: Tensor) -> Tensor:
        """A flat tensor's rows for one time step. What is cheap is worked out for those rows, not read."""

        def cheap(node: Tensor) -> bool:
            return (
                node.op in _FREE
                or node in self._used_once
                or (node.op is Opcode.COORDINATE and node.attr > 0)
            )

        def row_sources(node: Tensor) -> list[Tensor]:
            inlined = cheap(node) and node not in self._outer
            return [s for i, s in enumerate(node.sources) if i != self._shared(node)] if inlined else []

        for node in postorder([x], row_sources):
            if node in self._outer:
                continue
            if cheap(node):
                sources = [
                    self._operand(s) if i == self._shared(node) else self._outer[s]
                    for i, s in enumerate(node.sources)
                ]
                self._outer[node] = self._for_time_step(node, sources)
            else:
                shape = self._narrowed(node.shape)
                self._outer[node] = reshape(
                    p.gather(self._by_sample(self._operand(node)), self._step_rows), shape
                )
        return self._outer[x]

    def _for_time_step(self, node: Tensor, sources: Sequence[Tensor]) -> Tensor:
        shape = self._narrowed(node.shape)
        attr = node.attr
        if node.op is Opcode.RESHAPE:
            return reshape(sources[0], shape)
        if node.op is Opcode.CUSTOM_CALL:
            attr = replace(attr, extras=tuple((self._narrowed(s), dtype) for s, dtype in attr.extras))
        return origins.replaced(node, Tensor(node.op, tuple(sources), shape, node.dtype, attr))

    def _step(self, node: Tensor) -> Tensor:
        """A node of the cycle, for the rows of one time step."""
        if node.op is Opcode.DELAY:
            key = ("history", self._saved[self._definitions[node.attr.key]])
            return p.gather(p.array(key, node.shape, node.dtype), self._outside(self._done[node.sources[0]]))
        shared = self._shared(node)
        mixes_rows = shared is not None and (
            node.sources[shared] in self._inside or (isinstance(node.attr, Matmul) and node.attr.transpose_a)
        )
        if node.op not in _ROW_WISE or mixes_rows or not isinstance(node.shape[0], Dim):
            raise ValueError("A recurrence cannot pass through an operation that combines different samples.")
        sources = [
            self._inner[x]
            if x in self._inside
            else (self._operand if i == shared else self._outside)(self._done[x])
            for i, x in enumerate(node.sources)
        ]
        return self._for_time_step(node, sources)
