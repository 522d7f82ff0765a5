"""While node timing is on, plans are compiled to pause after each step, and their times are kept here."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from time import perf_counter
from typing import Any, NamedTuple, TypeVar, cast
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.executable import Executable
from cntk_bridge.backends.settings import settings
from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.extents import Count, Extent, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel
from cntk_bridge.compiler.ir.opcodes import FUNCTIONS, Opcode
from cntk_bridge.compiler.ir.origins import Origin, Origins, Phase
from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.graph.nodes import Node
from cntk_bridge.values.view import NDArrayView

Action = TypeVar("Action", bound=Callable[..., Any])
# The work for an element, where an addition is 1. It only decides the shares of the operations in one kernel.
_WORK = dict.fromkeys(FUNCTIONS - {Opcode.ABS, Opcode.FLOOR}, 8) | {Opcode.DIV: 4}
_WORK |= dict.fromkeys((Opcode.RESHAPE, Opcode.EXPAND, Opcode.CONST), 0)
_WRITE_WORK = 2
_RUNS_KEPT = 1000

records: list[Timings] = []  # those of the plans that have been compiled since timing was last turned on


def set_timing(on: bool) -> None:
    if on:
        records.clear()
    settings.set_timing(on)


def with_origins(action: Action) -> Action:
    """While timing is on, record origins during an action that lowers or compiles."""

    @wraps(action)
    def call(*arguments: Any, **named: Any) -> Any:
        if not settings.timing or origins.current():
            return action(*arguments, **named)
        with origins.recording(Origins(timed=True)):
            return action(*arguments, **named)

    return cast(Action, call)


def attach_timer(executable: Executable[Any], training: bool) -> None:
    """Time the runs of an executable, if it has just been compiled for that."""
    if (found := origins.current()) and found.timed:
        executable.host.timer = timings = Timings(executable, found, training)
        records.append(timings)


class Share(NamedTuple):
    """An operation's part in a step. A weak reference stands for its Node, or for an updated Storage."""

    subject: ref[Any] | None
    phase: Phase
    work: list[tuple[Extent, int]]  # numbers of elements, and the work for each
    written: list[Buffer]  # the temporaries


class Timings:
    """The times of one plan's steps. The first run finds all memory cold, and counts only if it is alone."""

    def __init__(self, executable: Executable[Any], found: Origins, training: bool) -> None:
        schedule = executable.schedule
        self.training = training
        # What the plan computes. One that only updates parameters has none.
        self.nodes = {ref(node) for node in found.subjects}
        self.shares = {step: _shares(step, found) for step in schedule.pauses}
        self._earlier: deque[NDArray[np.float64]] = deque(maxlen=_RUNS_KEPT)
        self._positions = {step: i for i, step in enumerate(schedule.pauses)}
        self.runs = 0
        self.counts: dict[Count, int] = {}  # of the last run
        self.began = 0.0
        self.events: list[tuple[Kernel | Call, float]] = []  # the last run's steps, and when each ended
        self.scratch_bytes = 0
        self._order = schedule.counts
        self._executable = ref(executable)
        self._is_warm = False

    def start(self, scalars: Sequence[float]) -> None:
        if self._is_warm:
            self._earlier.append(self._last_run())
        else:
            self._is_warm = self.runs == 1
            self.runs = 0
        self.runs += 1
        counts = dict(zip(self._order, map(int, scalars), strict=False))
        if (counts != self.counts or not self.scratch_bytes) and (executable := self._executable()):
            self.scratch_bytes = executable.scratch_bytes([*counts.values()])
        self.counts = counts
        self.events = []
        self.began = perf_counter()

    def finished(self, step: Kernel | Call) -> None:
        self.events.append((step, perf_counter()))

    def spans(self) -> Iterator[tuple[Kernel | Call, float, float]]:
        """Each step of the last run, with its beginning and its duration."""
        begin = self.began
        for step, end in self.events:
            yield step, begin, end - begin
            begin = end

    def _last_run(self) -> NDArray[np.float64]:
        seconds = np.zeros(len(self._positions))
        for step, _, duration in self.spans():
            seconds[self._positions[step]] += duration
        return seconds

    def median_seconds(self) -> dict[Kernel | Call, float]:
        """Each step's time in a run. In a mean, one moment without a core would outweigh a short step."""
        medians = np.median([*self._earlier, self._last_run()], axis=0)
        return dict(zip(self._positions, medians.tolist(), strict=True))

    def amount(self, terms: Sequence[tuple[Extent, int]]) -> int:
        """A sum of lengths times numbers, in the last run."""
        return sum(resolve(elements, self.counts) * each for elements, each in terms)


def _shares(step: Kernel | Call, found: Origins) -> list[Share]:
    shares: dict[Origin | None, Share] = defaultdict(lambda: Share(None, Phase.FORWARD, [], []))
    if isinstance(step, Call):
        buffers, in_memory = step.results, step.results
    else:
        buffers = list(dict.fromkeys(store.buffer for loop in step.loops for store in loop.stores))
        in_memory = step.buffers
    for buffer in filter(found.written.__contains__, buffers):
        root, stored = found.written[buffer]
        origin = _origin(root, step, buffer, found)
        share = shares[origin]
        share.work.append((_elements(root), _WRITE_WORK if buffer in in_memory else 0))
        if buffer in in_memory and (buffer.alias or buffer).kind == "temporary":
            share.written.append(buffer.alias or buffer)
        for x in _inlined(root, stored) if isinstance(step, Kernel) else ():
            shares[_recomputed(found.of.get(x), origin)].work.append((_elements(x), _WORK.get(x.op, 1)))
    return [
        share._replace(subject=_weak(origin), phase=origin.phase) if origin else share
        for origin, share in shares.items()
    ]


def _origin(root: Tensor, step: Kernel | Call, buffer: Buffer, found: Origins) -> Origin | None:
    """A matmul that adds to the weights is their gradient far more than it is their update."""
    origin = found.of.get(root)
    is_gradient = isinstance(step, Call) and buffer.kind == "array"
    return origin._replace(phase=Phase.BACKWARD) if origin and is_gradient else origin


def _recomputed(own: Origin | None, stored: Origin | None) -> Origin | None:
    """What the backward pass works out again of the forward pass is backward time."""
    if own and stored and own.phase is Phase.FORWARD and stored.phase is not Phase.FORWARD:
        return own._replace(phase=Phase.BACKWARD)
    return own or stored


def _inlined(root: Tensor, stored: set[Tensor]) -> list[Tensor]:
    below = postorder([root], lambda x: () if x in stored and x is not root else x.sources)
    return [x for x in below if x is root or x not in stored]


def _elements(x: Tensor) -> Extent:
    """How many elements are computed: for a reduction its terms, and for a change to a table its rows."""
    if x.op is Opcode.RESHAPE:
        return _elements(x.sources[0])
    if x.op in (Opcode.REDUCE, Opcode.SEGMENT_SUM):
        return x.sources[0].size
    return x.sources[2].size if x.op in (Opcode.PUT, Opcode.PUT_DISJOINT, Opcode.SCATTER_ADD) else x.size


def _weak(origin: Origin) -> ref[Any] | None:
    if isinstance(origin.subject, NDArrayView):
        return ref(origin.subject.storage)
    return ref(origin.subject) if isinstance(origin.subject, Node) else None
