"""The functions of CNTKLib that make learners. The rules themselves are in `rules.py`."""

from __future__ import annotations

from collections.abc import Iterable

from cntk_bridge.api.parameter import Parameter
from cntk_bridge.training.learners import rules
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.options import AdditionalLearningOptions
from cntk_bridge.training.learners.universal import UniversalLearner
from cntk_bridge.training.schedule import (
    TrainingParameterScheduleDouble,
)

__all__ = [
    "AdaDeltaLearner",
    "AdaGradLearner",
    "AdamLearner",
    "AdamWLearner",
    "FSAdaGradLearner",
    "MomentumSGDLearner",
    "NesterovLearner",
    "RMSPropLearner",
    "SGDLearner",
    "UniversalLearner",
]


def SGDLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that uses stochastic gradient descent.

    For a parameter `w` whose gradient, summed over the minibatch, is `g`:

        w = w - rate * g

    See Robbins and Monro, "A Stochastic Approximation Method" (1951).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        additionalOptions: Gradient clipping and regularisation.
    """
    return Learner.SGDLearner(parameters, learningRateSchedule, additionalOptions)


def MomentumSGDLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that uses stochastic gradient descent with classical momentum.

    For a parameter `w` whose gradient, summed over the minibatch, is `g`:

        v = momentum * v + gain * rate * g
        w = w - v

    As in CNTK, a table that a sparse input looks up is updated only in the columns that the minibatch used,
    and there `rate` multiplies `v` instead of `g`.

    See Polyak, "Some Methods of Speeding Up the Convergence of Iteration Methods" (1964).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        momentumSchedule: The momentum, from 0 to 1.
        unitGain: If true, `gain` is 1 minus the momentum; otherwise it is 1.
        additionalOptions: Gradient clipping and regularisation.
    """
    return Learner.MomentumSGDLearner(
        parameters, learningRateSchedule, momentumSchedule, unitGain, additionalOptions
    )


def NesterovLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that uses Nesterov's momentum, which looks one step ahead.

    For a parameter `w` whose gradient, summed over the minibatch, is `g`:

        v = momentum * v + gain * rate * g
        w = w - (momentum * v + gain * rate * g)

    See Sutskever, Martens, Dahl and Hinton, "On the Importance of Initialization and Momentum in Deep
    Learning" (2013).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        momentumSchedule: The momentum, from 0 to 1.
        unitGain: If true, `gain` is 1 minus the momentum; otherwise it is 1.
        additionalOptions: Gradient clipping and regularisation.
    """
    rule = rules.Nesterov(momentumSchedule, unitGain)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)


def FSAdaGradLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    momentumSchedule: TrainingParameterScheduleDouble,
    unitGain: bool = True,
    varianceMomentumSchedule: TrainingParameterScheduleDouble | None = None,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that applies momentum to gradients divided by their running root mean square.

    For a parameter `w` whose gradient, summed over a minibatch of `samples` samples, is `g`:

        n = beta2 * n + (1 - beta2) * samples
        s = beta2 * s + (1 - beta2) * g * g
        v = momentum * v + gain * g * min(sqrt(n / s), 10)
        w = w - rate * v

    This is CNTK's own variant of AdaGrad, and has no paper.

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        momentumSchedule: The momentum, from 0 to 1.
        unitGain: If true, `gain` is 1 minus the momentum; otherwise it is 1.
        varianceMomentumSchedule: `beta2`, from 0 to 1. The default is a time constant of 720,000 samples.
        additionalOptions: Gradient clipping and regularisation.
    """
    rule = rules.FsAdaGrad(momentumSchedule, unitGain, varianceMomentumSchedule)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)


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
    """Make a learner that uses Adam: the gradient's running mean over its running root mean square.

    In update number `t`, for a parameter `w` whose gradient, summed over the minibatch, is `g`:

        m = beta1 * m + gain * g
        s = beta2 * s + (1 - beta2) * g * g
        w = w - rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(s) + epsilon)

    AdaMax replaces the last two lines:

        s = max(beta2 * s, abs(g))
        w = w - rate / (1 - beta1^t) * m / (s + epsilon)

    See Kingma and Ba, "Adam: A Method for Stochastic Optimization" (2015).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        momentumSchedule: `beta1`, the momentum: at least 0 and below 1.
        unitGain: If true, `gain` is 1 minus the momentum; otherwise it is 1.
        varianceMomentumSchedule: `beta2`, from 0 to 1. The default is a time constant of 720,000 samples.
        epsilon: Keeps the divisor away from 0.
        adamax: Whether to use AdaMax.
        additionalOptions: Gradient clipping and regularisation.

    Warning:
        As in CNTK, the learning rate is divided by the minibatch size, although `m / sqrt(s)` does not
        grow with it. For steps of the paper's size, state the rate for a minibatch size of 1.
    """
    rule = rules.Adam(momentumSchedule, unitGain, varianceMomentumSchedule, epsilon, adamax)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)


def AdamWLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    weightDecay: float = 0.01,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that uses Adam with decoupled weight decay. Its settings mean what PyTorch's do.

    In update number `t`, for a parameter `w` whose gradient, averaged over the minibatch, is `g`:

        m = beta1 * m + (1 - beta1) * g
        s = beta2 * s + (1 - beta2) * g * g
        direction = m / (1 - beta1^t) / (sqrt(s / (1 - beta2^t)) + epsilon)
        w = w - rate * (direction + weightDecay * w)

    See Loshchilov and Hutter, "Decoupled Weight Decay Regularization" (2019).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: `rate`, the size of a step. Unlike in CNTK's learners, it is used as it stands,
            whatever the minibatch size and whatever size the schedule states.
        weightDecay: The share of each weight, for each unit of `rate`, that an update takes away.
        beta1: The decay of the gradient's running mean: at least 0 and below 1.
        beta2: The same for its running mean square.
        epsilon: Keeps the divisor away from 0.
        additionalOptions: Gradient clipping and regularisation.
    """
    rule = rules.AdamW(weightDecay, beta1, beta2, epsilon)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)


def AdaGradLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    needAveMultiplier: bool = True,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that uses AdaGrad, which slows down where gradients have been large.

    For a parameter `w` whose gradient, summed over the minibatch, is `g`:

        s = s + g * g
        multiplier = 1 / sqrt(s + 1e-16)
        w = w - rate * multiplier * g

    See Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic
    Optimization" (2011).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        needAveMultiplier: Whether each parameter's multipliers are divided by their mean.
        additionalOptions: Gradient clipping and regularisation.
    """
    rule = rules.AdaGrad(needAveMultiplier)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)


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
    """Make a learner that uses RMSProp, with a step size for each element that adapts as in Rprop.

    For a parameter `w` whose gradient, summed over the minibatch, is `g`:

        s = gamma * s + (1 - gamma) * g * g
        size = size * inc if g has kept its sign, and size * dec if not
        multiplier = size / sqrt(s + 1e-6)
        w = w - rate * multiplier * g

    `s` starts at the first gradient's square, and `size` at 0.02.

    See Tieleman and Hinton, "Neural Networks for Machine Learning", lecture 6.5 (2012).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        gamma: The decay of the mean square, above 0 and below 1.
        inc: The factor by which a step size grows, above 1.
        dec: The factor by which a step size shrinks, above 0 and below 1.
        max: The limit to which a step size can grow, above `min`.
        min: The limit to which a step size can shrink, above 0.
        needAveMultiplier: Whether each parameter's multipliers are divided by their mean.
        additionalOptions: Gradient clipping and regularisation.
    """
    rule = rules.RmsProp(gamma, inc, dec, max, min, needAveMultiplier)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)


def AdaDeltaLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    rho: float = 0.95,
    epsilon: float = 1e-8,
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    """Make a learner that uses AdaDelta, which sizes each step by the steps before it.

    For a parameter `w` whose gradient, summed over the minibatch, is `g`:

        s = rho * s + (1 - rho) * g * g
        delta = g * sqrt((d + epsilon) / (s + epsilon))
        d = rho * d + (1 - rho) * delta * delta
        w = w - rate * delta

    See Zeiler, "ADADELTA: An Adaptive Learning Rate Method" (2012).

    Args:
        parameters: The parameters to update.
        learningRateSchedule: The learning rate. `rate` is per sample: see the schedule's `minibatchSize`.
        rho: The decay of both running means, from 0 to 1.
        epsilon: Keeps the divisor away from 0, and sets the size of the first steps.
        additionalOptions: Gradient clipping and regularisation.
    """
    rule = rules.AdaDelta(rho, epsilon)
    return Learner(rule, parameters, learningRateSchedule, additionalOptions)
