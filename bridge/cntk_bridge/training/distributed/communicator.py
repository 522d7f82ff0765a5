"""The workers of an MPI job, and the messages between them.

Every exchange opens with the same collective call, in which each worker says what it is doing. So one
that has exited, failed or gone another way causes an error on the others, and never a wait without end.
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
from types import TracebackType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.cpu import threadpool
from cntk_bridge.backends.settings import settings
from cntk_bridge.values.arrays import real_numbers

__all__ = ["MPICommunicator"]

T = TypeVar("T")
_LEAVING = "leaving the job"
_LARGEST_MESSAGE = 1 << 30  # before version 4, MPI counts in 32 bits
# A worker's failure is raised on the others as the first of these that it is.
_ERRORS = (MemoryError, NotImplementedError, FileNotFoundError, OSError, TypeError, ValueError)


@dataclass(frozen=True)
class DistributedWorkerDescriptor:
    """One process of a job: its rank in the job, its machine, and its rank on that machine."""

    m_globalRank: int
    m_hostId: str
    m_localRank: int

    def IsMain(self) -> bool:
        """Whether this is worker 0, the one that writes files."""
        return self.m_globalRank == 0


class DistributedCommunicator:
    """Joins the workers of a job. All of them must make the same calls, in the same order."""

    _described_as = "what CNTKLib.MPICommunicator gives"

    def __init__(self, mpi: Any) -> None:
        self.mpi = mpi
        self.world = mpi.COMM_WORLD.Dup()  # keeps our messages apart from the program's own
        self.rank: int = self.world.rank
        self.size: int = self.world.size
        self.talking = threading.Lock()
        self._open = True
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {*range(os.cpu_count() or 1)}
        places = self.gather((socket.gethostname(), cores), "starting")
        hosts = [host for host, _ in places]
        self._workers = [DistributedWorkerDescriptor(i, x, hosts[:i].count(x)) for i, x in enumerate(hosts)]
        sharing = sum(host == hosts[self.rank] and bool(theirs & cores) for host, theirs in places)
        settings.set_thread_count(min(threadpool.thread_count(), max(len(cores) // sharing, 1)))

    def Workers(self) -> list[DistributedWorkerDescriptor]:
        """All the workers, by rank."""
        return list(self._workers)

    def CurrentWorker(self) -> DistributedWorkerDescriptor:
        """This process."""
        return self._workers[self.rank]

    def Barrier(self) -> None:
        """Wait until every worker has come here."""
        self.gather(None, "Barrier")

    def Sum(self, numbers: Any) -> NDArray[np.float64]:
        """Each number, summed over the workers. All of them get the same bits."""
        rows = self.together(
            lambda: np.array(real_numbers(np.asarray(numbers), "numbers"), np.float64), "Sum"
        )
        if len(shapes := {row.shape for row in rows}) > 1:
            raise ValueError(f"Sum needs as many numbers from each worker, not the shapes {sorted(shapes)}.")
        total: NDArray[np.float64] = np.sum(rows, 0)
        return total

    def Broadcast(self, message: T) -> T:
        """The main worker's message; those of the others are ignored."""
        return self.on_main(lambda: message, "Broadcast")

    @staticmethod
    def Finalize() -> None:
        """Leave the job, once every worker does. It happens by itself when the process exits."""
        if MPICommunicator.cache_info().currsize:
            MPICommunicator()._leave()

    def gather(self, item: T, doing: str = "gather") -> list[T]:
        """Each worker's item, by rank. `doing` names the call, and must be the same on all of them."""
        with self.talking:
            if not self._open or self.mpi.Is_finalized():
                raise RuntimeError("This worker has left the job: the communicator was finalised.")
            said = self.world.allgather((doing, item))
        for rank, (theirs, _) in enumerate(said):
            if theirs != doing:
                raise RuntimeError(
                    f"The workers are out of step: worker {self.rank} is at '{doing}', "
                    f"and worker {rank} at '{theirs}'."
                )
        return [item for _, item in said]

    def together(self, action: Callable[[], T], doing: str) -> list[T]:
        """What the action gives on each worker. If it raises on any, all of them raise."""
        try:
            result = action()
        except Exception as error:
            kind = next((x for x in _ERRORS if isinstance(error, x)), RuntimeError)
            self.gather((kind(f"Worker {self.rank}: {error}"), None), doing)
            raise
        outcomes: Sequence[tuple[Exception | None, T]] = self.gather((None, result), doing)
        if failure := next((failure for failure, _ in outcomes if failure), None):
            raise failure
        return [result for _, result in outcomes]

    def on_main(self, action: Callable[[], T], doing: str) -> T:
        """Do something on the main worker alone. All of them get its result, or its error."""
        results: list[Any] = self.together(lambda: None if self.rank else action(), doing)
        result: T = results[0]
        return result

    def from_main(self, make: Callable[[], bytes], doing: str) -> bytes:
        """As `on_main`, for a result that may be large."""
        make = cache(make)
        size = self.on_main(lambda: len(make()), doing)
        data = memoryview(bytearray(size if self.rank else make()))
        with self.talking:
            for start in range(0, size, _LARGEST_MESSAGE):
                self.world.Bcast(data[start : start + _LARGEST_MESSAGE])
        return bytes(data)

    def _leave(self) -> None:
        if not self._open or self.mpi.Is_finalized():
            return
        try:
            if self.talking.locked():
                raise RuntimeError("Another thread is still waiting for the other workers.")
            self.gather(None, _LEAVING)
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


@cache
def MPICommunicator() -> DistributedCommunicator:
    """The workers that mpirun started; without mpirun, this process alone."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            "Several workers need cntk-bridge[mpi] and an MPI library, which `pip install mpich` supplies. "
            f"Loading them failed: {error}"
        ) from error
    communicator = DistributedCommunicator(MPI)
    communicator._guard_the_exit()
    return communicator
