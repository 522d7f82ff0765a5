"""GloVe as a program written for CNTK has it: dense one-hots, and the column index fed as the count."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tools.bench.workload import Axis, Graph, Node, Workload

DIMENSION = 300


def build(words: int, g: Graph, random: np.random.Generator, batches: tuple[int, int]) -> Node:
    columns, rows = random.integers(words, size=(2, *batches, 1))
    count = g.input("count", [1, 1], columns.astype(np.float32))
    column = g.input("column", [1, 1], columns)
    row = g.input("row", [1, 1], rows)
    column_vectors = g.parameter("column_vectors", [DIMENSION, words], random, 0.1)
    row_vectors = g.parameter("row_vectors", [DIMENSION, words], random, 0.1)
    column_biases = g.parameter("column_biases", [words, 1], random, 0.1)
    row_biases = g.parameter("row_biases", [words, 1], random, 0.1)
    one, x_max, alpha = (g.constant([1, 1], value) for value in (1, 100, 0.75))

    weight = g.ElementMin(one, g.Pow(g.ElementDivide(count, x_max), alpha), "min")
    column_hot = g.OneHotOp(column, words, False, Axis(0))
    row_hot = g.OneHotOp(row, words, False, Axis(0))
    column_vector = g.Alias(g.Times(column_vectors, column_hot))
    row_vector = g.Alias(g.Times(row_vectors, row_hot))
    column_bias = g.Alias(g.TransposeTimes(column_biases, column_hot))
    row_bias = g.Alias(g.TransposeTimes(row_biases, row_hot))
    product = g.ReduceSum(g.ElementTimes(column_vector, row_vector), Axis(0))
    error = g.Minus(g.Plus(g.Plus(product, column_bias), row_bias), g.Log(count))
    return g.ReduceSum(g.ElementTimes(g.Square(error), weight), Axis(1))


def loss(xp: Any, lookup: Callable, parameters: Sequence, inputs: Sequence) -> Any:
    column_vectors, row_vectors, column_biases, row_biases = parameters
    count, column, row = (data[:, 0] for data in inputs)
    weight = xp.clip((count / 100) ** 0.75, None, 1.0)
    product = (lookup(column_vectors, column) * lookup(row_vectors, row)).sum(-1)
    biases = lookup(column_biases, column) + lookup(row_biases, row)
    error = product + biases[:, 0] - xp.log(xp.clip(count, 1e-37, None))
    return (weight * error**2).sum()


WORKLOADS = [
    Workload(
        "glove", "6,000 words, 300 dimensions, 10,000 pairs", 10_000, 0.005, partial(build, 6_000), loss
    ),
    Workload(
        "glove-large",
        "400,000 words, 300 dimensions, 65,536 pairs",
        65_536,
        0.005,
        partial(build, 400_000),
        loss,
        beyond={"CNTK": "each dense one-hot would take 105 GB"},
    ),
]
