"""What the compiler is asked to do."""

from __future__ import annotations

from dataclasses import dataclass, field

from cntk_bridge.compiler.extents import Count
from cntk_bridge.compiler.tensor import Tensor


@dataclass
class Program:
    """One run: fetch the outputs and replace each updated array, every read seeing the old values.

    A run is given the counts, the scalars and the fed arrays, in the order listed here.
    Every other array stays where it is between runs.
    """

    counts: list[Count] = field(default_factory=list)
    scalars: list[Tensor] = field(default_factory=list)
    fed: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    updates: dict[Tensor, Tensor] = field(default_factory=dict)
