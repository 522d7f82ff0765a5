"""The update rules, as formulas that are compiled into the training step.

The functions in `factories.py` give each rule's formula and paper. To add a learner, write a `Rule` here
and a function there.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, maximum, minimum, where
from cntk_bridge.training.schedule import MomentumAsTimeConstantSchedule, copy_of
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble as Schedule
from cntk_bridge.values.types import as_flag

# A scalar is a float when it is computed for a minibatch, and a Tensor inside the formula.
T = TypeVar("T")
_DEFAULT_VARIANCE_TIME_CONSTANT = 720_000  # in samples


@dataclass(slots=True)
class Counters:
    """How much a learner has trained, not counting the update that is being made."""

    samples: int = 0
    minibatches: int = 0
    sweeps: int = 0
    smoothed_count: float = 0.0  # the rule's own counter: see `Rule.next_smoothed_count`


class Step(NamedTuple):
    """What a rule updates: a whole parameter, or only the columns that a sparse input touched."""

    value: Tensor
    gradient: Tensor  # summed over the minibatch, then clipped and regularised
    rate: Tensor  # the learning rate per sample
    touched_only: bool


class Empty(NamedTuple):
    """The state, or the scalars, of a rule that has none."""


class Rule(ABC):
    """A formula for a parameter's new value, and the settings that it was made with."""

    # A NamedTuple of the arrays kept for each parameter. They have its shape and start at 0.
    # Checkpoints hold them in the order of the fields, which is CNTK's.
    State: ClassVar[Any] = Empty
    # A NamedTuple of the numbers that are passed to the compiled step, so changing them compiles nothing.
    Scalars: ClassVar[Any] = Empty
    # Whether the rule reads `Counters.smoothed_count`, which checkpoints must then hold.
    uses_smoothed_count: ClassVar[bool] = False
    # Whether only the product of rate and gradient matters, so that compatible mode changes nothing.
    linear: ClassVar[bool] = False
    # Whether it always takes the minibatch's mean gradient, and the schedule's value as it stands.
    per_minibatch: ClassVar[bool] = False

    @abstractmethod
    def update(self, step: Step, state: Any, scalars: Any) -> tuple[Tensor, Any]:
        """The parameter's new value and its new `State`."""

    def scalars(self, seen: Counters, samples: int) -> tuple[float, ...]:
        """The `Scalars` for a minibatch of this many samples."""
        return ()

    def next_smoothed_count(self, seen: Counters, samples: int) -> float:
        """The rule's counter after a minibatch of this many samples. By default it counts updates."""
        return seen.smoothed_count + 1

    def skips_untouched_columns(self, declared_sparse: bool) -> bool:
        """Whether a lookup table's columns that the minibatch did not use are left as they are."""
        return False

    def reported_schedules(self) -> dict[str, Schedule]:
        """The schedules, besides the learning rate, whose changes progress writers are told of."""
        return {}


def _in_range(name: str, value: float, low: float, high: float = math.inf, inclusive: bool = False) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (low <= value <= high if inclusive else low < value < high):
        above, below = ("at least", "at most") if inclusive else ("above", "below")
        limit = f" and {below} {high}" if high < math.inf else ""
        raise ValueError(f"{name} must be {above} {low}{limit}, not {value}.")
    return float(value)


def _momentum_schedule(name: str, schedule: Schedule) -> Schedule:
    own = copy_of(schedule)
    for value in own.values:
        _in_range(name, value, 0, 1, inclusive=True)
    return own


def _variance_schedule(schedule: Schedule | None) -> Schedule:
    if schedule is None:
        return MomentumAsTimeConstantSchedule(_DEFAULT_VARIANCE_TIME_CONSTANT)
    return _momentum_schedule("A variance momentum", schedule)


def _momentum_for_minibatch(schedule: Schedule, seen: Counters, samples: int) -> float:
    """The schedule's momentum, converted from the minibatch size that it is stated for to this one."""
    value = schedule.at(seen)
    return math.pow(value, samples / schedule.minibatch_size) if schedule.minibatch_size else value


def _sqrt(x: Tensor) -> Tensor:
    return apply(Opcode.SQRT, x)


