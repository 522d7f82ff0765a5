"""The benchmark's plumbing. Nothing here depends on how long a step takes."""

import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from tools.bench import changes, readings, steps
from tools.bench.contenders import Contender, ours_in_csharp, ours_in_python, started
from tools.bench.results import Outcome, Results, Row
from tools.bench.series import all_series
from tools.bench.tables import markdown
from tools.bench.workers.job import Job, checksum
from tools.bench.workload import Sizes
from tools.bench.workloads import MAIN, all_workloads, changing, glove, sequences
from tools.bench.workloads.glove import SPEECHES
from tools.workspace import ROOT

WORKLOADS = all_workloads()
SMALL_GLOVE = glove.as_written("glove", None, 150, 300, 300)
REAL_GLOVE = glove.on_text("glove-on-text", None, SPEECHES, 8, 500)
DOUBLE_LSTM = next(
    workload
    for seed in range(99)
    if (workload := sequences.lstm("lstm", seed, False, 40, 6, 9, 7, 30)).sizes.dtype == "float64"
)


def in_both_languages(workload, folder):
    results = []
    for contender in (ours_in_python(), ours_in_csharp()):
        with started(contender, folder, "cpu") as worker:
            results.append([worker.run(batch, 1)[1] for batch in steps.CHECKED_BATCHES])
    assert results[1] == pytest.approx(results[0], rel=workload.tolerance / 10)
    return results[0]


@pytest.mark.parametrize(
    "workload",
    [SMALL_GLOVE, REAL_GLOVE, DOUBLE_LSTM, *(WORKLOADS[name] for name in ("collaborative-filtering", "cnn"))],
    ids=lambda workload: workload.name,
)
def test_both_languages_train_alike(workload):
    with steps.job_folder(workload) as (folder, _):
        losses = in_both_languages(workload, folder)
        if "lookups" in workload.traits:  # NumPy can stand in for the peers
            job = Job(folder)
            net = SimpleNamespace(xp=np, lookup=lambda name, indices: job.weights()[name][indices])
            total = workload.formula(net, job.array_batches(int)[0])
            assert losses[0] == pytest.approx(total / workload.batch_size, rel=1e-5)
    # The check on the peers can only notice a wrong update if a right one moves the loss.
    assert losses[-1] < losses[0] * (1 - 20 * workload.tolerance)


def test_both_languages_evaluate_a_loaded_model_alike():
    workload = WORKLOADS["load-resnet20"]
    with steps.job_folder(workload) as (folder, graph):
        assert in_both_languages(workload, folder)[0] > 0
    assert (
        sum(graph.data[x["name"]].size for x in graph.nodes if x["op"] == "parameter") == 272_474
    )  # ResNet-20 with projection shortcuts


@pytest.mark.parametrize(
    "reading",
    [
        readings.ctf("later", readings.TEXTS["words"](Sizes("words", 1)), 1, 4096, later=True),
        readings.images("images", 1, "png", 40, (20, 16), 12),
        readings.words("words", 1, SPEECHES, 0.01),
    ],
    ids=lambda reading: reading.name,
)
def test_both_languages_read_alike(reading):
    results = []
    with steps.job_folder(reading) as (folder, _):
        for contender in (ours_in_python("reading"), ours_in_csharp()):
            with started(contender, folder, "cpu") as worker:
                results.append(worker.run(0, 2)[1])
    assert results[1] == pytest.approx(results[0], rel=1e-5)
    assert results[0] > 0


def test_a_readers_result_is_the_sum_of_each_sequences_product():
    lines = "0 |x 1:3 |y 2\n0 |x 3:1\n1 |x 0:8 |y 5\n"
    text = readings.Text("", [("x", 4, True), ("y", 1, False)], lambda *_: lines.ljust(10**6))
    with (
        steps.job_folder(readings.ctf("", text, 1, 1)) as (folder, _),
        started(ours_in_python("reading"), folder, "cpu") as worker,
    ):
        assert worker.run(0, 1)[1] == (3 * 2 / 4 + 1) * 2 + 8 / 4 * 5


