"""Memory for pre-packed weights. Programs that rearrange one array in the same way share the result."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from weakref import WeakValueDictionary

from cntk_bridge.backends.arenas import Array
from cntk_bridge.backends.cpu.threadpool import Job, aligned
from cntk_bridge.compiler.ir.kernel import Buffer, Schedule
from cntk_bridge.compiler.schedule.memory import aligned_size


class _SharedLayout:
    def __init__(self, size: int) -> None:
        self.memory = aligned(size)
        self.stamp: Hashable = None  # that of the weights when they were packed


# By the weights' address. Whoever holds a layout holds the weights too, so the address stays theirs.
_layouts: WeakValueDictionary[Hashable, _SharedLayout] = WeakValueDictionary()
_lock = threading.RLock()


class Prepacked:
    """An executable's pre-packed buffers."""

    def __init__(self, schedule: Schedule, resident: Mapping[Buffer, Array]) -> None:
        self.memory: dict[Buffer, Array] = {}
        self.own_bytes = 0
        self._shared: list[tuple[_SharedLayout, Buffer]] = []
        for buffer, layout in schedule.prepacked.items():
            size = aligned_size(buffer, {})
            if layout is None:
                self.memory[buffer] = aligned(size)
                self.own_bytes += size
                continue
            key = resident[layout.weights].ctypes.data, layout.formula
            with _lock:
                shared = _layouts[key] = _layouts.get(key) or _SharedLayout(size)
            self._shared.append((shared, layout.weights))
            self.memory[buffer] = shared.memory

    def refresh(self, rearranging: Job, computing: Job, stamps: Mapping[Buffer, Hashable]) -> None:
        """Weights without a stamp are always packed.

        A layout that is current may be written again, with the same bits, while another thread reads it.
        """
        with _lock:
            if any(weights not in stamps or stamps[weights] != x.stamp for x, weights in self._shared):
                rearranging.run()
                for layout, weights in self._shared:
                    layout.stamp = stamps.get(weights)
        computing.run()
