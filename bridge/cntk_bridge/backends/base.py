"""What the layers above need from a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.compiler.ir.extents import Count, resolve
from cntk_bridge.compiler.ir.kernel import Schedule
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.schedule.memory import capacity, plan_arena

Array = Any  # a NumPy or a CuPy array
Binding = TypeVar("Binding")
_MAX_BINDINGS = 64


class Backend(ABC):
    """One device's memory and compiler."""

    @abstractmethod
    def empty(self, size: int, dtype: DTypeLike) -> Array:
        """A flat array on the device."""

    @abstractmethod
    def assign(self, target: Array, source: Array | float) -> None:
        """Fill an array of this device with a number, or from an array of its shape on any device."""

    @abstractmethod
    def to_host(self, array: Array) -> NDArray[Any]:
        """The array's contents once all earlier work is done; the array itself if it is on the host."""

    @abstractmethod
    def before_next_read(self, check: Callable[[], None]) -> None:
        """Call something that reads results and may raise: at once if that takes no waiting."""

    @abstractmethod
    def compile(self, program: Program, resident: Callable[[Hashable], Array]) -> Executable[Any]:
        """`resident` gives the flat array, on this device, for the key of each one that is not fed."""


class Executable(ABC, Generic[Binding]):
    """A compiled program and its scratch memory. One thread at a time may run it.

    A binding fixes every address and grid for one capacity of the counts.
    """

    def __init__(self, backend: Backend, schedule: Schedule, resident: Callable[[Hashable], Array]) -> None:
        self.backend = backend
        self.schedule = schedule
        self.resident = {buffer: resident(buffer.key) for buffer in schedule.resident}
        self.arena: Array = np.empty(0, np.uint8)
        self.prepacked = False  # the caller clears it when a weight changes
        self._bindings: OrderedDict[tuple[int, ...], tuple[Binding, list[int]]] = OrderedDict()
        self._counts: Sequence[float] | None = None
        self._current: tuple[Binding, list[Array]]

    def run(self, scalars: Sequence[float], arrays: Sequence[Array]) -> list[Array]:
        """Run on the counts followed by the scalars, and flat fed arrays. Returns new, flat outputs."""
        counts = scalars[: len(self.schedule.counts)]
        if counts != self._counts:
            self._select([int(count) for count in counts])
            self._counts = counts
        binding, outputs = self._current
        return self._launch(binding, scalars, arrays, outputs)

    def _select(self, counts: list[int]) -> None:
        schedule = self.schedule
        key = tuple(map(capacity, counts))
        self._counts = None
        if key not in self._bindings:
            capacities = dict(zip(schedule.counts, key, strict=True))
            offsets, size = plan_arena(schedule, capacities)
            if size > self.arena.size:
                self.forget_bindings()
                self.arena = self._allocate(size)
                self.prepacked = False
            places = [offsets[buffer] for buffer, _ in schedule.outputs]
            self._bindings[key] = self._bind(capacities, offsets), places
            if len(self._bindings) > _MAX_BINDINGS:
                self._bindings.popitem(last=False)
        self._bindings.move_to_end(key)
        binding, places = self._bindings[key]
        exact = dict(zip(schedule.counts, counts, strict=True))
        outputs = [
            self.arena[place : place + resolve(buffer.size, exact) * buffer.dtype.itemsize].view(buffer.dtype)
            for place, (buffer, _) in zip(places, schedule.outputs, strict=True)
        ]
        self._current = binding, outputs

    def forget_bindings(self) -> None:
        """Call before moving memory that bindings point into."""
        self._bindings.clear()
        self._counts = None

    def _allocate(self, size: int) -> Array:
        return self.backend.empty(size, np.uint8)

    @abstractmethod
    def _bind(self, capacities: dict[Count, int], offsets: dict[Any, int]) -> Binding: ...

    @abstractmethod
    def _launch(
        self, binding: Binding, scalars: Sequence[float], arrays: Sequence[Array], outputs: list[Array]
    ) -> list[Array]: ...
