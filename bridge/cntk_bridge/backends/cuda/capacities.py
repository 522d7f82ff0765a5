"""Chooses the capacities that a step runs at, so that few graphs serve minibatches of many sizes.

A capture costs milliseconds. Capacity that is not used costs idle blocks, and rows that cuBLAS multiplies
for nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum, auto

from cntk_bridge.backends.cuda.launch import power_of_two
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.schedule.memory import capacity

Key = tuple[int, ...]
# The ratios of capacity to count that are fine, and that are put up with between two captures.
_SNUG, _LOOSE = 1.2, 2.0
# A capture that only makes a step faster comes at most once in so many steps.
_PATIENCE = 500
_HEADROOM = 1.25
_FEWEST_TIME_STEPS = 256


class Role(Enum):
    ROWS = auto()
    TIME_STEPS = auto()  # only the length of a table, so spare capacity costs no time


class CapacityPolicy:
    """For one executable."""

    def __init__(self, roles: Sequence[Role], repeatable: bool) -> None:
        """If `repeatable`, the capacities follow from the counts alone, as they decide the order of sums."""
        self._roles = roles
        self._rows = [i for i, role in enumerate(roles) if role is Role.ROWS]
        self._repeatable = repeatable
        self._first: Key = ()
        self._varied = [False] * len(roles)
        self._highest = [0] * len(roles)
        self._previous: Key = ()
        self._steps = 0  # since the last new capacities
        self.frugal = False  # whether memory has just run out
        self.settled = True  # whether the last choice will do for as long as the counts stay

    def choose(self, counts: Key, bound: Collection[Key]) -> Key:
        counts = tuple(max(n, 1) for n in counts)
        self.settled = True
        if self._repeatable:
            return tuple(map(self._on_ladder, counts, self._roles))
        self._first = self._first or counts
        self._varied = [x or n != m for x, n, m in zip(self._varied, counts, self._first, strict=True)]
        steady, self._previous = counts == self._previous, counts
        self._steps += 1
        waste, key = min(((self._waste(counts, key), key) for key in bound), default=(_LOOSE + 1, ()))
        if waste <= _SNUG or (waste <= _LOOSE and self._steps < _PATIENCE):
            self.settled = waste <= _SNUG
            return key
        self._steps = 0
        new = []
        for i, (n, role) in enumerate(zip(counts, self._roles, strict=True)):
            if role is Role.TIME_STEPS:
                n = self._highest[i] if n <= self._highest[i] else self._on_ladder(2 * n, role)
            elif self._varied[i] and not self.frugal:
                n = self._roomy(i, n) if waste > _LOOSE else n if steady else capacity(n)
            self._highest[i] = max(self._highest[i], n)
            new.append(n)
        self.settled = self._waste(counts, tuple(new)) <= _SNUG
        return tuple(new)

    def _roomy(self, i: int, n: int) -> int:
        """The highest so far if that will do, so that new capacities also serve where old ones did."""
        return self._highest[i] if n <= self._highest[i] <= _LOOSE * n else capacity(int(_HEADROOM * n))

    def _waste(self, counts: Key, key: Key) -> float:
        if any(map(int.__gt__, counts, key)):
            return _LOOSE + 1
        return max((key[i] / counts[i] for i in self._rows), default=1)

    @staticmethod
    def _on_ladder(n: int, role: Role) -> int:
        """For rows, one of four sizes per doubling."""
        if role is Role.TIME_STEPS:
            return max(power_of_two(n), _FEWEST_TIME_STEPS)
        step = 1 << max(n.bit_length() - 3, 0)
        return ceil_div(n, step) * step
