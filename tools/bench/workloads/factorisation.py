"""Matrix factorisation of ratings: sparse one-hots, an odd width, and a few very popular users and items."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tools.bench.workload import Axis, Graph, Node, Workload

USERS, ITEMS, WIDTH = 70_001, 12_007, 67


def zipf(random: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draw indices so that the k-th most popular has a chance proportional to 1/k."""
    chances = 1 / np.arange(1, count + 1)
    return random.choice(random.permutation(count), shape, p=chances / chances.sum())


def build(g: Graph, random: np.random.Generator, batches: tuple[int, int]) -> Node:
    user = g.input("user", [1], zipf(random, USERS, (*batches, 1)))
    item = g.input("item", [1], zipf(random, ITEMS, (*batches, 1)))
    rating = g.input("rating", [1], random.integers(1, 6, (*batches, 1)).astype(np.float32))
    users = g.parameter("users", [WIDTH, USERS], random, 0.3)
    items = g.parameter("items", [WIDTH, ITEMS], random, 0.3)

    user_vector = g.Times(users, g.OneHotOp(user, USERS, True, Axis(0)))
    item_vector = g.Times(items, g.OneHotOp(item, ITEMS, True, Axis(0)))
    prediction = g.ReduceSum(g.ElementTimes(user_vector, item_vector), Axis(0))
    return g.Square(g.Minus(prediction, rating))


def loss(xp: Any, lookup: Callable, parameters: Sequence, inputs: Sequence) -> Any:
    users, items = parameters
    user, item, rating = (data[:, 0] for data in inputs)
    prediction = (lookup(users, user) * lookup(items, item)).sum(-1)
    return ((prediction - rating) ** 2).sum()


SUMMARY = f"{USERS:,} users, {ITEMS:,} items, width {WIDTH}, 8,192 ratings with Zipf-distributed indices"
WORKLOADS = [Workload("factorisation", SUMMARY, 8_192, 0.0001, build, loss)]
