"""Who takes part, and how a running worker is driven."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from tools.workspace import ROOT
from tools.workspace.sdk import Sdk

# By default glibc hands large temporaries back to the system, and the peers fault them in again on every
# step. Their users avoid that with settings like these, or with another allocator.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40), "MALLOC_ARENA_MAX": "1"}


class WorkerError(Exception):
    """A contender gave no usable result."""


@dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str]
    options: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)  # environment variables
    absent: str = ""  # why it cannot run here

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **self.settings}


@cache
def ours_in_csharp(project: Path = Path(__file__).parent) -> Contender:
    sdk = Sdk.prepare(Path(sys.executable))
    return Contender("Ours, C#", [str(sdk.dotnet), str(sdk.build(project))], settings=sdk.environment)


def ours_in_python() -> Contender:
    return Contender("Ours, Python", _worker("ours"))


def peers(device: str, cntk_python: Sequence[str]) -> list[Contender]:
    def library(name: str, package: str, *options: str) -> Contender:
        absent = "" if find_spec(package) else f"{package} is not installed"
        if "graph" in options and device != "gpu":
            absent = "needs a GPU"
        return Contender(name, _worker(f"with_{package}"), options, KEEP_FREED_MEMORY, absent)

    variants = ("dense", "sparse", "compiled")
    cntk = [*cntk_python, str(Path(__file__).parent / "workers" / "real_cntk.py")]
    return [
        *(library(f"PyTorch, {variant}", "torch", variant) for variant in variants),
        *(library(f"PyTorch, {variant}, CUDA graph", "torch", variant, "graph") for variant in variants),
        library("JAX, jit", "jax"),
        Contender("CNTK", cntk, settings=KEEP_FREED_MEMORY, absent="" if cntk_python else "needs --cntk"),
    ]


def _worker(module: str) -> list[str]:
    return [sys.executable, "-m", f"tools.bench.workers.{module}"]


class Worker:
    """A running contender; `tools.bench.workers` describes the protocol."""

    def __init__(self, process: subprocess.Popen[str], errors: IO[str]) -> None:
        self.pid = process.pid
        self._process = process
        self._errors = errors

    def train(self, first: int, count: int) -> tuple[float, float]:
        """Train on `count` batches. Return the seconds taken and the last loss."""
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{first} {count}\n")
            self._process.stdin.flush()
        for line in self._process.stdout:
            if line.startswith("done "):
                _, seconds, loss = line.split()
                return float(seconds), float(loss)
        status = self._process.wait()
        self._errors.seek(0)
        raise WorkerError(f"it exited with status {status}\n{self._errors.read()}")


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
