"""What a session has done so far, and the periods that it does things in."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cntk_bridge.training.trainer import DataUnit
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry, plain


@dataclass(frozen=True)
class Period:
    """So many of a unit. It ends with the minibatch that brings the count up to a multiple of them."""

    length: int
    unit: DataUnit

    def __post_init__(self) -> None:
        whole_number("The number of sweeps, samples or minibatches", self.length, 1)
        if not isinstance(self.unit, DataUnit):
            raise TypeError(f"The unit must be DataUnit.Sweep, Sample or Minibatch, not {self.unit!r}.")

    def next_end(self, counts: list[int]) -> int:
        return (counts[self.unit] // self.length + 1) * self.length


@dataclass
class SessionState:
    """All that a checkpoint needs beside the trainer's state and the source's."""

    counts: list[int] = field(default_factory=lambda: [0, 0, 0])  # by DataUnit
    figures: list[float] = field(default_factory=list)  # of the last validation
    validated_at: int = 0  # in minibatches, as is best_at
    best: float = math.nan
    best_at: int = 0
    since_best: int = 0  # validations
    stopped: bool = False
    user: CNTKDictionary = field(default_factory=CNTKDictionary)

    def judge(self, figures: list[float], higher_is_better: bool, last: bool) -> None:
        """Take in a validation. One made only because training ends is not held against the patience."""
        self.figures, self.validated_at = figures, self.counts[DataUnit.Minibatch]
        if not self.best_at or (figures[0] > self.best if higher_is_better else figures[0] < self.best):
            self.best, self.best_at, self.since_best = figures[0], self.validated_at, 0
        elif not last:
            self.since_best += 1

    def saved(self) -> dict[str, Any]:
        sizes = {name: SizeT(x) for name, x in vars(self).items() if type(x) is int}
        return vars(self) | sizes | {"counts": [*map(SizeT, self.counts)]}

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> SessionState:
        kinds = {name: type(x) for name, x in vars(SessionState()).items()}
        state = SessionState(**{name: kind(entry(saved, name, kind)) for name, kind in kinds.items()})
        state.counts, state.figures = [int(plain(x)) for x in state.counts], [*map(plain, state.figures)]
        return state
