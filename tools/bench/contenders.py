"""Who takes part, and how a running worker is driven."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import platformdirs
import psutil

from tools.bench.results import OURS
from tools.bench.workload import Workload
from tools.workspace import ROOT
from tools.workspace.sdk import Sdk

# By default glibc hands large temporaries back to the system, and the peers fault them in again on every
# step. Their users avoid that with settings like these, or with another allocator.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_ARENA_MAX": "1"}
# The peers' compilers keep their work between runs, as ours does.
CACHE = platformdirs.user_cache_path("cntk-bridge-bench")
PEER_SETTINGS = KEEP_FREED_MEMORY | {
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "torch"),
    "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


class WorkerError(Exception):
    """A contender gave no usable result."""


class TooSlowError(WorkerError):
    """A contender was stopped at a time limit."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str]
    options: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # environment variables
    absent: str = ""  # why it cannot run here
    family: str = ""  # the table's column, which shows the best of its variants; by default, the name
    applies: Callable[[Any], bool] = lambda _: True  # to a Workload or a Reading

    @property
    def is_ours(self) -> bool:
        return self.name.startswith(OURS)

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.settings}


@cache
def ours_in_csharp(project: Path = Path(__file__).parent) -> Contender:
    sdk = Sdk.prepare(Path(sys.executable))
    return Contender("Ours, C#", [str(sdk.dotnet), str(sdk.build(project))], settings=sdk.environment)


def ours_in_python(module: str = "ours") -> Contender:
    return Contender("Ours, Python", _worker(module))


def peers(device: str, cntk_python: Sequence[str]) -> list[Contender]:
    def library(family: str, package: str, *options: str) -> Contender:
        absent = "" if find_spec(package) else f"{package} is not installed"
        worker = _worker(f"with_{package}")
        return Contender(
            family, worker, options, PEER_SETTINGS, absent, family, lambda work: bool(work.formula)
        )

    def evaluator(family: str, package: str) -> Contender:
        def applies(work: Workload) -> bool:  # Neither has a convolution in double.
            return work.task == "evaluate" and work.sizes.dtype == "float32"

        return replace(library(family, package), applies=applies)

    def variant(peer: Contender, option: str, applies: Callable[[Workload], bool]) -> Contender:
        return replace(peer, name=f"{peer.name}, {option}", options=[*peer.options, option], applies=applies)

    def in_graph(peer: Contender) -> Contender:
        options = [*peer.options, "graph"]
        return replace(peer, name=f"{peer.name}, CUDA graph", options=options, family="PyTorch, CUDA graph")

    cntk = _real_cntk(cntk_python, "real_cntk")
    eager = library("PyTorch, eager", "torch")
    torch = [
        eager,
        # Its sparse Adam leaves untouched rows alone, which is another algorithm.
        variant(
            eager,
            "sparse",
            lambda work: (
                bool(work.traits & {"lookups", "embedding"})
                and work.task == "train"
                and work.learner != "adam"
            ),
        ),
        variant(eager, "channels last", lambda work: "images" in work.traits),
        library("PyTorch, compiled", "torch", "compiled"),
    ]
    return [
        cntk,
        variant(cntk, "gather", lambda work: "lookups" in work.traits),
        *torch,
        *(map(in_graph, torch) if device == "gpu" else ()),
        library("JAX, jit", "jax"),
        evaluator("ONNX Runtime", "onnxruntime"),
        *([evaluator("OpenVINO", "openvino")] if device == "cpu" else ()),
    ]


def reading_peers(cntk_python: Sequence[str], programs: Path | None) -> list[Contender]:
    cntk = _real_cntk(cntk_python, "reading", "cntk")
    options, absent = ([str(programs.resolve())], "") if programs else ([], "needs --stanford")
    stanford = Contender("Stanford GloVe", _worker("stanford"), options, absent=absent)
    return [
        replace(cntk, applies=lambda reading: reading.kind != "words"),
        replace(stanford, applies=lambda reading: reading.kind == "words"),
    ]


def _real_cntk(python: Sequence[str], module: str, *options: str) -> Contender:
    command = [*python, "-m", f"tools.bench.workers.{module}"]
    return Contender("CNTK", command, options, KEEP_FREED_MEMORY, "" if python else "needs --cntk", "CNTK")


def _worker(module: str) -> list[str]:
    return [sys.executable, "-m", f"tools.bench.workers.{module}"]


class Worker:
    """A running contender; `tools.bench.workers` describes the protocol."""

    def __init__(self, process: subprocess.Popen[str], errors: IO[str]) -> None:
        self.pid = process.pid
        self._process = process
        self._errors = errors
        self._stopped = False

    def run(self, first: int, count: int, limit: float | None = None) -> tuple[float, float]:
        """Work on `count` batches, within `limit` seconds. Return the seconds taken and the last result."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{first} {count}\n")
            self._process.stdin.flush()
        alarm = threading.Timer(limit, self._stop)
        alarm.start()
        try:
            answer = next((line for line in self._process.stdout if line.startswith("done ")), None)
        finally:
            alarm.cancel()
        if self._stopped:
            raise TooSlowError(f"it was still starting or compiling after {limit:g} s")
        if answer:
            _, seconds, result = answer.split()
            return float(seconds), float(result)
        status = self._process.wait()
        self._errors.seek(0)
        raise WorkerError(f"it exited with status {status}\n{self._errors.read()}")

    def _stop(self) -> None:
        self._stopped = True
        with suppress(psutil.NoSuchProcess):
            worker = psutil.Process(self.pid)
            for process in [worker, *worker.children(recursive=True)]:  # its compilers too
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def peak_bytes(pid: int) -> int | None:
    """The most resident memory so far. Only Linux tells that of a running process."""
    with suppress(OSError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_bytes().split(b"VmHWM:")[1].split()[0])
    return None


@contextmanager
def started(contender: Contender, job: Path, device: str, **settings: str) -> Iterator[Worker]:
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        process = subprocess.Popen(
            [*contender.command, str(job), device, *contender.options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            cwd=ROOT,
            env=contender.environment | settings,
        )
        try:
            yield Worker(process, errors)
        finally:
            process.communicate()  # a worker ends when its input does
