"""Values, such as a learning rate, that change as training goes on."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, ClassVar, overload

from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry
from cntk_bridge.values.types import is_list

__all__ = ["MomentumAsTimeConstantSchedule", "MomentumFromTimeConstant"]

_TYPE, _VERSION = "TrainingParameterSchedule", 2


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
    values: tuple[float, ...]
    ends: tuple[int, ...]  # in samples or sweeps; the last only matters to files
    epoch_size: int
    minibatch_size: int

    def __init__(self, value: Any, *rest: int, **named: int) -> None:
        if isinstance(value, TrainingParameterScheduleDouble) and not rest and not named:
            vars(self).update(vars(value))
        elif isinstance(value, Real) and not isinstance(value, bool):
            self._from_pairs([(0, float(value))], 0, *rest, **named)
            self.ends = (0,)
        else:
            self._from_pairs(value, *rest, **named)

    def _from_pairs(
        self, pairs: Iterable[tuple[int, float]], epochSize: int = 0, minibatchSize: int = 0
    ) -> None:
        given = None
        if is_list(pairs):
            with suppress(TypeError, ValueError):
                given = [(count, float(value)) for count, value in pairs]
        if given is None:
            raise TypeError(f"A schedule takes a number or (count, value) pairs, not {pairs!r}.")
        counts = [whole_number("A schedule's count", n, 0) for n, _ in given]
        self.values = tuple(value for _, value in given)
        if any(map(math.isnan, self.values)):
            raise ValueError("A schedule's value cannot be NaN.")
        if not counts or 0 in counts[:-1]:
            raise ValueError("A schedule needs at least one pair, and only the last count may be 0.")
        self.epoch_size = whole_number("A schedule's epochSize", epochSize, 0)
        self.minibatch_size = whole_number("A schedule's minibatchSize", minibatchSize, 0)
        self.ends = tuple(itertools.accumulate((count or 1) * (self.epoch_size or 1) for count in counts))

    def at(self, samples: int, sweeps: int) -> float:
        """The value after that much training."""
        ends = self.ends
        return self.values[
            bisect.bisect_right(ends, samples if self.epoch_size else sweeps, 0, len(ends) - 1)
        ]

    def delayed(self, samples: int, sweeps: int) -> TrainingParameterScheduleDouble:
        """A copy that begins after that much training."""
        later = TrainingParameterScheduleDouble(self)
        later.ends = tuple(end + (samples if self.epoch_size else sweeps) for end in self.ends)
        return later

    def IsSweepBased(self) -> bool:
        """Whether the counts are sweeps."""
        return self.epoch_size == 0

    def GetMinibatchSize(self) -> int:
        """The number of samples that the values are stated for."""
        return self.minibatch_size

    def SetMinibatchSize(self, minibatchSize: int) -> None:
        """Restate the values for another number of samples."""
        self.minibatch_size = whole_number("A schedule's minibatchSize", minibatchSize, 0)

    def AreEqual(self, right: TrainingParameterScheduleDouble) -> bool:
        """Whether both give the same values at the same points."""
        mine, theirs = (
            (x.ends[:-1], x.values, x.epoch_size, x.minibatch_size) for x in (self, copy_of(right))
        )
        return mine == theirs

    def CurrentVersion(self) -> int:
        """The version of what Serialize gives."""
        return _VERSION

    def Serialize(self) -> CNTKDictionary:
        """The schedule as a checkpoint holds it."""
        return CNTKDictionary(
            type=_TYPE,
            version=SizeT(_VERSION),
            epoch_size=SizeT(self.epoch_size),
            ref_mb_size=SizeT(self.minibatch_size),
            schedule=CNTKDictionary(zip(map(str, self.ends), self.values, strict=True)),
        )

    @staticmethod
    def Deserialize(dictionary: CNTKDictionary) -> TrainingParameterScheduleDouble:
        """The schedule that Serialize described."""
        try:
            if checked_version(dictionary, _TYPE, _VERSION) < 2 and "unit" in dictionary:
                size = 0 if entry(dictionary, "unit", int) else 1  # for each minibatch, or each sample
            else:
                size = entry(dictionary, "ref_mb_size", int)
            table = entry(dictionary, "schedule", dict)
            if not all(map(str.isdecimal, table)):
                raise ValueError("its positions are not whole numbers")
            keys = sorted(table, key=int)
            pairs = [(1, entry(table, key, float)) for key in keys]
            schedule = TrainingParameterScheduleDouble(pairs, entry(dictionary, "epoch_size", int), size)
        except ValueError as error:
            raise ValueError(f"The dictionary is not a schedule: {error}") from None
        schedule.ends = tuple(map(int, keys))
        return schedule


def checked_version(dictionary: Mapping[str, Any], kind: str, newest: int) -> int:
    """The version of a serialised object, which must be of this kind."""
    if not isinstance(dictionary, Mapping):
        raise TypeError(f"Expected a CNTKDictionary, not {type(dictionary).__name__}.")
    if (found := entry(dictionary, "type", str)) != kind:
        raise ValueError(f"its type is '{found}', not '{kind}'")
    if (version := entry(dictionary, "version", int)) > newest:
        raise ValueError(f"its version is {version}, and the newest known is {newest}")
    return version


def copy_of(schedule: object) -> TrainingParameterScheduleDouble:
    """A learner's own copy of a schedule that it is given."""
    if not isinstance(schedule, TrainingParameterScheduleDouble):
        raise TypeError(f"Expected a TrainingParameterScheduleDouble, not {schedule!r}.")
    return TrainingParameterScheduleDouble(schedule)


def MomentumFromTimeConstant(momTC: float) -> float:
    """The momentum for one sample that forgets all but 1/e in that many samples."""
    if not momTC >= 0:
        raise ValueError(f"A time constant must be 0 or more, not {momTC}.")
    return math.exp(-1 / momTC) if momTC else 0.0


@overload
def MomentumAsTimeConstantSchedule(
    schedule: float | TrainingParameterScheduleDouble,
) -> TrainingParameterScheduleDouble: ...
@overload
def MomentumAsTimeConstantSchedule(
    schedule: Sequence[float] | Sequence[tuple[int, float]], epoch_size: int = 0
) -> TrainingParameterScheduleDouble: ...
def MomentumAsTimeConstantSchedule(schedule: Any, epoch_size: int = 0) -> TrainingParameterScheduleDouble:
    """Momenta from time constants in samples: one, a list, (count, value) pairs or a schedule of them."""
    if isinstance(schedule, TrainingParameterScheduleDouble):
        made = copy_of(schedule)
    elif isinstance(schedule, Iterable):
        pairs = [(1, x) if isinstance(x, Real) else x for x in schedule]
        made = TrainingParameterScheduleDouble(pairs, epoch_size, 1)
    else:
        made = TrainingParameterScheduleDouble(schedule, 1)
    made.values = tuple(map(MomentumFromTimeConstant, made.values))
    return made
