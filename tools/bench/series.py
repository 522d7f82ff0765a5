"""Series of small graphs, each of which is built, run once and dropped, as in a search over architectures."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.bench.graph import Argument, Graph, axis, nodes
from tools.bench.layers import GraphLayers
from tools.bench.workload import Sizes, Workload

BATCH_SIZE = 32
CLASSES = 10


@dataclass(frozen=True)
class Series:
    name: str
    summary: str
    seed: int | None
    task: str  # train or evaluate
    draw: Callable[[Graph], object]  # records a graph, with sizes from the Graph's generator

    def write_job(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps({"task": "series"}))

    @contextmanager
    def steps(self, folder: Path, numbers: range) -> Iterator[None]:
        """Write the jobs of some steps. They are removed afterwards, as all of them could fill the disk."""
        for number in numbers:
            (folder / str(number)).mkdir()
            self._workload(number).write_job(folder / str(number))
        try:
            yield
        finally:
            for number in numbers:
                shutil.rmtree(folder / str(number))

    def _workload(self, number: int) -> Workload:
        def build(g: Graph, batches: tuple[int, int]) -> object:
            g.random = np.random.default_rng([self.seed or 0, number])
            return self.draw(g)

        return Workload(
            self.name, "", Sizes(self.name, None), BATCH_SIZE, 0.001, build, None, self.task, batches=1
        )


def _features(g: Graph, *sizes: int) -> Argument:
    return g.input("features", list(sizes), g.random.random((1, BATCH_SIZE, *sizes[::-1]), np.float32) - 0.5)


def _perceptron(g: Graph) -> Argument:
    net, hidden = GraphLayers(g), int(g.random.integers(16, 512))
    x = net.relu(net.dense("hidden", _features(g, 64), 64, hidden))
    return net.cross_entropy(net.dense("output", x, hidden, CLASSES), net.labels(CLASSES, (1, BATCH_SIZE)))


def _random_network(g: Graph) -> Argument:
    """Two to five layers, each plain, residual, gated or joined to its input."""
    net, x, width = GraphLayers(g), _features(g, 16), 16
    for layer in range(g.random.integers(2, 6)):
        kind = g.random.choice(["plain", "residual", "gated", "joined"])
        outputs = width if kind in ("residual", "gated") else int(g.random.integers(8, 65))
        activation = getattr(g, g.random.choice(["ReLU", "Tanh", "Sigmoid", "Softplus"]))
        y = activation(net.dense(f"layer{layer}", x, width, outputs))
        if kind == "plain":
            x, width = y, outputs
        elif kind == "joined":
            x, width = g.Splice(nodes(y, g.Alias(x)), axis(0)), width + outputs
        else:
            x = g.Plus(x, y) if kind == "residual" else g.ElementTimes(x, y)
    return g.Softmax(net.dense("output", x, width, CLASSES))


def _one_operation(g: Graph) -> Argument:
    x = _features(g, *g.random.integers(2, 48, 2).tolist())
    op = g.random.choice(["Tanh", "Exp", "Softmax", "ReduceSum", "ReduceMax", "Transpose"])
    return getattr(g, op)(x, axis(0)) if op.startswith("Reduce") else getattr(g, op)(x)


def all_series(seed: int | None) -> dict[str, Series]:
    kinds = [
        ("width", "one training step of a perceptron with 16 to 511 hidden units", "train", _perceptron),
        ("topology", "`Evaluate` of two to five dense layers, joined at random", "evaluate", _random_network),
        ("operation", "`Evaluate` of one of six operations on a new shape", "evaluate", _one_operation),
    ]
    series = [Series(f"new-graph-{kind}", summary, seed, *rest) for kind, summary, *rest in kinds]
    return {each.name: each for each in series}
