"""Reading CTF files, beside real CNTK's reader, and at ten times the size."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.contenders import KEEP_FREED_MEMORY, Contender, WorkerError
from tools.bench.report import Report

WORKER = str(Path(__file__).parent / "workers" / "ctf.py")
MEGABYTES = 30  # one chunk, so both readers give the same minibatches
SIZES = (32, 4096)
SWEEPS, RUNS = 2, 3
SMALL_WINDOW = 2


def _pixels(random: np.random.Generator, number: int) -> str:
    pixels = random.integers(256, size=784) * (random.random(784) < 0.2)
    return f"|y {_spaced(np.arange(10) == number % 10, 'd')} |x {_spaced(pixels, 'd')}\n"


def _reals(random: np.random.Generator, number: int) -> str:
    return f"|x {_spaced(random.normal(size=50), '.6g')} |y {number % 2}\n"


def _words(random: np.random.Generator, number: int) -> str:
    first, *others = random.integers(50_000, size=random.integers(1, 20))
    return f"{number} |x {first}:1 |y {number % 5}:1\n" + "".join(f"{number} |x {x}:1\n" for x in others)


def _bags(random: np.random.Generator, number: int) -> str:
    indices = np.unique(random.integers(100_000, size=30))
    return f"|x {' '.join(f'{i}:{random.random():.4f}' for i in indices)} |y {number % 2}\n"


def _spaced(numbers: np.ndarray, form: str) -> str:
    return " ".join(format(x, form) for x in numbers.tolist())


Writer = Callable[[np.random.Generator, int], str]
FILES: dict[str, tuple[Writer, list[tuple[str, int, bool]]]] = {
    "dense, 784 pixels": (_pixels, [("x", 784, False), ("y", 10, False)]),
    "dense, 50 reals": (_reals, [("x", 50, False), ("y", 1, False)]),
    "sparse, sequences of one-hot words": (_words, [("x", 50_000, True), ("y", 5, True)]),
    "sparse, 30 reals of 100,000": (_bags, [("x", 100_000, True), ("y", 1, False)]),
}


def ctf_reading(report: Report, cntk_python: Sequence[str]) -> None:
    contenders = [
        Contender("Ours, Python", [sys.executable, WORKER]),
        Contender(
            "CNTK", [*cntk_python, WORKER], ["cntk"], KEEP_FREED_MEMORY, "" if cntk_python else "needs --cntk"
        ),
    ]
    columns = [f"{sweep} sweep, {size} a minibatch" for size in SIZES for sweep in ("first", "later")]
    for name in FILES:
        with tempfile.TemporaryDirectory() as folder:
            job = _job(Path(folder), name, MEGABYTES) | {"window": 128, "sweeps": SWEEPS}
            report.table(f"ctf: {name}, {MEGABYTES} MB, shuffled; median ms (of CPU)", columns)
            checksums: dict[int, int] = {}
            for contender in contenders:
                report.row(contender, partial(_sweeps, job, checksums))


def ctf_scaling(report: Report) -> None:
    columns = ["seconds", "CPU seconds", "growth of peak MB"]
    report.table(f"ctf-scaling: one shuffled sweep, with a window of {SMALL_WINDOW} chunks", columns)
    for name in list(FILES)[1:3]:
        for megabytes in (100, 1000):
            with tempfile.TemporaryDirectory() as folder:
                job = _job(Path(folder), name, megabytes) | {
                    "window": SMALL_WINDOW,
                    "sweeps": 1,
                    "size": SIZES[1],
                }
                report.row(
                    Contender(f"{name}, {megabytes} MB", [sys.executable, WORKER]), partial(_one_sweep, job)
                )


def _job(folder: Path, name: str, megabytes: int) -> dict[str, Any]:
    """Writes a megabyte of sequences, and a file that repeats it."""
    write, streams = FILES[name]
    random, block, number = np.random.default_rng(0), bytearray(), 0
    while len(block) < 10**6:
        block += write(random, number).encode()
        number += 1
    (folder / "small.ctf").write_bytes(block)
    with (folder / "large.ctf").open("wb") as file:
        file.writelines([block] * megabytes)
    return {"warm_up": str(folder / "small.ctf"), "path": str(folder / "large.ctf"), "streams": streams}


def _run(contender: Contender, job: dict[str, Any]) -> dict[str, Any]:
    command = [*contender.command, json.dumps(job), *contender.options]
    result = subprocess.run(
        command, env=contender.environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise WorkerError(f"it exited with status {result.returncode}\n{result.stderr}")
    return json.loads(result.stdout)


def _sweeps(job: dict[str, Any], checksums: dict[int, int], contender: Contender) -> list[str]:
    cells = []
    for size in SIZES:
        runs = [_run(contender, job | {"size": size}) for _ in range(RUNS)]
        if checksums.setdefault(size, runs[0]["checksum"]) != runs[0]["checksum"]:
            raise WorkerError("its minibatches differ from ours")
        for sweep in range(SWEEPS):
            wall, cpu = (statistics.median(x[clock][sweep] for x in runs) * 1000 for clock in ("wall", "cpu"))
            cells.append(f"{wall:,.0f} ({cpu:,.0f})")
    return cells


def _one_sweep(job: dict[str, Any], contender: Contender) -> list[str]:
    result = _run(contender, job)
    return [f"{result['wall'][0]:.2f}", f"{result['cpu'][0]:.2f}", f"{result['bytes'] / 1e6:,.0f}"]
