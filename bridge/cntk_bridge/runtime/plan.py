"""A lowered graph, compiled for one device."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import cast

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.tensor import nodes
from cntk_bridge.graph.nodes import Signature
from cntk_bridge.ops.context import Axes, Context, Owners
from cntk_bridge.values.device import CPU, DeviceDescriptor
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.view import NDArrayView

# Host data up to this size that a GPU only reads is sent along with each batch, and stays where it is.
_SENT_BYTES = 4096


class Plan:
    """Stored data moves to the plan's device, so that kernels can use it in place."""

    def __init__(self, context: Context, outputs: Sequence[Signature], device: DeviceDescriptor) -> None:
        program = context.program
        self.outputs, self.device = outputs, device
        self.axes = [cast(Axes, count.key) for count in program.counts]
        self._owners = [x.attr.axes for x in program.fed if isinstance(x.attr, Owners)]
        self._sent: list[NDArrayView] = []
        self._resident: list[tuple[Storage, Array]] = []
        for x in nodes([*program.outputs, *program.updates, *program.updates.values()]):
            if x.op == "array" and isinstance(view := x.attr, NDArrayView):
                if (
                    view.Device is CPU is not device
                    and x not in program.updates
                    and view.nbytes <= _SENT_BYTES
                ):
                    self._sent.append(view)
                    program.fed.append(x)
                else:
                    view.storage.settle(device)
                    view.storage.resident = True
                    self._resident.append((view.storage, view.storage.array))
        self._executable = device.backend.compile(program, _flat)

    @property
    def stale(self) -> bool:
        """Whether stored data has since moved to another device."""
        return any(storage.array is not array for storage, array in self._resident)

    def derived(self, layouts: Mapping[Axes, Layout]) -> list[Array]:
        """The fed arrays that follow from the layouts alone."""
        return [layouts[axes].owners for axes in self._owners]

    def run(self, scalars: Sequence[float], arrays: list[Array]) -> list[Array]:
        """`arrays` are the arguments' data, then the derived ones."""
        for view in self._sent:
            arrays.append(view.flat)
        return self._executable.run(scalars, arrays)


def _flat(key: Hashable) -> Array:
    return cast(NDArrayView, key).flat
