"""A progress bar for a training loop."""

import sys
import time
from threading import RLock

from cntk_bridge.training.trainer import Trainer
from cntk_bridge.values.arguments import whole_number

_SECONDS_BETWEEN_DRAWINGS = 0.25
_SECONDS_BETWEEN_LINES = 5.0
_LINE = "{percentage:.0f}% {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"


class ProgressDisplay:
    """Progress on standard error: a bar on a terminal, and anywhere else a plain line now and then."""

    def __init__(self, unit: str, done: int = 0, total: int | None = None) -> None:
        from tqdm import tqdm  # slow to import, and most programs draw no bar

        # The default lock is a semaphore, which leaks in a .NET process, where Python never shuts down.
        tqdm.set_lock(RLock())
        self._format = tqdm.format_meter
        self._unit = f" {unit}"
        self._began = time.monotonic()
        self._initial = self._shown = done
        self.next_drawing = 0.0  # by time.monotonic
        self._bar = None
        if sys.stderr and sys.stderr.isatty():
            self._bar = tqdm(
                total=total, initial=done, unit=self._unit, unit_scale=True, mininterval=0, miniters=1
            )

    def draw(self, done: int, total: int, text: str) -> None:
        now = time.monotonic()
        total = max(total, done)
        self.next_drawing = now + (_SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_DRAWINGS)
        if self._bar is not None:
            self._bar.total = total
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update(done - self._shown)
        elif done > self._shown:
            style = {"unit": self._unit, "unit_scale": True, "bar_format": _LINE, "postfix": text}
            self.say(self._format(done, total, now - self._began, initial=self._initial, **style))  # type: ignore[arg-type]
        self._shown = done

    def say(self, line: str) -> None:
        """Print a line that stays, above the bar."""
        if self._bar is not None:
            self._bar.write(line, sys.stderr)
        elif sys.stderr:  # a Windows program without a console has none
            print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class ProgressBar:
    """Shows a training loop's progress, speed and latest loss on standard error.

    On a terminal it draws a bar; elsewhere it prints a line every few seconds.

    Args:
        trainer: The Trainer to watch.
        totalSamples: The number of samples that the loop will train on from now.
        unit: What to call the samples.
    """

    def __init__(self, trainer: Trainer, totalSamples: int, unit: str = "samples") -> None:
        if not hasattr(trainer, "TotalNumberOfSamplesSeen") or not isinstance(unit, str):
            raise TypeError(f"A ProgressBar takes a Trainer and a unit's name, not {trainer!r} and {unit!r}.")
        self._trainer = trainer
        self._total = whole_number("totalSamples", totalSamples, 0)
        self._samples_before = trainer.TotalNumberOfSamplesSeen()
        self._display = ProgressDisplay(unit, total=totalSamples)

    def Update(self) -> None:
        """Call this after each minibatch. It is cheap: it reads the loss only when it is time to draw."""
        if time.monotonic() >= self._display.next_drawing:
            self._draw()

    def Close(self) -> None:
        """Draw the final state and end the line."""
        self._draw()
        self._display.close()

    def _draw(self) -> None:
        done = self._trainer.TotalNumberOfSamplesSeen() - self._samples_before
        if done > 0:
            self._display.draw(done, self._total, f"loss {self._trainer.PreviousMinibatchLossAverage():.4f}")
