"""Matrix factorisation of ratings, with a few very popular users and items."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tools.bench.graph import Argument, Graph, axis
from tools.bench.workload import Sizes, Workload, zipf


def factorisation(name: str, seed: int | None, learner: str, rate: float, *standard: int) -> Workload:
    sizes = Sizes(name, seed)
    users, items, width, batch_size = sizes(*standard)
    # CNTK's Adam refuses sparse gradients on the CPU, so programs that use it have dense one-hots.
    sparse = learner == "sgd"

    def build(g: Graph, batches: tuple[int, int]) -> Argument:
        def vector(name: str, count: int) -> Argument:
            index = g.input(name, [1], zipf(g.random, count, (*batches, 1)), "index")
            table = g.parameter(f"{name}s", [width, count], 0.3)
            return g.Times(table, g.OneHotOp(index, count, sparse, axis(0)))

        prediction = g.ReduceSum(g.ElementTimes(vector("user", users), vector("item", items)), axis(0))
        rating = g.input("rating", [1], g.random.integers(1, 6, (*batches, 1)).astype(np.float32))
        return g.Square(g.Minus(prediction, rating))

    summary = f"{users:,} users, {items:,} items, width {width}, {batch_size:,} ratings, {learner}"
    traits = frozenset({"lookups"})
    return Workload(name, summary, sizes, batch_size, rate, build, loss, learner=learner, traits=traits)


def loss(net: Any, inputs: Sequence) -> Any:
    user, item, rating = (data[:, 0] for data in inputs)
    prediction = (net.lookup("users", user) * net.lookup("items", item)).sum(-1)
    return ((prediction - rating) ** 2).sum()


def workloads(seed: int | None) -> Iterator[Workload]:
    yield factorisation("factorisation", seed, "sgd", 0.0001, 70_001, 12_007, 67, 8_192)
    yield factorisation("collaborative-filtering", seed, "adam", 0.01, 6_040, 3_706, 64, 1_024)
