"""The functions of CNTKLib that make learners."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Real
from typing import TypeVar

from cntk_bridge.api.parameter import Parameter
from cntk_bridge.training.learners import rules
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.options import AdditionalLearningOptions
from cntk_bridge.training.schedule import (
    MomentumAsTimeConstantSchedule,
    TrainingParameterScheduleDouble,
    copy_of,
)
from cntk_bridge.values.types import as_flag

__all__ = [
    "AdaDeltaLearner",
    "AdaGradLearner",
    "AdamLearner",
    "FSAdaGradLearner",
    "MomentumSGDLearner",
    "NesterovLearner",
    "RMSPropLearner",
    "SGDLearner",
]

Rule = TypeVar("Rule", bound=rules.WithMomentum)
_VARIANCE_TIME_CONSTANT = 720_000


def _within(name: str, value: float, low: float, high: float = math.inf, ends: bool = False) -> float:
    """A setting that must lie between two bounds, or with `ends` may equal them."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (low <= value <= high if ends else low < value < high):
        above, below = ("at least", "at most") if ends else ("above", "below")
        limit = f" and {below} {high}" if high < math.inf else ""
        raise ValueError(f"{name} must be {above} {low}{limit}, not {value}.")
    return float(value)


def _momenta(name: str, schedule: TrainingParameterScheduleDouble) -> TrainingParameterScheduleDouble:
    own = copy_of(schedule)
    for value in own.values:
        _within(name, value, 0, 1, ends=True)
    return own


def _variance(schedule: TrainingParameterScheduleDouble | None) -> TrainingParameterScheduleDouble:
    if schedule is None:
        return MomentumAsTimeConstantSchedule(_VARIANCE_TIME_CONSTANT)
    return _momenta("A variance momentum", schedule)


def _with_momentum(learner: Rule, schedule: TrainingParameterScheduleDouble, unit_gain: bool) -> Rule:
    learner.momentum, learner.unit_gain = _momenta("A momentum", schedule), as_flag("unitGain", unit_gain)
    return learner


def SGDLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Plain gradient descent."""
    return rules.Sgd(parameters, learningRateSchedule, additionalOptions)


def MomentumSGDLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Gradient descent with momentum. With `unitGain`, each gradient is weighted by 1 - momentum."""
    learner = rules.Momentum(parameters, learningRateSchedule, additionalOptions)
    return _with_momentum(learner, momentumSchedule, unitGain)


def NesterovLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Gradient descent with Nesterov's momentum, which looks one step ahead."""
    learner = rules.Nesterov(parameters, learningRateSchedule, additionalOptions)
    return _with_momentum(learner, momentumSchedule, unitGain)


def FSAdaGradLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    varianceMomentumSchedule: TrainingParameterScheduleDouble | None = None,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Momentum on gradients that are divided by their running root mean square for each sample."""
    learner = rules.FsAdaGrad(parameters, learningRateSchedule, additionalOptions)
    learner.variance = _variance(varianceMomentumSchedule)
    return _with_momentum(learner, momentumSchedule, unitGain)


def AdamLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    varianceMomentumSchedule: TrainingParameterScheduleDouble | None = None,
    epsilon: float = 1e-8,
    adamax: bool = False,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Divides the gradients' running mean by their running root mean square, or maximum for `adamax`."""
    learner = rules.Adam(parameters, learningRateSchedule, additionalOptions)
    learner.variance, learner.adamax = _variance(varianceMomentumSchedule), as_flag("adamax", adamax)
    learner.epsilon = _within("epsilon", epsilon, 0, ends=True)
    if 1 in _with_momentum(learner, momentumSchedule, unitGain).momentum.values:
        raise ValueError("Adam's momentum must be below 1.")
    return learner


def AdaGradLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    needAveMultiplier: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Divides each step by the root of the summed squared gradients.

    With `needAveMultiplier`, each parameter's multipliers are scaled to average 1.
    """
    learner = rules.AdaGrad(parameters, learningRateSchedule, additionalOptions)
    learner.averaged = as_flag("needAveMultiplier", needAveMultiplier)
    return learner


def RMSPropLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    gamma: float,
    inc: float,
    dec: float,
    max: float,
    min: float,
    needAveMultiplier: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Divides each gradient by its running root mean square, and lengthens steps that keep their sign.

    A step size is multiplied by `inc` or `dec`, and stays from `min` to `max`.
    """
    learner = rules.RmsProp(parameters, learningRateSchedule, additionalOptions)
    learner.averaged, smallest = as_flag("needAveMultiplier", needAveMultiplier), _within("min", min, 0)
    factors = _within("gamma", gamma, 0, 1), _within("inc", inc, 1), _within("dec", dec, 0, 1)
    learner.settings = (*factors, max if max == math.inf else _within("max", max, smallest), smallest)
    return learner


def AdaDeltaLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Scales each gradient by the running size of its steps over the running size of its gradients."""
    learner = rules.AdaDelta(parameters, learningRateSchedule, additionalOptions)
    learner.settings = _within("rho", rho, 0, 1, ends=True), _within("epsilon", epsilon, 0, ends=True)
    return learner
