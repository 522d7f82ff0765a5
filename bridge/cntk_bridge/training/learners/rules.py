"""The update rules. A gradient is the sum over the minibatch and the rate is per sample.

Each keeps its arrays in the order that CNTK's checkpoints have them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, maximum, minimum, where
from cntk_bridge.training.learners.base import Learner, Step
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble as Schedule


def _sqrt(x: Tensor) -> Tensor:
    return apply(Opcode.SQRT, x)


def _blend(memory: Tensor, old: Tensor, new: Tensor) -> Tensor:
    return memory * old + (1 - memory) * new


def _scaled_descent(step: Step, scale: Tensor, averaged: bool) -> Tensor:
    """The new value, with each gradient multiplied by its scale, or by that over the scales' mean."""
    rate = step.rate * p.length(scale.size, scale.dtype) / p.total(scale) if averaged else step.rate
    return step.value - rate * (step.gradient * scale)


class Sgd(Learner):
    _linear = True

    def _skips_untouched(self, sparse: bool) -> bool:
        return True

    def _rule(self, step: Step) -> Sequence[Tensor]:
        return [step.value - step.rate * step.gradient]


class AdaGrad(Learner):
    _state_count = 1
    averaged: bool

    def _skips_untouched(self, sparse: bool) -> bool:
        return sparse or not self.averaged

    def _rule(self, step: Step) -> Sequence[Tensor]:
        squares = step.state[0] + step.gradient * step.gradient
        return [_scaled_descent(step, 1 / _sqrt(squares + 1e-16), self.averaged), squares]


class RmsProp(Learner):
    _state_count, _number_count, _counts = 3, 6, True
    averaged: bool
    settings: tuple[float, ...]

    def _numbers(self, samples: int) -> Sequence[float]:
        return (float(self._count == 0), *self.settings)

    def _rule(self, step: Step) -> Sequence[Tensor]:
        g, (squares, signs, sizes) = step.gradient, step.state
        first, gamma, increase, decrease, largest, smallest = step.numbers
        squares = _blend(gamma, where(first, g * g, squares), g * g)
        sign, sizes = (g > 0) - (g < 0), where(first, 0.02, sizes)
        sizes = where(
            signs * sign > 0, minimum(sizes * increase, largest), maximum(sizes * decrease, smallest)
        )
        return [_scaled_descent(step, sizes / _sqrt(squares + 1e-6), self.averaged), squares, sign, sizes]


class AdaDelta(Learner):
    _state_count, _number_count = 2, 2
    settings: tuple[float, float]

    def _numbers(self, samples: int) -> Sequence[float]:
        return self.settings

    def _rule(self, step: Step) -> Sequence[Tensor]:
        g, (squares, moves), (rho, epsilon) = step.gradient, step.state, step.numbers
        squares = _blend(rho, squares, g * g)
        move = g * _sqrt((moves + epsilon) / (squares + epsilon))
        return [step.value - step.rate * move, squares, _blend(rho, moves, move * move)]


class WithMomentum(Learner):
    """The first of the rule's numbers is the momentum."""

    _state_count, _number_count = 1, 1
    momentum: Schedule
    unit_gain: bool

    def _now(self, schedule: Schedule, samples: int) -> float:
        """A momentum, restated for a minibatch of this size."""
        value = schedule.at(self._samples, self._sweeps)
        return math.pow(value, samples / schedule.minibatch_size) if schedule.minibatch_size else value

    def _numbers(self, samples: int) -> Sequence[float]:
        return (self._now(self.momentum, samples),)

    def _smoothed(self, step: Step, old: Tensor, new: Tensor) -> Tensor:
        momentum = step.numbers[0]
        return _blend(momentum, old, new) if self.unit_gain else momentum * old + new

    def _remembered(self, step: Step, old: Tensor, new: Tensor) -> Tensor:
        """Some of CNTK's rules keep the old velocity while the momentum is 0, which shows once it is not."""
        return where(step.numbers[0], new, old)


class Momentum(WithMomentum):
    def _reported(self) -> dict[str, Schedule]:
        return super()._reported() | {"Momentum": self.momentum}

    def _skips_untouched(self, sparse: bool) -> bool:
        return sparse

    def _rule(self, step: Step) -> Sequence[Tensor]:
        if step.partial:  # here CNTK leaves the rate out of the velocity
            velocity = self._smoothed(step, step.state[0], step.gradient)
            return [step.value - step.rate * velocity, self._remembered(step, step.state[0], velocity)]
        velocity = self._smoothed(step, step.state[0], step.rate * step.gradient)
        return [step.value - velocity, velocity]


class Nesterov(WithMomentum):
    def _rule(self, step: Step) -> Sequence[Tensor]:
        push = step.rate * step.gradient
        velocity = self._smoothed(step, step.state[0], push)
        return [step.value - self._smoothed(step, velocity, push), velocity]


class FsAdaGrad(WithMomentum):
    """Its count is the smoothed number of samples in a minibatch."""

    _state_count, _number_count, _counts = 2, 3, True
    variance: Schedule

    def _next_count(self, samples: int) -> float:
        memory = self._now(self.variance, samples)
        return memory * self._count + (1 - memory) * samples

    def _numbers(self, samples: int) -> Sequence[float]:
        momentum, memory = self._now(self.momentum, samples), self._now(self.variance, samples)
        return momentum, memory, math.sqrt(self._next_count(samples))

    def _rule(self, step: Step) -> Sequence[Tensor]:
        g, (squares, velocity), (_, memory, root) = step.gradient, step.state, step.numbers
        squares = _blend(memory, squares, g * g)
        move = self._smoothed(step, velocity, g * where(squares, minimum(root / _sqrt(squares), 10), 1))
        return [step.value - step.rate * move, squares, self._remembered(step, velocity, move)]


class Adam(WithMomentum):
    """Its count is the number of updates."""

    _state_count, _number_count, _counts = 2, 4, True
    variance: Schedule
    epsilon: float
    adamax: bool

    def _numbers(self, samples: int) -> Sequence[float]:
        momentum, memory = self._now(self.momentum, samples), self._now(self.variance, samples)
        updates = self._count + 1
        correction = (1 if self.adamax else math.sqrt(1 - memory**updates)) / (1 - momentum**updates)
        return momentum, memory, correction, self.epsilon

    def _rule(self, step: Step) -> Sequence[Tensor]:
        g, (size, velocity), (_, memory, correction, epsilon) = step.gradient, step.state, step.numbers
        size = maximum(memory * size, apply(Opcode.ABS, g)) if self.adamax else _blend(memory, size, g * g)
        velocity = self._smoothed(step, velocity, g)
        move = velocity / ((size if self.adamax else _sqrt(size)) + epsilon)
        return [step.value - step.rate * correction * move, size, velocity]
