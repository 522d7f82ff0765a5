"""A lowered graph, compiled for one device."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, cast

from cntk_bridge.backends.base import Array
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler import debug
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.extents import Free
from cntk_bridge.compiler.ir.kernel import Buffer
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import nodes
from cntk_bridge.ops.lowering_context import BatchMetadata, Derived, FreeLengths, LoweringContext
from cntk_bridge.runtime.aliasing import without_aliases
from cntk_bridge.runtime.checks import ErrorRecords
from cntk_bridge.runtime.fetching import Fetched
from cntk_bridge.runtime.garbage import count_new_arrays
from cntk_bridge.runtime.timing import attach_timer, with_origins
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

    @with_origins
    def __init__(
        self,
        context: LoweringContext,
        outputs: Sequence[Fetched],
        device: DeviceDescriptor,
        reason: str,
        extension: Any = None,
    ) -> None:
        """`reason` says what is being compiled and why, for CNTK_BRIDGE_DEBUG."""
        start = time.perf_counter()
        program, self.extension, device = context.program, extension, device.hardware
        self.outputs = outputs
        self.carriers = list(context.carried)
        program.outputs += context.carried.values()
        # Whether the outputs follow from the metadata alone.
        self.constant = not (program.definitions or program.callbacks) and all(
            isinstance(x.attr, Derived) for x in nodes(program.outputs) if x.op is Opcode.ARRAY
        )
        self._records = ErrorRecords(context) if context.checks else None
        # A whole training step gives the host nothing, so there is no reason for it to wait.
        self._reports_later = context.training and not context.accumulating and not outputs
        origins.updating(program.updates)
        program = without_aliases(program)
        self._assumed = context.assumed
        self.free = context.free or FreeLengths()
        keys = (count.key for count in program.counts)
        self._counts = [
            self.free.sources[x.number] if isinstance(x, Free) else cast(Derived, x) for x in keys
        ]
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
                    if not view.storage.resident:
                        count_new_arrays(view.storage.array.nbytes)
                    view.storage.resident = True
                    self._resident.append((view.storage, view.storage.array))
        self._settings = settings.key
        if device is not CPU:  # a GPU replays its whole graph
            program.prepackable.clear()
        self._executable = device.backend.compile(program, _flat)
        attach_timer(self._executable, context.training)
        self._backend = device.backend
        self.nbytes = self._executable.nbytes
        self._prepacked_from = _storages(self._executable.weight_keys.values())
        self._written = _storages(x.attr for x in program.updates)
        self._version = -1
        milliseconds = 1000 * (time.perf_counter() - start)
        steps = len(self._executable.schedule.all_steps)
        how = ", with code that another graph had" if self._executable.reused else ""
        debug.show("compile", lambda: f"{reason}: {steps} steps for {device} in {milliseconds:.0f} ms{how}")

    @property
    def stale(self) -> bool:
        """Whether stored data has since moved to another device, or a setting has changed."""
        moved = any(storage.array is not array for storage, array in self._resident)
        return moved or self._settings != settings.key

    def fits(self, metadata: BatchMetadata) -> bool:
        assumed = self._assumed.items()
        return all(what(metadata) == value for what, value in assumed) and self.free.fit(metadata)

    def misfit(self, metadata: BatchMetadata) -> str:
        """For a minibatch that does not fit, the first thing that differs. Later ones may depend on it."""
        pairs = ((value, what(metadata)) for what, value in self._assumed.items())
        changed = next((f"{old} is now {new}" for old, new in pairs if old != new), None)
        return changed or f"the free lengths {self.free.values(metadata)} need other formulas"

    def derive(self, metadata: BatchMetadata) -> tuple[list[float], list[Array]]:
        """The counts, and the fed arrays that follow from the metadata."""
        return [count(metadata) for count in self._counts], [array(metadata) for array in self._derived]

    def scratch_bytes(self, counts: Sequence[int]) -> int:
        """The memory that a run with these counts needs for its temporaries."""
        return self._executable.scratch_bytes(counts)

    def run(self, scalars: Sequence[float], arrays: list[Array]) -> list[Array]:
        """`arrays` are the arguments' data, then the derived ones."""
        for view in self._sent:
            arrays.append(view.flat)
        if prepacked_from := self._prepacked_from:
            lent = any(map(_LOANS, prepacked_from))
            version = sum(map(_VERSION, prepacked_from))
            if lent or version != self._version:
                self._version = version
                self._executable.weights_changed(self._stamps())
        try:
            results = self._executable.run(scalars, arrays)
        finally:
            for storage in self._written:
                storage.version += 1
        if self._records and self._reports_later:
            self._backend.before_next_read(self._records.report)
        elif self._records:
            self._records.report()
        return results

    def _stamps(self) -> dict[Buffer, Hashable]:
        """Weights that NumPy or C# can write unseen have none."""
        pairs = zip(self._executable.weight_keys, self._prepacked_from, strict=True)
        return {buffer: (id(x), x.version) for buffer, x in pairs if not x.loans}


def _storages(keys: Iterable[Hashable]) -> list[Storage]:
    return [key.storage for key in keys if isinstance(key, NDArrayView)]


def _flat(key: Hashable) -> Array:
    return cast(NDArrayView, key).flat
