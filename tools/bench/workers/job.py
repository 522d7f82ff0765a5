"""A worker's side of the protocol. Real CNTK imports this file too, so it keeps to Python 3.6."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

MOMENTUM = 0.9
ADAGRAD_EPSILON = 1e-16
ADAM_MOMENTA = 0.9, 0.999


def description_in(folder: str) -> dict:
    return json.loads(Path(folder, "job.json").read_text())


class Job:
    """A workload as `Workload.write_job` left it in a folder."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        description = description_in(folder)
        self.name, self.seed, self.task = description["name"], description["seed"], description["task"]
        self.learner, self.rate = description["learner"], description["rate"]
        self.batch_size, self.dtype = description["batch_size"], np.dtype(description["dtype"]).type
        self.nodes, self.bfloat16 = description["nodes"], description["bfloat16"]
        self.inputs = [node for node in self.nodes if node["op"] == "input"]
        self.parameters = [node for node in self.nodes if node["op"] == "parameter"]
        self.model_path = str(self._folder / "saved.model")

    def data(self, node: dict) -> Any:
        """Return a parameter's starting value in C order, or an input's batches, one to a row."""
        values = np.fromfile(str(self._folder / node["name"]), self.dtype)
        if node["op"] == "parameter":
            return values.reshape(node["shape"][::-1])
        if "sample_shapes" in node:
            shapes = ([self.batch_size, *shape[::-1]] for shape in node["sample_shapes"])
            return [values[: np.prod(shape)].reshape(shape) for shape in shapes]
        return values.reshape(-1, self.batch_size, *node["sample_shape"][::-1])

    def weights(self) -> dict:
        """Return the starting values by name, as the array libraries keep them.

        A column vector stays a column, and the parts "name.0", "name.1", ... are joined.
        """
        parts = {}
        for node in self.parameters:
            value = self.data(node)
            value = value.reshape(-1, 1) if value.shape[:-1] == (1,) else value
            parts.setdefault(node["name"].split(".")[0], []).append(value)
        return {name: np.concatenate(each, -1) if each[1:] else each[0] for name, each in parts.items()}

    def array_batches(self, index_type: type, trimmed: bool = False) -> list:
        """Return every batch as the array libraries take it.

        Tokens come with their last steps. They are padded to one length, unless `trimmed` to each batch's.
        """
        streams = []
        for node in self.inputs:
            data = self.data(node)
            if node["kind"] == "tokens":
                tokens, last = data.clip(0).astype(index_type), (data >= 0).sum(-1, dtype=index_type) - 1
                if trimmed:
                    tokens = [tokens[n, :, : last[n].max() + 1].copy() for n in range(len(tokens))]
                streams += [tokens, last]
            elif node["kind"] == "dense":
                streams.append(data)
            else:
                streams.append((data if node["kind"] == "index" else data.argmax(-1)).astype(index_type))
        return _by_batch(streams)

    def cntk_batches(self, sequence: Callable) -> list:
        """Return every batch as CNTK takes it. `sequence` converts an array of tokens."""
        streams = [self.data(node) for node in self.inputs]
        for number, node in enumerate(self.inputs):
            if node["kind"] == "tokens":
                padded = streams[number].astype(np.int32)
                streams[number] = [[sequence(row[row >= 0]) for row in batch] for batch in padded]
        return _by_batch(streams)


def _by_batch(streams: list) -> list:
    return [tuple(stream[number] for stream in streams) for number in range(len(streams[0]))]


def checksum(output: np.ndarray) -> float:
    """A number that changes if any element is wrong or out of place."""
    flat = np.abs(np.ravel(output), dtype=np.float64)
    return float(np.mean(flat * (1 + np.arange(flat.size) % 7)))


def requests() -> Iterator:
    """Yield the range of step numbers that each request asks for, until input ends."""
    for request in sys.stdin:
        first, count = map(int, request.split())
        yield range(first, first + count)


def serve(batches: list, step: Callable, wait: Callable, result: Callable = float) -> None:
    """Answer requests until input ends. `wait` gets what the last step returned; `result` is not timed."""
    for numbers in requests():
        start = time.perf_counter()
        for number in numbers:
            last = step(batches[number % len(batches)])
        last = wait(last)
        print("done", time.perf_counter() - start, result(last), flush=True)


def finished(last: Any) -> Any:
    """The wait after a step that leaves nothing running."""
    return last
