"""Layers as CNTK graphs. PyTorch's and JAX's workers have the same ones, so a network is written once."""

import math

import numpy as np

from tools.bench.graph import Argument, Graph, axes, axis, nodes, shape


class GraphLayers:
    """Each layer makes its parameters, under names that the other workers look them up by."""

    def __init__(self, graph: Graph, gain: float = 1) -> None:
        """A kernel starts with a variance of `gain` over its fan-in. With 2, a signal survives many ReLUs."""
        self.g, self._gain = graph, gain
        self.sigmoid, self.relu, self.add = graph.Sigmoid, graph.ReLU, graph.Plus
        self.cross_entropy, self.squared_error = graph.CrossEntropyWithSoftmax, graph.SquaredError
        self.last = graph.SequenceLast

    def labels(self, classes: int, batches: tuple[int, int], kind: str = "label") -> Argument:
        one_hots = np.eye(classes, dtype=np.float32)[self.g.random.integers(classes, size=batches)]
        return self.g.input("label", [classes], one_hots, kind)

    def dense(self, name: str, x: Argument, inputs: int, outputs: int) -> Argument:
        g = self.g
        weights = g.parameter(f"{name}_weights", [outputs, inputs], math.sqrt(3 / inputs))
        return g.Plus(g.Times(weights, x), g.parameter(f"{name}_bias", [outputs], 0.1))

    def convolution(
        self,
        name: str,
        x: Argument,
        inputs: int,
        maps: int,
        width: int,
        stride: int,
        bias: bool,
        padded: bool = True,
    ) -> Argument:
        """CNTK centres the windows. It agrees with the others if they leave at most one pixel over."""
        g, kernel = self.g, self._kernel(name, width, width, inputs, maps)
        padded = padded and width > 1
        y = g.Convolution(kernel, x, shape(stride, stride, inputs), [True], [padded, padded, False])
        return g.Plus(y, g.parameter(f"{name}_bias", [1, 1, maps], 0.1)) if bias else y

    def depthwise_convolution(self, name: str, x: Argument, maps: int, stride: int) -> Argument:
        kernel, dilation, reduction_rank = self._kernel(name, 3, 3, 1, maps), shape(1), 1
        strides, padding = shape(stride, stride, maps), [True, True, False]
        return self.g.Convolution(kernel, x, strides, [True], padding, dilation, reduction_rank, maps)

    def transposed_convolution(self, name: str, x: Argument, inputs: int, maps: int) -> Argument:
        """Double the width and the height."""
        return self.g.ConvolutionTranspose(
            self._kernel(name, 2, 2, maps, inputs), x, shape(2, 2, maps), [True], [False]
        )

    def convolution_1d(
        self, name: str, x: Argument, inputs: int, maps: int, width: int, stride: int
    ) -> Argument:
        kernel = self._kernel(name, width, inputs, maps)
        return self.g.Convolution(kernel, x, shape(stride, inputs), [True], [True, False])

    def _kernel(self, name: str, *sizes: int) -> Argument:
        scale = math.sqrt(3 * self._gain / math.prod(sizes[:-1]))
        return self.g.parameter(f"{name}_kernel", list(sizes), scale)

    def normalise(self, name: str, x: Argument, maps: int) -> Argument:
        g = self.g
        learnt = g.parameter(f"{name}_scale", [maps], 0.1, 1), g.parameter(f"{name}_bias", [maps], 0.1)
        running = g.constant([maps], 0), g.constant([maps], 1), g.constant([], 0)
        return g.BatchNormalization(x, *learnt, *running, True, 5000.0, 0.0, 1e-5)

    def max_pool(self, x: Argument, width: int = 2) -> Argument:
        """Pool with a stride of 2. A window of 3 is padded."""
        padding = [width > 2, width > 2, False]
        return self.g.Pooling(x, Argument("pooling", "Max"), shape(width, width), shape(2, 2), padding)

    def average_pool(self, x: Argument) -> Argument:
        return self.g.Pooling(x, Argument("pooling", "Average"), shape(2, 2), shape(2, 2))

    def average(self, x: Argument, side: int | None, maps: int) -> Argument:
        """The mean of each map over an image `side` pixels wide, or of any size."""
        if side:
            return self.flatten(self.g.Pooling(x, Argument("pooling", "Average"), shape(side, side)), maps)
        return self.flatten(self.g.ReduceMean(x, axes(0, 1)), maps)

    def mean(self, x: Argument, along: int, size: int) -> Argument:
        """The mean along one of a sample's two axes, which leaves `size` numbers."""
        return self.flatten(self.g.ReduceMean(x, axis(along)), size)

    def layer_norm(self, name: str, x: Argument, width: int) -> Argument:
        g = self.g
        centred = g.Minus(x, g.ReduceMean(x, axis(0)))
        deviation = g.Sqrt(g.Plus(g.ReduceMean(g.Square(centred), axis(0)), g.constant([], 1e-5)))
        gain, bias = g.parameter(f"{name}_gain", [width], 0.1, 1), g.parameter(f"{name}_bias", [width], 0.1)
        return g.Plus(g.ElementTimes(g.ElementDivide(centred, deviation), gain), bias)

    def attention(self, projected: Argument, width: int, heads: int) -> Argument:
        """A token's column holds its query, key and value. CNTK multiplies one head at a time."""
        g, size = self.g, width // heads

        def head(start: int) -> Argument:
            query, key, value = (self._rows(projected, start + part * width, size) for part in range(3))
            scores = g.ElementTimes(g.TransposeTimes(key, query), g.constant([], size**-0.5))
            return g.Times(value, g.Softmax(scores, axis(0)))

        return g.Splice(nodes(*map(head, range(0, width, size))), axis(0))

    def _rows(self, x: Argument, start: int, count: int) -> Argument:
        return self.g.Slice(x, axes(0), [start], [start + count])

    def concatenate(self, first: Argument, second: Argument) -> Argument:
        return self.g.Splice(nodes(first, second), axis(2))

    def flatten(self, x: Argument, size: int) -> Argument:
        return self.g.Reshape(x, shape(size))

    def embed(self, tokens: Argument, words: int, width: int) -> Argument:
        return self.g.Times(self.g.parameter("embedding", [width, words], 1), tokens)

    def text_convolution(self, name: str, x: Argument, inputs: int, maps: int, width: int) -> Argument:
        """A padded convolution along a sequence, and each map's maximum."""
        g, kernel = self.g, self._kernel(name, width, inputs, maps)
        dilation, reduction_rank, groups, workspace, sequential = shape(1), 1, 1, 0, True
        options = dilation, reduction_rank, groups, workspace, sequential
        y = g.Convolution(kernel, x, shape(1, inputs), [True], [True, False], *options)
        return g.SequenceReduceMax(g.Plus(y, g.parameter(f"{name}_bias", [maps], 0.1)))

    def last_lstm_state(
        self, tokens: Argument, words: int, width: int, units: int, by_gate: bool
    ) -> Argument:
        return self.last(self.lstm(self.embed(tokens, words, width), width, units, by_gate))

    def lstm(self, x: Argument, width: int, units: int, by_gate: bool = False) -> Argument:
        """`by_gate` gives each gate its own products, as if hand-built."""
        g, scale = self.g, 1 / math.sqrt(units)
        last_h, last_c = g.PlaceholderVariable(shape(units)), g.PlaceholderVariable(shape(units))

        def project(rows: int, part: str) -> Argument:
            from_x = g.Times(g.parameter(f"lstm_input{part}", [rows, width], scale), x)
            from_h = g.Times(g.parameter(f"lstm_recurrent{part}", [rows, units], scale), last_h)
            return g.Plus(g.Plus(from_x, g.parameter(f"lstm_bias{part}", [rows], scale)), from_h)

        if by_gate:
            gates = [project(units, f".{k}") for k in range(4)]
        else:
            together = project(4 * units, "")
            gates = [self._rows(together, k * units, units) for k in range(4)]
        enter, keep, candidate, show = gates
        c = g.Plus(
            g.ElementTimes(g.Sigmoid(keep), last_c), g.ElementTimes(g.Sigmoid(enter), g.Tanh(candidate))
        )
        h = g.ElementTimes(g.Sigmoid(show), g.Tanh(c))
        return g.close_loop(h, {last_h: g.PastValue(h), last_c: g.PastValue(c)})

    def gru(self, name: str, x: Argument, width: int, units: int) -> Argument:
        """cuDNN's and PyTorch's cell, which resets the state after multiplying it."""
        g, last_h = self.g, self.g.PlaceholderVariable(shape(units))

        def gates(part: str, operand: Argument, inputs: int) -> list[Argument]:
            together = self.dense(f"{name}_gru_{part}", operand, inputs, 3 * units)
            return [self._rows(together, k * units, units) for k in range(3)]

        from_x, from_h = gates("input", x, width), gates("state", last_h, units)
        reset, keep = (g.Sigmoid(g.Plus(from_x[k], from_h[k])) for k in range(2))
        candidate = g.Tanh(g.Plus(from_x[2], g.ElementTimes(reset, from_h[2])))
        h = g.Plus(candidate, g.ElementTimes(keep, g.Minus(last_h, candidate)))
        return g.close_loop(h, {last_h: g.PastValue(h)})

    def sentence_loss(self, scores: Argument, words: Argument) -> Argument:
        return self.g.SequenceReduceSum(self.cross_entropy(scores, words))
