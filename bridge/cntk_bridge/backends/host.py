"""What the host does while a run is paused: it performs host calls, and times the steps for a profile."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from cntk_bridge.compiler.ir.extents import Count, resolve
from cntk_bridge.compiler.ir.kernel import Call, Kernel
from cntk_bridge.compiler.ir.routines import HostCall

Arrays = Sequence[NDArray[Any]]
# Takes a host call's operands and results, and gives the function that computes the one from the other.
# That is called again for as long as the arrays stay where they are.
Callback = Callable[[Arrays, Arrays], Callable[[], None]]


class Timer(Protocol):
    def start(self, scalars: Sequence[float]) -> None:
        """A run's first step is about to begin."""

    def finished(self, step: Kernel | Call) -> None:
        """A step has ended, and the next is about to begin."""


class Host:
    """One executable's callbacks, in the order of their slots, and its timer if it is being profiled."""

    def __init__(self) -> None:
        self.callbacks: Sequence[Callback] = ()
        self.timer: Timer | None = None
        self.running = False

    def check_idle(self) -> None:
        """An executable has one place for its inputs, so a callback must not start it again."""
        if self.running:
            raise RuntimeError("A user function cannot run the graph that it is being called from.")

    def prepare(self, call: Call[HostCall], operands: Arrays, results: Arrays) -> Callable[[], None]:
        for operand in operands:
            operand.setflags(write=False)
        return self.callbacks[call.routine.slot](operands, results)


def host_call(step: Kernel | Call) -> Call[HostCall] | None:
    return step if isinstance(step, Call) and isinstance(step.routine, HostCall) else None


def exact_shapes(call: Call[HostCall], counts: Mapping[Count, int]) -> list[tuple[int, ...]]:
    """The shape of each operand, then of each result."""
    shapes = (*call.shapes, *(x.shape for x in call.results))
    return [tuple(resolve(extent, counts) for extent in shape) for shape in shapes]
