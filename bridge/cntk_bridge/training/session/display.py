"""What a session shows while it trains."""

from __future__ import annotations

from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.training.progress.bar import Display
from cntk_bridge.training.session.state import Period
from cntk_bridge.training.trainer import DataUnit, Trainer


class _Average:
    """The loss for each sample since it was last asked for."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._tally = trainer, trainer.tally()
        self._seen, self._text = trainer.samples_in_loss, ""

    def text(self) -> str:
        if samples := self._trainer.samples_in_loss - self._seen:
            self._seen, self._text = self._seen + samples, f"loss {self._tally.take() / samples:.5g}"
        return self._text


class SessionProgress:
    """A bar in samples, and a line for each validation. `counts` are the session's own, by DataUnit."""

    def __init__(self, trainer: Trainer, source: MinibatchSource, counts: list[int], limit: Period) -> None:
        self._source, self._counts, self._limit = source, counts, limit
        self._start, self._sweeps_at_start = list(counts), source.sweeps_done()
        self._for_bar, self._for_line = _Average(trainer), _Average(trainer)
        self.display = Display("samples", counts[DataUnit.Sample])

    def draw(self, last: bool = False) -> None:
        samples = self._counts[DataUnit.Sample]
        text = f"epoch {self._epoch():.1f}, {self._for_bar.text()}"
        self.display.draw(samples, samples if last else self._expected_samples(), text)

    def validated(self, names: list[str], figures: list[float], best: bool) -> None:
        self._for_bar.text()  # so that the bar never shows an older loss than this line
        place = f"Epoch {self._epoch():.1f}, iteration {self._counts[DataUnit.Minibatch]:,}"
        parts = [self._for_line.text(), *(f"{name} {x:.5g}" for name, x in zip(names, figures, strict=True))]
        self.display.say(f"{place}: {', '.join(filter(None, parts))}{' (best)' * best}")

    def _epoch(self) -> float:
        return self._start[DataUnit.Sweep] + self._source.sweeps_done() - int(self._sweeps_at_start)

    def _expected_samples(self) -> int:
        """A source does not know how long a sweep is, so the samples so far are scaled up to the limit."""
        unit, samples = self._limit.unit, self._counts[DataUnit.Sample]
        now: float = self._counts[unit]
        done = now - self._start[unit]
        if unit == DataUnit.Sweep:
            now, done = self._epoch(), self._source.sweeps_done() - self._sweeps_at_start
        if done <= 0:
            return samples
        return samples + round((self._limit.length - now) / done * (samples - self._start[DataUnit.Sample]))
