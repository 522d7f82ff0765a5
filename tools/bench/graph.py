"""A recorded CNTK graph with its data, so that Python, C# and real CNTK all build the same one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

FREE = -3  # NDShape.FreeDimension


class Argument(NamedTuple):
    """An argument that each API spells in its own way. Plain numbers, flags and lists need no wrapping."""

    kind: str  # node, axis, nodes, axes, shape, pooling or value
    value: Any


class Graph:
    """Any capitalised method stands for that member of CNTKLib. The last node made is the result."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.nodes: list[dict[str, Any]] = []
        self.data: dict[str, np.ndarray] = {}

    def input(self, name: str, shape: list[int], batches: np.ndarray, kind: str = "dense") -> Argument:
        """Add an input. `batches` is (batch, sample, ...) in C order.

        Peers get an "index" as an integer, and a one-hot "label" or "sequence label" as its class. "tokens"
        are sequences of sparse one-hots, given as indices and padded with -1.
        """
        self.data[name] = batches
        return self._add("input", name, shape=shape, sample_shape=batches.shape[:1:-1], kind=kind)

    def free_input(self, name: str, shape: list[int], sample_shapes: list[list[int]], count: int) -> Argument:
        """Add an input with free dimensions, and a batch of `count` samples for each of `sample_shapes`.

        The batches share their numbers: each is the start of one array.
        """
        self.data[name] = self.random.random(count * max(map(math.prod, sample_shapes)), np.float32) - 0.5
        return self._add("input", name, shape=shape, sample_shapes=sample_shapes, kind="dense")

    def parameter(self, name: str, shape: list[int], scale: float, centre: float = 0) -> Argument:
        """Add a parameter that starts uniform within `scale` of `centre`."""
        self.data[name] = (self.random.random(shape[::-1], np.float32) - 0.5) * (2 * scale) + centre
        return self._add("parameter", name, shape=shape)

    def constant(self, shape: list[int], value: float) -> Argument:
        return self._add("constant", shape=shape, value=value)

    def close_loop(self, root: Argument, replacements: dict[Argument, Argument]) -> Argument:
        names = {placeholder.value: node.value for placeholder, node in replacements.items()}
        return self._add("close", root=root.value, replacements=names)

    def __getattr__(self, op: str) -> Callable[..., Argument]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *given: self._add(
            op, arguments=[each if isinstance(each, Argument) else ("value", each) for each in given]
        )

    def _add(self, op: str, name: str = "", **details: object) -> Argument:
        self.nodes.append({"op": op, "name": name or f"node{len(self.nodes)}", **details})
        return Argument("node", self.nodes[-1]["name"])


def axis(number: int) -> Argument:
    return Argument("axis", number)


def axes(*numbers: int) -> Argument:
    return Argument("axes", numbers)


def nodes(*operands: Argument) -> Argument:
    return Argument("nodes", [operand.value for operand in operands])


def shape(*sizes: int) -> Argument:
    return Argument("shape", sizes)
