"""Networks, each written once over the layers of any framework."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

Network = Callable[[Any, Any], Any]  # from layers and a batch to the output


def normalised(net: Any, name: str, x: Any, inputs: int, maps: int, width: int, stride: int = 1) -> Any:
    return net.normalise(name, net.convolution(name, x, inputs, maps, width, stride, False), maps)


def folded(net: Any, name: str, x: Any, inputs: int, maps: int, width: int, stride: int = 1) -> Any:
    """What `normalised` becomes when its statistics are folded into the kernel and a bias."""
    return net.convolution(name, x, inputs, maps, width, stride, True)


def resnet(base: int, classes: int, depths: Sequence[int], bottlenecks: bool, layer: Callable) -> Network:
    """ImageNet's ResNet, for images of any size. Its first stage has `base` maps."""

    def block(net: Any, name: str, x: Any, inputs: int, maps: int, outputs: int, stride: int) -> Any:
        if bottlenecks:
            y = net.relu(layer(net, f"{name}a", x, inputs, maps, 1))
            y = net.relu(layer(net, f"{name}b", y, maps, maps, 3, stride))
            y = layer(net, f"{name}c", y, maps, outputs, 1)
        else:
            y = net.relu(layer(net, f"{name}a", x, inputs, maps, 3, stride))
            y = layer(net, f"{name}b", y, maps, outputs, 3)
        if inputs != outputs:
            x = layer(net, f"{name}shortcut", x, inputs, outputs, 1, stride)
        return net.relu(net.add(y, x))

    def network(net: Any, x: Any) -> Any:
        x, inputs = net.max_pool(net.relu(layer(net, "stem", x, 3, base, 7, 2)), 3), base
        for stage, depth in enumerate(depths):
            maps = base << stage
            outputs = 4 * maps if bottlenecks else maps
            for number in range(depth):
                stride = 2 if stage and not number else 1
                x, inputs = block(net, f"stage{stage}_{number}", x, inputs, maps, outputs, stride), outputs
        return net.dense("output", net.average(x, None, inputs), inputs, classes)

    return network


def resnet18(base: int, classes: int, layer: Callable = normalised) -> Network:
    return resnet(base, classes, (2, 2, 2, 2), bottlenecks=False, layer=layer)


def resnet34(base: int, classes: int) -> Network:
    return resnet(base, classes, (3, 4, 6, 3), bottlenecks=False, layer=normalised)


def resnet50(base: int, classes: int) -> Network:
    return resnet(base, classes, (3, 4, 6, 3), bottlenecks=True, layer=normalised)


def densenet40(growth: int, classes: int) -> Network:
    """CIFAR's DenseNet: three blocks of 12 layers, each of which adds `growth` maps."""

    def layer(net: Any, name: str, x: Any, inputs: int, maps: int, width: int) -> Any:
        return net.convolution(name, net.relu(net.normalise(name, x, inputs)), inputs, maps, width, 1, False)

    def network(net: Any, x: Any) -> Any:
        x, maps = net.convolution("stem", x, 3, 16, 3, 1, False), 16
        for block in range(3):
            if block:
                x = net.average_pool(layer(net, f"transition{block}", x, maps, maps, 1))
            for number in range(12):
                x = net.concatenate(x, layer(net, f"block{block}_{number}", x, maps, growth, 3))
                maps += growth
        x = net.average(net.relu(net.normalise("last", x, maps)), None, maps)
        return net.dense("output", x, maps, classes)

    return network


def mobilenet(base: int, classes: int) -> Network:
    """The first MobileNet: 13 pairs of a depthwise and a pointwise convolution."""

    def network(net: Any, x: Any) -> Any:
        x, inputs = net.relu(normalised(net, "stem", x, 3, base, 3, 2)), base
        for number, factor in enumerate([2, 4, 4, 8, 8, *[16] * 6, 32, 32]):
            name, maps = f"depthwise{number}", base * factor
            x = net.depthwise_convolution(name, x, inputs, 2 if number and maps > inputs else 1)
            x = net.relu(net.normalise(name, x, inputs))
            x, inputs = net.relu(normalised(net, f"pointwise{number}", x, inputs, maps, 1)), maps
        return net.dense("output", net.average(x, None, inputs), inputs, classes)

    return network


