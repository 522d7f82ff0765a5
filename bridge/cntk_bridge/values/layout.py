"""How the samples of a minibatch form sequences."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.values.shape import FREE, INFERRED, NDShape

Numbers = NDArray[np.int32]


class Layout:
    """The sequences of a minibatch, whose samples are packed one sequence after another. Immutable.

    `continued` marks those that began in an earlier minibatch; each carries on from the last sequence
    in its lane there. By default every sequence is new and has a lane of its own.
    In a micro-batch, `longest` is the length to which the whole minibatch would be padded.
    """

    def __init__(self, lengths: Any, continued: Any = None, lanes: Any = None, longest: int = 0) -> None:
        self.lengths: Numbers = np.array(lengths, np.int32)
        self.sequences = len(self.lengths)
        self.samples = int(self.lengths.sum())
        self.steps = int(self.lengths.max(initial=0))
        self.longest = max(longest, self.steps)
        self.continued: NDArray[np.bool_] | None = None
        if continued is not None and np.count_nonzero(continued):
            self.continued = np.array(continued, bool)
        self._lanes: Numbers | None = None
        if lanes is not None and not np.array_equal(lanes, np.arange(self.sequences)):
            self._lanes = np.array(lanes, np.int32)
        self.masked = self.ragged or self.continued is not None  # whether CNTK's form of it has a mask
        # Whether the numbers of time steps and of sequences describe it fully.
        self.regular = not self.masked and self._lanes is None and self.longest == self.steps
        self._key = (
            self.lengths.tobytes(),
            b"" if self.continued is None else self.continued.tobytes(),
            b"" if self._lanes is None else self._lanes.tobytes(),
            self.longest,
        )

    @staticmethod
    @lru_cache(maxsize=64)
    def uniform(sequences: int, steps: int) -> Layout:
        return Layout(np.full(sequences, steps))

    @property
    def ragged(self) -> bool:
        return self.samples != self.sequences * self.steps

    @property
    def lanes(self) -> Numbers:
        return np.arange(self.sequences, dtype=np.int32) if self._lanes is None else self._lanes

    @cached_property
    def starts(self) -> Numbers:
        """Each sequence's first sample."""
        return np.cumsum(self.lengths, dtype=np.int32) - self.lengths

    @cached_property
    def owners(self) -> Numbers:
        """Each sample's sequence."""
        return np.arange(self.sequences, dtype=np.int32).repeat(self.lengths)

    @cached_property
    def positions(self) -> Numbers:
        """Each sample's step within its sequence."""
        return np.arange(self.samples, dtype=np.int32) - self.starts.repeat(self.lengths)

    def cells(self) -> NDArray[np.bool_]:
        """Which steps hold a sample once each sequence is padded to the longest: a row for each sequence."""
        return np.arange(self.steps) < self.lengths[:, None]

    def dimensions(self, dynamic_axes: int) -> tuple[int, ...]:
        """What follows a sample's shape in the shape of a Value."""
        return (self.steps, self.sequences)[2 - dynamic_axes :]

    def same_lengths(self, other: Layout) -> bool:
        return self._key[0] == other._key[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __str__(self) -> str:
        lengths = np.array2string(self.lengths, threshold=12, separator=", ") if self.ragged else self.steps
        return f"{self.sequences} sequence(s) of {lengths} step(s)"


@lru_cache(maxsize=64)
def fitted_sample(value: NDShape, packed_axes: int, wanted: NDShape) -> NDShape | None:
    """The shape in which a variable takes each sample of a packed Value, or None if it has no such shape.

    Flat samples in sequences, as readers give, take any shape of their size. Others can only gain or lose
    axes of length 1 at their end.
    """
    own = value[: len(value) - packed_axes]
    size = math.prod(own)
    if len(own) == 1 and packed_axes == 2:
        known = [n for n in wanted if n >= 0]
        if len(wanted) - len(known) > 1 or 0 in known:
            return None
        sample = [n if n >= 0 else size // math.prod(known) for n in wanted]
    else:
        sample = [*own, *(1 for _ in wanted)][: len(wanted)]
    fits = math.prod(sample) == size and all(
        n in (m, FREE, INFERRED) for n, m in zip(wanted, sample, strict=True)
    )
    return NDShape(sample) if fits else None


def split_shape(
    value: NDShape, sample: NDShape, dynamic_axes: int, variable: object
) -> tuple[NDShape, Layout]:
    """Divide a Value's shape into that of one sample of a variable, and a layout."""
    if isinstance(found := divided_shape(value, sample, dynamic_axes), str):
        raise ValueError(f"A Value of shape {value} {found} {variable}.")
    return found


@lru_cache(maxsize=64)
def divided_shape(value: NDShape, sample: NDShape, dynamic_axes: int) -> tuple[NDShape, Layout] | str:
    """As `split_shape`, but if the shapes do not fit it returns the middle of the error message."""
    own, rest = value[: len(sample)], value[len(sample) :]
    if len(own) < len(sample) or any(
        want >= 0 and have != want for have, want in zip(own, sample, strict=True)
    ):
        return f"does not begin with the shape {sample} of"
    if dynamic_axes == 1 and len(rest) == 1:
        rest = (1, *rest)
    steps = rest[0] if rest else 1
    sequences = rest[1] if len(rest) > 1 else 1
    if len(rest) > 2 or (dynamic_axes < 2 and steps != 1) or (not dynamic_axes and sequences != 1):
        return "has more dynamic axes than"
    return NDShape(own), Layout.uniform(sequences, steps)
