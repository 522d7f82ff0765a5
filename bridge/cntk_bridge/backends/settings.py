"""The process-wide settings that compiled programs depend on."""

from __future__ import annotations

from collections.abc import Hashable

from cntk_bridge.backends.cpu import threadpool


class Settings:
    """Whoever keeps compiled programs looks them over whenever `epoch` has moved."""

    def __init__(self) -> None:
        self.epoch = 0
        # Whether a GPU must give the same bits on every run, as the CPU always does.
        self.deterministic = False

    @property
    def key(self) -> Hashable:
        """A program that was compiled under another key is out of date."""
        return self.deterministic, threadpool.thread_count()

    def force_deterministic(self) -> None:
        self.deterministic = True
        self.epoch += 1

    def set_thread_count(self, threads: int) -> None:
        threadpool.set_thread_count(threads)
        self.epoch += 1

    def note_moved_array(self) -> None:
        """An array that compiled programs use in place has a new address."""
        self.epoch += 1


settings = Settings()
