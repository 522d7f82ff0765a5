"""What a workload is, and how it is handed to the workers."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.graph import Graph

# The last three make a new Function from the model and evaluate it.
TASKS = ("train", "evaluate", "build", "save", "load", "clone", "reload", "rebuild")
FULL_SIZE = "full-"  # how the names of the full-size models' rows begin
BFLOAT16 = "bfloat16-"  # and those of the same rows at that precision
EVALUATORS = ("CNTK", "ONNX Runtime", "OpenVINO")


class Sizes:
    """The standard sizes of one workload or, given a seed, others that nobody has tuned for."""

    def __init__(self, name: str, seed: int | None, may_be_double: bool = True) -> None:
        self.seed = seed
        self.fresh = seed is not None
        self.random = np.random.default_rng([seed or 0, zlib.crc32(name.encode())])
        self.dtype = "float64" if self.fresh and may_be_double and self.random.random() < 1 / 3 else "float32"

    def __call__(self, *standard: int) -> list[int]:
        """Return the sizes as they are, or an odd number near each."""
        if not self.fresh:
            return list(standard)
        return [int(size * self.random.uniform(0.6, 1.3)) | 1 for size in standard]

    def multiples(self, step: int, *standard: int) -> list[int]:
        """Return the sizes as they are, or a multiple of `step` near each."""
        if not self.fresh:
            return list(standard)
        return [max(round(size * self.random.uniform(0.7, 1.2) / step), 1) * step for size in standard]

    def indices(self, random: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
        return zipf(random, count, shape) if self.fresh else random.integers(count, size=shape)


def zipf(random: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draw indices so that the k-th most popular has a chance proportional to 1/k."""
    chances = 1 / np.arange(1, count + 1)
    return random.choice(random.permutation(count), shape, p=chances / chances.sum())


@dataclass(frozen=True)
class Workload:
    """A model and one thing to do with it. Training minimises the loss summed over each batch."""

    name: str
    summary: str
    sizes: Sizes
    batch_size: int
    rate: float  # per sample
    # Records the CNTK graph, given the shape (batches, batch size) of an input's data.
    # It returns the loss, or the model's output if the task is not to train.
    build: Callable[[Graph, tuple[int, int]], object]
    # The same result for the array libraries, from their layers and a batch. They sit out if there is none.
    formula: Callable[[Any, Sequence[Any]], Any] | None
    task: str = "train"  # one of TASKS
    learner: str = "sgd"  # or momentum, adagrad, adam
    # What the model has, which decides the peers' variants: lookups (by OneHotOp), embedding (of tokens),
    # images, statistics, recurrence.
    traits: frozenset[str] = frozenset()
    tolerance: float = 1e-4
    # The contenders that cannot run it, and why.
    beyond: Mapping[str, str] = field(default_factory=dict)
    peers: tuple[str, ...] = ("",)  # how the names of those that take part begin
    batches: int = 32
    bfloat16: bool = False  # whether everyone may round the factors of matmuls

    def write_job(self, folder: Path) -> Graph:
        """Write job.json, and a file of raw numbers for each parameter and input."""
        graph = Graph(np.random.default_rng(self.sizes.seed or 0))
        self.build(graph, (self.batches, self.batch_size))
        for name, values in graph.data.items():
            values.astype(self.sizes.dtype, copy=False).tofile(folder / name)
        job = {
            key: getattr(self, key) for key in ("name", "task", "learner", "rate", "batch_size", "bfloat16")
        }
        job |= {"seed": self.sizes.seed, "dtype": self.sizes.dtype, "nodes": graph.nodes}
        (folder / "job.json").write_text(json.dumps(job))
        return graph
