"""A learner whose rule is a Function. Its graph is lowered into the training step, as a built-in rule is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

from cntk_bridge.api.function import Function
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.api.variable import Operand, Variable, handle, var_of
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, cast, nodes, reshape, with_sources
from cntk_bridge.compiler.sparse_gradients import added_in_place, touched, uniform
from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import Signature, Var, VariableKind
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.assignment import ASSIGN
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.feeding import Encoding, Fed
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.serialization.reader import items
from cntk_bridge.training.learners.base import Learner
from cntk_bridge.training.learners.options import AdditionalLearningOptions, clipped, soft_threshold
from cntk_bridge.training.learners.rules import Sgd
from cntk_bridge.training.schedule import TrainingParameterScheduleDouble
from cntk_bridge.values.arguments import dispatched
from cntk_bridge.values.device import CPU
from cntk_bridge.values.dictionary.types import CNTKDictionary
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.view import NDArrayView

_STATE = "assigned_values"  # CNTK neither writes nor reads this entry of a checkpoint


class _Stateless(Sgd):
    """Gives the learner its common scalars. Nothing is known of the formula, so it is not called linear."""

    linear = False


class _FunctionLearner(Learner):
    """`rates` are the variables that stand for the learning rate per sample."""

    def __init__(
        self,
        parameters: Iterable[Parameter],
        gradients: Sequence[Var],
        rates: Sequence[Var],
        update: Function,
        schedule: TrainingParameterScheduleDouble,
        options: AdditionalLearningOptions | None,
    ) -> None:
        super().__init__(_Stateless(), parameters, schedule, options)
        self._gradients = gradients
        self._rates = rates
        self._graph = graph = Flat(update.node.outputs)
        _check_gradients(self._parameters, gradients)
        for var in graph.variables:
            if var.signature.axes or not (var.owner or var.stored or var in (*gradients, *rates)):
                raise ValueError(f"An update can use only gradients, parameters and constants, not {var}.")
        assigned = [graph.operands(x)[0] for x in graph.variables if x.owner and x.owner.op is ASSIGN]
        own = [x.var for x in self._parameters]
        if missing := [var for var in own if var not in assigned]:
            raise ValueError(
                f"The update never changes {missing[0]}: its result must include an Assign to it."
            )
        self._assigned = [var for var in dict.fromkeys(assigned) if var not in own]

    def lower(
        self, context: LoweringContext, gradients: Sequence[Tensor], norm: Tensor | None = None
    ) -> None:
        options, updates = self._options, context.program.updates
        all_scalars = self._lower_scalars(context)
        own = LoweringContext(True)
        own.program.callbacks = context.program.callbacks
        fed = [var for var in self._graph.variables if not var.owner and not var.stored]
        lowered = Lowered(self._graph, {var: Fed(var.signature, Encoding.DENSE) for var in fed}, own)
        if own.program.counts or len(own.program.fed) > len(fed):
            raise ValueError("An update cannot use an operation that needs a minibatch.")

        # The rule starts from what an operation, such as batch normalisation, wrote in this step.
        given = {x: updates[x] for x in own.program.prepackable if x in updates}
        used = set(self._graph.variables)
        for var in used.intersection(self._rates):
            rate = lowered.tensor(var)
            given[rate] = reshape(cast(all_scalars[0], rate.dtype), rate.shape)
        scale = self._clipping_scale(gradients, norm, all_scalars)
        sparse = {}
        for parameter, var, gradient in zip(self._parameters, self._gradients, gradients, strict=True):
            common = self._common(all_scalars, gradient.dtype)
            value = context.stored(parameter.Value())
            if self._minibatch_size == 0:
                gradient = gradient * common.gradient_scale
            gradient = clipped(options, gradient, common.samples, scale)
            if options.l2RegularizationWeight:
                gradient = gradient + common.samples * options.l2RegularizationWeight * given.get(
                    value, value
                )
            if var in used:
                given[lowered.tensor(var)] = gradient
                sparse[value] = lowered.tensor(var)

        roots = [*own.program.updates.values(), *(check.worst for check in own.checks)]
        done = _substituted(roots, given)
        for value, key in sparse.items():
            # The compiler adds a sparse gradient in place. Any other use reads it without making it dense.
            if not added_in_place(value, done[own.program.updates[value]]) and (rows := touched(given[key])):
                given[key] = rows.spread(rows.sums, value)
        done = _substituted(roots, given)
        updates.update((old, done[new]) for old, new in own.program.updates.items())
        context.checks += [check._replace(worst=done[check.worst]) for check in own.checks]
        for parameter in self._parameters if options.l1RegularizationWeight else ():
            value = context.stored(parameter.Value())
            common = self._common(all_scalars, value.dtype)
            updates[value] = soft_threshold(options, updates[value], common.rate * common.samples)

    def state_views(self) -> list[NDArrayView]:
        random = (var.owner.state for var in self._graph.variables if var.owner)
        return [*(var.stored_value() for var in self._assigned), *filter(None, random)]

    @uninterrupted
    def _reset(self) -> None:
        for var in self._assigned:
            var.stored_value().SetValue(0)

    def CreateCheckpoint(self) -> CNTKDictionary:
        checkpoint = super().CreateCheckpoint()
        checkpoint[_STATE] = [var.stored_value().DeepClone(CPU) for var in self._assigned]
        return checkpoint

    def restorer(self, checkpoint: Mapping[str, Any]) -> Callable[[], None]:
        restore_counts = super().restorer(checkpoint)
        views = [var.stored_value() for var in self._assigned]
        saved = items(checkpoint, _STATE, NDArrayView) if _STATE in checkpoint else []
        if [(x.Shape, x.DataType) for x in saved] != [(x.Shape, x.DataType) for x in views]:
            raise ValueError(
                "The learner cannot restore this checkpoint: it is for an update with other state."
            )

        @uninterrupted
        def restore() -> None:
            restore_counts()
            for view, saved_view in zip(views, saved, strict=True):
                view.CopyFrom(saved_view)

        return restore


def _check_gradients(parameters: Sequence[Parameter], gradients: Sequence[Var]) -> None:
    if len(set(gradients)) != len(parameters) or len(gradients) != len(parameters):
        raise ValueError(f"Each of the {len(parameters)} parameters needs a gradient variable of its own.")
    for parameter, var in zip(parameters, gradients, strict=True):
        if var.owner or (var.signature.shape, var.signature.dtype) != (parameter.Shape, parameter.DataType):
            raise ValueError(
                f"The gradient of {parameter} must be a Constant of its shape and type, not {var}."
            )


def _substituted(roots: Iterable[Tensor], given: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    done: dict[Tensor, Tensor] = {}
    for node in nodes(roots):
        sources = [done[x] for x in node.sources]
        if node.op is Opcode.MUL and uniform(sources[1]):  # the compiler looks for `rate * gradient`
            sources.reverse()
        done[node] = given.get(node) or with_sources(node, sources)
    return done


def _stand_in(parameter: Parameter, shape: NDShape, name: str) -> Var:
    return leaf(VariableKind.Input, Signature(shape, parameter.DataType, ()), name)


def _from_callable(
    parameters: Iterable[Parameter],
    update: Callable[..., Operand],
    schedule: TrainingParameterScheduleDouble | None,
    options: AdditionalLearningOptions | None,
) -> Learner:
    own = [Parameter(handle(var_of(x))) for x in parameters]
    if not own:
        raise ValueError("A learner needs at least one parameter.")
    gradients = [_stand_in(x, x.Shape, "gradient") for x in own]
    rates = [_stand_in(x, NDShape(), "rate") for x in own] if schedule else []
    results = [*map(update, own, *(map(handle, x) for x in (gradients, rates) if x))]
    if wrong := [x for x in results if not isinstance(x, Operand)]:
        raise TypeError(f"The update must return a Function, not {wrong[0]!r}.")
    schedule = schedule or TrainingParameterScheduleDouble(1.0, 1)
    return _FunctionLearner(own, gradients, rates, Function.Combine(results), schedule, options)


@overload
def UniversalLearner(
    parameters: Iterable[Parameter], update: Callable[[Parameter, Variable], Operand]
) -> Learner:
    return _from_callable(parameters, update, None, None)


@overload
def UniversalLearner(
    parameters: Iterable[Parameter],
    learningRateSchedule: TrainingParameterScheduleDouble,
    update: Callable[[Parameter, Variable, Variable], Operand],
    additionalOptions: AdditionalLearningOptions | None = None,
) -> Learner:
    return _from_callable(parameters, update, learningRateSchedule, additionalOptions)


@overload
def UniversalLearner(
    parameters: Iterable[Parameter], gradients: Iterable[Operand], updateFunc: Function
) -> Learner:
    schedule = TrainingParameterScheduleDouble(1.0, 1)
    return _FunctionLearner(parameters, [*map(var_of, gradients)], [], updateFunc, schedule, None)


@dispatched
def UniversalLearner(*arguments: Any, **named: Any) -> Any:
    """Make a learner whose rule is a Function. It is compiled into the training step, as a built-in one is.

    The Function changes each parameter with `Assign`. It can keep state, such as a momentum, in Constants
    that it assigns to as well, and checkpoints hold those. Every read sees the value from before the update.

    Args:
        parameters: The parameters to update.
        update: Is called once for each parameter, and returns the Function that updates it. It is given
            the parameter, a variable for its gradient summed over the minibatch and, if there is a schedule,
            a scalar variable for the rate.
        learningRateSchedule: The learning rate. The variable has it per sample: see the schedule's
            `minibatchSize`.
        additionalOptions: Gradient clipping and regularisation.
        gradients: For each parameter, a Constant of its shape that stands for its gradient.
        updateFunc: The Function that updates all the parameters.

    Raises:
        ValueError: A parameter is not assigned to, or the Function has an input of its own.
    """
