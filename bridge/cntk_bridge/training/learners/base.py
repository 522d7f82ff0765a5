"""Learner: applies an update rule to parameters, and keeps its counters and state."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from cntk_bridge.api.function import Key
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.api.variable import handle, var_of
from cntk_bridge.compiler.ir.dtypes import FLOAT64, DType
from cntk_bridge.compiler.ir.primitives import materialize
from cntk_bridge.compiler.ir.tensor import Tensor, cast, where
from cntk_bridge.compiler.sparse_gradients import touched
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.training.learners import checkpoint as learner_checkpoint
from cntk_bridge.training.learners.manual_update import (
    Gradients,
    ManualUpdate,
    PreparedUpdate,
    checked_gradients,
)
from cntk_bridge.training.learners.options import (
    AdditionalLearningOptions,
    checked_copy,
    clipped,
    global_norm,
    soft_threshold,
)
from cntk_bridge.training.learners.rules import Counters, MomentumSgd, Rule, Sgd, Step
from cntk_bridge.training.progress_writer import ProgressWriter, ProgressWriters
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble, copy_of
from cntk_bridge.values.arguments import whole_number
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.random.streams import next_seed
from cntk_bridge.values.types import as_flag, is_list
from cntk_bridge.values.view import NDArrayView

# A schedule with a curve changes at every minibatch, so writers are told of it only this often.
_CURVE_REPORTS = 100


class _CommonScalars(NamedTuple):
    """The run-time numbers that every learner's update starts with. The rule's own follow them."""

    rate: Tensor
    samples: Tensor
    gradient_scale: Tensor


class Learner:
    """Updates parameters from their gradients.

    Make one with a function such as `CNTKLib.SGDLearner`, and pass it to a `Trainer`.
    """

    IgnoredMinibatchSize: ClassVar[int] = 0
    """The argument of `SetMinibatchSize` that turns compatible mode on."""
    MinibatchSizeKey: ClassVar[str] = "MinibatchSize"
    """The key in `AdditionalLearningOptions.dictOptions` whose value is passed to `SetMinibatchSize`."""

    def __init__(
        self,
        rule: Rule,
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
        self._rule = rule
        self._rate = copy_of(rate)
        self._options = checked_copy(options)
        self._seed = next_seed()  # CNTK's learners take one, which shifts the seeds of later parameters
        self._state: dict[Parameter, list[NDArrayView]] = {}
        self._seen = Counters()
        self._master_updated = False  # kept for checkpoints: CNTK needs it for 16-bit parameters
        self._minibatch_size: int | None = None
        if self.MinibatchSizeKey in self._options.dictOptions:
            self.SetMinibatchSize(self._options.dictOptions[self.MinibatchSizeKey])
        self._manual = ManualUpdate()
        self._writers = ProgressWriters()
        # Names its scalars. The compiler caches formulas, so `self` would keep the writers alive.
        self._key = object()

    @staticmethod
    def SGDLearner(
        parameters: Iterable[Parameter],
        learningRateSchedule: TrainingParameterScheduleDouble,
        additionalOptions: AdditionalLearningOptions | None = None,
    ) -> Learner:
        """Make a learner that uses stochastic gradient descent. See `CNTKLib.SGDLearner`."""
        return Learner(Sgd(), parameters, learningRateSchedule, additionalOptions)

    @staticmethod
    def MomentumSGDLearner(
        parameters: Iterable[Parameter],
        learningRateSchedule: TrainingParameterScheduleDouble,
        momentumSchedule: TrainingParameterScheduleDouble,
        unitGain: bool = True,
        additionalOptions: AdditionalLearningOptions | None = None,
    ) -> Learner:
        """Make a learner that uses gradient descent with momentum. See `CNTKLib.MomentumSGDLearner`."""
        rule = MomentumSgd(momentumSchedule, unitGain)
        return Learner(rule, parameters, learningRateSchedule, additionalOptions)

    def Parameters(self) -> list[Parameter]:
        """Return the parameters that this learner updates."""
        return list(self._parameters)

    def AddProgressWriters(self, progressWriters: Iterable[ProgressWriter]) -> None:
        """Add writers that are told whenever the learning rate or the momentum changes."""
        self._writers.add(progressWriters)

    def LearningRate(self) -> float:
        """Return the learning rate schedule's value at this point of training."""
        return self._rate.at(self._seen)

    def GetLearningRateSchedule(self) -> TrainingParameterScheduleDouble:
        """Return a copy of the learning rate schedule."""
        return copy_of(self._rate)

    def SetLearningRateSchedule(self, learningRateSchedule: TrainingParameterScheduleDouble) -> None:
        """Replace the learning rate schedule. The new one is counted from the start of training."""
        self._rate = copy_of(learningRateSchedule)

    def ResetLearningRate(self, learningRateSchedule: TrainingParameterScheduleDouble) -> None:
        """Replace the learning rate schedule. The new one is counted from now.

        If the new schedule states no minibatch size, it takes the old one's.
        """
        rate = copy_of(learningRateSchedule).delayed(self._seen)
        rate.minibatch_size = rate.minibatch_size or self._rate.minibatch_size
        self._rate = rate

    def SetMinibatchSize(self, minibatchSize: int) -> None:
        """Turn compatible mode on or off. See `IsCompatibleMode`.

        Args:
            minibatchSize: 0 turns it on, and any other size turns it off.
        """
        self._minibatch_size = whole_number("A learner's minibatch size", minibatchSize, 0)

    def GetMinibatchSize(self) -> int:
        """Return the size that was passed to `SetMinibatchSize`, or 0 if none was."""
        return self._minibatch_size or 0

    def IsCompatibleMode(self) -> bool:
        """Return whether updates use the minibatch's mean gradient instead of its sum."""
        return self._minibatch_size == 0 or self._rule.per_minibatch

    def ResetSmoothedGradients(self) -> None:
        """Reset the accumulated state, such as momentum and Adam's moments, to zero."""
        self._reset()

    @uninterrupted
    def _reset(self) -> None:
        self._seen.smoothed_count = 0.0
        for views in self._state.values():
            for view in views:
                view.SetValue(0)

    def TotalNumberOfSamplesSeen(self) -> int:
        """Return the number of samples in all updates so far."""
        return self._seen.samples

    def TotalNumberOfMinibatchesSeen(self) -> int:
        """Return the number of updates so far."""
        return self._seen.minibatches

    def TotalNumberOfSweepsSeen(self) -> int:
        """Return the number of updates so far that ended a sweep (a pass over the data)."""
        return self._seen.sweeps

    def Update(
        self,
        gradientValues: Gradients[Key],
        trainingSampleCount: int,
        sweepEnd: bool = False,
    ) -> bool:
        """Update the parameters once, from gradients that you supply. A `Trainer` does not need this.

        Args:
            gradientValues: The gradient of each parameter, summed over the minibatch, as
                `Function.Gradients` gives it. It may be sparse.
            trainingSampleCount: The number of samples in the minibatch.
            sweepEnd: Whether the minibatch ends a sweep, which moves sweep-based schedules on.

        Returns:
            False if the learning rate is 0, in which case nothing changes.

        Raises:
            ValueError: A gradient is missing or has another shape or type, or the count is 0.
        """
        samples = whole_number("trainingSampleCount", trainingSampleCount, 0)
        sweep_end = as_flag("sweepEnd", sweepEnd)
        if not samples:
            raise ValueError("An update needs at least one sample.")
        with self._manual.lock:
            gradients = checked_gradients(self._parameters, gradientValues)
            if scalars := self.scalars(samples):
                run = self._manual.prepare(self._parameters, gradients, self.lower)
                self._commit(run, scalars, samples, sweep_end)
        return bool(scalars)

    @uninterrupted
    def _commit(self, run: PreparedUpdate, scalars: list[float], samples: int, sweep_end: bool) -> None:
        run(scalars)
        self.advance(samples, sweep_end)

    def CurrentVersion(self) -> int:
        """Return the version of the format that `CreateCheckpoint` writes."""
        return learner_checkpoint.VERSION

    def SetNeedToUpdateMasterParameter(self) -> None:
        """Clear a flag in the checkpoint that CNTK uses for 16-bit parameters. Training is unaffected."""
        self._master_updated = False

    def CreateCheckpoint(self) -> CNTKDictionary:
        """Return a copy of the counters, learning rate schedule and accumulated state, in CNTK's format."""
        state = [self._state_of(parameter) for parameter in self._parameters]
        saved = learner_checkpoint.LearnerState(
            self._seen, self._rate, self._seed, self._master_updated, state
        )
        return learner_checkpoint.write(saved, self._parameters, self._rule)

    def RestoreFromCheckpoint(self, checkpoint: CNTKDictionary) -> None:
        """Continue from what `CreateCheckpoint` returned.

        Raises:
            ValueError: It is from another kind of learner, or for other parameters. Nothing has changed.
        """
        self.restorer(checkpoint)()

    def restorer(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        """Check a checkpoint without changing anything, and return the function that restores it."""
        saved = learner_checkpoint.read(checkpoint, self._parameters, self._rule)
        targets = [self._state_of(parameter) for parameter in self._parameters]

        @uninterrupted
        def restore() -> None:
            self._seen = saved.seen
            self._rate = saved.rate
            self._seed = saved.seed
            self._master_updated = saved.master_updated
            for views, saved_views in zip(targets, saved.arrays, strict=True):
                for view, saved_view in zip(views, saved_views, strict=True):
                    view.CopyFrom(saved_view)

        return restore

    def scalars(self, samples: int) -> list[float]:
        """The next update's `_CommonScalars`, then the rule's. Empty if the rate is 0: no update is made."""
        seen, rule = self._seen, self._rule
        if self._writers:
            for name, schedule in {"Learning rate": self._rate, **rule.reported_schedules()}.items():
                if not schedule.curve or seen.minibatches % _CURVE_REPORTS == 0:
                    self._writers.write_change(name, schedule.at(seen), schedule.minibatch_size)
        rate = self._rate.at(seen)
        if not rate:
            return []
        if rule.per_minibatch:
            return [rate, 1, 1 / samples, *rule.scalars(seen, samples)]
        rate /= self._rate.minibatch_size or samples
        if self._minibatch_size == 0 and not rule.linear:
            # Compatible mode treats the minibatch as one sample whose gradient is the mean.
            return [rate * samples, 1, 1 / samples, *rule.scalars(seen, samples)]
        return [rate, samples, 1, *rule.scalars(seen, samples)]

    def advance(self, samples: int, sweep_end: bool) -> None:
        """Count an update that has been made."""
        seen = self._seen
        seen.smoothed_count = self._rule.next_smoothed_count(seen, samples)
        seen.samples += samples
        seen.minibatches += 1
        if sweep_end:
            seen.sweeps += 1
        self._master_updated = True

    def lower(
        self, context: LoweringContext, gradients: Sequence[Tensor], norm: Tensor | None = None
    ) -> None:
        """Add the update of each parameter to a program. `norm` is the global norm, if others share in it."""
        rule, updates = self._rule, context.program.updates
        scalars = self._lower_scalars(context)
        scale = self._clipping_scale(gradients, norm, scalars)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            value = context.stored(parameter.Value())
            state = [context.stored(view) for view in self._state_of(parameter)]
            common = self._common(scalars, gradient.dtype)
            own = rule.Scalars(*(cast(scalar, gradient.dtype) for scalar in scalars[len(common) :]))
            # The rule starts from what an operation, such as batch normalisation, wrote in this step.
            old = [updates.get(value, value), *state]
            declared_sparse = context.sparse_tables.get(value, False)
            new = self._update(old, gradient, declared_sparse, common, own, scale)
            updates.update(zip([value, *state], new, strict=True))

    def _lower_scalars(self, context: LoweringContext) -> list[Tensor]:
        count = len(_CommonScalars._fields) + len(self._rule.Scalars._fields)
        return context.scalars((self._key, i) for i in range(count))

    @staticmethod
    def _common(scalars: Sequence[Tensor], dtype: DType) -> _CommonScalars:
        return _CommonScalars(*(cast(scalar, dtype) for scalar in scalars[: len(_CommonScalars._fields)]))

    @property
    def clips_by_global_norm(self) -> bool:
        return self._options.gradientClippingGlobalNorm != math.inf

    def _clipping_scale(
        self, gradients: Sequence[Tensor], norm: Tensor | None, scalars: Sequence[Tensor]
    ) -> Tensor | None:
        if not self.clips_by_global_norm:
            return None
        common = self._common(scalars, FLOAT64)
        of_mean = (norm or global_norm(gradients)) * common.gradient_scale / common.samples
        limit = self._options.gradientClippingGlobalNorm
        return materialize(where(of_mean > limit, limit / of_mean, 1))

    @property
    def local(self) -> Learner:
        """The learner itself. A distributed one forwards this to the learner that it wraps."""
        return self

    def progress(self) -> tuple[Counters, TrainingParameterScheduleDouble]:
        """All of its state but `state_views`."""
        return replace(self._seen), self._rate

    def set_progress(self, seen: Counters, rate: TrainingParameterScheduleDouble) -> None:
        self._seen, self._rate = replace(seen), rate

    @contextmanager
    def without_writers(self) -> Iterator[None]:
        writers, self._writers = self._writers, ProgressWriters()
        try:
            yield
        finally:
            self._writers = writers

    def state_views(self) -> list[NDArrayView]:
        """The arrays that an update changes, besides the parameters."""
        return [view for parameter in self._parameters for view in self._state_of(parameter)]

    def _state_of(self, parameter: Parameter) -> list[NDArrayView]:
        # Made on first use, as a parameter's shape may not be known before.
        if parameter not in self._state:
            view = parameter.Value()
            self._state[parameter] = [
                NDArrayView(view.DataType, view.Shape, view.Device) for _ in self._rule.State._fields
            ]
        return self._state[parameter]

    def _update(
        self,
        old: list[Tensor],
        gradient: Tensor,
        declared_sparse: bool,
        common: _CommonScalars,
        scalars: tuple[Tensor, ...],
        scale: Tensor | None,
    ) -> list[Tensor]:
        """Apply clipping, L2, the rule and L1. `old` and the result are the value followed by the state."""
        rule, options = self._rule, self._options
        l2_weight = options.l2RegularizationWeight
        clips = scale or options.gradientClippingThresholdPerSample != math.inf
        # An update that stays linear in a sparse gradient is left to the compiler, which does it in place.
        stays_linear = rule.linear and not l2_weight and not clips
        sparse = None if stays_linear else touched(gradient)
        # L2 changes every column, so none can be skipped.
        columns = sparse if not l2_weight and rule.skips_untouched_columns(declared_sparse) else None

        value, *state = [columns.read(table) for table in old] if columns else old
        gradient = sparse.sums if sparse else gradient
        if not rule.linear:
            gradient = gradient * common.gradient_scale
        gradient = clipped(options, gradient, common.samples, scale)
        if sparse and not columns:
            gradient = sparse.spread(gradient, value)
        if l2_weight:
            gradient = gradient + common.samples * l2_weight * value
        step = Step(value, gradient, common.rate, touched_only=columns is not None)
        new_value, new_state = rule.update(step, rule.State(*state), scalars)
        new = [new_value, *new_state]
        if columns:
            new = [columns.write(table, changed) for table, changed in zip(old, new, strict=True)]
        if options.l1RegularizationWeight:
            new[0] = soft_threshold(options, new[0], common.rate * common.samples)
        return new


def lower_updates(context: LoweringContext, learners: Sequence[Learner], gradients: Iterable[Tensor]) -> None:
    """Add the learners' updates to a program. `gradients` are those of each one's parameters in turn."""
    found = iter(gradients)
    own = [[next(found) for _ in learner.Parameters()] for learner in learners]
    pairs = list(zip(learners, own, strict=True))
    clipped_together = [x for learner, each in pairs if learner.clips_by_global_norm for x in each]
    norm = global_norm(clipped_together) if clipped_together else None
    for learner, each in pairs:
        learner.lower(context, each, norm)
