"""How the samples of a minibatch form sequences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.shape import NDShape


class Layout(NamedTuple):
    """Sequences of equal length, one after another."""

    sequences: int
    steps: int

    @property
    def samples(self) -> int:
        return self.sequences * self.steps

    def owners(self) -> NDArray[np.int32]:
        """Each sample's sequence."""
        return np.arange(self.sequences, dtype=np.int32).repeat(self.steps)

    def dimensions(self, dynamic_axes: int) -> tuple[int, ...]:
        """What follows a sample's shape in the shape of a Value."""
        return (self.steps, self.sequences)[2 - dynamic_axes :]

    def __str__(self) -> str:
        return f"{self.sequences} sequence(s) of {self.steps} step(s)"


def split_shape(
    value: NDShape, sample: NDShape, dynamic_axes: int, variable: object
) -> tuple[NDShape, Layout]:
    """A Value's shape, as that of one sample of a variable and a layout."""
    own, rest = value[: len(sample)], value[len(sample) :]
    if len(own) < len(sample) or any(
        want >= 0 and have != want for have, want in zip(own, sample, strict=True)
    ):
        raise ValueError(f"A Value of shape {value} does not begin with the shape {sample} of {variable}.")
    if dynamic_axes == 1 and len(rest) == 1:
        rest = (1, *rest)
    steps, sequences, *beyond = (*rest, 1, 1)[: max(len(rest), 2)]
    if beyond or (dynamic_axes < 2 and steps != 1) or (not dynamic_axes and sequences != 1):
        raise ValueError(f"A Value of shape {value} has more dynamic axes than {variable}.")
    return NDShape(own), Layout(sequences, steps)
