"""A lowered graph, compiled for one device."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, cast

from cntk_bridge.backends.base import Array, Backend
from cntk_bridge.backends.cpu.pool import thread_count
from cntk_bridge.compiler.memory import plan_arena
from cntk_bridge.compiler.opcodes import Opcode
from cntk_bridge.ops.context import Context, Derived, Facts
from cntk_bridge.runtime.aliasing import without_aliases
from cntk_bridge.runtime.checks import ErrorRecords
from cntk_bridge.runtime.fetching import Fetched
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.view import NDArrayView

# Host data up to this size that a GPU only reads is sent along with each batch, and stays where it is.
_SENT_BYTES = 4096
_VERSION, _LOANS = attrgetter("version"), attrgetter("loans")


class Plan:
    """Stored data moves to the plan's device, so that kernels can use it in place.

    A run gives the arrays of `outputs`, then what each node of `carriers` leaves for the next one.
    """

    def __init__(
        self, context: Context, outputs: Sequence[Fetched], device: DeviceDescriptor, extension: Any = None
    ) -> None:
        program, self.extension, device = context.program, extension, device.hardware
        self.outputs, self.carriers = outputs, list(context.carried)
        program.outputs += context.carried.values()
        self.constant = all(
            x.op is Opcode.CONST for x in program.outputs
        )  # whether no output depends on data
        self._records = ErrorRecords(context) if context.checks else None
        # A whole training step gives the host nothing, so there is no reason for it to wait.
        self._reports_later = context.training and not context.divided and not outputs
        program = without_aliases(program)
        self._assumed = context.assumed
        self._counts = [cast(Derived, count.key) for count in program.counts]
        self._derived = [x.attr for x in program.fed if isinstance(x.attr, Derived)]
        self._sent: list[NDArrayView] = []
        self._resident: list[tuple[Storage, Array]] = []
        for x in dict.fromkeys([*program.nodes(), *program.updates]):
            if x.op is Opcode.ARRAY and isinstance(view := x.attr, NDArrayView):
                if (
                    view.Device.hardware is CPU is not device
                    and x not in program.updates
                    and view.nbytes <= _SENT_BYTES
                ):
                    self._sent.append(view)
                    program.fed.append(x)
                else:
                    view.storage.settle(device)
                    view.storage.resident = True
                    self._resident.append((view.storage, view.storage.array))
        self._settings = _settings()
        if device is not CPU:  # a GPU replays its whole graph
            program.watched.clear()
        self._executable = device.backend.compile(program, _flat)
        self._watched = _storages(x.key for x in self._executable.schedule.prepared)
        self._written = _storages(x.attr for x in program.updates)
        self._version = 0

    @property
    def stale(self) -> bool:
        """Whether stored data has since moved to another device, or a setting has changed."""
        moved = any(storage.array is not array for storage, array in self._resident)
        return moved or self._settings != _settings()

    def fits(self, facts: Facts) -> bool:
        return all(what(facts) == value for what, value in self._assumed.items())

    def derive(self, facts: Facts) -> tuple[list[float], list[Array]]:
        """The counts, and the fed arrays that follow from the facts."""
        return [count(facts) for count in self._counts], [array(facts) for array in self._derived]

    def scratch_bytes(self, counts: Sequence[int]) -> int:
        """The memory that a run with these counts needs for its temporaries."""
        schedule = self._executable.schedule
        return plan_arena(schedule, dict(zip(schedule.counts, counts, strict=True)))[1]

    def run(self, scalars: Sequence[float], arrays: list[Array]) -> list[Array]:
        """`arrays` are the arguments' data, then the derived ones."""
        for view in self._sent:
            arrays.append(view.flat)
        if watched := self._watched:
            lent, version = any(map(_LOANS, watched)), sum(map(_VERSION, watched))
            if lent or version != self._version:
                self._version, self._executable.prepared = version, False
        try:
            results = self._executable.run(scalars, arrays)
        finally:
            for storage in self._written:
                storage.version += 1
        if self._records and self._reports_later:
            self._executable.backend.before_next_read(self._records.report)
        elif self._records:
            self._records.report()
        return results


def _storages(keys: Iterable[Hashable]) -> list[Storage]:
    return [key.storage for key in keys if isinstance(key, NDArrayView)]


def _settings() -> Hashable:
    return Backend.repeatable, thread_count()


def _flat(key: Hashable) -> Array:
    return cast(NDArrayView, key).flat
