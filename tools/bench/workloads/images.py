"""Classifiers of images: an MLP, a small CNN and CIFAR's ResNet-20, trained and evaluated."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tools.bench.graph import Graph
from tools.bench.layers import GraphLayers
from tools.bench.networks import Network, normalised
from tools.bench.workload import Sizes, Workload

CLASSES = 10


def classifier(
    name: str, summary: str, sizes: Sizes, image: list[int], network: Network, rate: float, *traits: str
) -> Iterator[Workload]:
    """Yield the training workload, then those of evaluation."""

    def scores(g: Graph, batches: tuple[int, int]) -> Any:
        images = g.input("image", image, g.random.random((*batches, *image[::-1]), np.float32) - 0.5)
        return network(GraphLayers(g), images)

    def build(g: Graph, batches: tuple[int, int]) -> Any:
        net = GraphLayers(g)
        return net.cross_entropy(scores(g, batches), net.labels(CLASSES, batches))

    def loss(net: Any, inputs: Sequence) -> Any:
        return net.cross_entropy(network(net, inputs[0]), inputs[1])

    small, large = sizes(64, 256)
    training = Workload(name, f"{summary}, batch {small}", sizes, small, rate, build, loss)
    # Rounding can tip a ReLU either way, and normalisation magnifies that from step to step.
    yield replace(training, traits=frozenset(traits), tolerance=1e-3 if "statistics" in traits else 1e-4)
    for suffix, batch_size in (("1", 1), ("256", large)):
        yield replace(
            training,
            name=f"evaluate-{name}-{suffix}",
            summary=f"{summary}, batch {batch_size}",
            batch_size=batch_size,
            build=scores,
            formula=lambda net, inputs: network(net, inputs[0]),
            task="evaluate",
            traits=frozenset(traits),
        )


def mlp(sizes: Sizes, hidden: int = 200) -> Iterator[Workload]:
    pixels, hidden = sizes(784, hidden)

    def network(net: Any, x: Any) -> Any:
        return net.dense("output", net.sigmoid(net.dense("hidden", x, pixels, hidden)), hidden, CLASSES)

    return classifier("mlp", f"{pixels}-{hidden}-{CLASSES}, sigmoid", sizes, [pixels], network, 0.002)


def cnn(sizes: Sizes) -> Iterator[Workload]:
    side, first, second = sizes(28, 8, 16)
    flat = (side // 4) ** 2 * second

    def network(net: Any, x: Any) -> Any:
        x = net.max_pool(net.relu(net.convolution("first", x, 1, first, 3, 1, True)))
        x = net.max_pool(net.relu(net.convolution("second", x, first, second, 3, 1, True)))
        return net.dense("output", net.flatten(x, flat), flat, CLASSES)

    summary = f"{side}x{side}, 3x3 convolutions to {first} and {second} maps, each with max pooling"
    return classifier("cnn", summary, sizes, [side, side, 1], network, 0.0005, "images")


def resnet20(sizes: Sizes) -> Iterator[Workload]:
    side, *widths = sizes(32, 16, 32, 64)

    def network(net: Any, x: Any) -> Any:
        now, inputs = side, widths[0]
        x = net.relu(normalised(net, "stem", x, 3, inputs, 3, 1))
        for block in range(9):
            name, maps, stride = f"block{block}", widths[block // 3], 2 if block in (3, 6) else 1
            now = (now + stride - 1) // stride
            y = net.relu(normalised(net, f"{name}a", x, inputs, maps, 3, stride))
            y = normalised(net, f"{name}b", y, maps, maps, 3, 1)
            shortcut = normalised(net, f"{name}c", x, inputs, maps, 1, 2) if stride == 2 else x
            x, inputs = net.relu(net.add(y, shortcut)), maps
        return net.dense("output", net.average(x, now, inputs), inputs, CLASSES)

    summary = f"ResNet-20 on {side}x{side}, {'-'.join(map(str, widths))} maps"
    return classifier("resnet20", summary, sizes, [side, side, 3], network, 0.0002, "images", "statistics")


def workloads(seed: int | None) -> Iterator[Workload]:
    yield from mlp(Sizes("mlp", seed))
    yield from cnn(Sizes("cnn", seed))
    training, single, many = resnet20(Sizes("resnet20", seed))
    yield from (training, single, many)
    for task in ("build", "save", "load"):
        yield replace(single, name=f"{task}-resnet20", task=task, peers=("CNTK",))
    _, wide, _ = mlp(Sizes("wide-mlp", seed), 32_000)
    for task in ("save", "load"):
        yield replace(wide, name=f"{task}-wide-mlp", task=task, peers=("CNTK",))
