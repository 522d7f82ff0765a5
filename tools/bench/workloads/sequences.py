"""LSTM classifiers of token sequences: a large one, and a small hand-built one with ragged batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tools.bench.graph import Graph
from tools.bench.layers import GraphLayers
from tools.bench.workload import Sizes, Workload

CLASSES = 5


def ragged_lengths(random: np.random.Generator, longest: int, samples: int, batches: tuple[int, int]) -> Any:
    """Draw many batches of lengths, and keep those whose total is nearest to `samples`."""
    drawn = random.integers(1, longest + 1, (500 * batches[0], batches[1]))
    return drawn[np.argsort(abs(drawn.sum(1) - samples))[: batches[0]]]


def lstm(name: str, seed: int | None, hand_built: bool, *standard: int) -> Workload:
    sizes = Sizes(name, seed)
    words, width, units, longest, samples = sizes(*standard)
    ragged = hand_built or sizes.fresh
    batch_size = round(samples / ((longest + 1) / 2 if ragged else longest))

    def network(net: Any, tokens: Any) -> Any:
        return net.dense(
            "output", net.last_lstm_state(tokens, words, width, units, hand_built), units, CLASSES
        )

    def build(g: Graph, batches: tuple[int, int]) -> Any:
        tokens = sizes.indices(g.random, words, (*batches, longest))
        if ragged:
            tokens[np.arange(longest) >= ragged_lengths(g.random, longest, samples, batches)[..., None]] = -1
        net = GraphLayers(g)
        scores = network(net, g.input("tokens", [words], tokens, "tokens"))
        return net.cross_entropy(scores, net.labels(CLASSES, batches, "sequence label"))

    def loss(net: Any, inputs: Sequence) -> Any:
        tokens, last_steps, labels = inputs
        return net.cross_entropy(network(net, (tokens, last_steps if ragged else None)), labels)

    lengths = f"1 to {longest}, {samples:,} samples" if ragged else longest
    summary = f"embedding {words:,} x {width}, {units} units, {batch_size} sequences of {lengths}"
    return Workload(name, summary, sizes, batch_size, 0.005, build, loss, traits=frozenset({"recurrence"}))


def workloads(seed: int | None) -> Iterator[Workload]:
    yield lstm("lstm", seed, False, 2_000, 128, 256, 50, 3_200)
    yield lstm("small-lstm", seed, True, 2_000, 50, 25, 13, 200)
