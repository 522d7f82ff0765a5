"""Times the rows of tools/bench/extending.py: `ours|torch FOLDER DEVICE`. dotnet/Extending is the C# twin."""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

SAMPLES = 64
CHAIN = 16  # user functions in a row
# The files of floats, with their row-major shapes.
DATA = {
    "images": (SAMPLES, 784),
    "labels": (SAMPLES, 10),
    "w1": (784, 200),
    "b1": (200,),
    "w2": (200, 10),
    "b2": (10,),
    "k1": (16, 1, 3, 3),
    "k2": (32, 16, 3, 3),
    "w3": (32 * 7 * 7, 10),
}
_RUNS, _SECONDS = 5, 0.1


class Case(NamedTuple):
    step: Callable[[], object]
    result: Callable[[], float]  # of the last step; it waits for the device


def measure(case: Case) -> list[float]:
    """The median seconds of a step, and the result of the third."""
    for _ in range(3):
        case.step()
    check = case.result()
    times = []
    for _ in range(2 * _RUNS):
        steps, start = 0, time.perf_counter()
        while time.perf_counter() < start + _SECONDS:
            case.step()
            steps += 1
        case.result()
        times.append((time.perf_counter() - start) / steps)
    return [statistics.median(times[_RUNS:]), check]


if __name__ == "__main__":
    library, folder, device = sys.argv[1:]
    data = {name: np.fromfile(Path(folder, name), np.float32).reshape(shape) for name, shape in DATA.items()}
    cases = importlib.import_module(f"tools.bench.workers.extending_{library}").cases(data, device)
    print(json.dumps({name: measure(case) for name, case in cases}))