def test_a_seed_draws_other_sizes_and_repeats_them():
    standard, first, again, second = (
        [
            each.summary
            for each in (all_workloads(seed, MAIN) | readings.all_readings(seed, SPEECHES)).values()
        ]
        for seed in (None, 1, 1, 2)
    )
    assert first == again
    assert all(len({*summaries}) == 3 for summaries in zip(standard, first, second, strict=True))


def test_the_small_lstm_has_200_samples_in_new_lengths_on_every_step():
    with steps.job_folder(WORKLOADS["small-lstm"]) as (_, graph):
        lengths = (graph.data["tokens"] >= 0).sum(-1)
    assert {*lengths.sum(1)} == {200}
    assert {*lengths.flat} == set(range(1, 14))
    assert len(np.unique(lengths, axis=0)) == len(lengths)


def pretender(name, loss, seconds_a_step, family=""):
    script = (
        f"import sys\nfor line in sys.stdin: print('done', int(line.split()[1]) * {seconds_a_step}, {loss})"
    )
    return Contender(name, [sys.executable, "-u", "-c", script], family=family)


def test_only_a_peer_whose_losses_agree_is_timed():
    contenders = [
        pretender("Ours", 2.0, 0.001),
        pretender("wrong", 2.01, 0.001),
        Contender("broken", [sys.executable, "-c", "raise SystemExit(3)"]),
        Contender("missing", [], absent="needs --cntk"),
        pretender("dense", 2.0, 0.005, "right"),
        pretender("sparse", 2.00001, 0.003, "right"),
    ]
    row = steps.step_times(SMALL_GLOVE, contenders, steps.Method(contenders[0], "cpu", 1, 600, warm_up=0))
    assert row.times() == pytest.approx({"Ours": 0.001, "right": 0.003})
    assert [name for name, outcome in row.outcomes.items() if outcome.failed] == ["wrong", "broken"]
    text = markdown(Results("A machine.", None, {"glove": row}))
    assert "| glove | 1.00 | failed | failed | no time | 3.00 |" in text
    assert "| 3.00 |  |\n" in text
    assert "The slower variant dense: 5.00 ms." in text
    for note in (
        "wrong: from step 0, its results are [2.01,",
        "broken: it exited with status 3",
        "missing: needs --cntk",
    ):
        assert note in text


def test_a_peer_that_never_answers_is_stopped_at_the_limit():
    silent = Contender("silent", [sys.executable, "-c", "import sys; sys.stdin.read()"])
    row = steps.step_times(SMALL_GLOVE, [silent], steps.Method(pretender("Ours", 2, 1), "cpu", 1, 0.1))
    assert row.outcomes == {
        "silent": Outcome("silent", note="it was still starting or compiling after 0.1 s")
    }


def test_a_later_run_is_merged_shown_and_drawn(tmp_path):
    def row(summary, **seconds):
        return Row(summary, {name: Outcome(name, [value]) for name, value in seconds.items()})

    path, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    first = {name: row("small", Ours=0.004, CNTK=0.008, JAX=0.006) for name in ("kept", "rerun", "changed")}
    Results("A machine.", None, first).save(path)
    results = Results.load(path)
    results.merge("rerun", row("small", Ours=0.002))
    results.merge("changed", row("large", Ours=0.002))
    results.save(path)
    command = [sys.executable, "-m", "tools.bench", "--show", "--results", path, "--chart", chart]
    shown = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "| kept | 4.00 | 8.00 | 6.00 | 1.50 | 2.00 |" in shown
    assert "| rerun | 2.00 | 8.00 | 6.00 | 3.00 | 4.00 |" in shown
    assert "| changed | 2.00 |  |  |  |  |" in shown
    assert {"kept", "rerun", "CNTK", "JAX"} <= set(ElementTree.parse(chart).getroot().itertext())

    before = path.read_text()
    other = subprocess.run([*command[:3], "mlp", "--results", path], cwd=ROOT, capture_output=True, text=True)
    assert "is from another set-up" in other.stderr
    assert path.read_text() == before


