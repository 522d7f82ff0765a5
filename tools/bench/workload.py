"""What a workload is, and how it is handed to the workers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BATCHES = 32


class Node(NamedTuple):
    name: str


class Axis(NamedTuple):
    axis: int


class Graph:
    """Records a CNTK graph, with its data, so that Python, C# and real CNTK all build the same one.

    Any capitalised method stands for that member of CNTKLib. The last node made is the loss.
    """

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.data: dict[str, np.ndarray] = {}

    def input(self, name: str, shape: list[int], batches: np.ndarray) -> Node:
        """Add an input. `batches` is (batch, sample, ...) in C order; peers get integers as integers."""
        self.data[name] = batches
        is_index = batches.dtype.kind == "i"
        return self._add("input", name, shape=shape, sample_shape=batches.shape[:1:-1], is_index=is_index)

    def parameter(self, name: str, shape: list[int], random: np.random.Generator, scale: float) -> Node:
        """Add a parameter that starts uniform between -scale and scale."""
        self.data[name] = (random.random(shape[::-1], np.float32) - 0.5) * (2 * scale)
        return self._add("parameter", name, shape=shape)

    def constant(self, shape: list[int], value: float) -> Node:
        return self._add("constant", shape=shape, value=value)

    def __getattr__(self, op: str) -> Callable[..., Node]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *arguments: self._add(op, arguments=[_tagged(argument) for argument in arguments])

    def _add(self, op: str, name: str = "", **details: object) -> Node:
        node = Node(name or f"node{len(self.nodes)}")
        self.nodes.append({"op": op, "name": node.name, **details})
        return node


def _tagged(argument: object) -> tuple[str, object]:
    match argument:
        case Node(name):
            return "node", name
        case Axis(axis):
            return "axis", axis
    return "value", argument


@dataclass(frozen=True)
class Workload:
    """A model trained by SGD on the loss summed over each batch."""

    name: str
    summary: str
    batch_size: int
    rate: float  # per sample
    # Fills in the graph, given a random generator and the shape (batches, batch size) of an input's data.
    build: Callable[[Graph, np.random.Generator, tuple[int, int]], object]
    # The same loss for the array libraries: (torch or jax.numpy, lookup(table, indices), parameters, inputs).
    loss: Callable[[Any, Callable[[Any, Any], Any], Sequence[Any], Sequence[Any]], Any]
    # The contenders that cannot run it, and why.
    beyond: Mapping[str, str] = field(default_factory=dict)

    def write_job(self, folder: Path) -> None:
        """Write job.json, and a file of float32 for each parameter and input."""
        graph = Graph()
        self.build(graph, np.random.default_rng(0), (BATCHES, self.batch_size))
        for name, values in graph.data.items():
            values.astype(np.float32, copy=False).tofile(folder / name)
        job = {"name": self.name, "rate": self.rate, "batch_size": self.batch_size, "nodes": graph.nodes}
        (folder / "job.json").write_text(json.dumps(job))
