"""GloVe as a program written for CNTK has it: dense one-hots, and the column index fed as the count."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tools.bench.graph import Argument, Graph, axis
from tools.bench.workload import Sizes, Workload


def glove(name: str, seed: int | None, *standard: int) -> Workload:
    sizes = Sizes(name, seed)
    words, dimension, pairs = sizes(*standard)

    def build(g: Graph, batches: tuple[int, int]) -> Argument:
        columns, rows = sizes.indices(g.random, words, (2, *batches, 1))
        count = g.input("count", [1, 1], columns.astype(np.float32))
        column = g.input("column", [1, 1], columns, "index")
        row = g.input("row", [1, 1], rows, "index")
        column_vectors = g.parameter("column_vectors", [dimension, words], 0.1)
        row_vectors = g.parameter("row_vectors", [dimension, words], 0.1)
        column_biases = g.parameter("column_biases", [words, 1], 0.1)
        row_biases = g.parameter("row_biases", [words, 1], 0.1)
        one, x_max, alpha = (g.constant([1, 1], value) for value in (1, 100, 0.75))

        weight = g.ElementMin(one, g.Pow(g.ElementDivide(count, x_max), alpha), "min")
        column_hot = g.OneHotOp(column, words, False, axis(0))
        row_hot = g.OneHotOp(row, words, False, axis(0))
        column_vector = g.Alias(g.Times(column_vectors, column_hot))
        row_vector = g.Alias(g.Times(row_vectors, row_hot))
        column_bias = g.Alias(g.TransposeTimes(column_biases, column_hot))
        row_bias = g.Alias(g.TransposeTimes(row_biases, row_hot))
        product = g.ReduceSum(g.ElementTimes(column_vector, row_vector), axis(0))
        error = g.Minus(g.Plus(g.Plus(product, column_bias), row_bias), g.Log(count))
        return g.ReduceSum(g.ElementTimes(g.Square(error), weight), axis(1))

    # With Zipf's law one word is in a tenth of the pairs, and its summed gradient needs a smaller rate.
    rate = 0.5 / pairs if sizes.fresh else 0.005
    summary = f"{words:,} words, {dimension} dimensions, {pairs:,} pairs"
    return Workload(name, summary, sizes, pairs, rate, build, loss, traits=frozenset({"lookups"}))


def loss(net: Any, inputs: Sequence) -> Any:
    count, column, row = (data[:, 0] for data in inputs)
    weight = net.xp.clip((count / 100) ** 0.75, None, 1.0)
    product = (net.lookup("column_vectors", column) * net.lookup("row_vectors", row)).sum(-1)
    biases = net.lookup("column_biases", column) + net.lookup("row_biases", row)
    error = product + biases[:, 0] - net.xp.log(net.xp.clip(count, 1e-37, None))
    return (weight * error**2).sum()


def workloads(seed: int | None) -> Iterator[Workload]:
    yield glove("glove", seed, 6_000, 300, 10_000)
    large = glove("glove-large", seed, 400_000, 300, 65_536)
    yield replace(large, beyond={"CNTK": "each dense one-hot would take tens of gigabytes"})
