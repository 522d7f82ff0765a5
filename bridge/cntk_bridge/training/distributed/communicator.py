"""The process group of an MPI job, and the messages between its workers.

Every exchange opens with the same collective call, in which each worker sends a label that says what it is
doing. So a worker that has exited, failed or taken another path causes an error, not a deadlock.
"""

from __future__ import annotations

import atexit
import os
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType, TracebackType
from typing import Any, TypeVar
from weakref import WeakMethod

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.cpu import threadpool
from cntk_bridge.files import error_text
from cntk_bridge.values.arrays import ArrayData, real_numbers

__all__ = ["MPICommunicator"]

T = TypeVar("T")
_LEAVING = "leaving the job"
_IDLE = "training on no data"
_MEETING = "calling meeting "
# How often a call is repeated for workers that are idle. They may be that many steps behind.
_MOST_IDLE_CALLS = 1_000_000
_LARGEST_MESSAGE = 1 << 30  # before version 4, MPI counts in 32 bits
# A worker's exception is raised on the others as the first of these classes that it belongs to.
_ERRORS = (MemoryError, NotImplementedError, FileNotFoundError, OSError, TypeError, ValueError)


@dataclass(frozen=True)
class DistributedWorkerDescriptor:
    """One process of a distributed job.

    Attributes:
        m_globalRank: Its number in the job, from 0.
        m_hostId: The name of its machine.
        m_localRank: Its number among the workers on that machine, from 0.
    """

    m_globalRank: int
    m_hostId: str
    m_localRank: int

    def IsMain(self) -> bool:
        """Return whether this is worker 0, the one that writes files."""
        return self.m_globalRank == 0


def _usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


