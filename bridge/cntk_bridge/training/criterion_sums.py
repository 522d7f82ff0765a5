"""Sums of a loss or a metric, kept on the device so that no step waits for them."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any
from weakref import ref

from cntk_bridge.compiler.ir.primitives import coordinate
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape, where
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.values.device import CPU
from cntk_bridge.values.types import DataType
from cntk_bridge.values.view import NDArrayView


class Sums:
    """The last minibatch's sum, and the sum of all those that no Tally has fetched yet."""

    def __init__(self) -> None:
        self._view = NDArrayView(DataType.Double, [2], CPU)
        self._unfetched = self._view.SliceView([1], [1])
        # A WeakSet runs Python code when a member dies, where a KeyboardInterrupt would be lost.
        self.tallies: list[ref[Tally]] = []

    def record(self, context: LoweringContext, total: Tensor) -> None:
        """Make each run of a program count as a minibatch with this sum."""
        old = context.stored(self._view)
        kept = where(coordinate(old.shape, 1, old.dtype) > 0, old, 0)
        context.program.updates[old] = kept + reshape(cast(total, old.dtype), (1, 1))

    def last(self) -> float:
        return float(self._view.host[0])

    @uninterrupted
    def fetch(self) -> None:
        """Move what has gathered on the device into every Tally. A GPU must finish its steps first."""
        amount = float(self._unfetched.host[0])
        self._unfetched.SetValue(0)
        living = [tally for reference in self.tallies if (tally := reference())]
        self.tallies = [*map(ref, living)]
        for tally in living:
            tally.fetched += amount


class Tally:
    """One reader's sum since it last started again. Once it is not finite it stays so, and hides nothing."""

    def __init__(self, sums: Sums, lock: AbstractContextManager[Any]) -> None:
        """`lock` is the one that is held during a step."""
        self._sums, self._lock = sums, lock
        self.fetched = 0.0
        with lock:
            sums.fetch()
            sums.tallies.append(ref(self))

    def read(self) -> float:
        with self._lock:
            self._sums.fetch()
            return self.fetched

    def take(self) -> float:
        """Read it, and start again from 0."""
        with self._lock:
            total, self.fetched = self.read(), 0.0
            return total
