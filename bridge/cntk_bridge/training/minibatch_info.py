"""MinibatchInfo: a record that CNTK's C# API lets a program fill and read, and that no member takes."""

from __future__ import annotations

from dataclasses import dataclass

from cntk_bridge.values.view import NDArrayView


@dataclass(eq=False, kw_only=True)
class MinibatchInfo:
    """A record of one minibatch. It exists for programs that fill and read it; no method takes it.

    Attributes:
        atEndOfData: Whether it is the last minibatch.
        atEndOfSweep: Whether it ends a sweep.
        numberOfSamples: The number of its samples.
        trainingLossValue: Its loss.
        evalCriterionValue: Its metric.
    """

    atEndOfData: bool = False
    atEndOfSweep: bool = False
    numberOfSamples: int = 0
    trainingLossValue: NDArrayView | None = None
    evalCriterionValue: NDArrayView | None = None

    def IsEmpty(self) -> bool:
        """Return whether it has no samples."""
        return self.numberOfSamples == 0
