"""Values, such as a learning rate, that change as training goes on."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Protocol, overload

from cntk_bridge.training.curves import Curve
from cntk_bridge.values.arguments import checked, whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary, SizeT, entry
from cntk_bridge.values.types import is_list

__all__ = [
    "CosineSchedule",
    "LinearDecaySchedule",
    "MomentumAsTimeConstantSchedule",
    "MomentumFromTimeConstant",
    "WarmupSchedule",
]

_TYPE = "TrainingParameterSchedule"
_VERSION = 2
_CURVE = "curve"  # CNTK neither writes nor reads this entry


class Progress(Protocol):
    """How much training there has been."""

    samples: int
    minibatches: int
    sweeps: int


class TrainingParameterScheduleDouble:
    """A value, such as a learning rate or a momentum, for each point of training.

    Args:
        value: One number for all of training, a list of (count, value) pairs, or a schedule to copy.
            Each pair's value lasts for count times `epochSize` samples, and the last one lasts for ever.
        epochSize: The number of samples that a count of 1 stands for. With 0, the counts are sweeps.
        minibatchSize: The number of samples that the values are stated for. Learners convert them to the
            actual size, so 1 gives a rate per sample. With 0, they apply to a minibatch of any size.
    """

    FullDataSweep: ClassVar[int] = 0
    """The `epochSize` that makes the counts sweeps."""
    IgnoredMinibatchSize: ClassVar[int] = 0
    """The `minibatchSize` that states the values for a minibatch of any size."""
    values: tuple[float, ...]
    ends: tuple[int, ...]  # where each value ends, in samples or sweeps; the last matters only to files
    epoch_size: int
    minibatch_size: int
    curve: Curve | None = None

    @overload
    def __init__(self, value: float, minibatchSize: int = 0) -> None: ...

    @overload
    def __init__(
        self, value: Iterable[tuple[int, float]], epochSize: int = 0, minibatchSize: int = 0
    ) -> None: ...

    @overload
    def __init__(self, value: TrainingParameterScheduleDouble) -> None: ...

    def __init__(self, value: Any, *rest: Any, **named: Any) -> None:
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

    def at(self, seen: Progress) -> float:
        """The value after this much training."""
        if len(self.values) == 1:  # the usual case, which a learner meets several times in each step
            value = self.values[0]
        else:
            position = seen.samples if self.epoch_size else seen.sweeps
            value = self.values[bisect.bisect_right(self.ends, position, 0, len(self.ends) - 1)]
        return value * self.curve.factor(seen.minibatches) if self.curve else value

    def delayed(self, seen: Progress) -> TrainingParameterScheduleDouble:
        """A copy that begins after that much training."""
        later = TrainingParameterScheduleDouble(self)
        later.ends = tuple(end + (seen.samples if self.epoch_size else seen.sweeps) for end in self.ends)
        later.curve = self.curve and replace(self.curve, start=self.curve.start + seen.minibatches)
        return later

    def IsSweepBased(self) -> bool:
        """Return whether the schedule counts sweeps rather than samples."""
        return self.epoch_size == 0

    def GetMinibatchSize(self) -> int:
        """Return the number of samples that the values are stated for, or 0 for any."""
        return self.minibatch_size

    def SetMinibatchSize(self, minibatchSize: int) -> None:
        """Set the number of samples that the values are stated for. The values themselves do not change."""
        self.minibatch_size = whole_number("A schedule's minibatchSize", minibatchSize, 0)

    def AreEqual(self, right: TrainingParameterScheduleDouble) -> bool:
        """Return whether both schedules have the same values, periods and minibatch size."""
        return self._identity() == copy_of(right)._identity()

    def _identity(self) -> tuple[object, ...]:
        return self.ends[:-1], self.values, self.epoch_size, self.minibatch_size, self.curve

    def CurrentVersion(self) -> int:
        """Return the version of the format that `Serialize` writes."""
        return _VERSION

    def Serialize(self) -> CNTKDictionary:
        """Return the schedule as a dictionary, in the form that a checkpoint holds."""
        return CNTKDictionary(
            {_CURVE: self.curve.saved()} if self.curve else {},
            type=_TYPE,
            version=SizeT(_VERSION),
            epoch_size=SizeT(self.epoch_size),
            ref_mb_size=SizeT(self.minibatch_size),
            schedule=CNTKDictionary(zip(map(str, self.ends), self.values, strict=True)),
        )

    @staticmethod
    def Deserialize(dictionary: CNTKDictionary) -> TrainingParameterScheduleDouble:
        """Rebuild a schedule from what `Serialize` returned.

        Raises:
            ValueError: The dictionary is not a schedule.
        """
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
            if _CURVE in dictionary:
                schedule.curve = Curve.restored(entry(dictionary, _CURVE, dict))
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


def _curved(schedule: TrainingParameterScheduleDouble, curve: Curve) -> TrainingParameterScheduleDouble:
    made = copy_of(schedule)
    if own := made.curve:
        if (own.warmup and curve.warmup) or (own.decay and curve.decay):
            raise ValueError("A schedule can have only one warm-up and one decay.")
        curve = replace(own if own.decay else curve, warmup=own.warmup or curve.warmup)
    made.curve = curve
    return made


def WarmupSchedule(
    schedule: TrainingParameterScheduleDouble, warmupMinibatches: int
) -> TrainingParameterScheduleDouble:
    """Make a schedule that rises to another in equal steps, and then follows it.

    Args:
        schedule: The values after the warm-up.
        warmupMinibatches: Its length. Minibatch number `t`, counted from 1, has `t / warmupMinibatches` of
            the value.
    """
    return _curved(schedule, Curve(warmupMinibatches))


def CosineSchedule(
    schedule: TrainingParameterScheduleDouble,
    totalMinibatches: int,
    warmupMinibatches: int = 0,
    finalFraction: float = 0.0,
) -> TrainingParameterScheduleDouble:
    """Make a schedule that falls along half a cosine, after any warm-up.

    See Loshchilov and Hutter, "SGDR: Stochastic Gradient Descent with Warm Restarts" (2017).

    Args:
        schedule: The value at the top.
        totalMinibatches: The number of minibatches, with the warm-up's, after which the fall has ended.
        warmupMinibatches: The length of the warm-up, as in `WarmupSchedule`.
        finalFraction: The share of the value that is left from then on. At a rate of 0, training ends.
    """
    return _curved(schedule, Curve(warmupMinibatches, "cosine", totalMinibatches, finalFraction))


def LinearDecaySchedule(
    schedule: TrainingParameterScheduleDouble,
    totalMinibatches: int,
    warmupMinibatches: int = 0,
    finalFraction: float = 0.0,
) -> TrainingParameterScheduleDouble:
    """Make a schedule that falls in equal steps, after any warm-up.

    Args:
        schedule: The value at the top.
        totalMinibatches: The number of minibatches, with the warm-up's, after which the fall has ended.
        warmupMinibatches: The length of the warm-up, as in `WarmupSchedule`.
        finalFraction: The share of the value that is left from then on. At a rate of 0, training ends.
    """
    return _curved(schedule, Curve(warmupMinibatches, "linear", totalMinibatches, finalFraction))


def MomentumFromTimeConstant(momTC: float) -> float:
    """Convert a time constant to a momentum per sample: `exp(-1 / momTC)`, or 0 for 0.

    Args:
        momTC: The number of samples after which a gradient's weight has decayed to 1/e.
    """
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
@checked
def MomentumAsTimeConstantSchedule(schedule: Any, epoch_size: int = 0) -> TrainingParameterScheduleDouble:
    """Make a momentum schedule from time constants, which do not depend on the minibatch size.

    Args:
        schedule: Time constants in samples: one, a list, (count, value) pairs, or a schedule of them.
            Each is converted as by `MomentumFromTimeConstant`.
        epoch_size: The number of samples that a list's item, or a count of 1, lasts. With 0, it is a sweep.
    """
    if isinstance(schedule, TrainingParameterScheduleDouble):
        made = copy_of(schedule)
    elif isinstance(schedule, Iterable):
        pairs: list[Any] = [(1, x) if isinstance(x, Real) else x for x in schedule]
        made = TrainingParameterScheduleDouble(pairs, epoch_size, 1)
    else:
        made = TrainingParameterScheduleDouble(schedule, 1)
    made.values = tuple(map(MomentumFromTimeConstant, made.values))
    return made
