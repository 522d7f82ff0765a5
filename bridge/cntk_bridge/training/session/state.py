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
    """An interval. It ends with the minibatch that takes the count to or past a multiple of `length`."""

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
    """What a checkpoint needs beside the trainer's and the source's state. The field names are its keys."""

    counts: list[int] = field(default_factory=lambda: [0, 0, 0])  # by DataUnit
    figures: list[float] = field(default_factory=list)  # of the last validation
    validated_at: int = 0  # in minibatches, as is best_at
    best: float = math.nan
    best_at: int = 0
    since_best: int = 0  # validations
    stopped: bool = False
    user: CNTKDictionary = field(default_factory=CNTKDictionary)

    def record_validation(self, figures: list[float], higher_is_better: bool, last: bool) -> None:
        """The `last` validation, made only because training ends, does not count against the patience."""
        self.figures = figures
        self.validated_at = self.counts[DataUnit.Minibatch]
        improved = figures[0] > self.best if higher_is_better else figures[0] < self.best
        if improved or not self.best_at:
            self.best = figures[0]
            self.best_at = self.validated_at
            self.since_best = 0
        elif not last:
            self.since_best += 1

    def saved(self) -> dict[str, Any]:
        sizes = {name: SizeT(x) for name, x in vars(self).items() if type(x) is int}
        return vars(self) | sizes | {"counts": [SizeT(count) for count in self.counts]}

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> SessionState:
        kinds = {name: type(x) for name, x in vars(SessionState()).items()}
        state = SessionState(**{name: kind(entry(saved, name, kind)) for name, kind in kinds.items()})
        state.counts = [int(plain(count)) for count in state.counts]
        state.figures = [plain(figure) for figure in state.figures]
        return state
