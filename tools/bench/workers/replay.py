"""What the workers for this project and for real CNTK share. It keeps to Python 3.6."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .job import Job, checksum, description_in, finished, requests, serve


class Replayer(ABC):
    """Builds a job's recorded graph through a CNTK-like API, and does the job's task with it."""

    def __init__(self, job: Job, sequence: Callable) -> None:
        self.job = job
        self.batches = job.cntk_batches(sequence)

    @abstractmethod
    def leaf(self, node: dict, read: Callable) -> Any:
        """Make an input, a parameter or a constant. `read` gives a parameter's starting value."""

    @abstractmethod
    def argument(self, kind: str, value: Any) -> Any: ...

    @abstractmethod
    def call(self, op: str, arguments: list) -> Any: ...

    @abstractmethod
    def close_loop(self, root: Any, replacements: dict) -> Any: ...

    @abstractmethod
    def training(self, model: Any) -> tuple:
        """Return a function that trains on a batch, and one that waits for the loss."""

    @abstractmethod
    def evaluation(self, model: Any) -> Callable:
        """Return a function from a batch to the output, both in host memory."""

    @abstractmethod
    def save(self, model: Any) -> None: ...

    @abstractmethod
    def load(self) -> Any: ...

    @abstractmethod
    def clone(self, model: Any) -> Any:
        """Return a clone that shares the parameters."""

    def build(self, read: Callable) -> Any:
        built = {}

        def argument(kind: str, value: Any) -> Any:
            if kind == "node":
                return built[value]
            return self.argument(kind, [built[name] for name in value] if kind == "nodes" else value)

        for node in self.job.nodes:
            if "arguments" in node:
                last = self.call(node["op"], [argument(*given) for given in node["arguments"]])
            elif node["op"] == "close":
                replacements = {built[old]: built[new] for old, new in node["replacements"].items()}
                last = self.close_loop(built[node["root"]], replacements)
            else:
                last = self.leaf(node, read)
            built[node["name"]] = last
        return last

    def builder(self) -> Callable:
        """Read the starting values, and return a function that builds the model from them."""
        values = {node["name"]: self.job.data(node) for node in self.job.parameters}
        return lambda: self.build(lambda node: values[node["name"]])

    def first_result(self) -> tuple:
        """Build the model and do its task once. Return the seconds that both took, and the result."""
        build, start = self.builder(), time.perf_counter()
        if self.job.task == "train":
            step, wait = self.training(build())
            loss = wait(step(self.batches[0]))
            return time.perf_counter() - start, loss
        output = self.evaluation(build())(self.batches[0])
        return time.perf_counter() - start, checksum(output)

    def serve(self) -> None:
        job, batches = self.job, self.batches
        model = self.build(job.data)

        def score(model: Any) -> float:
            return checksum(self.evaluation(model)(batches[0]))

        def serve_new(make: Callable) -> None:
            serve(batches, lambda batch: self.evaluation(make())(batch), finished, checksum)

        if job.task == "train":
            serve(batches, *self.training(model))
        elif job.task == "evaluate":
            serve(batches, self.evaluation(model), finished, checksum)
        elif job.task == "build":
            build = self.builder()
            serve(batches, lambda _: build(), finished, score)
        elif job.task == "save":
            serve(batches, lambda _: self.save(model), finished, lambda _: score(self.load()))
        elif job.task == "load":
            self.save(model)
            serve(batches, lambda _: self.load(), finished, score)
        elif job.task == "clone":
            serve_new(lambda: self.clone(model))
        elif job.task == "reload":
            self.save(model)
            serve_new(self.load)
        else:
            serve_new(self.builder())


def main(replayer: Callable, folder: str, *options: str) -> None:
    if description_in(folder)["task"] != "series":
        replayer(folder, *options).serve()
        return
    for numbers in requests():
        steps = [replayer(str(Path(folder, str(number))), *options).first_result() for number in numbers]
        print("done", sum(seconds for seconds, _ in steps), steps[-1][1], flush=True)
