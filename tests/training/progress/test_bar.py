from types import SimpleNamespace

from cntk_bridge import ProgressBar


class CountingTrainer:
    def __init__(self, samples):
        self.samples = samples
        self.loss_reads = 0

    def TotalNumberOfSamplesSeen(self):
        return self.samples

    def PreviousMinibatchLossAverage(self):
        self.loss_reads += 1
        return 1 / self.loss_reads


def test_the_loss_is_read_only_when_the_bar_is_drawn(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: trainer.samples / 100)  # a step takes a tenth of a second
    monkeypatch.setattr("cntk_bridge.training.progress.bar.time", clock)
    trainer = CountingTrainer(samples=5_000)
    bar = ProgressBar(trainer, 800, "pairs")
    for _ in range(80):
        trainer.samples += 10
        bar.Update()
    bar.Close()
    assert trainer.loss_reads == 3  # the first step, five seconds later, and the end
    last = capsys.readouterr().err.split("\r")[-1]
    assert all(part in last for part in ("800/800", "pairs/s", "loss 0.3333"))


def test_closing_before_any_step_reads_no_loss():
    trainer = CountingTrainer(samples=0)
    ProgressBar(trainer, 10).Close()
    assert trainer.loss_reads == 0


def test_a_program_without_standard_error_shows_nothing(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    trainer = CountingTrainer(samples=0)
    bar = ProgressBar(trainer, 10)
    trainer.samples = 10
    bar.Update()
    bar.Close()
    assert capsys.readouterr().out == ""
