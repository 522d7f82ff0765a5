"""Evaluator: the average of a metric over minibatches."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

from cntk_bridge.api.function import Function, as_function, by_var, check_outputs, deliver
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.primitives import total
from cntk_bridge.compiler.ir.tensor import cast
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import Flat
from cntk_bridge.readers.streams import MinibatchData
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Memory, Runner
from cntk_bridge.training.criterion_sums import Sums
from cntk_bridge.training.distributed.communicator import MPICommunicator
from cntk_bridge.training.progress_writer import ProgressWriter, Writers
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.types import as_flag
from cntk_bridge.values.value import Value

__all__ = ["CreateEvaluator"]


class Criterion:
    """A loss or a metric. Each run leaves its sum on the device, to be fetched only if it is asked for."""

    def __init__(self, function: Operand) -> None:
        self.function, self.var = as_function(function), var_of(function)
        # Samples are counted on the nearest variable that has any. TestMinibatch looks no further than the
        # first operand, so it leaves a function of a mean undivided.
        self.counted = self.counted_in_tests = self.var
        if not self.var.signature.axes:
            self.counted = next((x for x in _nearest_first(self.var) if x.signature.axes), self.var)
            self.counted_in_tests = next(iter(self.function.node.inputs), self.var)
        # Progress writers and sessions read these: each minibatch must be recorded in them exactly once.
        self.sums = Sums()

    def record(self, lowered: Lowered) -> None:
        self.sums.record(lowered.context, total(lowered.tensor(self.var)))

    def record_exactly(self, lowered: Lowered) -> None:
        """Sum in double, so that how the samples are divided into minibatches does not show."""
        self.sums.record(lowered.context, total(cast(lowered.tensor(self.var), FLOAT64)))

    def sum(self) -> float:
        return self.sums.last()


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

    def __init__(
        self, evaluation: Operand | None, *others: Function, writers: Iterable[ProgressWriter] | None = None
    ) -> None:
        self.writers, self._tested = Writers(writers), 0.0
        self._test = None if evaluation is None else Criterion(evaluation)
        self._others = others
        self._tests: dict[tuple[Var, ...], Runner] = {}
        self._testing = threading.RLock()
        self._test_memory: Memory = {}  # for sequences that continue

    def EvaluationFunction(self) -> Function | None:
        """The metric, if there is one."""
        return self._test.function if self._test else None

    def TestMinibatch(
        self, arguments: Mapping[Any, Value | MinibatchData], *rest: Any, **named: Any
    ) -> float:
        """The metric's sum divided by its number of samples; with `distributed`, those of all workers.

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
        metric, outputs = self._test, {} if outputsToFetch is None else outputsToFetch
        if not isinstance(outputs, MutableMapping):
            raise TypeError(f"outputsToFetch must be a dictionary, not {type(outputs).__name__}.")
        distributed, device = as_flag("distributed", distributed), or_default(computeDevice)
        if metric is None:
            raise ValueError("TestMinibatch needs an evaluation function, and this Trainer was given none.")

        def own_share() -> tuple[float, int]:
            if distributed and not arguments:
                return 0.0, 0
            return self._measure(metric, arguments, outputs, device)

        with self._testing:
            shares = MPICommunicator().together(own_share, "TestMinibatch") if distributed else [own_share()]
            amount, samples = map(sum, zip(*shares, strict=True))
            if not samples:
                raise ValueError("TestMinibatch has nothing to average: no worker was given a sample.")
            self._tested += amount
            self.writers.tested(samples, self._tested)
            self.writers.call_due()
            return float(amount / samples)

    def _measure(
        self,
        metric: Criterion,
        arguments: Mapping[Any, Value | MinibatchData],
        outputs: MutableMapping[Any, Value | None],
        device: DeviceDescriptor,
    ) -> tuple[float, int]:
        wanted = tuple(map(var_of, outputs))
        if wanted not in self._tests:
            check_outputs(wanted, [x.node for x in (metric.function, *self._others)])
            self._tests[wanted] = Runner(
                wanted,
                [metric.var],
                lambda lowered, _: metric.record_exactly(lowered),
                memory=self._test_memory,
            )
        runner = self._tests[wanted]
        batch = runner.prepare(unpack(arguments)[0], device)
        deliver(runner.run(batch), outputs)
        return metric.sum(), batch.key.layout(metric.counted_in_tests).samples

    def SummarizeTestProgress(self) -> None:
        """Give the progress writers the totals of TestMinibatch since the last summary."""
        with self._testing:
            amount, self._tested = self._tested, 0.0
            self.writers.summarize_test(amount)
            self.writers.call_due()

    def PrintNodeTiming(self) -> None:
        """Prints nothing: operations are fused, so none has a time of its own."""


def CreateEvaluator(
    evaluationFunction: Operand, progressWriters: Iterable[ProgressWriter] | None = None
) -> Evaluator:
    """An Evaluator for a metric."""
    return Evaluator(as_function(evaluationFunction), writers=progressWriters)
