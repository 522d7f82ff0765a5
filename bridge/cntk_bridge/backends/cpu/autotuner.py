"""Finds out, by timing, whether a job gains from helper threads.

Cores that share no cache, or are busy, can make a short step slower than one thread does. The tasks are
the same either way, so the choice never changes a result.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

# Each way is tried for this many runs and seconds: helpers must wake, find a core and fill its cache.
_RUNS, _SECONDS = 4, 0.02
_OVERHEAD = 0.01  # the share of time that trials may cost
_LEAST_PAUSE, _LONG_STEP = 0.5, 0.005  # seconds


class Autotuner:
    def __init__(self) -> None:
        self._helped = True
        self._pause = 8  # runs until the next trial
        self._times: list[float] = []
        self._spent = 0.0
        self._usual: float | None = None  # the present way's time, once the other way is being tried

    def run(self, run: Callable[[bool], None]) -> None:
        """Make one run, helped or not. A trial is some in the present way, then some in the other."""
        if self._pause:
            self._pause -= 1
            run(self._helped)
            return
        start = perf_counter()
        run(self._helped if self._usual is None else not self._helped)
        self._times.append(perf_counter() - start)
        self._spent += self._times[-1]
        if len(self._times) >= _RUNS and self._spent >= _SECONDS:
            self._conclude(max(sorted(self._times)[len(self._times) // 4], 1e-7))
            self._times = []
            self._spent = 0.0

    def _conclude(self, time: float) -> None:
        usual, self._usual = self._usual, None
        if usual is None and self._helped and time > _LONG_STEP:
            self._pause = 1 << 62  # so long a step has enough work to hide the moving of data
        elif usual is None:
            self._usual = time
        else:
            self._helped ^= time < 0.95 * usual
            best, worst = sorted((time, usual))
            lost = max(_SECONDS, _RUNS * worst) * (1 - best / worst)
            self._pause = int(max(lost / _OVERHEAD, _LEAST_PAUSE) / best)
