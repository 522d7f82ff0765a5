"""Measurements on a workload's step or a reader's sweep: its time, the time to the first one, and memory."""

import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tools.bench.contenders import Contender, TooSlowError, Worker, WorkerError, peak_bytes, started
from tools.bench.readings import Reading
from tools.bench.report import Report
from tools.bench.results import Outcome, Row
from tools.bench.series import Series
from tools.bench.workload import Workload

# Batch 0 comes twice, so the last loss shows whether the updates agree as well as the formula.
CHECKED_BATCHES = (0, 1, 0)
TF32_TOLERANCE = 3e-3
Measure = Callable[[Contender, Outcome], None]


@dataclass(frozen=True)
class Method:
    reference: Contender  # whose results the others must give
    device: str
    seconds: float  # the length of one timed run
    limit: float  # the seconds that a peer may take to its first result
    runs: int = 5
    # Untimed runs. .NET compiles a method a second and a third time once it has been called often.
    warm_up: int = 10


@contextmanager
def job_folder(workload: Workload | Reading | Series) -> Iterator[tuple[Path, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder), workload.write_job(Path(folder))


def step_times(workload: Workload, contenders: Sequence[Contender], method: Method) -> Row:
    computes = workload.task not in ("build", "save", "load")
    with job_folder(workload) as (job, _):
        summary = workload.summary + ", double" * (workload.sizes.dtype == "float64")
        measure = _checked_timer(job, method, workload.tolerance, CHECKED_BATCHES, computes)
        return Row(summary, outcomes(workload.name, suited(workload, contenders), measure))


def sweep_times(reading: Reading, contenders: Sequence[Contender], method: Method) -> Row:
    with job_folder(reading) as (job, _):
        # Stanford's memory is in the programs that its worker starts.
        measure = _checked_timer(job, method, reading.tolerance, [0], reading.kind != "words")
        chosen = [each for each in contenders if each.applies(reading)]
        return Row(reading.summary, outcomes(reading.name, chosen, measure))


def _checked_timer(
    job: Path, method: Method, tolerance: float, batches: Sequence[int], peak: bool
) -> Measure:
    """Times a contender, once its results on some batches agree with the reference's."""
    expected: list[float] = []

    def measure(contender: Contender, outcome: Outcome) -> None:
        if contender != method.reference and not expected:
            with started(method.reference, job, method.device) as worker:
                expected.extend(_results(worker, batches, None))
        with started(contender, job, method.device) as worker:
            results = _results(worker, batches, None if contender.is_ours else method.limit)
            expected[:] = expected or results
            check(results, expected, tolerance, method.device)
            with other_load(worker, outcome):
                outcome.seconds = _seconds_per_step(worker, method)
            outcome.peak_bytes = peak_bytes(worker.pid) if peak else None

    return measure


def check(results: Sequence[float], expected: Sequence[float], tolerance: float, device: str) -> None:
    tolerance = max(tolerance, TF32_TOLERANCE if device == "gpu" else 0)
    if not (close := np.isclose(results, expected, rtol=tolerance, atol=0)).all():
        shown = slice(first := close.argmin(), first + len(CHECKED_BATCHES))
        raise WorkerError(
            f"from step {first}, its results are {[*results[shown]]}, and ours {[*expected[shown]]}"
        )


@contextmanager
def other_load(worker: Worker, outcome: Outcome) -> Iterator[None]:
    """Note how much of the CPU other processes use meanwhile."""
    process = psutil.Process(worker.pid)
    before = _cpu_seconds(process)
    psutil.cpu_percent()  # the next reading is an average from now
    start = time.perf_counter()
    yield
    own = 100 * (_cpu_seconds(process) - before) / (time.perf_counter() - start) / psutil.cpu_count()
    outcome.other_load = max(psutil.cpu_percent() - own, 0)


def _cpu_seconds(process: psutil.Process) -> float:
    """Those of the programs that it has run count too."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def suited(workload: Workload, contenders: Sequence[Contender]) -> list[Contender]:
    return [
        replace(each, absent=each.absent or workload.beyond.get(each.name, ""))
        for each in contenders
        if each.applies(workload) and (each.is_ours or each.name.startswith(workload.peers))
    ]


def outcomes(title: str, contenders: Sequence[Contender], measure: Measure) -> dict[str, Outcome]:
    """Measure each contender. A failure is noted, and the run goes on."""
    found = {}
    for contender in contenders:
        outcome = found[contender.name] = Outcome(contender.family or contender.name, note=contender.absent)
        start, details = time.perf_counter(), ""
        try:
            if not contender.absent:
                measure(contender, outcome)
        except (WorkerError, OSError) as error:
            outcome.seconds, outcome.peak_bytes = [], None
            outcome.note, _, details = str(error).partition("\n")
            outcome.failed = not isinstance(error, TooSlowError)
        result = outcome.note or f"{statistics.median(outcome.seconds) * 1e3:,.3f} ms"
        spent = time.perf_counter() - start
        print(f"{title}, {contender.name}: {result} (took {spent:.0f} s)\n{details}".strip(), file=sys.stderr)
    return found


def _results(worker: Worker, batches: Sequence[int], limit: float | None) -> list[float]:
    first, *others = batches
    return [worker.run(first, 1, limit)[1], *(worker.run(batch, 1)[1] for batch in others)]


def _seconds_per_step(worker: Worker, method: Method) -> list[float]:
    """Warm up while finding how many steps make a run, then time that many repeatedly."""
    seconds = method.seconds
    count, warm = 1, time.perf_counter() + method.warm_up * seconds
    while (taken := worker.run(0, count)[0]) < seconds / 2 or time.perf_counter() < warm:
        count *= 2 if taken < seconds / 2 else 1
    # A step that outlasts a whole run is repeated less often.
    runs = max(min(round(10 * seconds * count / taken), method.runs), 1)
    count = math.ceil(count * seconds / taken)
    return [worker.run(run * count, count)[0] / count for run in range(runs)]


def start_up(workload: Workload, contenders: Sequence[Contender], device: str) -> Iterator[tuple[str, Row]]:
    """Yield the times from a process's start to its first step, with an empty kernel cache and a full one."""

    def measure(contender: Contender, outcome: Outcome) -> None:
        settings = dict.fromkeys(
            ("CNTK_BRIDGE_CACHE", "CUPY_CACHE_DIR"), str(job / f"cache of {contender.name}")
        )
        start = time.perf_counter()
        with started(contender, job, device, **settings) as worker:
            worker.run(0, 1)
            outcome.seconds = [time.perf_counter() - start]

    # Of the peers, only those that compile nothing: the others would take minutes.
    chosen = [each for each in contenders if each.is_ours or each.name in ("CNTK", "PyTorch, eager")]
    with job_folder(workload) as (job, _):
        for state in ("empty", "full"):
            name = f"first-step-{workload.name}-{state}-cache"
            summary = f"from process start to the first finished `{workload.name}` step, one run"
            yield name, Row(summary, outcomes=outcomes(name, suited(workload, chosen), measure))


def memory(report: Report, workload: Workload, contender: Contender, device: str, steps: int) -> None:
    marks = [math.ceil(steps * percent / 100) for percent in (1, 10, 25, 50, 75, 100)]

    def measure(contender: Contender) -> list[str]:
        sizes = []
        with job_folder(workload) as (job, _), started(contender, job, device) as worker:
            for done, mark in zip([0, *marks], marks, strict=False):
                worker.run(done, mark - done)
                sizes.append(f"{psutil.Process(worker.pid).memory_info().rss / 1e6:,.0f}")
        return sizes

    title = f"memory: resident MB after so many {workload.name} steps, with nothing disposed"
    report.table(title, [f"{mark:,}" for mark in marks])
    report.row(contender, measure)
