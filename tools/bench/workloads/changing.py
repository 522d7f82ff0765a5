"""Models whose inputs change size from call to call, and models that are cloned, loaded or built anew."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tools.bench import networks
from tools.bench.graph import FREE, Argument, Graph, axis
from tools.bench.layers import GraphLayers
from tools.bench.workload import EVALUATORS, Sizes, Workload
from tools.bench.workloads.images import classifier, mlp

CLASSES = 5
WARM_UP = 3  # the calls before a new size or graph must be quick
NEW_SIZES = 24
MANY_SIZES = 200


def distinct(sizes: Sizes, count: int, least: int, most: int, rank: int = 1) -> list[list[int]]:
    """Draw `count` different shapes. The last is the largest that there can be, along every axis."""
    choices = (most - least + 1,) * rank
    drawn = [*sizes.random.choice(math.prod(choices) - 1, count - 1, replace=False), math.prod(choices) - 1]
    return (np.stack(np.unravel_index(drawn, choices), 1) + least).tolist()


def on_images(
    name: str, model: str, sizes: Sizes, network: networks.Network, count: int, least: int, most: int
) -> Workload:
    """Evaluate one image at a time, each of another width and height."""

    def build(g: Graph, batches: tuple[int, int]) -> Argument:
        shapes = [[*sides, 3] for sides in distinct(Sizes(name, sizes.seed), count, least, most, 2)]
        return network(GraphLayers(g, 2), g.free_input("image", [FREE, FREE, 3], shapes, 1))

    def formula(net: Any, inputs: Sequence) -> Any:
        return network(net, inputs[0])

    summary = f"{model} on one image, with sides of {least} to {most}"
    return Workload(name, summary, sizes, 1, 0, build, formula, "evaluate", peers=EVALUATORS, batches=count)


def resnet18(name: str, seed: int | None, count: int, least: int, most: int) -> Workload:
    sizes = Sizes(name, seed, may_be_double=False)
    # CNTK's batch normalisation on the CPU gives wrong numbers for every size but the first.
    network = networks.resnet18(64, 1000, networks.folded)
    return on_images(name, "ResNet-18 with its normalisation folded in", sizes, network, count, least, most)


def sentences(
    g: Graph, sizes: Sizes, words: int, batches: tuple[int, int], least: int, most: int
) -> Argument:
    """Add an input of tokens whose longest sentence is different in each batch."""
    longest = np.array(distinct(sizes, batches[0], least, most))
    lengths = g.random.integers((longest + 1) // 2, longest + 1, batches)
    lengths[:, :1] = longest
    tokens = g.random.integers(words, size=(*batches, most))
    tokens[np.arange(most) >= lengths[..., None]] = -1
    return g.input("tokens", [words], tokens, "tokens")


def attention(name: str, seed: int | None, count: int, batch_size: int, least: int, most: int) -> Workload:
    sizes = Sizes(name, seed, may_be_double=False)
    words, width = sizes.multiples(8, 5_000, 128)

    def attend(net: GraphLayers, layer: str, x: Argument, padding: Argument) -> Argument:
        g = net.g
        queries, keys, values = (
            g.SequenceUnpack(net.dense(f"{layer}_{part}", x, width, width), 0.0, True)
            for part in ("query", "key", "value")
        )
        scores = g.ElementTimes(g.TransposeTimes(keys, queries), g.constant([], width**-0.5))
        return g.ToSequenceLike(g.Times(values, g.Softmax(g.Plus(scores, padding), axis(0))), x)

    def build(g: Graph, batches: tuple[int, int]) -> Argument:
        net = GraphLayers(g)
        x = net.embed(sentences(g, Sizes(name, seed), words, batches, least, most), words, width)
        # For each key, 0 if it is a word and very negative if it is padding.
        zeros = g.ElementTimes(g.ReduceSum(x, axis(0)), g.constant([], 0))
        padding = g.TransposeAxes(g.SequenceUnpack(zeros, -1e4, True), axis(0), axis(1))
        for layer in ("first", "second"):
            x = g.Plus(x, attend(net, layer, x, padding))
            hidden = net.relu(net.dense(f"{layer}_up", x, width, 2 * width))
            x = g.Plus(x, net.dense(f"{layer}_down", hidden, 2 * width, width))
        scores = net.dense("output", g.SequenceFirst(x), width, CLASSES)
        return net.cross_entropy(scores, net.labels(CLASSES, batches, "sequence label"))

    summary = (
        f"a training step of two layers of self-attention of width {width}, on {batch_size} sentences "
        f"whose longest has {least} to {most} words"
    )
    return Workload(
        name, summary, sizes, batch_size, 1e-5, build, None, tolerance=1e-3, peers=("CNTK",), batches=count
    )


def text_cnn(name: str, seed: int | None, count: int) -> Workload:
    sizes = Sizes(name, seed, may_be_double=False)
    (words, width, maps), least, most = sizes.multiples(8, 5_000, 64, 96), 8, 100

    def network(net: Any, tokens: Any) -> Any:
        features = net.text_convolution("filters", net.embed(tokens, words, width), width, maps, 5)
        return net.dense("output", net.relu(features), maps, CLASSES)

    def build(g: Graph, batches: tuple[int, int]) -> Argument:
        return network(GraphLayers(g), sentences(g, Sizes(name, seed), words, batches, least, most))

    def formula(net: Any, inputs: Sequence) -> Any:
        return network(net, inputs[0])

    summary = f"a text CNN, {width} wide with {maps} filters, on one sentence of {least} to {most} words"
    return Workload(name, summary, sizes, 1, 0, build, formula, "evaluate", peers=EVALUATORS, batches=count)


def fixed_size(
    name: str, seed: int | None, model: str, network: networks.Network, side: int, batch_size: int
) -> Iterator[Workload]:
    """Yield the training of an image classifier with 10 classes, and then its evaluation of one image."""
    sizes = Sizes(name, seed, may_be_double=False)
    (side,) = sizes.multiples(4, side)
    summary = f"{model} on {side}x{side}"
    training, single, _ = classifier(
        name, summary, sizes, [side, side, 3], network, 1e-4, "images", "statistics"
    )
    yield replace(training, summary=f"{summary}, batch {batch_size}", batch_size=batch_size, batches=1)
    yield replace(single, batches=2)


def made_anew(name: str, evaluation: Workload) -> Iterator[Workload]:
    verbs = {"clone": "`Clone(Share)`", "reload": "`Load`", "rebuild": "building from given values"}
    for task, verb in verbs.items():
        summary = f"{verb}, then `Evaluate`: {evaluation.summary}"
        yield replace(evaluation, name=f"{task}-{name}", summary=summary, task=task, peers=("CNTK",))


def workloads(seed: int | None) -> Iterator[Workload]:
    count = WARM_UP + NEW_SIZES
    yield resnet18("new-size-resnet18", seed, count, 128, 320)
    yield attention("new-size-attention", seed, count, 16, 20, 100)
    yield text_cnn("new-size-text-cnn", seed, count)
    yield text_cnn("sizes-in-turn-text-cnn", seed, 70)
    yield resnet18("many-sizes-resnet18", seed, MANY_SIZES, 72, 256)
    yield attention("many-sizes-attention", seed, MANY_SIZES, 4, 8, 256)

    _, single = fixed_size("resnet18", seed, "ResNet-18", networks.resnet18(64, 10), 224, 1)
    yield from made_anew("resnet18", single)
    _, single, _ = mlp(Sizes("mlp", seed))
    yield from made_anew("mlp", single)

    for name, model, network, side, batch_size in (
        ("resnet50", "ResNet-50", networks.resnet50(64, 10), 224, 2),
        ("densenet40", "DenseNet-40", networks.densenet40(12, 10), 32, 8),
    ):
        training, _ = fixed_size(f"first-step-{name}", seed, model, network, side, batch_size)
        yield replace(training, peers=("CNTK", "PyTorch, eager"))
