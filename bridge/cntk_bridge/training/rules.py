"""The update rules. A gradient is the sum over the minibatch and the rate is per sample."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.tensor import Tensor, apply
from cntk_bridge.model.parameter import Parameter
from cntk_bridge.training.learner import Learner, Step
from cntk_bridge.training.options import AdditionalLearningOptions as Options
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble as Schedule

__all__ = ["AdaGradLearner", "SGDLearner"]


class _Sgd(Learner):
    def _skips_untouched(self, sparse: bool) -> bool:
        # Without clipping the rule is linear, and the compiler finds a cheaper way by itself.
        return self._options.gradientClippingThresholdPerSample < math.inf

    def _rule(self, step: Step) -> Sequence[Tensor]:
        return [step.value - step.rate * step.gradient]


class _AdaGrad(Learner):
    _state_count = 1
    averaged = True

    def _skips_untouched(self, sparse: bool) -> bool:
        return sparse or not self.averaged

    def _rule(self, step: Step) -> Sequence[Tensor]:
        squares = step.state[0] + step.gradient * step.gradient
        scale = 1 / apply("sqrt", squares + 1e-16)
        rate = step.rate * p.length(scale.size, scale.dtype) / p.total(scale) if self.averaged else step.rate
        return [step.value - rate * (step.gradient * scale), squares]


def SGDLearner(
    parameters: Iterable[Parameter], learningRateSchedule: Schedule, additionalOptions: Options | None = None
) -> Learner:
    """Plain gradient descent."""
    return _Sgd(parameters, learningRateSchedule, additionalOptions)


def AdaGradLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: Schedule,
    needAveMultiplier: bool = True,
    additionalOptions: Options | None = None,
) -> Learner:
    """Divides each step by the root of the summed squared gradients.

    With `needAveMultiplier`, each parameter's divisors are scaled to average 1.
    """
    learner = _AdaGrad(parameters, learningRateSchedule, additionalOptions)
    learner.averaged = bool(needAveMultiplier)
    return learner