def test_changing_sizes_are_all_different_and_end_with_the_largest():
    first, again, second = (changing.distinct(Sizes("", seed), 90, 5, 14, 2) for seed in (1, 1, 2))
    assert first == again != second
    assert len({*map(tuple, first)}) == 90
    assert (np.min(first), np.max(first), first[-1]) == (5, 14, [14, 14])
    with steps.job_folder(WORKLOADS["new-size-attention"]) as (_, graph):
        longest = (graph.data["tokens"] >= 0).sum(-1).max(-1)
    assert len({*longest}) == len(longest) == changing.WARM_UP + changing.NEW_SIZES


def test_both_languages_feed_each_image_at_its_own_size():
    def pooled(net, x):
        return net.average(net.max_pool(x), None, 3)

    workload = changing.on_images("images", "", Sizes("", None), pooled, 3, 4, 9)
    with steps.job_folder(workload) as (folder, _):
        results = in_both_languages(workload, folder)
        (image,) = Job(folder).array_batches(int)[1][0]
    height, width = image.shape[1] // 2, image.shape[2] // 2
    windows = image[:, : 2 * height, : 2 * width].reshape(3, height, 2, width, 2)
    assert results[1] == pytest.approx(checksum(windows.max((2, 4)).mean((1, 2))), rel=1e-5)


@pytest.mark.parametrize("task", ["clone", "reload", "rebuild"])
def test_a_function_made_anew_scores_each_batch_as_the_model_does(task):
    with steps.job_folder(workload := WORKLOADS[f"{task}-mlp"]) as (folder, _):
        results, job = in_both_languages(workload, folder), Job(folder)
        weights, (images,) = job.weights(), job.array_batches(int)[1]
    net = SimpleNamespace(
        sigmoid=lambda x: 1 / (1 + np.exp(-x)),
        dense=lambda name, x, *_: x @ weights[f"{name}_weights"] + weights[f"{name}_bias"],
    )
    assert results[1] == pytest.approx(checksum(workload.formula(net, [images])), rel=1e-5)


@pytest.mark.parametrize("name", ["new-graph-width", "new-graph-topology"])
def test_both_languages_run_a_series_of_graphs_alike(name):
    series = all_series(1)[name]
    with steps.job_folder(series) as (folder, _):
        with series.steps(folder, range(2)):
            first, second, again = in_both_languages(SMALL_GLOVE, folder)
        assert [path.name for path in folder.iterdir()] == ["job.json"]
    assert first == again != second


def test_a_new_size_is_timed_once_from_an_empty_cache_and_then_repeated():
    def compiler(name, wrong_step=-1):
        script = f"""
import os, sys
cache = os.environ["CNTK_BRIDGE_CACHE"]
for line in sys.stdin:
    step = int(line.split()[0])
    seconds = 0.002 if str(step) in os.listdir(cache) else 0.01 if step else 99
    print("done", seconds, 1 + (step == {wrong_step}))
    open(os.path.join(cache, str(step)), "w").close()
"""
        return Contender(name, [sys.executable, "-u", "-c", script])

    contenders = [compiler("Ours"), compiler("CNTK"), compiler("OpenVINO", 20), compiler("JAX")]
    method = steps.Method(contenders[0], "cpu", 1, 600)
    rows = dict(changes.new_sizes(WORKLOADS["new-size-text-cnn"], contenders, method))
    text = markdown(Results("A machine.", None, rows))
    assert "| new-size-text-cnn | 10.0 | 10.0 | failed | 1.00 | 1.00 |" in text
    assert "| same-size-text-cnn | 2.00 | 2.00 |  | 1.00 | 1.00 |" in text
    assert "| new-size-text-cnn / same-size-text-cnn, time | 5.00 | 5.00 |  |" in text


def test_the_full_size_rows_are_summed_up_against_each_ones_best_peer():
    def row(ours, *peers):
        times = {"Ours": ours, **{f"peer {number}": each for number, each in enumerate(peers)}}
        return Row("", {name: Outcome(name, [seconds]) for name, seconds in times.items()})

    rows = {"full-a-1": row(1, 8, 9), "full-b-1": row(2, 5, 1), "full-a-train": row(1, 2), "mlp": row(9, 1)}
    text = markdown(Results("A machine.", None, rows))
    assert "| one sample | 2 | 2.00 | 0.50, full-b-1 |\n| training | 1 | 2.00 | 2.00, full-a-train |" in text
    assert "| all | 3 | 2.00 | 0.50, full-b-1 |" in text