class DistributedCommunicator:
    """Connects the workers of a distributed job. Get it from `CNTKLib.MPICommunicator`.

    Warning:
        All workers must make the same calls in the same order.
    """

    _described_as = "what CNTKLib.MPICommunicator gives"

    def __init__(self, mpi: ModuleType) -> None:
        self.mpi: Any = mpi
        self.world = mpi.COMM_WORLD.Dup()  # keeps our messages apart from the program's own
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        self.lock = threading.Lock()
        self._open = True
        self._meetings: dict[str, WeakMethod[Callable[[], None]]] = {}
        cores = _usable_cores()
        machines = self.all_gather((socket.gethostname(), cores), "starting")
        hosts = [host for host, _ in machines]
        self._workers = [
            DistributedWorkerDescriptor(rank, host, m_localRank=hosts[:rank].count(host))
            for rank, host in enumerate(hosts)
        ]
        # Workers that may run on the same cores divide them, so that their threads do not compete.
        competing = sum(host == hosts[self.rank] and bool(other & cores) for host, other in machines)
        threadpool.set_thread_count(min(threadpool.thread_count(), max(len(cores) // competing, 1)))

    def Workers(self) -> list[DistributedWorkerDescriptor]:
        """Return all the workers, in order of rank."""
        return list(self._workers)

    def CurrentWorker(self) -> DistributedWorkerDescriptor:
        """Return the worker that this process is."""
        return self._workers[self.rank]

    def Barrier(self) -> None:
        """Wait until every worker has called this."""
        self.all_gather(None, "Barrier")

    def Sum(self, numbers: float | ArrayData) -> NDArray[np.float64]:
        """Sum numbers over the workers, element by element. Every worker gets exactly the same result.

        Args:
            numbers: This worker's numbers.

        Raises:
            ValueError: The workers passed different amounts of numbers.
        """
        rows = self.on_all(lambda: np.array(real_numbers(np.asarray(numbers), "numbers"), np.float64), "Sum")
        shapes = {row.shape for row in rows}
        if len(shapes) > 1:
            raise ValueError(f"Sum needs as many numbers from each worker, not the shapes {sorted(shapes)}.")
        total: NDArray[np.float64] = np.sum(rows, 0)
        return total

    def Broadcast(self, message: T) -> T:
        """Return the main worker's message on every worker.

        Args:
            message: What to send. It is ignored on all workers but the main one.
        """
        return self.on_main(lambda: message, "Broadcast")

    @staticmethod
    def Finalize() -> None:
        """Leave the job, waiting until every worker does. This happens by itself when the process exits."""
        if MPICommunicator.cache_info().currsize:
            MPICommunicator()._leave()

    def all_gather(self, item: T, label: str) -> list[T]:
        """Return each worker's item, by rank. `label` names the call, and must be the same on all."""
        for _ in range(_MOST_IDLE_CALLS):
            messages = self._after_meetings(item, label)
            labels = {other for other, _ in messages}
            if _IDLE not in labels or _LEAVING in labels:
                break
        for rank, (other, _) in enumerate(messages):
            if other != label:
                raise RuntimeError(
                    f"The workers are out of step: worker {self.rank} is at '{label}', "
                    f"and worker {rank} at '{other}'."
                )
        return [item for _, item in messages]

    def all_are_idle(self) -> bool:
        """For a worker without data. If others are at another call, they wait for this one to get there."""
        labels = [other for other, _ in self._after_meetings(None, _IDLE)]
        if _LEAVING in labels:
            raise RuntimeError(f"Worker {labels.index(_LEAVING)} has left the job before training ended.")
        return set(labels) == {_IDLE}

    def new_meeting(self, method: Callable[[], None]) -> str:
        """A label for `all_gather` with which one worker makes all run their `method`.

        The others run it within their next call, whichever that is, and then go on with that call.
        """
        label = f"{_MEETING}{len(self._meetings)}"
        self._meetings[label] = WeakMethod(method)
        return label

    def _after_meetings(self, item: T, label: str) -> list[tuple[str, T]]:
        """Each worker's label and item, once this one has attended the meetings that others have called."""
        while True:
            with self.lock:
                if not self._open or self.mpi.Is_finalized():
                    raise RuntimeError("This worker has left the job: the communicator was finalised.")
                messages: list[tuple[str, T]] = self.world.allgather((label, item))
            labels = [other for other, _ in messages]
            meeting = next((other for other in labels if other.startswith(_MEETING)), None)
            if meeting is None or _LEAVING in labels:
                return messages
            attend = self._meetings[meeting]() if meeting in self._meetings else None
            if attend is None:
                raise RuntimeError(
                    f"The workers are out of step: worker {labels.index(meeting)} is using a learner "
                    f"that worker {self.rank} does not have."
                )
            attend()
            if meeting == label:
                return [(label, item)] * self.size

    def on_all(self, action: Callable[[], T], label: str) -> list[T]:
        """Run an action on each worker, and return all the results. If it raises on any, all raise."""
        try:
            result = action()
        except Exception as error:
            kind = next((x for x in _ERRORS if isinstance(error, x)), RuntimeError)
            self.all_gather((kind(f"Worker {self.rank}: {error_text(error)}"), None), label)
            raise
        outcomes: Sequence[tuple[Exception | None, T]] = self.all_gather((None, result), label)
        for failure, _ in outcomes:
            if failure:
                raise failure
        return [result for _, result in outcomes]

    def on_main(self, action: Callable[[], T], label: str) -> T:
        """Run an action on the main worker alone. All workers get its result, or its exception."""
        results: list[Any] = self.on_all(lambda: None if self.rank else action(), label)
        result: T = results[0]
        return result

    def broadcast_bytes(self, make: Callable[[], bytes], label: str) -> bytes:
        """Like `on_main`, for a result that may be too large for one message."""
        make = cache(make)
        size = self.on_main(lambda: len(make()), label)
        data = memoryview(bytearray(size if self.rank else make()))
        with self.lock:
            for start in range(0, size, _LARGEST_MESSAGE):
                self.world.Bcast(data[start : start + _LARGEST_MESSAGE])
        return bytes(data)

    def gather_bytes(self, make: Callable[[], bytes], label: str) -> list[bytes]:
        """On the main worker, what each of the others makes; on those, an empty list."""
        make = cache(make)
        sizes = self.on_all(lambda: len(make()) if self.rank else 0, label)
        parts = [memoryview(make())] if self.rank else [memoryview(bytearray(size)) for size in sizes[1:]]
        with self.lock:
            for sender, data in enumerate(parts, 1):
                for start in range(0, len(data), _LARGEST_MESSAGE):
                    if self.rank:
                        self.world.Send(data[start : start + _LARGEST_MESSAGE], 0)
                    else:
                        self.world.Recv(data[start : start + _LARGEST_MESSAGE], sender)
        return [] if self.rank else list(map(bytes, parts))

    def _leave(self) -> None:
        if not self._open or self.mpi.Is_finalized():
            return
        try:
            if self.lock.locked():
                raise RuntimeError("Another thread is still waiting for the other workers.")
            self.all_gather(None, _LEAVING)
        except RuntimeError as error:
            print(f"Worker {self.rank} stops the job. {error}", file=sys.stderr)
            self._abort()
        self._open = False
        self.mpi.Finalize()

    def _abort(self) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        self.world.Abort(1)

    def _guard_the_exit(self) -> None:
        report = sys.excepthook

        def fail(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            report(kind, error, trace)
            if self._open and self.size > 1:
                self._abort()

        sys.excepthook = fail
        atexit.register(self._leave)  # .NET runs these too, but never mpi4py's own handler


def on_all_workers(group: DistributedCommunicator | None, action: Callable[[], T], label: str) -> list[T]:
    """`group.on_all`, where None stands for this process alone."""
    return group.on_all(action, label) if group else [action()]


def on_main_worker(group: DistributedCommunicator | None, action: Callable[[], T], label: str) -> T:
    """`group.on_main`, where None stands for this process alone."""
    return group.on_main(action, label) if group else action()


@cache
def MPICommunicator() -> DistributedCommunicator:
    """Return the communicator of the workers that `mpirun` started, or else of this process alone.

    Raises:
        RuntimeError: The extra `cntk-bridge[mpi]`, or an MPI library, is not installed.
    """
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        package = "impi-rt" if sys.platform == "win32" else "mpich"
        raise RuntimeError(
            f"Several workers need cntk-bridge[mpi] and an MPI library, such as `pip install {package}`. "
            f"Loading them failed: {error}"
        ) from error
    communicator = DistributedCommunicator(MPI)
    communicator._guard_the_exit()
    return communicator
