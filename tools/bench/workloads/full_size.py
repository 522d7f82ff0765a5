"""Models of the sizes that people deploy: each evaluated on one sample and on a batch, and trained."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tools.bench import networks
from tools.bench.graph import Argument, Graph
from tools.bench.layers import GraphLayers
from tools.bench.workload import FULL_SIZE, Sizes, Workload, zipf

Input = Callable[[Graph, tuple[int, int]], Argument]


@dataclass(frozen=True)
class Model:
    summary: str
    features: Input
    network: networks.Network
    targets: Input
    batch_sizes: tuple[int, int]  # in evaluation and in training
    rate: float
    traits: tuple[str, ...] = ()
    loss: str = "cross_entropy"  # a method of the layers


def dense(name: str, *shape: int) -> Input:
    return lambda g, batches: g.input(
        name, [*shape], g.random.random((*batches, *shape[::-1]), np.float32) - 0.5
    )


def tokens(name: str, words: int, length: int) -> Input:
    return lambda g, batches: g.input(name, [words], zipf(g.random, words, (*batches, length)), "tokens")


def labels(classes: int, kind: str = "label") -> Input:
    return lambda g, batches: GraphLayers(g).labels(classes, batches, kind)


def imagenet(
    sizes: Sizes, title: str, network: Callable, base: int, batch_sizes: tuple, rate: float
) -> Model:
    base, side, classes = sizes.multiples(8, base, 224, 1000)
    summary, image = f"{title} from {base} maps, on {side}x{side}", dense("image", side, side, 3)
    return Model(summary, image, network(base, classes), labels(classes), batch_sizes, rate, ("images",))


def resnet34(sizes: Sizes) -> Model:
    return imagenet(sizes, "ResNet-34", networks.resnet34, 64, (8, 4), 1e-5)


def resnet50(sizes: Sizes) -> Model:
    return imagenet(sizes, "ResNet-50", networks.resnet50, 64, (8, 4), 1e-6)


def mobilenet(sizes: Sizes) -> Model:
    return imagenet(sizes, "MobileNet", networks.mobilenet, 32, (16, 8), 1.5e-5)


def alexnet(sizes: Sizes) -> Model:
    base, side, hidden, classes = sizes.multiples(8, 64, 224, 4096, 1000)
    side += 3
    summary = f"AlexNet from {base} maps, with {hidden:,} hidden units, on {side}x{side}"
    network = networks.alexnet(base, side, hidden, classes)
    return Model(
        summary, dense("image", side, side, 3), network, labels(classes), (16, 16), 2e-5, ("images",)
    )


def signal(sizes: Sizes) -> Model:
    base, length = sizes.multiples(8, 64, 4096)
    summary = f"12 1-D convolutions of widths 5 to 9, from {base} maps, on 12 channels of {length:,}"
    network = networks.signal_network(12, base, 50)
    return Model(summary, dense("signal", length, 12), network, labels(50), (16, 16), 2.5e-4)


def unet(sizes: Sizes) -> Model:
    base, side = sizes.multiples(8, 32, 192)
    summary, network = f"U-Net from {base} maps, on {side}x{side}", networks.unet(base, 2)
    image, target = dense("image", side, side, 3), dense("target", side, side, 2)
    return Model(summary, image, network, target, (4, 2), 1e-8, ("images",), "squared_error")


def mlp(sizes: Sizes) -> Model:
    widths = sizes.multiples(8, 1024, 4096, 4096, 1000)
    summary, network = f"{'-'.join(map(str, widths))}, ReLU", networks.perceptron(widths)
    return Model(summary, dense("features", widths[0]), network, labels(widths[-1]), (256, 256), 2e-3)


def transformer(sizes: Sizes) -> Model:
    (heads,), (length,) = sizes.multiples(1, 8), sizes.multiples(8, 128)
    summary = f"a transformer encoder of 6 layers with {heads} heads of 64, on {length} tokens"
    network = networks.transformer(64 * heads, heads, 6, 10)
    return Model(summary, dense("embedded", 64 * heads, length), network, labels(10), (8, 4), 4e-6)


def gru(sizes: Sizes) -> Model:
    words, width, units, length = sizes.multiples(8, 20_000, 256, 512, 64)

    def network(net: Any, x: Any) -> Any:
        x = net.gru("first", net.embed(x, words, width), width, units)
        return net.dense("output", net.last(net.gru("second", x, units, units)), units, 10)

    summary = f"two GRU layers of {units} units on {length} words, embedding {words:,} x {width}"
    features, targets = tokens("tokens", words, length), labels(10, "sequence label")
    return Model(summary, features, network, targets, (32, 32), 1e-3, ("embedding", "recurrence"))


def language_model(sizes: Sizes) -> Model:
    words, units, length = sizes.multiples(8, 32_000, 512, 32)

    def network(net: Any, x: Any) -> Any:
        return net.dense("output", net.lstm(net.embed(x, words, units), units, units), units, words)

    summary = f"the likelihood of {length} words, by an LSTM of {units} units and a softmax over {words:,}"
    features, targets = tokens("tokens", words, length), tokens("next", words, length)
    return Model(
        summary, features, network, targets, (16, 16), 5e-3, ("embedding", "recurrence"), "sentence_loss"
    )


def rows(name: str, sizes: Sizes, model: Model) -> Iterator[Workload]:
    def output(g: Graph, batches: tuple[int, int]) -> Argument:
        return model.network(GraphLayers(g, 2), model.features(g, batches))

    def loss(g: Graph, batches: tuple[int, int]) -> Argument:
        return getattr(GraphLayers(g), model.loss)(output(g, batches), model.targets(g, batches))

    def output_formula(net: Any, inputs: Sequence) -> Any:
        return model.network(net, inputs[0])

    def loss_formula(net: Any, inputs: Sequence) -> Any:
        # Tokens are followed by their sequences' last steps.
        targets = inputs[2 if "embedding" in model.traits else 1]
        return getattr(net, model.loss)(output_formula(net, inputs), targets)

    # With momentum, sparse and dense gradients move the rows of absent words differently.
    learner = "sgd" if "embedding" in model.traits else "momentum"
    evaluated, trained = model.batch_sizes
    training = Workload(
        f"{name}-train",
        f"{model.summary}, batch {trained}, {learner}",
        sizes,
        trained,
        model.rate,
        loss,
        lambda net, inputs: loss_formula(net, inputs).sum(),
        learner=learner,
        traits=frozenset(model.traits),
        tolerance=1e-3,
        peers=("PyTorch, eager",),
        batches=2,
    )
    yield training
    # A language model is run to score sentences. Its output for every word would be mostly copying.
    build, formula = (loss, loss_formula) if model.loss == "sentence_loss" else (output, output_formula)
    for suffix, batch_size in (("1", 1), ("batch", evaluated)):
        yield replace(
            training,
            name=f"{name}-{suffix}",
            summary=f"{model.summary}, batch {batch_size}",
            batch_size=batch_size,
            build=build,
            formula=formula,
            task="evaluate",
            tolerance=1e-4,
            peers=("ONNX Runtime", "OpenVINO"),
        )


def workloads(seed: int | None) -> Iterator[Workload]:
    for model in (
        resnet34,
        resnet50,
        mobilenet,
        alexnet,
        signal,
        unet,
        mlp,
        transformer,
        gru,
        language_model,
    ):
        name = FULL_SIZE + model.__name__.replace("_", "-")
        sizes = Sizes(name, seed, may_be_double=False)
        yield from rows(name, sizes, model(sizes))
