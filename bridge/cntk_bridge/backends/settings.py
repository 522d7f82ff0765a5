"""The process-wide settings that compiled programs depend on."""

from __future__ import annotations

from collections.abc import Hashable

from cntk_bridge.compiler.target import Precision


class Settings:
    """Whoever keeps compiled programs looks them over whenever `epoch` has moved."""

    def __init__(self) -> None:
        self.epoch = 0
        # Whether a GPU must give the same bits on every run, as the CPU always does.
        self.deterministic = False
        self.precision: Precision = "full"  # the least that the factors of a matmul in float may have
        self._threads = 0  # until a program changes their number
        self.timing = 0  # while steps are being timed, the epoch in which that began

    @property
    def key(self) -> Hashable:
        """A program that was compiled under another key is out of date."""
        return self.deterministic, self.precision, self.timing, self._threads

    def force_deterministic(self) -> None:
        self.deterministic = True
        self.epoch += 1

    def set_precision(self, precision: Precision) -> None:
        self.precision = precision
        self.epoch += 1

    def set_timing(self, on: bool) -> None:
        self.epoch += 1
        self.timing = self.epoch if on else 0

    def note_thread_count(self, threads: int) -> None:
        self._threads = threads
        self.epoch += 1

    def note_moved_array(self) -> None:
        """An array that compiled programs use in place has a new address."""
        self.epoch += 1


settings = Settings()
