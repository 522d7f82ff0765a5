"""Learner: what all update rules share. Each rule is a formula that is compiled into the step."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from cntk_bridge.api.parameter import Parameter
from cntk_bridge.api.variable import handle, var_of
from cntk_bridge.compiler.ir.tensor import Tensor, cast
from cntk_bridge.compiler.sparse_gradients import touched
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.training.learners import checkpoint as learner_checkpoint
from cntk_bridge.training.learners.checkpoint import Saved
from cntk_bridge.training.learners.manual_update import ReadyUpdate, SuppliedGradients
from cntk_bridge.training.learners.options import AdditionalLearningOptions, checked_copy, clipped, shrunk
from cntk_bridge.training.progress.writers import ProgressWriter, Writers
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble, copy_of
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.random.streams import next_seed
from cntk_bridge.values.types import as_flag, is_list
from cntk_bridge.values.view import NDArrayView


class Step(NamedTuple):
    """What a rule works on: a whole parameter, or only the columns that a sparse input touched."""

    value: Tensor
    gradient: Tensor  # summed over the minibatch
    state: list[Tensor]
    rate: Tensor  # per sample
    numbers: list[Tensor]  # as the rule's `_numbers` gave them
    partial: bool  # whether these are only the touched columns


class Learner(ABC):
    """Updates parameters from their gradients. CNTKLib makes them."""

    IgnoredMinibatchSize: ClassVar[int] = 0
    MinibatchSizeKey: ClassVar[str] = "MinibatchSize"
    # How many arrays the rule keeps for each parameter, and how many numbers it needs for each step.
    _state_count: ClassVar[int] = 0
    _number_count: ClassVar[int] = 0
    # Whether the rule keeps a count of its own, which `_next_count` advances.
    _counts: ClassVar[bool] = False
    # Whether only the product of rate and gradient matters, so that compatible mode changes nothing.
    _linear: ClassVar[bool] = False

    def __init__(
        self,
        parameters: Iterable[Parameter],
        rate: TrainingParameterScheduleDouble,
        options: AdditionalLearningOptions | None,
    ) -> None:
        if not is_list(parameters):
            raise TypeError(f"A learner takes a list of parameters, not {parameters!r}.")
        self._parameters = [Parameter(handle(var_of(x))) for x in parameters]
        if not self._parameters:
            raise ValueError("A learner needs at least one parameter.")
        if repeated := [x for x, n in Counter(self._parameters).items() if n > 1]:
            raise ValueError(f"A learner is given {repeated[0]} more than once.")
        self._rate = copy_of(rate)
        self._options = checked_copy(options)
        self._seed = next_seed()  # CNTK's learners take one, which shifts the seeds of later parameters
        self._state: dict[Parameter, list[NDArrayView]] = {}
        self._samples = self._minibatches = self._sweeps = 0
        self._count = 0.0
        self._master_updated = False  # kept for checkpoints: CNTK needs it for 16-bit parameters
        self._minibatch_size: int | None = None
        if self.MinibatchSizeKey in self._options.dictOptions:
            self.SetMinibatchSize(self._options.dictOptions[self.MinibatchSizeKey])
        self._supplied = SuppliedGradients()
        self._writers = Writers()
        self._key = object()  # not self: the compiler's table of formulas would keep the writers alive

    @abstractmethod
    def _rule(self, step: Step) -> Sequence[Tensor]:
        """The new value, then the new state."""

    def _numbers(self, samples: int) -> Sequence[float]:
        """The rule's further numbers for a minibatch of this size."""
        return ()

    def _reported(self) -> dict[str, TrainingParameterScheduleDouble]:
        """The schedules whose changes progress writers are told of."""
        return {"Learning rate": self._rate}

    def _next_count(self, samples: int) -> float:
        """The rule's count once it includes a minibatch of this size."""
        return self._count + 1

    def _skips_untouched(self, sparse: bool) -> bool:
        """Whether the rule may be given only the touched columns. `sparse`: the input was declared so."""
        return False

    @staticmethod
    def SGDLearner(
        parameters: Iterable[Parameter],
        learningRateSchedule: TrainingParameterScheduleDouble,
        additionalOptions: AdditionalLearningOptions | None = None,
    ) -> Learner:
        """The same as CNTKLib.SGDLearner."""
        from cntk_bridge.training.learners.factories import SGDLearner

        return SGDLearner(parameters, learningRateSchedule, additionalOptions)

    @staticmethod
    def MomentumSGDLearner(
        parameters: Iterable[Parameter],
        learningRateSchedule: TrainingParameterScheduleDouble,
        momentumSchedule: TrainingParameterScheduleDouble,
        unitGain: bool = True,
        additionalOptions: AdditionalLearningOptions | None = None,
    ) -> Learner:
        """The same as CNTKLib.MomentumSGDLearner."""
        from cntk_bridge.training.learners.factories import MomentumSGDLearner

        return MomentumSGDLearner(
            parameters, learningRateSchedule, momentumSchedule, unitGain, additionalOptions
        )

    def Parameters(self) -> list[Parameter]:
        """The parameters that it updates."""
        return list(self._parameters)

    def AddProgressWriters(self, progressWriters: Iterable[ProgressWriter]) -> None:
        """Have these writers told whenever the learning rate or the momentum changes."""
        self._writers.add(progressWriters)

    def LearningRate(self) -> float:
        """The schedule's value at this point of training."""
        return self._rate.at(self._samples, self._sweeps)

    def GetLearningRateSchedule(self) -> TrainingParameterScheduleDouble:
        """A copy of the schedule."""
        return copy_of(self._rate)

    def SetLearningRateSchedule(self, learningRateSchedule: TrainingParameterScheduleDouble) -> None:
        """Use another schedule, counted from the start of training."""
        self._rate = copy_of(learningRateSchedule)

    def ResetLearningRate(self, learningRateSchedule: TrainingParameterScheduleDouble) -> None:
        """Use another schedule, counted from now. Without a minibatch size, it keeps the old one's."""
        rate = copy_of(learningRateSchedule).delayed(self._samples, self._sweeps)
        rate.minibatch_size = rate.minibatch_size or self._rate.minibatch_size
        self._rate = rate

    def SetMinibatchSize(self, minibatchSize: int) -> None:
        """0 turns compatible mode on, and any other size turns it off."""
        self._minibatch_size = whole_number("A learner's minibatch size", minibatchSize, 0)

    def GetMinibatchSize(self) -> int:
        """What SetMinibatchSize was given, or 0."""
        return self._minibatch_size or 0

    def IsCompatibleMode(self) -> bool:
        """Whether the rule works on the minibatch's mean gradient instead of its sum."""
        return self._minibatch_size == 0

    def ResetSmoothedGradients(self) -> None:
        """Forget what the rule has accumulated."""
        self._reset()

    @uninterrupted
    def _reset(self) -> None:
        self._count = 0.0
        for views in self._state.values():
            for view in views:
                view.SetValue(0)

    def TotalNumberOfSamplesSeen(self) -> int:
        """The samples in all its updates."""
        return self._samples

    def TotalNumberOfMinibatchesSeen(self) -> int:
        """The number of its updates."""
        return self._minibatches

    def TotalNumberOfSweepsSeen(self) -> int:
        """The number of its updates that ended a sweep."""
        return self._sweeps

    def Update(
        self,
        gradientValues: Mapping[Parameter, NDArrayView],
        trainingSampleCount: int,
        sweepEnd: bool = False,
    ) -> bool:
        """One update from gradients summed over that many samples; false if the rate is 0."""
        samples = whole_number("trainingSampleCount", trainingSampleCount, 0)
        sweep_end = as_flag("sweepEnd", sweepEnd)
        if not samples:
            raise ValueError("An update needs at least one sample.")
        with self._supplied.lock:
            gradients = self._supplied.checked(self._parameters, gradientValues)
            if numbers := self.scalars(samples):
                run = self._supplied.prepare(self._parameters, gradients, self.lower)
                self._commit(run, numbers, samples, sweep_end)
        return bool(numbers)

    @uninterrupted
    def _commit(self, run: ReadyUpdate, numbers: list[float], samples: int, sweep_end: bool) -> None:
        run(numbers)
        self.advance(samples, sweep_end)

    def CurrentVersion(self) -> int:
        """The version of what CreateCheckpoint gives."""
        return learner_checkpoint.VERSION

    def SetNeedToUpdateMasterParameter(self) -> None:
        """Clears a flag in the checkpoint. Only CNTK's 16-bit parameters have a master copy."""
        self._master_updated = False

    def CreateCheckpoint(self) -> CNTKDictionary:
        """A copy of its counts, its rate schedule and what the rule has accumulated, in CNTK's layout."""
        saved = Saved(
            (self._samples, self._minibatches, self._sweeps),
            self._rate,
            self._seed,
            self._master_updated,
            self._count if self._counts else None,
            [*map(self._state_of, self._parameters)],
        )
        return learner_checkpoint.write(saved, self._parameters)

    def RestoreFromCheckpoint(self, checkpoint: CNTKDictionary) -> None:
        """Continue from a checkpoint of the same rule on equal parameters. A failure changes nothing."""
        self.restorer(checkpoint)()

    def restorer(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        """Check a checkpoint, changing nothing, and give the action that restores it."""
        saved = learner_checkpoint.read(checkpoint, self._parameters, self._state_count, self._counts)
        targets = [*map(self._state_of, self._parameters)]

        @uninterrupted
        def restore() -> None:
            self._samples, self._minibatches, self._sweeps = saved.seen
            self._rate, self._seed, self._master_updated = saved.rate, saved.seed, saved.master_updated
            self._count = saved.smoothed_count or 0.0
            for views, parts in zip(targets, saved.state, strict=True):
                for view, part in zip(views, parts, strict=True):
                    view.CopyFrom(part)

        return restore

    def scalars(self, samples: int) -> list[float]:
        """The run-time numbers of the next update; none if the rate is 0, when there is no update."""
        if self._writers:
            for name, schedule in self._reported().items():
                value = schedule.at(self._samples, self._sweeps)
                self._writers.write_change(name, value, schedule.minibatch_size)
        rate = self._rate.at(self._samples, self._sweeps) / (self._rate.minibatch_size or samples)
        if not rate:
            return []
        if self._minibatch_size == 0 and not self._linear:
            return [rate * samples, 1, 1 / samples, *self._numbers(samples)]
        return [rate, samples, 1, *self._numbers(samples)]

    def advance(self, samples: int, sweep_end: bool) -> None:
        """Count an update that has been made."""
        self._count = self._next_count(samples)
        self._samples += samples
        self._minibatches += 1
        self._sweeps += bool(sweep_end)
        self._master_updated = True

    def lower(self, context: LoweringContext, gradients: Sequence[Tensor]) -> None:
        """Add the update of each parameter to a program."""
        scalars = context.scalars((self._key, i) for i in range(3 + self._number_count))
        updates = context.program.updates
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            value, *state = kept = [*map(context.stored, (parameter.Value(), *self._state_of(parameter)))]
            rate, samples, scale, *numbers = (cast(x, gradient.dtype) for x in scalars)
            # The rule starts from what an operation, such as batch normalisation, wrote in this step.
            old = [updates.get(value, value), *state]
            gradient = gradient if self._linear else gradient * scale
            new = self._update(old, gradient, context.sparse_tables.get(value, False), rate, samples, numbers)
            updates.update(zip(kept, new, strict=True))

    def _state_of(self, parameter: Parameter) -> list[NDArrayView]:
        # Made on first use, as a parameter's shape may not be known before.
        if parameter not in self._state:
            view = parameter.Value()
            self._state[parameter] = [
                NDArrayView(view.DataType, view.Shape, view.Device) for _ in range(self._state_count)
            ]
        return self._state[parameter]

    def _update(
        self,
        old: list[Tensor],
        gradient: Tensor,
        sparse: bool,
        rate: Tensor,
        samples: Tensor,
        numbers: list[Tensor],
    ) -> list[Tensor]:
        options, decay = self._options, self._options.l2RegularizationWeight
        # The compiler has a cheaper way for a step that stays linear in the gradient.
        linear = self._linear and not decay and options.gradientClippingThresholdPerSample == math.inf
        found = None if linear else touched(gradient)
        rows = found if not decay and self._skips_untouched(sparse) else None
        value, *state = [*map(rows.read, old)] if rows else old
        gradient = clipped(options, found.sums if found else gradient, samples)
        if found and not rows:
            gradient = found.spread(gradient, value)
        if decay:
            gradient = gradient + samples * decay * value
        new = list(self._rule(Step(value, gradient, state, rate, numbers, rows is not None)))
        if rows:
            new = [rows.write(table, part) for table, part in zip(old, new, strict=True)]
        if options.l1RegularizationWeight:
            new[0] = shrunk(options, new[0], rate * samples)
        return new
