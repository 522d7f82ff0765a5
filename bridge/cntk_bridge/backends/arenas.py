"""Scratch memory. It belongs to a running call, so all of a device's programs take turns with it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

Array = Any  # a NumPy or a CuPy array
_WORTH_FREEING = 4 << 20


class Arena:
    """`bound` has what each executable has made of the memory's addresses, by that executable's token."""

    def __init__(self) -> None:
        self.memory: Array = None
        self.size = -1
        self.bound: dict[object, Any] = {}

    def free(self) -> None:
        self.bound.clear()
        self.memory = None
        self.size = -1


class ArenaPool:
    """There are as many arenas as calls have run at once. None stays much larger than a live program needs.

    A call pops one from `idle` and appends it afterwards. `release` runs in finalisers, so nothing is locked.
    """

    def __init__(self, allocate: Callable[[int], Array], most_spare: int = 0) -> None:
        """Where binding is dear, an arena that grows takes up to `most_spare` bytes more than it needs."""
        self._allocate = allocate
        self._most_spare = most_spare
        self.idle: list[Arena] = []
        self._arenas: list[Arena] = []
        self._needs: dict[object, int] = {}

    def new(self) -> Arena:
        arena = Arena()
        self._arenas.append(arena)
        return arena

    def reserve(self, arena: Arena, token: object, size: int) -> None:
        """Make an arena large enough. If it has to grow, every executable binds to it anew."""
        if size > arena.size:
            spare = min(3 * size, self._most_spare) if arena.memory is not None else 0
            arena.free()  # first, so that the old and the new memory are never both needed
            arena.memory = self._allocate(size + spare)
            arena.size = size + spare
        self._needs[token] = max(size, self._needs.get(token, 0))

    def unbind(self, token: object) -> None:
        for arena in self._arenas:
            arena.bound.pop(token, None)

    def release(self, token: object) -> None:
        """Forget an executable, and free the memory that only it needed."""
        self.unbind(token)
        if self._needs.pop(token, 0) >= _WORTH_FREEING:
            self.free_idle(above=2 * max(self._needs.copy().values(), default=0))

    def free_idle(self, above: int = 0) -> None:
        for arena in [x for x in self.idle.copy() if x.size > above]:
            with suppress(ValueError):  # A call has just taken it.
                self.idle.remove(arena)
                arena.free()
                self.idle.insert(0, arena)

    def would_fit(self, size: int) -> bool:
        """Whether an arena of this size could be had. Nothing stays allocated."""
        try:
            self._allocate(size)
        except MemoryError:
            return False
        return True
