"""Measurements of what a new size or a new graph costs. Each starts a process with an empty kernel cache."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tools.bench.contenders import Contender, Worker, peak_bytes, started
from tools.bench.results import Outcome, Row
from tools.bench.series import Series
from tools.bench.steps import Measure, Method, check, job_folder, other_load, outcomes, suited
from tools.bench.workload import Workload
from tools.bench.workloads.changing import WARM_UP

NEW_GRAPHS = 40
REPEATS = 3
Rows = Iterator[tuple[str, Row]]
# Drives a worker, fills in the outcome, and returns the results, which must agree with the reference's.
Procedure = Callable[[Worker, Outcome], Sequence[float]]


@contextmanager
def started_cold(contender: Contender, job: Path, device: str) -> Iterator[Worker]:
    with (
        tempfile.TemporaryDirectory() as cache,
        started(contender, job, device, CNTK_BRIDGE_CACHE=cache, CUPY_CACHE_DIR=cache) as worker,
    ):
        yield worker


def _checked(job: Path, method: Method, tolerance: float, procedure: Procedure) -> Measure:
    expected: list[float] = []

    def run(contender: Contender, outcome: Outcome) -> Sequence[float]:
        with started_cold(contender, job, method.device) as worker, other_load(worker, outcome):
            return procedure(worker, outcome)

    def measure(contender: Contender, outcome: Outcome) -> None:
        if contender != method.reference and not expected:
            expected.extend(run(method.reference, Outcome("")))
        results = run(contender, outcome)
        expected[:] = expected or results
        check(results, expected, tolerance, method.device)

    return measure


def new_sizes(workload: Workload, contenders: Sequence[Contender], method: Method) -> Rows:
    """Yield the mean time of a size that comes for the first time, and of the same sizes repeated."""
    numbers, repeated = range(WARM_UP, workload.batches), {}

    def procedure(worker: Worker, outcome: Outcome) -> Sequence[float]:
        worker.run(0, WARM_UP)
        seconds, results = zip(*(worker.run(number, 1) for number in numbers), strict=True)
        outcome.seconds = [statistics.mean(seconds)]
        again = [[worker.run(number, 1)[0] for _ in range(REPEATS)][-1] for number in numbers]
        repeated[outcome.family] = [statistics.mean(again)]
        return results

    with job_folder(workload) as (job, _):
        measure = _checked(job, method, workload.tolerance, procedure)
        new = outcomes(workload.name, suited(workload, contenders), measure)
    same = {name: replace(x, seconds=repeated[x.family]) for name, x in new.items() if x.seconds}
    baseline = workload.name.replace("new-size", "same-size")
    yield workload.name, Row(f"{workload.summary}; the mean of {len(numbers)} new sizes", new, baseline)
    yield (
        baseline,
        Row(f"the sizes of `{workload.name}`, each called {REPEATS} times and the last timed", same),
    )


def many_sizes(workload: Workload, contenders: Sequence[Contender], method: Method) -> Rows:
    """Yield the peak memory over all of the sizes, and that of a process which sees only the largest."""
    baseline = workload.name.replace("many-sizes", "largest-size")

    def procedure_for(numbers: Sequence[int]) -> Procedure:
        def procedure(worker: Worker, outcome: Outcome) -> Sequence[float]:
            seconds, results = zip(*(worker.run(number, 1) for number in numbers), strict=True)
            outcome.seconds = [statistics.mean(seconds[WARM_UP:])]
            outcome.peak_bytes = peak_bytes(worker.pid)
            return results

        return procedure

    def measured(name: str, numbers: Sequence[int]) -> dict[str, Outcome]:
        measure = _checked(job, method, workload.tolerance, procedure_for(numbers))
        return outcomes(name, suited(workload, contenders), measure)

    with job_folder(workload) as (job, _):
        summary = f"{workload.summary}; {workload.batches} sizes, once each"
        yield workload.name, Row(summary, measured(workload.name, range(workload.batches)), baseline)
        largest = [workload.batches - 1] * (WARM_UP + REPEATS)
        yield baseline, Row(f"the largest size of `{workload.name}` alone", measured(baseline, largest))


def first_step(workload: Workload, contenders: Sequence[Contender], method: Method) -> Rows:
    def procedure(worker: Worker, outcome: Outcome) -> Sequence[float]:
        seconds, loss = worker.run(0, 1)
        outcome.seconds, outcome.peak_bytes = [seconds], peak_bytes(worker.pid)
        return [loss]

    with job_folder(workload) as (job, _):
        measure = _checked(job, method, workload.tolerance, procedure)
        summary = f"the first `TrainMinibatch`, one run: {workload.summary}"
        yield workload.name, Row(summary, outcomes(workload.name, suited(workload, contenders), measure))


def new_graphs(series: Series, contenders: Sequence[Contender], method: Method) -> Rows:
    numbers = range(WARM_UP + NEW_GRAPHS)

    def procedure(worker: Worker, outcome: Outcome) -> Sequence[float]:
        seconds, results = zip(*(worker.run(number, 1) for number in numbers), strict=True)
        outcome.seconds = [statistics.mean(seconds[WARM_UP:])]
        return results

    with job_folder(series) as (job, _), series.steps(job, numbers):
        chosen = [each for each in contenders if each.is_ours or each.name == "CNTK"]
        summary = f"building a graph, then {series.summary}; the mean of {NEW_GRAPHS} graphs"
        yield series.name, Row(summary, outcomes(series.name, chosen, _checked(job, method, 1e-4, procedure)))


# How the workloads are measured whose names begin with these.
MEASUREMENTS = {"new-size-": new_sizes, "many-sizes-": many_sizes, "first-step-": first_step}
