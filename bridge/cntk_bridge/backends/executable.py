"""A compiled program, which graphs of one structure share, and its instance for one set of arrays."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from cntk_bridge.backends.arenas import Arena, ArenaPool, Array
from cntk_bridge.backends.budget import CODE_BYTES
from cntk_bridge.backends.host import Host
from cntk_bridge.compiler.ir.extents import Count, Counts, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Kernel, Schedule
from cntk_bridge.compiler.schedule.memory import capacity, plan_arena

Binding = TypeVar("Binding")
_MAX_BINDINGS = 64
# The measured memory of a program's Python objects and machine code, for each step and each expression.
_STEP_BYTES, _EXPRESSION_BYTES = 12_000, 500
# No program counts for less, which bounds their number: each takes some of the process's memory maps.
_LEAST_BYTES = CODE_BYTES // 256


class CompiledProgram(ABC):
    """A schedule and its code. It has no arrays, and any number of threads may run it at once."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.arena_layout = lru_cache(maxsize=4)(partial(_arena_layout, schedule))
        steps = schedule.all_steps
        expressions = sum(len(loop.parts) for x in steps if isinstance(x, Kernel) for loop in x.loops)
        self.nbytes = max(_STEP_BYTES * len(steps) + _EXPRESSION_BYTES * expressions, _LEAST_BYTES)

    @abstractmethod
    def instantiate(self, arenas: ArenaPool, resident: dict[Buffer, Array]) -> Executable[Any]: ...


def _arena_layout(schedule: Schedule, capacities: tuple[int, ...]) -> tuple[dict[Buffer, int], int]:
    return plan_arena(schedule, Counts(schedule.counts, capacities))


class _Bindings(Generic[Binding]):
    """An executable's bindings to one arena by their capacities, and those of its latest run there."""

    def __init__(self) -> None:
        self.known: OrderedDict[tuple[int, ...], tuple[Binding, dict[Buffer, int]]] = OrderedDict()
        self.counts: Sequence[float] | None = None
        self.binding: Binding
        self.outputs: list[Array]


class Executable(ABC, Generic[Binding]):
    """A compiled program with its arrays. One thread at a time may run it.

    A binding fixes every address and grid, for one arena and one capacity of the counts.
    """

    # What the back end needs at the end of an arena, besides the program's temporaries.
    _extra_bytes = 0

    def __init__(self, program: CompiledProgram, arenas: ArenaPool, resident: dict[Buffer, Array]) -> None:
        self.program = program
        self.schedule = program.schedule
        self.resident = resident
        self.reused = False  # whether the program had been compiled before
        self.weight_keys: dict[Buffer, Hashable] = {}  # the caller's, for the arrays that are pre-packed
        self.host = Host()
        self._arenas = arenas
        self._token = object()
        weakref.finalize(self, arenas.release, self._token).atexit = False

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it keeps alive, but for its arrays and what graphs share."""
        return self.program.nbytes

    def scratch_bytes(self, counts: Sequence[int]) -> int:
        """The memory that a run with these counts needs for its temporaries."""
        return self.program.arena_layout(tuple(map(capacity, counts)))[1] + self._extra_bytes

    def weights_changed(self, stamps: Mapping[Buffer, Hashable]) -> None:
        """Pre-pack before the next run. A weight's stamp is new whenever its data is."""
        raise NotImplementedError("This back end pre-packs nothing.")

    def run(self, scalars: Sequence[float], arrays: Sequence[Array]) -> list[Array]:
        """Run on the counts followed by the scalars, and flat fed arrays. Returns new, flat outputs."""
        counts = scalars[: len(self.schedule.counts)]
        idle = self._arenas.idle
        taken: list[Arena] = []
        try:
            try:
                # In one bytecode, so that Ctrl+C cannot come while the arena is in neither list.
                taken += map(list.pop, (idle,))
            except IndexError:
                taken.append(self._arenas.new())
            arena = taken[0]
            bound = arena.bound.get(self._token)
            if bound is None or counts != bound.counts:
                bound = self._select(arena, bound or _Bindings(), counts)
            return self._launch(bound.binding, scalars, arrays, bound.outputs)
        finally:
            idle += taken

    def _select(self, arena: Arena, bound: _Bindings[Binding], counts: Sequence[float]) -> _Bindings[Binding]:
        exact = Counts(self.schedule.counts, counts)
        key = self._capacities(tuple(exact.values()), bound.known)
        bound.counts = None
        if key not in bound.known:
            offsets, size = self.program.arena_layout(key)
            capacities = Counts(self.schedule.counts, key)
            moved = self._make_room(capacities)
            if moved:
                self._arenas.unbind(self._token)
            if moved or size + self._extra_bytes > arena.size:
                bound.known.clear()
                bound.outputs = []
            self._arenas.reserve(arena, self._token, size + self._extra_bytes)
            bound.known[key] = self._bind(capacities, offsets, arena.memory), offsets
            if len(bound.known) > _MAX_BINDINGS:
                bound.known.popitem(last=False)
        bound.known.move_to_end(key)
        bound.binding, offsets = bound.known[key]
        self._prepare(bound.binding, exact)
        bound.outputs = []
        for buffer, _ in self.schedule.outputs:
            memory = arena.memory[offsets[buffer] :] if buffer in offsets else self.resident[buffer]
            bound.outputs.append(
                memory[: resolve(buffer.size, exact) * buffer.dtype.itemsize].view(buffer.dtype)
            )
        bound.counts = counts
        arena.bound[self._token] = bound
        return bound

    def _capacities(self, counts: tuple[int, ...], bound: Collection[tuple[int, ...]]) -> tuple[int, ...]:
        """The capacities to run these counts at, given those that are bound already."""
        return tuple(map(capacity, counts))

    def _prepare(self, binding: Binding, counts: Counts) -> None:
        """Called before a binding runs with other counts than the last run in its arena had."""
        return

    def _make_room(self, capacities: dict[Count, int]) -> bool:
        """Make room for these capacities in the executable's own memory, and say whether that has moved."""
        return False

    @abstractmethod
    def _bind(self, capacities: dict[Count, int], offsets: dict[Buffer, int], arena: Array) -> Binding: ...

    @abstractmethod
    def _launch(
        self, binding: Binding, scalars: Sequence[float], arrays: Sequence[Array], outputs: list[Array]
    ) -> list[Array]: ...
