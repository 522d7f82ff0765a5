"""The serving sample under concurrent requests for images of mixed sizes, on the loopback interface."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from tools.bench import networks
from tools.bench.contenders import Contender, WorkerError, ours_in_csharp, peak_bytes
from tools.bench.report import Report, milliseconds
from tools.bench.steps import job_folder
from tools.bench.workload import Sizes
from tools.bench.workloads.changing import distinct, on_images
from tools.workspace import ROOT

SAMPLE = ROOT / "samples" / "serving"
PIXELS = {"Content-Type": "application/octet-stream"}
LEAST, MOST = 128, 320
CLIENTS = (1, 4, 16)
REQUESTS = 500
CHECKED = 8  # the answers that are compared with Python's


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=300))

    def classify(self, image: np.ndarray) -> tuple[int, Any]:
        """Send an image of rows x columns x 3 bytes. Return the status and the answer."""
        height, width, _ = image.shape
        with self.connect() as connection:
            connection.request("POST", f"/classify?width={width}&height={height}", image.tobytes(), PIXELS)
            response = connection.getresponse()
            return response.status, json.load(response)


@contextmanager
def running(model: str | Path, *options: str, **settings: str) -> Iterator[Server]:
    """Start the sample on a free port. `settings` are environment variables."""
    program = ours_in_csharp(SAMPLE)
    command = [*program.command, "--Model", str(model), "--Urls", "http://127.0.0.1:0", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
    with (
        subprocess.Popen(command, env=program.environment | settings, **pipes) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            log = ""
            while "Now listening on" not in (line := process.stdout.readline()):
                if not line:
                    raise WorkerError(f"it exited with status {process.wait()}\n{log}")
                log += line
            reader.submit(process.stdout.read)  # or a full pipe would stop the server's logging
            yield Server(process.pid, int(line.rpartition(":")[2]))
        finally:
            process.kill()


def serving(report: Report, device: str, seed: int | None, count: int | None) -> None:
    from tools.bench.workers.ours import Ours  # the others keep the package out of this process

    sizes, count = Sizes("serving", seed, may_be_double=False), count or REQUESTS
    workload = on_images("serving", "ResNet-18", sizes, networks.resnet18(64, 1000), 1, LEAST, MOST)
    pixels = sizes.random.integers(256, size=(MOST, MOST, 3), dtype=np.uint8)
    images = [pixels[:height, :width] for width, height in distinct(sizes, count, LEAST, MOST, 2)]
    title = f"serving: {workload.summary}; {count:,} requests, each of a new size"
    report.table(title, ["requests a second", "p50 ms", "p99 ms", "MB when ready", "peak MB"])
    with job_folder(workload) as (job, _):
        ours = Ours(str(job), "cpu")
        ours.save(model := ours.build(ours.job.data))
        evaluate = ours.evaluation(model)
        planes = [image.transpose(2, 0, 1)[None] / np.float32(255) for image in images[:CHECKED]]
        expected = [evaluate([np.ascontiguousarray(each)]).ravel() for each in planes]
        for clients in CLIENTS:
            name = f"{clients} at a time"
            report.row(
                Contender(name, []), partial(_load, ours.job.model_path, device, images, expected, clients)
            )


def _load(
    model: str, device: str, images: list[np.ndarray], expected: list[np.ndarray], clients: int, _: Contender
) -> list[str]:
    """Each client sends its next request as soon as it has an answer."""

    def timed(image: np.ndarray) -> tuple[float, list[dict]]:
        start = time.perf_counter()
        status, answer = server.classify(image)
        if status != 200:
            raise WorkerError(f"it answered {answer}")
        return time.perf_counter() - start, answer

    limits = "--MinSide", str(LEAST), "--MaxSide", str(MOST)
    settings = {"CNTK_BRIDGE_DEVICE": "cpu"} if device == "cpu" else {}
    with (
        tempfile.TemporaryDirectory() as cache,
        running(model, *limits, CNTK_BRIDGE_CACHE=cache, CUPY_CACHE_DIR=cache, **settings) as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        ready, start = psutil.Process(server.pid).memory_info().rss, time.perf_counter()
        seconds, answers = zip(*pool.map(timed, images), strict=True)
        rate, peak = len(images) / (time.perf_counter() - start), peak_bytes(server.pid)
    for answer, scores in zip(answers, expected, strict=False):
        best = [each["score"] for each in answer]
        if not np.allclose(best, scores[[each["class"] for each in answer]], rtol=1e-4, atol=0):
            raise WorkerError(f"it answered {answer}, and Python's scores differ")
    latencies = map(milliseconds, np.percentile(seconds, [50, 99]))
    return [f"{rate:,.1f}", *latencies, f"{ready / 1e6:,.0f}", f"{peak / 1e6:,.0f}" if peak else ""]
