"""Test a GPU and time it beside PyTorch and JAX, with no network or .NET. Write a report as it goes."""

import argparse
import os
import re
import sys
import tempfile
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

if missing := [name for name in ("psutil", "pytest", "xdist") if not find_spec(name)]:
    sys.exit(f"gpu-check: {sys.executable} lacks {', '.join(missing)}. Install the extras test and bench.")

from tools.bench.results import OURS, Results
from tools.bench.tables import markdown
from tools.gpu_check.processes import GRACE_SECONDS, run_python
from tools.gpu_check.report import Report, verbatim

WORKLOADS = ["glove", "mlp", "lstm", "resnet20", "glove-large"]
FOLDERS = ["backends", "compiler", "ops", "runtime", "training", "values", "api", "serialization"]
# Of the time that is left when each begins. The workloads share the rest.
_DOCTOR_SHARE, _TESTS_SHARE = 0.2, 0.45
# A process takes about this much of a GPU's memory for itself and its tests.
_WORKER_BYTES = 1 << 30
_MOST_LINES = 400
_PROBE = """
from cntk_bridge import DeviceDescriptor
from cntk_bridge.values.device import all_gpus
all_gpus() or DeviceDescriptor.GPUDevice(0)
import cupy
print(cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"])
"""
_DOCTOR = "from cntk_bridge.cli.doctor import doctor; doctor(gpu=True)"
_SIMULATION = "from tests.support.simulated_gpu.plugin import install; install()\n"


class Check:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._start = time.monotonic()
        self._prelude = _SIMULATION if options.rehearse else ""
        title = (
            "Rehearsal of the GPU check, on the simulation and the CPU" if options.rehearse else "GPU check"
        )
        self._report = Report(options.report, title)

    @property
    def _left(self) -> float:
        return self._options.seconds - GRACE_SECONDS - (time.monotonic() - self._start)

    def run(self) -> int | str:
        lines: list[str] = []
        if run_python(["-c", self._prelude + _PROBE], self._left, lines.append) != 0:
            return f"gpu-check: there is no GPU to check. {lines[-1] if lines else ''}"
        self._doctor()
        self._tests(workers=max(min(os.cpu_count() or 1, int(lines[-1]) // _WORKER_BYTES), 1))
        with tempfile.TemporaryDirectory() as folder:
            names = self._options.workloads
            for i, name in enumerate(names):
                self._time(name, Path(folder, "results.json"), self._left / (len(names) - i))
        print(self._report.finish(time.monotonic() - self._start), f"See {self._report.path}")
        return 1 if self._report.problems else 0

    def _note(self, what: str, status: int | None) -> None:
        if status != 0:
            self._report.problems.append(f"{what} {'ran out of time' if status is None else 'failed'}")

    def _doctor(self) -> None:
        lines: list[str] = []

        def show(line: str) -> None:
            lines.append(line)
            self._report.show("Doctor", verbatim(lines))

        self._note(
            "the doctor", run_python(["-c", self._prelude + _DOCTOR], _DOCTOR_SHARE * self._left, show)
        )

    def _tests(self, workers: int) -> None:
        counts: Counter[str] = Counter()
        lines: list[str] = []

        def show(line: str) -> None:
            if outcome := re.match(r"\[gw\d+\] \[ *\d+%\] ([A-Z]+) ", line):
                counts[outcome[1].lower()] += 1
                worth_keeping = outcome[1] in ("FAILED", "ERROR")
            else:  # A test's name is also printed when it begins.
                worth_keeping = bool(line) and not re.match(r"\S+\.py::", line)
            if worth_keeping:
                lines.append(line)
            summary = ", ".join(f"{n:,} {kind}" for kind, n in counts.items()) or "None has ended"
            self._report.show(
                "Tests", f"{summary}, in {workers} processes.\n\n{verbatim(lines[:_MOST_LINES])}"
            )

        device = ["--simulate-gpu", "-k", "SimulatedGPU"] if self._options.rehearse else ["-k", "GPU[0]"]
        options = [
            "-v",
            "--no-header",
            "--tb=short",
            "--nvrtc=none",
            "-p",
            "no:cacheprovider",
            "-n",
            str(workers),
        ]
        paths = self._options.tests or [f"tests/{name}" for name in FOLDERS]
        status = run_python(["-m", "pytest", *options, *device, *paths], _TESTS_SHARE * self._left, show)
        self._note("the tests", status)

    def _time(self, name: str, results: Path, seconds: float) -> None:
        lines: list[str] = []

        def show(line: str) -> None:
            lines.append(line)
            # Once the table begins, its figures are in `results`.
            ended = next((i for i, x in enumerate(lines) if x.startswith("Device: ")), _MOST_LINES)
            self._report.show(f"Log of {name}", verbatim(lines[:ended]))

        device, torch = ("cpu", "PyTorch, eager") if self._options.rehearse else ("gpu", "CUDA graph")
        contenders = [f"--only={x}" for x in (f"{OURS}, Python", torch, "JAX")] + ["--without=compiled"]
        options = [
            f"--device={device}",
            "--seconds=0.1",
            f"--limit={max(seconds / 2, 1)}",
            f"--results={results}",
        ]
        status = run_python(["-m", "tools.bench", name, *contenders, *options], seconds, show)
        saved = Results.load(results) if results.exists() else None
        if saved:
            self._report.show("Times", markdown(saved))
        row = saved.rows.get(name) if saved else None
        # A peer that is missing or broken says nothing about this project, but one that disagrees does.
        outcomes = row.outcomes if row else {}
        ours_ran = any(x.seconds for who, x in outcomes.items() if who.startswith(OURS))
        if not ours_ran or any(x.note.startswith("its results are") for x in outcomes.values()):
            self._note(name, None if status is None else 1)


def main() -> int | str:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("gpu-report.md"), metavar="FILE", help="(%(default)s)")
    add("--seconds", type=float, default=470, help="the limit for the whole check (%(default)s)")
    add("--tests", nargs="+", metavar="PATH", help="only these tests")
    add("--workloads", nargs="*", default=WORKLOADS, metavar="NAME", help="only these of the benchmark's")
    add("--rehearse", action="store_true", help="test on the simulated GPU, and time on the CPU")
    options = parser.parse_args()
    options.report = options.report.resolve()
    if not options.report.parent.is_dir() or options.report.is_dir():
        parser.error(f"cannot write {options.report}")
    return Check(options).run()


if __name__ == "__main__":
    sys.exit(main())
