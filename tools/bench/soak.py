"""Whether memory and memory maps stay flat over very many sizes, graphs and clones."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from tools.bench import networks
from tools.bench.changes import started_cold
from tools.bench.contenders import Contender
from tools.bench.report import Report, milliseconds
from tools.bench.series import Series, all_series
from tools.bench.steps import job_folder
from tools.bench.workload import Sizes, Workload
from tools.bench.workloads import changing

COUNTS = {"soak-sizes": 100_000, "soak-graphs": 20_000, "soak-clones": 10_000}
PERCENTAGES = (1, 10, 25, 50, 75, 100)
REQUEST = 200  # the most steps in one request


def _small_cnn(net: Any, x: Any) -> Any:
    x = net.max_pool(net.relu(net.convolution("first", x, 3, 8, 3, 2, True)))
    x = net.relu(net.convolution("second", x, 8, 16, 3, 1, True))
    return net.dense("output", net.average(x, None, 16), 16, 10)


def _work(name: str, seed: int | None, count: int) -> Workload | Series:
    if name == "soak-graphs":
        return all_series(seed)["new-graph-topology"]
    if name == "soak-sizes":
        most = max(350, 16 + math.isqrt(count))
        sizes = Sizes(name, seed, may_be_double=False)
        return changing.on_images(name, "a small CNN", sizes, _small_cnn, count, 16, most)
    _, single = changing.fixed_size(name, seed, "ResNet-18", networks.resnet18(64, 10), 112, 1)
    return replace(single, task="clone", summary=f"`Clone(Share)`, `Evaluate`, `Dispose`: {single.summary}")


def soak(
    report: Report,
    name: str,
    contenders: Sequence[Contender],
    device: str,
    seed: int | None,
    count: int | None,
) -> None:
    count = count or COUNTS[name]
    work, marks = _work(name, seed, count), sorted({math.ceil(count * each / 100) for each in PERCENTAGES})
    report.table(
        f"{name}: resident MB and memory maps after so many {name.removeprefix('soak-')}; {work.summary}",
        [*(f"{mark:,}" for mark in marks), "ms each"],
    )
    with job_folder(work) as (job, _):
        for contender in contenders:
            report.row(contender, partial(_measure, work, job, marks, device))


def _measure(
    work: Workload | Series, job: Path, marks: list[int], device: str, contender: Contender
) -> list[str]:
    cells, seconds = [], 0.0
    with started_cold(contender, job, device) as worker:
        process = psutil.Process(worker.pid)
        for done, mark in zip([0, *marks], marks, strict=False):
            for first in range(done, mark, REQUEST):
                numbers = range(first, min(first + REQUEST, mark))
                with work.steps(job, numbers) if isinstance(work, Series) else nullcontext():
                    seconds += worker.run(first, len(numbers))[0]
            maps = f" / {len(process.memory_maps(grouped=False)):,}" if psutil.LINUX else ""
            cells.append(f"{process.memory_info().rss / 1e6:,.0f}{maps}")
    return [*cells, milliseconds(seconds / marks[-1])]
