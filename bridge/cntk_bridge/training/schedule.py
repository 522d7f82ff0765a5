"""Values, such as a learning rate, that change as training goes on."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, ClassVar


def _count(name: str, value: int) -> int:
    if not isinstance(value, Integral):
        raise TypeError(f"A schedule's {name} must be a whole number, not {value!r}.")
    if value < 0:
        raise ValueError(f"A schedule's {name} cannot be negative, but is {value}.")
    return int(value)


class TrainingParameterScheduleDouble:
    """A value for each point of training, stated for minibatches of `minibatchSize` samples.

    TrainingParameterScheduleDouble(value, minibatchSize=0)
    TrainingParameterScheduleDouble(pairs, epochSize=0, minibatchSize=0)
    TrainingParameterScheduleDouble(other)

    Of the (count, value) pairs, each lasts count x epochSize samples and the last for ever; with
    epochSize 0 the counts are sweeps. A minibatchSize of 0 means "whatever size the minibatch has".
    """

    FullDataSweep: ClassVar[int] = 0
    IgnoredMinibatchSize: ClassVar[int] = 0
    pairs: tuple[tuple[int, float], ...]
    epoch_size: int
    minibatch_size: int

    def __init__(self, value: Any, *rest: int, **named: int) -> None:
        if isinstance(value, TrainingParameterScheduleDouble) and not rest and not named:
            self._from_pairs(value.pairs, value.epoch_size, value.minibatch_size)
        elif isinstance(value, Real):
            self._from_pairs([(0, float(value))], 0, *rest, **named)
        else:
            self._from_pairs(value, *rest, **named)

    def _from_pairs(
        self, pairs: Iterable[tuple[int, float]], epochSize: int = 0, minibatchSize: int = 0
    ) -> None:
        try:
            given = [(count, float(value)) for count, value in pairs]
        except (TypeError, ValueError):
            raise TypeError(f"A schedule takes a number or (count, value) pairs, not {pairs!r}.") from None
        self.pairs = tuple((_count("count", count), value) for count, value in given)
        if any(math.isnan(value) for _, value in given):
            raise ValueError("A schedule's value cannot be NaN.")
        if not self.pairs or any(count == 0 for count, _ in self.pairs[:-1]):
            raise ValueError("A schedule needs at least one pair, and only the last count may be 0.")
        self.epoch_size, self.minibatch_size = (
            _count("epochSize", epochSize),
            _count("minibatchSize", minibatchSize),
        )
        self._ends = list(itertools.accumulate(count * (epochSize or 1) for count, _ in self.pairs[:-1]))

    def at(self, samples: int, sweeps: int) -> float:
        """The value after that much training."""
        return self.pairs[bisect.bisect_right(self._ends, samples if self.epoch_size else sweeps)][1]

    def IsSweepBased(self) -> bool:
        """Whether the counts are sweeps."""
        return self.epoch_size == 0

    def GetMinibatchSize(self) -> int:
        """The number of samples that the values are stated for."""
        return self.minibatch_size

    def SetMinibatchSize(self, minibatchSize: int) -> None:
        """Restate the values for another number of samples."""
        self.minibatch_size = _count("minibatchSize", minibatchSize)

    def AreEqual(self, right: TrainingParameterScheduleDouble) -> bool:
        """Whether both give the same values at the same points."""
        mine, theirs = (
            (x._ends, [v for _, v in x.pairs], x.epoch_size, x.minibatch_size) for x in (self, right)
        )
        return mine == theirs


def copy_of(schedule: object) -> TrainingParameterScheduleDouble:
    """A learner's own copy of a schedule that it is given."""
    if not isinstance(schedule, TrainingParameterScheduleDouble):
        raise TypeError(f"Expected a TrainingParameterScheduleDouble, not {schedule!r}.")
    return TrainingParameterScheduleDouble(schedule)
