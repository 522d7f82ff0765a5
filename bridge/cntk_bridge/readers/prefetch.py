"""Work on other threads: a call made before it is asked for, and calls made side by side."""

from collections.abc import Callable, Sequence
from threading import Thread
from typing import Any, Generic, TypeVar

from cntk_bridge.backends.cpu.threadpool import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


class Ahead(Generic[Result]):
    """Calls a function of which one call can be started early. Calls never overlap."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function
        self._job: tuple[tuple[Any, ...], Thread, list[Any]] | None = None

    def start(self, *arguments: Any) -> None:
        """Begin the call that is expected next."""
        self.wait()
        outcome: list[Any] = []
        # A daemon, unlike an executor's thread, does not keep the process from ending.
        thread = Thread(target=_run, args=(self._function, arguments, outcome), name="reader", daemon=True)
        self._job = (
            arguments,
            thread,
            outcome,
        )  # first, so that Ctrl+C cannot leave a call that nothing waits for
        thread.start()

    def wait(self) -> None:
        """Let the call in progress end."""
        if self._job and self._job[1].is_alive():
            self._job[1].join()

    def get(self, *arguments: Any) -> Result:
        """The function's result, or its error."""
        if self._job:
            self.wait()
            (expected, _, outcome), self._job = self._job, None
            if outcome and expected == arguments:  # after a fork there may be no outcome
                return _result(outcome)  # type: ignore[no-any-return]
            outcome.clear()
        return self._function(*arguments)


def side_by_side(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The result for each item, or the first one's error, from as many threads as a computation may use."""
    outcomes: list[list[Any]] = [[] for _ in items]
    jobs = iter(list(zip(items, outcomes, strict=True)))

    def work() -> None:
        for item, outcome in jobs:
            _run(function, (item,), outcome)

    helpers = [Ahead(work) for _ in range(min(thread_count(), len(items)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.wait()
    return [*map(_result, outcomes)]


def _result(outcome: list[Any]) -> Any:
    if isinstance(outcome[0], Exception):
        raise outcome.pop()
    return outcome.pop()


def _run(function: Callable[..., Any], arguments: tuple[Any, ...], outcome: list[Any]) -> None:
    try:
        outcome.append(function(*arguments))
    except Exception as error:
        outcome.append(error)
