"""Published image networks, written once over the layers of any framework."""

from collections.abc import Callable, Sequence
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
