"""Learner: what all update rules share. Each rule is a formula that is compiled into the step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

from cntk_bridge.compiler.sparse import touched
from cntk_bridge.compiler.tensor import Tensor, cast
from cntk_bridge.model.parameter import Parameter
from cntk_bridge.model.variable import handle, var_of
from cntk_bridge.ops.context import Context
from cntk_bridge.training.options import AdditionalLearningOptions, checked_copy, clipped, shrunk
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble, copy_of
from cntk_bridge.values.random import next_seed
from cntk_bridge.values.view import NDArrayView


class Step(NamedTuple):
    """What a rule works on: a whole parameter, or only the columns that a sparse input touched."""

    value: Tensor
    gradient: Tensor  # summed over the minibatch
    state: list[Tensor]
    rate: Tensor  # per sample
    numbers: list[Tensor]  # as the rule's `_numbers` gave them


class Learner(ABC):
    """Updates parameters from their gradients. CNTKLib makes them."""

    IgnoredMinibatchSize: ClassVar[int] = 0
    MinibatchSizeKey: ClassVar[str] = "MinibatchSize"
    # How many arrays the rule keeps for each parameter, and how many numbers it needs for each step.
    _state_count: ClassVar[int] = 0
    _number_count: ClassVar[int] = 0

    def __init__(
        self,
        parameters: Iterable[Parameter],
        rate: TrainingParameterScheduleDouble,
        options: AdditionalLearningOptions | None,
    ) -> None:
        if not isinstance(parameters, Iterable):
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
        self._rate_start = (0, 0)

    @abstractmethod
    def _rule(self, step: Step) -> Sequence[Tensor]:
        """The new value, then the new state."""

    def _numbers(self, samples: int) -> Sequence[float]:
        """The rule's further numbers for a minibatch of this size."""
        return ()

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
        from cntk_bridge.training.rules import SGDLearner

        return SGDLearner(parameters, learningRateSchedule, additionalOptions)

    def Parameters(self) -> list[Parameter]:
        """The parameters that it updates."""
        return list(self._parameters)

    def LearningRate(self) -> float:
        """The schedule's value at this point of training."""
        return self._rate.at(self._samples - self._rate_start[0], self._sweeps - self._rate_start[1])

    def GetLearningRateSchedule(self) -> TrainingParameterScheduleDouble:
        """A copy of the schedule."""
        return copy_of(self._rate)

    def SetLearningRateSchedule(self, learningRateSchedule: TrainingParameterScheduleDouble) -> None:
        """Use another schedule, counted from the start of training."""
        self._rate, self._rate_start = copy_of(learningRateSchedule), (0, 0)

    def ResetLearningRate(self, learningRateSchedule: TrainingParameterScheduleDouble) -> None:
        """Use another schedule, counted from now."""
        self._rate, self._rate_start = copy_of(learningRateSchedule), (self._samples, self._sweeps)

    def ResetSmoothedGradients(self) -> None:
        """Forget what the rule has accumulated."""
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

    def scalars(self, samples: int) -> list[float]:
        """The run-time numbers of the next update; none if the rate is 0, when there is no update."""
        rate = self.LearningRate()
        return (
            [rate / (self._rate.minibatch_size or samples), samples, *self._numbers(samples)] if rate else []
        )

    def advance(self, samples: int, sweep_end: bool) -> None:
        """Count an update that has been made."""
        self._samples += samples
        self._minibatches += 1
        self._sweeps += bool(sweep_end)

    def lower(self, context: Context, gradients: Sequence[Tensor]) -> None:
        """Add the update of each parameter to a program."""
        scalars = context.scalars((self, i) for i in range(2 + self._number_count))
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            view = parameter.Value()
            if parameter not in self._state:
                self._state[parameter] = [
                    NDArrayView(view.DataType, view.Shape, view.Device) for _ in range(self._state_count)
                ]
            old = [*map(context.stored, (view, *self._state[parameter]))]
            numbers = [cast(x, gradient.dtype) for x in scalars]
            new = self._update(old, gradient, context.sparse_tables.get(old[0], False), *numbers)
            context.program.updates.update(zip(old, new, strict=True))

    def _update(
        self,
        old: list[Tensor],
        gradient: Tensor,
        sparse: bool,
        rate: Tensor,
        samples: Tensor,
        *numbers: Tensor,
    ) -> list[Tensor]:
        options, decay = self._options, self._options.l2RegularizationWeight
        rows = touched(gradient) if not decay and self._skips_untouched(sparse) else None
        value, *state = [*map(rows.read, old)] if rows else old
        gradient = clipped(options, rows.sums if rows else gradient, samples)
        if decay:
            gradient = gradient + samples * decay * value
        new = list(self._rule(Step(value, gradient, state, rate, list(numbers))))
        if rows:
            new = [rows.write(table, part) for table, part in zip(old, new, strict=True)]
        if options.l1RegularizationWeight:
            new[0] = shrunk(options, new[0], rate * samples)
        return new