def alexnet(base: int, side: int, hidden: int, classes: int) -> Network:
    """AlexNet, for images whose side is 3 more than a multiple of 4."""
    flat = 4 * base * math.ceil(((side - 11) // 4 + 1) / 8) ** 2

    def network(net: Any, x: Any) -> Any:
        x = net.max_pool(net.relu(net.convolution("first", x, 3, base, 11, 4, True, padded=False)), 3)
        x = net.max_pool(net.relu(net.convolution("second", x, base, 3 * base, 5, 1, True)), 3)
        for number, (inputs, maps) in enumerate(pairwise([3 * base, 6 * base, 4 * base, 4 * base])):
            x = net.relu(net.convolution(f"later{number}", x, inputs, maps, 3, 1, True))
        return perceptron([flat, hidden, hidden, classes])(net, net.flatten(net.max_pool(x, 3), flat))

    return network


def unet(base: int, outputs: int) -> Network:
    """A U-Net that halves the image three times, and doubles it again by transposed convolutions."""

    def twice(net: Any, name: str, x: Any, inputs: int, maps: int) -> Any:
        x = net.relu(normalised(net, f"{name}a", x, inputs, maps, 3))
        return net.relu(normalised(net, f"{name}b", x, maps, maps, 3))

    def level(net: Any, depth: int, x: Any, inputs: int) -> Any:
        maps = base << depth
        x = twice(net, f"down{depth}", x, inputs, maps)
        if depth == 3:
            return x
        below = level(net, depth + 1, net.max_pool(x), maps)
        doubled = net.transposed_convolution(f"double{depth}", below, 2 * maps, maps)
        return twice(net, f"up{depth}", net.concatenate(x, doubled), 2 * maps, maps)

    return lambda net, x: net.convolution("output", level(net, 0, x, 3), base, outputs, 1, 1, True)


def perceptron(widths: Sequence[int]) -> Network:
    def network(net: Any, x: Any) -> Any:
        for number, (inputs, outputs) in enumerate(pairwise(widths)):
            x = net.dense(f"dense{number}", net.relu(x) if number else x, inputs, outputs)
        return x

    return network


def signal_network(channels: int, base: int, classes: int) -> Network:
    """1-D convolutions, as for an ECG. Each of four stages halves the length and has a residual block."""

    def layer(net: Any, name: str, x: Any, inputs: int, maps: int, width: int, stride: int) -> Any:
        return net.normalise(name, net.convolution_1d(name, x, inputs, maps, width, stride), maps)

    def network(net: Any, x: Any) -> Any:
        widths = [channels, base, 2 * base, 3 * base, 4 * base]
        for stage, (inputs, maps) in enumerate(pairwise(widths)):
            x = net.relu(layer(net, f"stage{stage}", x, inputs, maps, 9, 2))
            y = net.relu(layer(net, f"stage{stage}a", x, maps, maps, 7, 1))
            x = net.relu(net.add(layer(net, f"stage{stage}b", y, maps, maps, 5, 1), x))
        return net.dense("output", net.mean(x, 0, widths[-1]), widths[-1], classes)

    return network


def transformer(width: int, heads: int, depth: int, classes: int) -> Network:
    """An encoder that normalises after each sublayer, on embedded sentences of one length."""

    def network(net: Any, x: Any) -> Any:
        for number in range(depth):
            name = f"layer{number}"
            attended = net.attention(net.dense(f"{name}_qkv", x, width, 3 * width), width, heads)
            x = net.layer_norm(
                f"{name}a", net.add(net.dense(f"{name}_mix", attended, width, width), x), width
            )
            hidden = net.relu(net.dense(f"{name}_up", x, width, 4 * width))
            x = net.layer_norm(
                f"{name}b", net.add(net.dense(f"{name}_down", hidden, 4 * width, width), x), width
            )
        return net.dense("output", net.mean(x, 1, width), width, classes)

    return network
