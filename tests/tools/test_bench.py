"""The benchmark's plumbing. Nothing here depends on how long a step takes."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tools.bench import steps
from tools.bench.contenders import Contender, ours_in_csharp, ours_in_python, started
from tools.bench.report import Report
from tools.bench.workers.job import Job
from tools.bench.workloads import WORKLOADS, glove

SMALL_GLOVE = replace(WORKLOADS["glove"], batch_size=300, build=partial(glove.build, 150))


@pytest.mark.parametrize("workload", [SMALL_GLOVE, WORKLOADS["factorisation"]], ids=lambda w: w.name)
def test_both_languages_train_the_model_that_the_peers_get(workload):
    losses = []
    with steps.job_folder(workload) as folder:
        job = Job(folder)
        total = workload.loss(np, lambda table, indices: table[indices], job.tables(), job.batches(int)[0])
        for contender in (ours_in_python(), ours_in_csharp()):
            with started(contender, folder, "cpu") as worker:
                losses.append([worker.train(batch, 1)[1] for batch in steps.CHECKED_BATCHES])
    python, csharp = losses
    assert python[0] == pytest.approx(total / workload.batch_size, rel=1e-5)
    assert csharp == pytest.approx(python, rel=1e-6)
    # The check on the peers can only notice a wrong update if a right one moves the loss.
    assert python[-1] < python[0] * (1 - 20 * steps.LOSS_TOLERANCE)


def pretender(name, loss, seconds_a_step):
    script = (
        f"import sys\nfor line in sys.stdin: print('done', int(line.split()[1]) * {seconds_a_step}, {loss})"
    )
    return Contender(name, [sys.executable, "-u", "-c", script])


def test_only_a_peer_whose_losses_agree_is_timed(capsys):
    contenders = [
        pretender("ours", 2.0, 0.001),
        pretender("wrong", 2.01, 0.001),
        Contender("broken", [sys.executable, "-c", "raise SystemExit(3)"]),
        Contender("missing", [], absent="needs a GPU"),
        pretender("right", 2.00001, 0.003),
    ]
    report = Report()
    steps.step_times(report, SMALL_GLOVE, contenders, "cpu", 1)
    rows = capsys.readouterr().out.splitlines()[-5:]
    assert rows[0].startswith("| ours | 1,000 | 1,000 | 1,000 | 1.00 |")
    assert rows[1].startswith("| wrong | failed: its losses are [2.01,")
    assert rows[2].startswith("| broken | failed: it exited with status 3")
    assert rows[3].startswith("| missing | not run: needs a GPU")
    assert rows[4].startswith("| right | 3,000 | 3,000 | 3,000 | 3.00 |")
    assert report.failures == 2
