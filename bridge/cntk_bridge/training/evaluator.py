"""Evaluator: the average of a metric over minibatches."""

from __future__ import annotations

import threading
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from cntk_bridge.compiler.primitives import total
from cntk_bridge.compiler.tensor import reshape
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import Flat
from cntk_bridge.model.function import Function, as_function, by_var, check_outputs, deliver
from cntk_bridge.model.variable import Operand, var_of
from cntk_bridge.ops.context import Axes
from cntk_bridge.readers.streams import MinibatchData
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Runner
from cntk_bridge.values.device import CPU, DeviceDescriptor, or_default
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView

__all__ = ["CreateEvaluator"]


class Criterion:
    """A loss or a metric. Each run leaves its sum on the device, to be fetched only if it is asked for."""

    def __init__(self, function: Operand) -> None:
        self.function, self.var = as_function(function), var_of(function)
        # Samples are counted on the nearest variable that has any.
        below = [self.var] if self.var.signature.axes else _nearest_first(self.var)
        self.axes: Axes = next((var.signature.axes for var in below if var.signature.axes), ())
        self._sum = NDArrayView(self.var.signature.dtype, (), CPU)

    def record(self, lowered: Lowered) -> None:
        context = lowered.context
        context.program.updates[context.stored(self._sum)] = reshape(total(lowered.tensor(self.var)), (1,))

    def sum(self) -> float:
        return float(np.asarray(self._sum))


def _nearest_first(root: Var) -> list[Var]:
    graph = Flat([root])
    order, stack, seen = [], [graph.resolve(root)], set()
    while stack:
        if (var := stack.pop()) not in seen:
            seen.add(var)
            order.append(var)
            stack += reversed(graph.operands(var))
    return order


def unpack(arguments: Mapping[Any, Value | MinibatchData]) -> tuple[dict[Var, Any], bool]:
    """The Value for each variable, and whether a reader marked the end of a sweep."""
    if not hasattr(arguments, "items"):
        raise TypeError(f"Arguments are a dictionary from Variable to Value, not {type(arguments).__name__}.")
    values, sweep_end = by_var(arguments), False
    for var, given in values.items():
        if isinstance(given, MinibatchData):
            values[var], sweep_end = given.data, sweep_end or given.sweepEnd
    return values, sweep_end


class Evaluator:
    """Measures a model without changing it. CNTKLib.CreateEvaluator makes one."""

    def __init__(self, evaluation: Operand | None, *others: Function) -> None:
        self._test = None if evaluation is None else Criterion(evaluation)
        self._others = others
        self._tests: dict[tuple[Var, ...], Runner] = {}
        self._testing = threading.Lock()

    def EvaluationFunction(self) -> Function | None:
        """The metric, if there is one."""
        return self._test.function if self._test else None

    def TestMinibatch(
        self, arguments: Mapping[Any, Value | MinibatchData], *rest: Any, **named: Any
    ) -> float:
        """The metric's sum divided by its number of samples.

        TestMinibatch(arguments, [outputsToFetch,] computeDevice=None, distributed=False)
        """
        if rest and not isinstance(rest[0], Mapping):
            rest = ({}, *rest)
        return self._test_minibatch(arguments, *rest, **named)

    def _test_minibatch(
        self,
        arguments: Mapping[Any, Value | MinibatchData],
        outputsToFetch: MutableMapping[Any, Value | None] | None = None,
        computeDevice: DeviceDescriptor | None = None,
        distributed: bool = False,
    ) -> float:
        metric, outputs = self._test, outputsToFetch or {}
        if metric is None:
            raise ValueError("TestMinibatch needs an evaluation function, and this Trainer was given none.")
        if distributed:
            raise NotImplementedError("Distributed evaluation is not supported.")
        wanted = tuple(map(var_of, outputs))
        with self._testing:
            if wanted not in self._tests:
                check_outputs(wanted, [x.node for x in (metric.function, *self._others)])
                self._tests[wanted] = Runner(wanted, [metric.var], lambda lowered, _: metric.record(lowered))
            runner = self._tests[wanted]
            batch = runner.prepare(unpack(arguments)[0], or_default(computeDevice))
            deliver(runner.run(batch), outputs)
            return metric.sum() / batch.form.samples(metric.axes)


def CreateEvaluator(evaluationFunction: Operand) -> Evaluator:
    """An Evaluator for a metric."""
    return Evaluator(as_function(evaluationFunction))
