"""A step's work with all its addresses and grids fixed: launched plainly, or captured and replayed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import cupy
import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.backends.cuda.launch import CublasCall, Grid, Launch, Pause, Round, Sizes, TimeLoop, Work
from cntk_bridge.backends.cuda.memory import exclusively
from cntk_bridge.backends.cuda.pausing import perform
from cntk_bridge.backends.host import Host, host_call
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.kernel import Buffer

if TYPE_CHECKING:
    from cntk_bridge.backends.cuda.backend import CudaBackend

runtime = cupy.cuda.runtime
# A time loop is replayed from graphs of so many steps. They read their rows of its table from the window.
CHUNKS = (16, 4, 1)
_ENTRY_BYTES = 16
WINDOW = Buffer((2 * CHUNKS[0],), FLOAT64)
Command = Callable[..., None]  # takes `stream`


class _Round(NamedTuple):
    in_turn: list[Command]  # they need the workspace
    apart: list[Command]


class _Stretch:
    """Rounds with nothing for the host to do between them."""

    def __init__(self, rounds: list[_Round]) -> None:
        self.rounds = [x for x in rounds if x.in_turn or x.apart]
        self.graph: Any = None
        self._takes_turns = any(x.in_turn for x in rounds)

    def run(self) -> None:
        if self.graph and not self._takes_turns:
            self.graph.launch(cupy.cuda.Stream.null)
        elif self.graph:
            # It must not come between another thread's plain launches, which may have data in the workspace.
            with exclusively():
                self.graph.launch(cupy.cuda.Stream.null)
        elif self.rounds:
            with exclusively():
                for in_turn, apart in self.rounds:
                    for command in (*in_turn, *apart):
                        command(stream=cupy.cuda.Stream.null)

    def capture(self, streams: Sequence[Any]) -> Any:
        """A round's commands go on parallel branches. The events become the graph's edges."""
        main = streams[0]
        event = cupy.cuda.Event(disable_timing=True)
        main.begin_capture()
        try:
            for in_turn, apart in self.rounds:
                branches = [in_turn] * bool(in_turn) + [[command] for command in apart]
                sides = streams[1 : len(branches)]
                if sides:
                    event.record(main)
                for side in sides:
                    side.wait_event(event)
                for i, branch in enumerate(branches):
                    for command in branch:
                        command(stream=streams[i % len(streams)])
                for side in sides:
                    main.wait_event(side.record(event))
        except BaseException:
            with suppress(RuntimeError):
                main.end_capture()
            raise
        return main.end_capture()


class _Pause(NamedTuple):
    pause: Pause
    addresses: Mapping[Buffer, int]


class _Loop(NamedTuple):
    table: Buffer
    chunks: dict[int, list[_Stretch | _Pause | _Loop]]


class Replay:
    """The first run is plain, so that sizes that come only once cost no capture, and so that cuBLAS has
    chosen and loaded its kernels before it is captured.
    """

    def __init__(
        self,
        backend: CudaBackend,
        work: Work,
        kernels: Mapping[str, Any],
        addresses: Mapping[Buffer, int],
        sizes: Sizes,
    ) -> None:
        self._backend = backend
        self._kernels = kernels
        self._addresses = addresses
        self._sizes = sizes
        self._tables: list[Array] = []
        self._stretches: list[_Stretch] = []
        self._items = self._prepare([(x, addresses) for x in work])
        self._runs = 0

    def run(self, host: Host, time_steps: Mapping[Buffer, int]) -> None:
        if self._runs == 1 and self._backend.captures:
            self._capture()
        self._runs += 1
        self._run(self._items, host, time_steps)

    def _run(
        self, items: list[_Stretch | _Pause | _Loop], host: Host, time_steps: Mapping[Buffer, int]
    ) -> None:
        for item in items:
            if isinstance(item, _Stretch):
                item.run()
            elif isinstance(item, _Loop):
                entry, left = self._addresses[item.table], time_steps[item.table]
                for steps, chunk in item.chunks.items():
                    size = steps * _ENTRY_BYTES
                    for _ in range(left // steps):
                        runtime.memcpyAsync(
                            self._addresses[WINDOW], entry, size, runtime.memcpyDeviceToDevice, 0
                        )
                        self._run(chunk, host, time_steps)
                        entry += size
                    left %= steps
            else:
                cupy.cuda.Stream.null.synchronize()
                if call := host_call(item.pause.step):
                    perform(host, call, item.addresses)
                if host.timer:
                    host.timer.finished(item.pause.step)

    def _capture(self) -> None:
        try:
            with exclusively():
                for stretch in self._stretches:
                    if stretch.rounds:
                        stretch.graph = stretch.capture(self._backend.capture_streams)
        except (MemoryError, RuntimeError) as error:
            self._backend.capture_failed(error)

    def _prepare(
        self, work: Sequence[tuple[Round | Pause | TimeLoop, Mapping[Buffer, int]]]
    ) -> list[_Stretch | _Pause | _Loop]:
        items: list[_Stretch | _Pause | _Loop] = []
        rounds: list[_Round] = []
        for item, addresses in [*work, (None, self._addresses)]:
            if isinstance(item, Round):
                rounds.append(self._round(item, addresses))
                continue
            if rounds:
                self._stretches.append(_Stretch(rounds))
                items.append(self._stretches[-1])
                rounds = []
            if item:
                items.append(_Pause(item, addresses) if isinstance(item, Pause) else self._loop(item))
        return items

    def _loop(self, loop: TimeLoop) -> _Loop:
        body, outer = loop.body, self._addresses
        inner = {**outer, **{x: outer[x.alias] for step in body.steps for x in step.buffers if x.alias}}
        chunks = CHUNKS[-1:] if any(isinstance(x, Pause) for x in loop.work) else CHUNKS
        entries = (outer[WINDOW] + i * _ENTRY_BYTES for i in range(chunks[0]))
        steps = [inner | {body.offset: entry, body.rows: entry + 8} for entry in entries]
        return _Loop(loop.table, {n: self._prepare(_unrolled(loop, steps[:n])) for n in chunks})

    def _round(self, work: Round, addresses: Mapping[Buffer, int]) -> _Round:
        result = _Round([], [])
        for item in work.items:
            if isinstance(item, CublasCall):
                multiply = self._backend.cublas.multiply
                result.in_turn.append(partial(multiply, item.call, addresses, self._sizes.capacities))
                continue
            passes = [part.grids(self._sizes) for part in item.parts]
            together = {i: grids[0] for i, grids in enumerate(passes) if len(grids) == 1 and grids[0].blocks}
            if together:
                result.apart.append(self._command(item, together, addresses))
            for i, grids in enumerate(passes):
                if len(grids) > 1:
                    result.in_turn.extend(self._command(item, {i: grid}, addresses) for grid in grids)
        return result

    def _command(self, launch: Launch, grids: Mapping[int, Grid], addresses: Mapping[Buffer, int]) -> Command:
        """`grids` has those of the parts that run, by their places."""
        arguments: list[int] = []
        for i, part in enumerate(launch.parts):
            pointers = [addresses[x] for x in part.pointers.values()]
            if launch.takes_table:
                self._tables.append(self._backend.empty(len(pointers), np.int64))
                self._tables[-1].set(np.array(pointers, np.int64))
                pointers = [self._tables[-1].data.ptr]
            blocks, numbers = grids.get(i, Grid(0, (0,) * len(part.numbers)))
            arguments += [*pointers, *numbers, blocks]
        blocks = sum(grid.blocks for grid in grids.values())
        words = tuple(np.array(arguments[:-1], np.int64))
        return partial(self._kernels[launch.name], (blocks,), (launch.threads,), words)


def _unrolled(
    loop: TimeLoop, steps: Sequence[Mapping[Buffer, int]]
) -> list[tuple[Round | Pause | TimeLoop, Mapping[Buffer, int]]]:
    """`steps` has the addresses for each time step."""
    if not loop.seam:
        return [(x, addresses) for addresses in steps for x in loop.work]
    first, *middle, last = loop.work
    work = [(x, addresses) for addresses in steps for x in (*middle, loop.seam)]
    return [(first, steps[0]), *work[:-1], (last, steps[-1])]
