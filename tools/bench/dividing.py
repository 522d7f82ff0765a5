"""Memory against subdivisions, and two ranks against one."""

import json
import math
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

from tools.bench.contenders import KEEP_FREED_MEMORY, Contender, WorkerError
from tools.bench.report import Report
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


def mpirun() -> str | None:
    return shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")


def workers(report: Report) -> None:
    launcher = mpirun()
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
