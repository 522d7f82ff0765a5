"""What the workers for this project and for real CNTK share. It keeps to Python 3.6."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .job import Job, checksum, finished, serve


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

    def build(self, read: Callable) -> Any:
        built = {}
        for node in self.job.nodes:
            if "arguments" in node:
                given = node["arguments"]
                arguments = [built[x] if kind == "node" else self.argument(kind, x) for kind, x in given]
                last = self.call(node["op"], arguments)
            elif node["op"] == "close":
                replacements = {built[old]: built[new] for old, new in node["replacements"].items()}
                last = self.close_loop(built[node["root"]], replacements)
            else:
                last = self.leaf(node, read)
            built[node["name"]] = last
        return last

    def serve(self) -> None:
        job, batches = self.job, self.batches
        model = self.build(job.data)

        def score(model: Any) -> float:
            return checksum(self.evaluation(model)(batches[0]))

        if job.task == "train":
            serve(batches, *self.training(model))
        elif job.task == "evaluate":
            serve(batches, self.evaluation(model), finished, checksum)
        elif job.task == "build":
            values = {node["name"]: job.data(node) for node in job.parameters}
            serve(batches, lambda _: self.build(lambda node: values[node["name"]]), finished, score)
        elif job.task == "save":
            serve(batches, lambda _: self.save(model), finished, lambda _: score(self.load()))
        else:
            self.save(model)
            serve(batches, lambda _: self.load(), finished, score)
