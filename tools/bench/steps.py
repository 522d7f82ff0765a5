"""Measurements on a workload's training step: its time, the time to the first one, and memory."""

import math
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from tools.bench.contenders import Contender, Worker, WorkerError, started
from tools.bench.report import Report
from tools.bench.workload import Workload

RUNS = 5
# Batch 0 comes twice, so the last loss shows whether the updates agree as well as the formula.
CHECKED_BATCHES = (0, 1, 0)
LOSS_TOLERANCE = 1e-4


@contextmanager
def job_folder(workload: Workload) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        workload.write_job(Path(folder))
        yield Path(folder)


def step_times(
    report: Report, workload: Workload, contenders: Sequence[Contender], device: str, seconds: float
) -> None:
    """Time each contender, once its losses agree with those of the first."""
    expected: list[float] = []
    medians: list[float] = []

    def measure(contender: Contender) -> list[str]:
        with started(contender, job, device) as worker:
            losses = [worker.train(batch, 1)[1] for batch in CHECKED_BATCHES]
            if contender is contenders[0]:
                expected.extend(losses)
            _check(losses, expected)
            process = psutil.Process(worker.pid)
            psutil.cpu_percent(), process.cpu_percent()  # the next readings are averages from now
            times = _seconds_per_step(worker, seconds)
            other_load = max(psutil.cpu_percent() - process.cpu_percent() / psutil.cpu_count(), 0)
        medians.append(statistics.median(times))
        figures = [f"{value * 1e6:,.0f}" for value in (medians[-1], min(times), max(times))]
        return [*figures, f"{medians[-1] / medians[0]:,.2f}", f"{other_load:.0f}%"]

    title = f"{workload.name}: {workload.summary}. Microseconds a step, over {RUNS} runs"
    report.table(title, ["median", "least", "most", "median / ours", "other load"])
    with job_folder(workload) as job:
        for contender in contenders:
            if contender.name in workload.beyond:
                contender = replace(contender, absent=workload.beyond[contender.name])
            report.row(contender, measure)


def _check(losses: list[float], expected: list[float]) -> None:
    if not expected:
        raise WorkerError("there are no losses of ours to check it against")
    if not all(math.isclose(a, b, rel_tol=LOSS_TOLERANCE) for a, b in zip(losses, expected, strict=True)):
        raise WorkerError(f"its losses are {losses}, and ours are {expected}")


def _seconds_per_step(worker: Worker, seconds: float) -> list[float]:
    """Warm up while finding how many steps take about `seconds`, then time that many repeatedly."""
    count = 1
    while (taken := worker.train(0, count)[0]) < seconds / 4:
        count *= 2
    count = math.ceil(count * seconds / taken)
    return [worker.train(run * count, count)[0] / count for run in range(RUNS)]


def start_up(report: Report, workload: Workload, contenders: Sequence[Contender], device: str) -> None:
    def first_step(contender: Contender, cache: str) -> float:
        start = time.perf_counter()
        with started(contender, job, device, CNTK_BRIDGE_CACHE=cache, CUPY_CACHE_DIR=cache) as worker:
            worker.train(0, 1)
            return time.perf_counter() - start

    def empty_then_full(contender: Contender) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as cache:
            return first_step(contender, cache), first_step(contender, cache)

    def measure(contender: Contender) -> list[str]:
        runs = [empty_then_full(contender) for _ in range(RUNS)]
        return [f"{statistics.median(times):.2f}" for times in zip(*runs, strict=True)]

    title = (
        f"start-up: seconds from process start to the first finished {workload.name} step, median of {RUNS}"
    )
    report.table(title, ["empty kernel cache", "full kernel cache"])
    with job_folder(workload) as job:
        for contender in contenders:
            report.row(contender, measure)


def memory(report: Report, workload: Workload, contender: Contender, device: str, steps: int) -> None:
    marks = [math.ceil(steps * percent / 100) for percent in (1, 10, 25, 50, 75, 100)]

    def measure(contender: Contender) -> list[str]:
        sizes = []
        with job_folder(workload) as job, started(contender, job, device) as worker:
            for done, mark in zip([0, *marks], marks, strict=False):
                worker.train(done, mark - done)
                sizes.append(f"{psutil.Process(worker.pid).memory_info().rss / 1e6:,.0f}")
        return sizes

    title = f"memory: resident MB after so many {workload.name} steps, with nothing disposed"
    report.table(title, [f"{mark:,}" for mark in marks])
    report.row(contender, measure)
