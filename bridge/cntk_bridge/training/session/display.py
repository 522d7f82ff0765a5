"""What a session shows while it trains."""

from __future__ import annotations

from cntk_bridge.readers.source import MinibatchSource
from cntk_bridge.training.progress.bar import ProgressDisplay
from cntk_bridge.training.session.state import Period
from cntk_bridge.training.trainer import DataUnit, Trainer


class _AverageLoss:
    """The loss per sample since `text` was last called."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._total = trainer.running_loss()
        self._seen = trainer.samples_in_loss
        self._text = ""

    def text(self) -> str:
        if samples := self._trainer.samples_in_loss - self._seen:
            self._seen += samples
            self._text = f"loss {self._total.take() / samples:.5g}"
        return self._text


class SessionProgress:
    """A bar in samples, and a line for each validation. `counts` are the session's own, by DataUnit."""

    def __init__(self, trainer: Trainer, source: MinibatchSource, counts: list[int], limit: Period) -> None:
        self._source = source
        self._counts = counts
        self._limit = limit
        self._start = list(counts)
        self._sweeps_at_start = source.sweeps_done()
        self._for_bar = _AverageLoss(trainer)
        self._for_line = _AverageLoss(trainer)
        self.display = ProgressDisplay("samples", counts[DataUnit.Sample])

    def draw(self, last: bool = False) -> None:
        samples = self._counts[DataUnit.Sample]
        text = f"epoch {self._epoch():.1f}, {self._for_bar.text()}"
        self.display.draw(samples, samples if last else self._expected_samples(), text)

    def validated(self, names: list[str], figures: list[float], best: bool) -> None:
        self._for_bar.text()  # so that the bar never shows an older loss than this line
        place = f"Epoch {self._epoch():.1f}, iteration {self._counts[DataUnit.Minibatch]:,}"
        loss = self._for_line.text()
        results = [loss] if loss else []
        results += [f"{name} {figure:.5g}" for name, figure in zip(names, figures, strict=True)]
        mark = " (best)" if best else ""
        self.display.say(f"{place}: {', '.join(results)}{mark}")

    def _epoch(self) -> float:
        return self._start[DataUnit.Sweep] + self._source.sweeps_done() - int(self._sweeps_at_start)

    def _expected_samples(self) -> int:
        """Estimate the samples at the limit from those so far: a source does not know its sweep's size."""
        unit = self._limit.unit
        samples = self._counts[DataUnit.Sample]
        now: float = self._counts[unit]
        done = now - self._start[unit]
        if unit == DataUnit.Sweep:
            now = self._epoch()
            done = self._source.sweeps_done() - self._sweeps_at_start
        if done <= 0:
            return samples
        return samples + round((self._limit.length - now) / done * (samples - self._start[DataUnit.Sample]))
