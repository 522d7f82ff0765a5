"""MinibatchInfo: a record that CNTK's C# API lets a program fill and read, and that no member takes."""

from __future__ import annotations

from dataclasses import dataclass

from cntk_bridge.values.view import NDArrayView


@dataclass(eq=False, kw_only=True)
class MinibatchInfo:
    """The size and the criteria of one minibatch."""

    atEndOfData: bool = False
    atEndOfSweep: bool = False
    numberOfSamples: int = 0
    trainingLossValue: NDArrayView | None = None
    evalCriterionValue: NDArrayView | None = None

    def IsEmpty(self) -> bool:
        """Whether it has no samples."""
        return self.numberOfSamples == 0
