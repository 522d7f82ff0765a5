"""Memory against subdivisions, two ranks against one, and a model of scaling to many GPUs."""

import json
import math
import shutil
import subprocess
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from tools.bench.contenders import KEEP_FREED_MEMORY, Contender, WorkerError
from tools.bench.report import Report, line
from tools.workspace import ROOT

WORKER = [sys.executable, "-m", "tools.bench.workers.divided"]
Job = dict[str, Any]
DEEP: Job = {"kind": "perceptron", "widths": [32, *[256] * 8, 10], "size": 16_384, "steps": 2}
SHARED: dict[str, Job] = {
    "perceptron 784-1024-1024-10": {
        "kind": "perceptron",
        "widths": [784, 1024, 1024, 10],
        "size": 2048,
        "steps": 12,
    },
    "two tables of 100,000 x 128": {"kind": "tables", "widths": [100_000, 128], "size": 16_384, "steps": 40},
}
# The model's assumptions, none of them measured: sustained rates of one GPU, and for each number of GPUs
# the ring's bytes a second and the seconds that a collective takes to start.
OPERATIONS_A_SECOND, MEMORY_BYTES_A_SECOND, HOST_SECONDS = 30e12, 1.5e12, 200e-6
LINKS = {8: (200e9, 20e-6), 64: (40e9, 100e-6)}
SAMPLES_A_GPU = (2048, 65_536)


def subdivisions(report: Report, device: str) -> None:
    title = f"subdivisions: eight layers of 256, {DEEP['size']:,} samples a minibatch"
    report.table(title, ["activation MB", "of undivided", "ms a step", "loss"])
    first: dict[str, float] = {}

    def measure(parts: int, contender: Contender) -> list[str]:
        found = _run(contender, DEEP | {"parts": parts, "device": device}, first)
        share = found["bytes"] / first["bytes"]
        return [
            f"{found['bytes'] / 1e6:,.1f}",
            f"{share:.3f}",
            f"{found['seconds'] * 1e3:,.0f}",
            f"{found['loss']:.6f}",
        ]

    for parts in (1, 2, 4, 8, 16):
        report.row(Contender(f"Subdivisions = {parts}", WORKER), partial(measure, parts))


def workers(report: Report) -> None:
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")
    absent = "" if launcher else "needs mpirun"

    def measure(job: Job, first: dict[str, float], contender: Contender) -> list[str]:
        found = _run(contender, job | {"ranks": True}, first)
        return [
            f"{found['seconds'] * 1e3:,.2f}",
            f"{first['seconds'] / found['seconds']:.2f}",
            f"{found['loss']:.6f}",
        ]

    for name, job in SHARED.items():
        report.table(f"workers: {name}, {job['size']:,} samples, CPU", ["ms a step", "speed-up", "loss"])
        first: dict[str, float] = {}
        for ranks in (1, 2):
            command = [str(launcher), "-n", str(ranks), *WORKER]
            contender = Contender(f"{ranks} single-threaded", command, (), KEEP_FREED_MEMORY, absent)
            report.row(contender, partial(measure, job, first))
    _print_model(report)


def _run(contender: Contender, job: Job, first: dict[str, float]) -> dict[str, float]:
    """`first` keeps the figures of a table's first row, whose loss the others must reach too."""
    command = [*contender.command, json.dumps(job)]
    result = subprocess.run(command, cwd=ROOT, env=contender.environment, capture_output=True, text=True)
    if result.returncode:
        raise WorkerError(f"it exited with status {result.returncode}\n{result.stderr}")
    found: dict[str, float] = json.loads(result.stdout)
    first.update(found | first)
    if not math.isclose(found["loss"], first["loss"], rel_tol=1e-4):
        raise WorkerError(f"its loss is {found['loss']}, and the first row's {first['loss']}")
    return found


def modelled_seconds(job: Job, samples: int, gpus: int) -> float:
    """One step in which each GPU has that many samples. Computing and exchanging do not overlap."""
    link, start = LINKS.get(gpus, (math.inf, 0))
    if job["kind"] == "perceptron":
        weights = sum(a * b for a, b in pairwise(job["widths"]))
        computing = 6 * weights * samples / OPERATIONS_A_SECOND + 12 * weights / MEMORY_BYTES_A_SECOND
        exchanging = start + 2 * (gpus - 1) / gpus * 4 * weights / link
    else:
        words, width = job["widths"]
        sent = 2 * words * (1 - math.exp(-samples / words)) * 4 * width  # the distinct columns of both tables
        # Every GPU applies the columns of all of them: it reads each, and reads and writes the table's.
        computing = (2 * 2 * samples * 4 * width + 3 * gpus * sent) / MEMORY_BYTES_A_SECOND
        exchanging = 5 * start + (gpus - 1) * sent / link
    return computing + exchanging + HOST_SECONDS * (gpus > 1)


def _print_model(report: Report) -> None:
    report.table(
        "workers: A MODEL, NOT A MEASUREMENT. Samples a second over those of one GPU",
        ["samples a GPU", *(f"{gpus} GPUs" for gpus in LINKS)],
    )
    for name, job in SHARED.items():
        for samples in SAMPLES_A_GPU:
            gains = (n * modelled_seconds(job, samples, 1) / modelled_seconds(job, samples, n) for n in LINKS)
            print(line([name, f"{samples:,}", *(f"{gain:.1f}" for gain in gains)]))
    links = "; ".join(
        f"{n} GPUs, {rate / 1e9:.0f} GB/s and {wait * 1e6:.0f} us" for n, (rate, wait) in LINKS.items()
    )
    print(
        f"\nIt assumes {OPERATIONS_A_SECOND / 1e12:.0f} TFLOP/s and {MEMORY_BYTES_A_SECOND / 1e12} TB/s "
        f"for a GPU, {HOST_SECONDS * 1e6:.0f} us on the host for a divided step, "
        f"and a ring with these rates and delays: {links}."
    )
