"""Evaluator: the average of a metric over minibatches."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any, overload

from cntk_bridge.api.function import (
    Function,
    Key,
    OutputKey,
    OutputValue,
    as_function,
    by_var,
    check_outputs,
    deliver,
)
from cntk_bridge.api.profile import Profile, print_profile, profile_of
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.graph.nodes import Var
from cntk_bridge.readers.streams import MinibatchData
from cntk_bridge.runtime.runner import Memory, Runner
from cntk_bridge.training.criterion import Criterion
from cntk_bridge.training.distributed.communicator import MPICommunicator, on_all_workers
from cntk_bridge.training.progress_writer import ProgressWriter, ProgressWriters
from cntk_bridge.values.device import DeviceDescriptor, or_default
from cntk_bridge.values.types import as_flag
from cntk_bridge.values.value import Value

__all__ = ["CreateEvaluator"]


def unpack(arguments: Mapping[Any, Value | MinibatchData]) -> tuple[dict[Var, Any], bool]:
    """The Value for each variable, and whether a reader marked the end of a sweep."""
    if not hasattr(arguments, "items"):
        raise TypeError(f"Arguments are a dictionary from Variable to Value, not {type(arguments).__name__}.")
    values = by_var(arguments)
    sweep_end = False
    for var, given in values.items():
        if isinstance(given, MinibatchData):
            values[var] = given.data
            sweep_end = sweep_end or given.sweepEnd
    return values, sweep_end


class Evaluator:
    """Measures a metric on minibatches without changing the model. See `CNTKLib.CreateEvaluator`."""

    def __init__(
        self, evaluation: Operand | None, *others: Function, writers: Iterable[ProgressWriter] | None = None
    ) -> None:
        self.writers = ProgressWriters(writers)
        self._test_total = 0.0  # the metric's sum since the last summary
        self._test_metric = None if evaluation is None else Criterion(evaluation)
        self._others = others  # the further graphs whose outputs TestMinibatch can fetch
        self._test_runners: dict[tuple[Var, ...], Runner] = {}
        self._test_lock = threading.RLock()
        self._test_memory: Memory = {}  # the recurrent state of truncated sequences

    def EvaluationFunction(self) -> Function | None:
        """Return the metric, if there is one."""
        return self._test_metric.function if self._test_metric else None

    @overload
    def TestMinibatch(
        self,
        arguments: Mapping[Key, Value | MinibatchData],
        computeDevice: DeviceDescriptor | None = None,
        distributed: bool = False,
    ) -> float: ...

    @overload
    def TestMinibatch(
        self,
        arguments: Mapping[Key, Value | MinibatchData],
        outputsToFetch: MutableMapping[OutputKey, OutputValue],
        computeDevice: DeviceDescriptor | None = None,
        distributed: bool = False,
    ) -> float: ...

    def TestMinibatch(
        self, arguments: Mapping[Any, Value | MinibatchData], *rest: Any, **named: Any
    ) -> float:
        """Return the metric's average over the samples of a minibatch. The model does not change.

        Args:
            arguments: The data for each input variable.
            outputsToFetch: Further outputs to compute. Each entry's value is set to the result.
            computeDevice: The device to compute on. Without it, the default device is used.
            distributed: Whether to average over the data of all workers, each of which must make this call.

        Raises:
            ValueError: An input has no data or data of the wrong shape, or a Trainer has no metric.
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
        metric = self._test_metric
        outputs = {} if outputsToFetch is None else outputsToFetch
        if not isinstance(outputs, MutableMapping):
            raise TypeError(f"outputsToFetch must be a dictionary, not {type(outputs).__name__}.")
        distributed = as_flag("distributed", distributed)
        device = or_default(computeDevice)
        if metric is None:
            raise ValueError("TestMinibatch needs an evaluation function, and this Trainer was given none.")

        def own_share() -> tuple[float, int]:
            if distributed and not arguments:
                return 0.0, 0
            return self._measure(metric, arguments, outputs, device)

        with self._test_lock:
            group = MPICommunicator() if distributed else None
            shares = on_all_workers(group, own_share, "TestMinibatch")
            amount, samples = map(sum, zip(*shares, strict=True))
            if not samples:
                raise ValueError("TestMinibatch has nothing to average: no worker was given a sample.")
            self._test_total += amount
            self.writers.tested(samples, self._test_total)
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
        if wanted not in self._test_runners:
            check_outputs(wanted, [x.node for x in (metric.function, *self._others)])
            self._test_runners[wanted] = Runner(
                wanted,
                [metric.var],
                lambda lowered, _: metric.record_exactly(lowered),
                memory=self._test_memory,
            )
        runner = self._test_runners[wanted]
        batch = runner.prepare(unpack(arguments)[0], device)
        deliver(runner.run(batch), outputs)
        return metric.sum(), batch.key.layout(metric.counted_in_tests).samples

    def SummarizeTestProgress(self) -> None:
        """Send the progress writers the totals of `TestMinibatch` since the last summary."""
        with self._test_lock:
            amount = self._test_total
            self._test_total = 0.0
            self.writers.summarize_test(amount)
            self.writers.call_due()

    def GetProfile(self) -> Profile:
        """Return the time and memory of each layer, in the steps since `CNTKLib.EnableNodeTiming`.

        A Trainer's profile is of its training steps, and an Evaluator's of its tests.

        Raises:
            RuntimeError: There has been no such step.
        """
        return profile_of([self._test_metric.function.node] if self._test_metric else [], False)

    def PrintNodeTiming(self) -> None:
        """Print the table of `GetProfile`. If nothing has been timed, say so on standard error."""
        print_profile(self.GetProfile)


def CreateEvaluator(
    evaluationFunction: Operand, progressWriters: Iterable[ProgressWriter] | None = None
) -> Evaluator:
    """Make an Evaluator, which averages a metric over minibatches.

    Args:
        evaluationFunction: The metric, such as a classification error.
        progressWriters: Writers to tell of each test minibatch and summary.
    """
    return Evaluator(as_function(evaluationFunction), writers=progressWriters)
