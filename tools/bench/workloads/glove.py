"""GloVe as the sample trains it, on a text's co-occurrences, and as a program written for CNTK has it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.graph import Argument, Graph, axis
from tools.bench.workload import Sizes, Workload
from tools.workspace import ROOT

SPEECHES = ROOT / "samples" / "glove" / "state-of-the-union.txt.gz"
MIN_COUNT, WINDOW, X_MAX, RATE = 5, 15, 10, 0.2  # the sample's defaults
TOO_MANY_WORDS = {"CNTK": "each dense one-hot would take tens of gigabytes"}


def shuffled_pairs(corpus: Path, count: int, seed: int) -> tuple[int, dict[str, np.ndarray]]:
    """Return the size of the vocabulary, and the first pairs that the sample would train on."""
    # The peers import this file for the formula, and must not carry the package.
    from cntk_bridge import CooccurrenceMinibatchSource, DeviceDescriptor, Vocabulary

    vocabulary = Vocabulary(corpus, MIN_COUNT)
    source = CooccurrenceMinibatchSource(corpus, vocabulary, WINDOW, seed=seed, maxSamples=count)
    streams = {name: [] for name in ("count", "column", "row")}
    while minibatch := source.GetNextMinibatch(count, DeviceDescriptor.CPUDevice):
        for name, parts in streams.items():
            parts.append(np.array(minibatch[source.StreamInfo(name)].data).ravel())
    return vocabulary.Count, {name: np.concatenate(parts) for name, parts in streams.items()}


def on_text(name: str, seed: int | None, corpus: Path, *standard: int) -> Workload:
    sizes = Sizes(name, seed)
    dimension, pairs = sizes(*standard)

    def build(g: Graph, batches: tuple[int, int]) -> Argument:
        words, streams = shuffled_pairs(corpus, batches[0] * pairs, seed or 0)
        count, column, row = (
            g.input(stream, [1], data.reshape(*batches, 1), "dense" if stream == "count" else "index")
            for stream, data in streams.items()
        )

        def lookups(side: str, index: Argument) -> tuple[Argument, Argument]:
            one_hot = g.OneHotOp(index, words, True, axis(0))
            vector = g.Times(g.parameter(f"{side}_vectors", [dimension, words], 0.1), one_hot)
            return vector, g.Times(g.parameter(f"{side}_biases", [1, words], 0), one_hot)

        (row_vector, row_bias), (column_vector, column_bias) = lookups("row", row), lookups("column", column)
        product = g.ReduceSum(g.ElementTimes(row_vector, column_vector), axis(0))
        prediction = g.Plus(product, g.Plus(row_bias, column_bias))
        one, x_max, alpha = (g.constant([], value) for value in (1, X_MAX, 0.75))
        weight = g.ElementMin(one, g.Pow(g.ElementDivide(count, x_max), alpha), "weight")
        return g.ElementTimes(weight, g.Square(g.Minus(prediction, g.Log(count))))

    summary = f"AdaGrad on the co-occurrences of {corpus.name}, {dimension} dimensions, {pairs:,} pairs"
    formula, traits = partial(loss, X_MAX), frozenset({"lookups"})
    return Workload(name, summary, sizes, pairs, RATE, build, formula, learner="adagrad", traits=traits)


def large(seed: int | None, corpus: Path = SPEECHES) -> Workload:
    return replace(on_text("glove-large", seed, corpus, 300, 160_000), beyond=TOO_MANY_WORDS)


def as_written(name: str, seed: int | None, *standard: int) -> Workload:
    """SGD with dense one-hots on random pairs, and the column index fed as the count."""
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
    return Workload(
        name, summary, sizes, pairs, rate, build, partial(loss, 100), traits=frozenset({"lookups"})
    )


def loss(x_max: float, net: Any, inputs: Sequence) -> Any:
    count, column, row = (data[:, 0] for data in inputs)
    weight = net.xp.clip((count / x_max) ** 0.75, None, 1.0)
    product = (net.lookup("column_vectors", column) * net.lookup("row_vectors", row)).sum(-1)
    biases = net.lookup("column_biases", column) + net.lookup("row_biases", row)
    error = product + biases[:, 0] - net.xp.log(net.xp.clip(count, 1e-37, None))
    return (weight * error**2).sum()


def workloads(seed: int | None) -> Iterator[Workload]:
    yield on_text("glove", seed, SPEECHES, 50, 74_000)
    yield large(seed)
    yield as_written("glove-as-written", seed, 6_000, 300, 10_000)
    many_words = as_written("glove-as-written-large", seed, 400_000, 300, 65_536)
    yield replace(many_words, beyond=TOO_MANY_WORDS)
