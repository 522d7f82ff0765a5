"""A progress bar for a training loop."""

import sys
import time
from threading import RLock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cntk_bridge.training.trainer import Trainer

_SECONDS_BETWEEN_DRAWINGS = 0.25
_SECONDS_BETWEEN_DRAWINGS_IN_A_LOG = 5.0


class ProgressBar:
    """Shows on standard error how far a Trainer is through `totalSamples`, its speed and its latest loss."""

    def __init__(self, trainer: "Trainer", totalSamples: int, unit: str = "samples") -> None:
        from tqdm import tqdm  # slow to import, and most programs draw no bar

        # The default lock is a semaphore, which leaks in a .NET process, where Python never shuts down.
        tqdm.set_lock(RLock())
        self._trainer = trainer
        self._samples_before = trainer.TotalNumberOfSamplesSeen()
        self._interval = (
            _SECONDS_BETWEEN_DRAWINGS if sys.stderr.isatty() else _SECONDS_BETWEEN_DRAWINGS_IN_A_LOG
        )
        self._next_drawing = 0.0
        self._bar = tqdm(total=totalSamples, unit=f" {unit}", unit_scale=True, mininterval=0, miniters=1)

    def Update(self) -> None:
        """Call after each minibatch. It seldom reads the loss, because that makes a GPU wait."""
        if time.monotonic() >= self._next_drawing:
            self._draw()
            self._next_drawing = time.monotonic() + self._interval

    def Close(self) -> None:
        """Draw the final state and end the line."""
        self._draw()
        self._bar.close()

    def _draw(self) -> None:
        new_samples = self._trainer.TotalNumberOfSamplesSeen() - self._samples_before - self._bar.n
        if new_samples > 0:
            self._bar.set_postfix_str(
                f"loss {self._trainer.PreviousMinibatchLossAverage():.4f}", refresh=False
            )
            self._bar.update(new_samples)