def blend(decay: Tensor, average: Tensor, new: Tensor) -> Tensor:
    """One step of an exponential moving average."""
    return decay * average + (1 - decay) * new


def _scaled_descent(step: Step, multiplier: Tensor, normalize: bool) -> Tensor:
    """Descend with a multiplier for each element. `normalize` divides the multipliers by their mean."""
    rate = step.rate
    if normalize:
        rate = rate * p.length(multiplier.size, multiplier.dtype) / p.total(multiplier)
    return step.value - rate * (step.gradient * multiplier)


def _kept_without_momentum(momentum: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Some of CNTK's rules do not store the velocity while the momentum is 0. It shows once that changes."""
    return where(momentum, new, old)


class Sgd(Rule):
    linear = True

    def skips_untouched_columns(self, declared_sparse: bool) -> bool:
        return True

    def update(self, step: Step, state: Empty, scalars: Empty) -> tuple[Tensor, Empty]:
        return step.value - step.rate * step.gradient, state


class AdaGrad(Rule):
    class State(NamedTuple):
        sum_of_squares: Tensor

    def __init__(self, normalize: bool) -> None:
        self.normalize = as_flag("needAveMultiplier", normalize)

    def skips_untouched_columns(self, declared_sparse: bool) -> bool:
        return declared_sparse or not self.normalize

    def update(self, step: Step, state: State, scalars: Empty) -> tuple[Tensor, State]:
        sum_of_squares = state.sum_of_squares + step.gradient * step.gradient
        multiplier = 1 / _sqrt(sum_of_squares + 1e-16)
        return _scaled_descent(step, multiplier, self.normalize), self.State(sum_of_squares)


class RmsProp(Rule):
    uses_smoothed_count = True

    class State(NamedTuple):
        second_moment: Tensor
        sign: Tensor  # of the last gradient
        step_size: Tensor

    class Scalars(NamedTuple, Generic[T]):
        is_first: T
        gamma: T
        increase: T
        decrease: T
        largest: T
        smallest: T

    def __init__(
        self, gamma: float, increase: float, decrease: float, largest: float, smallest: float, normalize: bool
    ) -> None:
        self.normalize = as_flag("needAveMultiplier", normalize)
        self.smallest = _in_range("min", smallest, 0)
        self.gamma = _in_range("gamma", gamma, 0, 1)
        self.increase = _in_range("inc", increase, 1)
        self.decrease = _in_range("dec", decrease, 0, 1)
        self.largest = largest if largest == math.inf else _in_range("max", largest, self.smallest)

    def scalars(self, seen: Counters, samples: int) -> Scalars[float]:
        is_first = float(seen.smoothed_count == 0)
        return self.Scalars(is_first, self.gamma, self.increase, self.decrease, self.largest, self.smallest)

    def update(self, step: Step, state: State, scalars: Scalars[Tensor]) -> tuple[Tensor, State]:
        gradient = step.gradient
        square = gradient * gradient
        second_moment = blend(scalars.gamma, where(scalars.is_first, square, state.second_moment), square)
        sign = (gradient > 0) - (gradient < 0)
        step_size = where(scalars.is_first, 0.02, state.step_size)
        step_size = where(
            state.sign * sign > 0,
            minimum(step_size * scalars.increase, scalars.largest),
            maximum(step_size * scalars.decrease, scalars.smallest),
        )
        multiplier = step_size / _sqrt(second_moment + 1e-6)
        return _scaled_descent(step, multiplier, self.normalize), self.State(second_moment, sign, step_size)


class AdaDelta(Rule):
    class State(NamedTuple):
        second_moment: Tensor
        mean_square_delta: Tensor

    class Scalars(NamedTuple, Generic[T]):
        rho: T
        epsilon: T

    def __init__(self, rho: float, epsilon: float) -> None:
        self.rho = _in_range("rho", rho, 0, 1, inclusive=True)
        self.epsilon = _in_range("epsilon", epsilon, 0, inclusive=True)

    def scalars(self, seen: Counters, samples: int) -> Scalars[float]:
        return self.Scalars(self.rho, self.epsilon)

    def update(self, step: Step, state: State, scalars: Scalars[Tensor]) -> tuple[Tensor, State]:
        second_moment = blend(scalars.rho, state.second_moment, step.gradient * step.gradient)
        ratio = (state.mean_square_delta + scalars.epsilon) / (second_moment + scalars.epsilon)
        delta = step.gradient * _sqrt(ratio)
        value = step.value - step.rate * delta
        mean_square_delta = blend(scalars.rho, state.mean_square_delta, delta * delta)
        return value, self.State(second_moment, mean_square_delta)


class WithMomentum(Rule):
    """A rule with a momentum schedule and CNTK's `unitGain` setting."""

    def __init__(self, momentum: Schedule, unit_gain: bool) -> None:
        self.momentum = _momentum_schedule("A momentum", momentum)
        self.unit_gain = as_flag("unitGain", unit_gain)

    def accumulate(self, momentum: Tensor, velocity: Tensor, new: Tensor) -> Tensor:
        """Decay the velocity and add `new`, which unit gain weights by 1 - momentum."""
        return blend(momentum, velocity, new) if self.unit_gain else momentum * velocity + new


class WithVelocity(WithMomentum):
    """What classical and Nesterov momentum share."""

    class State(NamedTuple):
        velocity: Tensor

    class Scalars(NamedTuple, Generic[T]):
        momentum: T

    def scalars(self, seen: Counters, samples: int) -> Scalars[float]:
        return self.Scalars(_momentum_for_minibatch(self.momentum, seen, samples))


class MomentumSgd(WithVelocity):
    def reported_schedules(self) -> dict[str, Schedule]:
        return {"Momentum": self.momentum}

    def skips_untouched_columns(self, declared_sparse: bool) -> bool:
        return declared_sparse

    def update(
        self, step: Step, state: WithVelocity.State, scalars: WithVelocity.Scalars[Tensor]
    ) -> tuple[Tensor, WithVelocity.State]:
        if step.touched_only:  # CNTK's sparse update leaves the rate out of the velocity
            velocity = self.accumulate(scalars.momentum, state.velocity, step.gradient)
            value = step.value - step.rate * velocity
            return value, self.State(_kept_without_momentum(scalars.momentum, state.velocity, velocity))
        velocity = self.accumulate(scalars.momentum, state.velocity, step.rate * step.gradient)
        return step.value - velocity, self.State(velocity)


class Nesterov(WithVelocity):
    def update(
        self, step: Step, state: WithVelocity.State, scalars: WithVelocity.Scalars[Tensor]
    ) -> tuple[Tensor, WithVelocity.State]:
        scaled_gradient = step.rate * step.gradient
        velocity = self.accumulate(scalars.momentum, state.velocity, scaled_gradient)
        look_ahead = self.accumulate(scalars.momentum, velocity, scaled_gradient)
        return step.value - look_ahead, self.State(velocity)


class FsAdaGrad(WithMomentum):
    uses_smoothed_count = True

    class State(NamedTuple):
        second_moment: Tensor
        velocity: Tensor

    class Scalars(NamedTuple, Generic[T]):
        beta1: T
        beta2: T
        sqrt_samples: T

    def __init__(self, momentum: Schedule, unit_gain: bool, variance_momentum: Schedule | None) -> None:
        super().__init__(momentum, unit_gain)
        self.variance_momentum = _variance_schedule(variance_momentum)

    def next_smoothed_count(self, seen: Counters, samples: int) -> float:
        """The moving average of the minibatch size."""
        beta2 = _momentum_for_minibatch(self.variance_momentum, seen, samples)
        return beta2 * seen.smoothed_count + (1 - beta2) * samples

    def scalars(self, seen: Counters, samples: int) -> Scalars[float]:
        beta1 = _momentum_for_minibatch(self.momentum, seen, samples)
        beta2 = _momentum_for_minibatch(self.variance_momentum, seen, samples)
        return self.Scalars(beta1, beta2, math.sqrt(self.next_smoothed_count(seen, samples)))

    def update(self, step: Step, state: State, scalars: Scalars[Tensor]) -> tuple[Tensor, State]:
        second_moment = blend(scalars.beta2, state.second_moment, step.gradient * step.gradient)
        multiplier = where(second_moment, minimum(scalars.sqrt_samples / _sqrt(second_moment), 10), 1)
        velocity = self.accumulate(scalars.beta1, state.velocity, step.gradient * multiplier)
        value = step.value - step.rate * velocity
        stored_velocity = _kept_without_momentum(scalars.beta1, state.velocity, velocity)
        return value, self.State(second_moment, stored_velocity)


class Adam(WithMomentum):
    uses_smoothed_count = True

    class State(NamedTuple):
        second_moment: Tensor  # for AdaMax, the decaying maximum of the gradient's magnitude
        first_moment: Tensor

    class Scalars(NamedTuple, Generic[T]):
        beta1: T
        beta2: T
        bias_correction: T
        epsilon: T

    def __init__(
        self,
        momentum: Schedule,
        unit_gain: bool,
        variance_momentum: Schedule | None,
        epsilon: float,
        adamax: bool,
    ) -> None:
        super().__init__(momentum, unit_gain)
        self.variance_momentum = _variance_schedule(variance_momentum)
        self.adamax = as_flag("adamax", adamax)
        self.epsilon = _in_range("epsilon", epsilon, 0, inclusive=True)
        if 1 in self.momentum.values:
            raise ValueError("Adam's momentum must be below 1.")

    def scalars(self, seen: Counters, samples: int) -> Scalars[float]:
        beta1 = _momentum_for_minibatch(self.momentum, seen, samples)
        beta2 = _momentum_for_minibatch(self.variance_momentum, seen, samples)
        updates = seen.smoothed_count + 1
        numerator = 1 if self.adamax else math.sqrt(1 - beta2**updates)
        return self.Scalars(beta1, beta2, numerator / (1 - beta1**updates), self.epsilon)

    def update(self, step: Step, state: State, scalars: Scalars[Tensor]) -> tuple[Tensor, State]:
        gradient = step.gradient
        if self.adamax:
            second_moment = maximum(scalars.beta2 * state.second_moment, apply(Opcode.ABS, gradient))
        else:
            second_moment = blend(scalars.beta2, state.second_moment, gradient * gradient)
        first_moment = self.accumulate(scalars.beta1, state.first_moment, gradient)
        magnitude = second_moment if self.adamax else _sqrt(second_moment)
        direction = first_moment / (magnitude + scalars.epsilon)
        value = step.value - step.rate * scalars.bias_correction * direction
        return value, self.State(second_moment, first_moment)


class AdamW(Rule):
    uses_smoothed_count = True
    per_minibatch = True
    State = Adam.State

    class Scalars(NamedTuple, Generic[T]):
        beta1: T
        beta2: T
        bias_correction: T
        epsilon: T  # times the second moment's share of the bias correction
        weight_decay: T

    def __init__(self, weight_decay: float, beta1: float, beta2: float, epsilon: float) -> None:
        self.weight_decay = _in_range("weightDecay", weight_decay, 0, inclusive=True)
        self.beta1 = _in_range("beta1", beta1, 0, 1, inclusive=True)
        self.beta2 = _in_range("beta2", beta2, 0, 1, inclusive=True)
        self.epsilon = _in_range("epsilon", epsilon, 0, inclusive=True)
        if 1 in (beta1, beta2):
            raise ValueError("AdamW's beta1 and beta2 must be below 1.")

    def scalars(self, seen: Counters, samples: int) -> Scalars[float]:
        updates = seen.smoothed_count + 1
        root = math.sqrt(1 - self.beta2**updates)
        correction = root / (1 - self.beta1**updates)
        return self.Scalars(self.beta1, self.beta2, correction, self.epsilon * root, self.weight_decay)

    def update(self, step: Step, state: Adam.State, scalars: Scalars[Tensor]) -> tuple[Tensor, Adam.State]:
        second_moment = blend(scalars.beta2, state.second_moment, step.gradient * step.gradient)
        first_moment = blend(scalars.beta1, state.first_moment, step.gradient)
        direction = scalars.bias_correction * first_moment / (_sqrt(second_moment) + scalars.epsilon)
        value = step.value - step.rate * (direction + scalars.weight_decay * step.value)
        return value, self.State(second_moment, first_moment)
