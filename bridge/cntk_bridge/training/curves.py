"""Warm-up and decay: a factor on a schedule's value that changes with every minibatch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry

# Each goes from 1 to 0 as its argument goes from 0 to 1.
_DECAYS: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}


@dataclass(frozen=True)
class Curve:
    """It rises to 1 over `warmup` minibatches. With a `decay`, it then falls to `final` at `total`."""

    warmup: int = 0
    decay: str = ""
    total: int = 0
    final: float = 0.0
    start: int = 0  # the minibatches before it began

    def __post_init__(self) -> None:
        whole_number("warmupMinibatches", self.warmup, 0)
        whole_number("A schedule's start", self.start, 0)
        if self.decay:
            whole_number("totalMinibatches, which includes the warm-up,", self.total, self.warmup + 1)
            if self.decay not in _DECAYS:
                raise ValueError(f"There is no decay named {self.decay!r}.")
        if not 0 <= self.final <= 1:
            raise ValueError(f"finalFraction must be from 0 to 1, not {self.final}.")

    def factor(self, minibatches: int) -> float:
        """For the update that follows this many. It never starts at 0, as that would count no minibatch."""
        done = max(minibatches - self.start, 0)
        if done < self.warmup:
            return (done + 1) / self.warmup
        if not self.decay:
            return 1.0
        if done >= self.total:
            return self.final
        return self.final + (1 - self.final) * _DECAYS[self.decay](
            (done - self.warmup) / (self.total - self.warmup)
        )

    def saved(self) -> CNTKDictionary:
        counts = {name: SizeT(getattr(self, name)) for name in ("warmup", "total", "start")}
        return CNTKDictionary(counts | {"decay": self.decay, "final": float(self.final)})

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> Curve:
        warmup, total, start = (entry(saved, name, int) for name in ("warmup", "total", "start"))
        return Curve(warmup, entry(saved, "decay", str), total, entry(saved, "final", float), start)
