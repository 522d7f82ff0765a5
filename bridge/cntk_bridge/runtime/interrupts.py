"""Defers Python's signal handlers, so that Ctrl+C cannot fall between two changes that belong together.

A handler runs between any two bytecodes of the main thread. Catching its exception would not be enough:
one that saves a checkpoint and raises nothing must also see a whole step.
"""

from __future__ import annotations

import signal

# `signal` wraps these in conversions to enumerations, which take as long as a small step.
from _signal import getsignal  # type: ignore[import-not-found]
from _signal import signal as set_handler
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import wraps
from threading import get_ident, main_thread
from types import FrameType
from typing import Any, TypeVar, cast

Action = TypeVar("Action", bound=Callable[..., Any])
Handlers = Sequence[tuple[int, Callable[[int, FrameType | None], object]]]

# Each signal adds 20 ns to every step, so those that Python cannot handle and real-time ones are left out.
_FATAL = {"SIGKILL", "SIGSTOP", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGSYS", "SIGSTKFLT"}
# Windows' CTRL_C_EVENT and CTRL_BREAK_EVENT can only be sent.
_SIGNALS = [
    int(x) for x in signal.Signals if x.name not in _FATAL and not x.name.startswith(("SIGRT", "CTRL_"))
]


def uninterrupted(action: Action) -> Action:
    """A signal that arrives during the action is handled when it has ended. It takes no keyword arguments."""
    # What each signal did at the last call, and the Python functions among that.
    known: tuple[list[object], Handlers] = [], []

    @wraps(action)
    def call(*arguments: Any) -> Any:
        nonlocal known
        current = [*map(getsignal, _SIGNALS)]
        before, handlers = known
        if current != before:
            handlers = [(number, x) for number, x in zip(_SIGNALS, current, strict=True) if callable(x)]
            known = current, handlers
        if not handlers or get_ident() != main_thread().ident:
            return action(*arguments)
        arrived: dict[int, FrameType | None] = {}
        try:
            for number, _ in handlers:
                set_handler(number, arrived.__setitem__)
            return action(*arguments)
        finally:
            try:
                for number, handler in handlers:
                    set_handler(number, handler)
            except BaseException:  # one that was back in place has raised, and the others must not be lost
                for number, handler in handlers:
                    set_handler(number, handler)
                raise
            finally:
                if arrived:
                    _handle(arrived, handlers)

    return cast(Action, call)


def _handle(arrived: dict[int, FrameType | None], handlers: Handlers) -> None:
    """Every handler is called, even if an earlier one raises."""
    with ExitStack() as calls:
        for number, handler in reversed(handlers):
            if number in arrived:
                calls.callback(handler, number, arrived[number])
