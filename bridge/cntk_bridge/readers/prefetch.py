"""Prefetching a call on a background thread, and a parallel map."""

from collections.abc import Callable, Sequence
from threading import Thread
from typing import Any, Generic, NamedTuple, TypeVar

from cntk_bridge.backends.cpu.threadpool import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Job(NamedTuple):
    arguments: tuple[Any, ...]
    thread: Thread
    outcome: list[Any]  # receives the result or the exception


class Prefetcher(Generic[Result]):
    """Wraps a function so that its next call can start in the background. Calls never overlap."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._job: _Job | None = None

    def start(self, *arguments: Any) -> None:
        """Begin the call that is expected next."""
        self.wait()
        outcome: list[Any] = []
        # A daemon, unlike an executor's thread, does not keep the process from ending.
        thread = Thread(target=_run, args=(self._function, arguments, outcome), name="reader", daemon=True)
        # Recorded before it starts, so that Ctrl+C cannot leave a call that nothing waits for.
        self._job = _Job(arguments, thread, outcome)
        thread.start()

    def wait(self) -> None:
        """Let the call in progress end."""
        if self._job and self._job.thread.is_alive():
            self._job.thread.join()

    def get(self, *arguments: Any) -> Result:
        """Return the prefetched result if its arguments were these; otherwise call the function now."""
        if self._job:
            self.wait()
            (expected, _, outcome) = self._job
            self._job = None
            if outcome and expected == arguments:  # after a fork there may be no outcome
                return _result(outcome)  # type: ignore[no-any-return]
            outcome.clear()
        return self._function(*arguments)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a function over items, on the allowed number of threads. Raises the first item's error, if any."""
    outcomes: list[list[Any]] = [[] for _ in items]
    jobs = iter(list(zip(items, outcomes, strict=True)))

    def work() -> None:
        for item, outcome in jobs:
            _run(function, (item,), outcome)

    helpers = [Prefetcher(work) for _ in range(min(thread_count(), len(items)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.wait()
    return [_result(outcome) for outcome in outcomes]


def _result(outcome: list[Any]) -> Any:
    if isinstance(outcome[0], Exception):
        raise outcome.pop()
    return outcome.pop()


def _run(function: Callable[..., Any], arguments: tuple[Any, ...], outcome: list[Any]) -> None:
    try:
        outcome.append(function(*arguments))
    except Exception as error:
        outcome.append(error)
