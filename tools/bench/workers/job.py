"""A worker's side of the protocol. Real CNTK imports this file too, so it keeps to Python 3.6."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np


class Job:
    """A workload as `Workload.write_job` left it in a folder."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        description = json.loads((self._folder / "job.json").read_text())
        self.name = description["name"]
        self.rate = description["rate"]
        self.batch_size = description["batch_size"]
        self.nodes = description["nodes"]
        self.inputs = [node for node in self.nodes if node["op"] == "input"]
        self.parameters = [node for node in self.nodes if node["op"] == "parameter"]

    def data(self, node: dict) -> np.ndarray:
        """Return a parameter's starting value in C order, or an input's batches, one to a row."""
        values = np.fromfile(str(self._folder / node["name"]), np.float32)
        if node["op"] == "parameter":
            return values.reshape(node["shape"][::-1])
        return values.reshape(-1, self.batch_size, *node["sample_shape"][::-1])

    def tables(self) -> list:
        """Return the starting values as the array libraries keep them: a column vector stays a column."""
        values = [self.data(node) for node in self.parameters]
        return [value.reshape(-1, 1) if value.shape[:-1] == (1,) else value for value in values]

    def batches(self, index_type: type = np.float32) -> list:
        """Return every batch, as a tuple with an array for each input."""
        streams = [
            self.data(node).astype(index_type if node["is_index"] else np.float32) for node in self.inputs
        ]
        return [tuple(stream[number] for stream in streams) for number in range(len(streams[0]))]

    def build(self, leaf: Callable, call: Callable, axis: Callable) -> dict:
        """Replay the graph through a CNTK-like API. Return its nodes by name; the last is the loss."""
        built = {}
        convert = {"node": built.__getitem__, "axis": axis, "value": lambda value: value}
        for node in self.nodes:
            if "arguments" in node:
                arguments = [convert[kind](value) for kind, value in node["arguments"]]
                built[node["name"]] = call(node["op"], arguments)
            else:
                built[node["name"]] = leaf(node)
        return built


def serve(batches: list, step: Callable, wait_for_loss: Callable) -> None:
    """Answer requests until standard input ends."""
    for request in sys.stdin:
        first, count = map(int, request.split())
        start = time.perf_counter()
        for number in range(first, first + count):
            step(batches[number % len(batches)])
        loss = wait_for_loss()
        print("done", time.perf_counter() - start, loss, flush=True)
