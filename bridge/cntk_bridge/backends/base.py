"""What the layers above need from a device."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cntk_bridge.backends.arenas import ArenaPool
from cntk_bridge.backends.budget import BoundedCache
from cntk_bridge.backends.executable import CompiledProgram, Executable
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.canonical import canonical
from cntk_bridge.compiler.ir.kernel import Schedule
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.schedule.scheduler import schedule
from cntk_bridge.compiler.target import Precision, Target

Array = Any  # a NumPy or a CuPy array


class Backend(ABC):
    """One device's memory and compiler."""

    def __init__(self) -> None:
        self.arenas = ArenaPool(lambda size: self.empty(size, np.uint8))
        self.programs: BoundedCache[Hashable, CompiledProgram] = BoundedCache(attrgetter("nbytes"))
        self._programs_lock = threading.RLock()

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

    def compile(
        self, program: Program, resident: Callable[[Hashable], Array], precision: Precision | None = None
    ) -> Executable[Any]:
        """`resident` gives the flat array, on this device, for the key of each one that is not fed.

        Programs of one structure share their schedule and their code, whatever arrays they work on.
        """
        form = canonical(program)
        target = self._target(precision or settings.precision)
        # A profile needs to see its own compilation.
        key = target, form.structure, origins.timed() and object()
        with self._programs_lock:
            compiled = self.programs.get(key)
        reused = compiled is not None
        if compiled is None:
            compiled = self._generate(schedule(form.program, target))
            with self._programs_lock:
                if not self.programs.get(key):
                    self.programs.add(key, compiled)
        keys = {x: form.array_keys[cast(int, x.key)] for x in compiled.schedule.resident}
        executable = compiled.instantiate(self.arenas, {x: resident(key) for x, key in keys.items()})
        executable.reused = reused
        executable.host.callbacks = program.callbacks
        executable.weight_keys = {x: keys[x] for x in compiled.schedule.prepacked_from}
        return executable

    @abstractmethod
    def _target(self, precision: Precision) -> Target: ...

    @abstractmethod
    def _generate(self, schedule: Schedule) -> CompiledProgram: ...
