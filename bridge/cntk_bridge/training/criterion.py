"""A loss or a metric, and its sums, which stay on the device so that no step waits for them."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any
from weakref import ref

from cntk_bridge.api.function import as_function
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.primitives import coordinate, total
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape, where
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.values.device import CPU
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView


class CriterionSums:
    """Two numbers on the device: the last minibatch's sum, and the sum since the last `fetch`."""

    def __init__(self) -> None:
        self._view = NDArrayView(DataType.Double, [2], CPU)
        self._unfetched = self._view.SliceView([1], [1])
        # A WeakSet runs Python code when a member dies, where a KeyboardInterrupt would be lost.
        self.running_totals: list[ref[RunningTotal]] = []

    def record(self, context: LoweringContext, amount: Tensor) -> None:
        """Make each run of a program record `amount` as one minibatch's sum."""
        old = context.stored(self._view)
        # The first element is replaced, and the second is added to.
        kept = where(coordinate(old.shape, 1, old.dtype) > 0, old, 0)
        context.program.updates[old] = kept + reshape(cast(amount, old.dtype), (1, 1))

    def last(self) -> float:
        return float(self._view.host[0])

    @uninterrupted
    def fetch(self) -> None:
        """Move the device's sum into every RunningTotal. This waits for a GPU to finish its steps."""
        amount = float(self._unfetched.host[0])
        self._unfetched.SetValue(0)
        referents = [reference() for reference in self.running_totals]
        living = [running_total for running_total in referents if running_total]
        self.running_totals = [ref(running_total) for running_total in living]
        for running_total in living:
            running_total.fetched += amount


class RunningTotal:
    """One observer's sum of a criterion over minibatches. After a NaN or infinity it stays non-finite."""

    def __init__(self, sums: CriterionSums, lock: AbstractContextManager[Any]) -> None:
        """`lock` is the one that is held during a step."""
        self._sums = sums
        self._lock = lock
        self.fetched = 0.0
        with lock:
            sums.fetch()
            sums.running_totals.append(ref(self))

    def read(self) -> float:
        with self._lock:
            self._sums.fetch()
            return self.fetched

    def take(self) -> float:
        """Return the total, and start again from 0."""
        with self._lock:
            amount = self.read()
            self.fetched = 0.0
            return amount


class Criterion:
    """A loss or a metric. Each run leaves its sum on the device, to be fetched only if it is asked for."""

    def __init__(self, function: Operand) -> None:
        self.function = as_function(function)
        self.var = var_of(function)
        # The variables whose samples an average divides by. As in CNTK, training takes the nearest one with
        # dynamic axes, but TestMinibatch looks only at the first operand: a function of a mean is undivided.
        self.counted = self.counted_in_tests = self.var
        if not self.var.signature.axes:
            self.counted = next((x for x in _nearest_first(self.var) if x.signature.axes), self.var)
            self.counted_in_tests = next(iter(self.function.node.inputs), self.var)
        # Progress writers and sessions read these: each minibatch must be recorded in them exactly once.
        self.sums = CriterionSums()

    def record(self, lowered: Lowered) -> None:
        self.sums.record(lowered.context, total(lowered.tensor(self.var)))

    def record_exactly(self, lowered: Lowered) -> None:
        """Sum in double, so that how the samples are divided into minibatches does not show."""
        self.sums.record(lowered.context, total(cast(lowered.tensor(self.var), FLOAT64)))

    def sum(self) -> float:
        return self.sums.last()


def _nearest_first(root: Var) -> list[Var]:
    graph = Flat([root])
    order = []
    seen = set()
    stack = [graph.resolve(root)]
    while stack:
        var = stack.pop()
        if var not in seen:
            seen.add(var)
            order.append(var)
            stack += reversed(graph.operands(var))
    return order
