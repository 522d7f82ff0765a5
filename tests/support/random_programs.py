"""Seeded random training steps over the compiler's primitives, with awkward sizes."""

import numpy as np

from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import Count, Dim, ceil_div, factor
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import apply, cast, expand, reshape, where
from cntk_bridge.compiler.ir.views import Read, along, narrow, permute, view
from cntk_bridge.compiler.ir.windows import Window, convolve
from cntk_bridge.compiler.sparse_gradients import touched

COUNT = Count("samples")
LENGTHS = [1, 1, 2, 3, 4, 5, 8, 12, 17, 36, 67, 132]


def random_window(rng, length):
    size = int(rng.integers(1, 5))
    stride = int(rng.choice([1, 1, 2, 3]))
    dilation = int(rng.choice([1, 1, 2]))
    count = max(length // stride + int(rng.integers(-1, 2)), 1)
    return Window(count, size, stride, int(rng.integers(-1, size)), dilation)


class RandomProgram:
    """A few random `move_` methods, each of which extends the graph; then a loss and the updates."""

    def __init__(self, seed, dtype):
        self.rng = np.random.default_rng(seed)
        self.dtype = dtype
        self.program = Program([COUNT], [p.scalar("rate")])
        self.arrays = {}
        self.parameters = []
        self.limits = {}  # for each fed array, the size of the table that it indexes, or None
        self.indices = []
        self.pool = [self.fed((Dim(COUNT), self.length(), self.pick([1, 1, 2, 4, 7])))]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        for _ in range(self.rng.integers(3, 12)):
            x = self.pick(moves)(self.pool[-1] if self.rng.random() < 0.7 else self.pick(self.pool))
            if factor(x.size) < 10_000:
                self.pool.append(x)
        self.loss = p.total(apply(Opcode.TANH, self.move_parameter(self.pool[-1])))
        self.loss += p.total(apply(Opcode.SIN, self.pick(self.pool)))
        self.gradients = gradients(self.loss, self.parameters)
        self.program.outputs = [self.loss, self.pool[-1], self.pick(self.pool)]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            self.update(parameter, gradient, cast(p.scalar("rate"), dtype))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def length(self):
        return self.pick(LENGTHS)

    def fed(self, shape, limit=None):
        x = p.array(f"fed{len(self.program.fed)}", shape, self.dtype)
        self.program.fed.append(x)
        self.limits[x] = limit
        return x

    def state(self, shape):
        x = p.array(f"state{len(self.arrays)}", shape, self.dtype)
        self.arrays[x.attr] = self.rng.uniform(-1, 1, x.size).astype(self.dtype)
        return x

    def parameter(self, shape):
        same = [x for x in self.parameters if x.shape == shape]
        if not same or self.rng.random() < 0.5:
            self.parameters.append(self.state(shape))
            return self.parameters[-1]
        return self.pick(same)

    def feed(self, count):
        """Data for each fed array; indices include fractions and ones out of range."""
        arrays = []
        for x, limit in self.limits.items():
            low, high = (-1.5, limit + 1.5) if limit else (-1, 1)
            arrays.append(self.rng.uniform(low, high, count * factor(x.size)).astype(self.dtype))
        return arrays

    def update(self, w, g, rate):
        """Plain SGD, a rule on the touched rows alone, or a dense rule with state."""
        kind = self.rng.integers(3)
        rows = touched(g)
        if kind == 0:
            self.program.updates[w] = w - rate * g
            return
        a = self.state(w.shape)
        if kind == 1 and rows:
            grown = rows.read(a) * 0.5 + rows.sums
            self.program.updates[a] = rows.write(a, grown)
            self.program.updates[w] = rows.write(w, rows.read(w) - rate * apply(Opcode.TANH, grown))
        else:  # each reads the other's old value
            self.program.updates[a] = a * 0.5 + g * rate + w
            self.program.updates[w] = w - a * rate

    def axis(self, x):
        return int(self.rng.integers(1, len(x.shape)))

    def move_function(self, x):
        name = Opcode(self.pick(["tanh", "exp", "log", "sqrt", "abs", "atan", "cos", "pow", "neg"]))
        if name == "pow":
            return apply(name, x * x + 0.5, apply(Opcode.TANH, x))
        if name in ("log", "sqrt"):
            return apply(name, x * x + 0.5)
        return apply(name, apply(Opcode.TANH, x) if name == "exp" else x)

    def move_parameter(self, x):
        w = self.parameter((1, *(self.pick([n, n, 1]) for n in x.shape[1:])))
        return self.pick([x + w, x * w, x / (w * w + 1), where(w > 0, x, w - x)])

    def move_pair(self, x):
        return apply(
            Opcode(self.pick(["add", "sub", "mul"])),
            x,
            self.pick([y for y in self.pool if y.shape == x.shape]),
        )

    def move_reduce(self, x):
        axes = [axis for axis in range(len(x.shape)) if self.rng.random() < 0.5]
        reducer = self.pick(["sum", "sum", "max", "min", "prod"])
        count = int(np.prod([factor(x.shape[axis]) if axis else 50 for axis in axes]))
        if reducer in ("max", "min"):  # on fresh data, so that rounding cannot decide a tie
            y = x + p.reduce(reducer, self.fed(x.shape) * self.parameter((1,) * len(x.shape)), axes)
        elif reducer == "prod":
            y = p.reduce("prod", 1 + apply(Opcode.TANH, x) / count, axes)
        else:
            y = p.reduce("sum", x, axes) / count
        return x - y if 0 in axes or self.rng.random() < 0.5 else y

    def move_reshape(self, x):
        size = factor(x.size)
        part = self.pick([n for n in range(1, size + 1) if size % n == 0])
        return reshape(x, (x.shape[0], part, size // part))

    def move_permute(self, x):
        return permute(x, [0, *(int(i) + 1 for i in self.rng.permutation(len(x.shape) - 1))])

    def move_narrow(self, x):
        axis = self.axis(x)
        start = int(self.rng.integers(-2, x.shape[axis]))
        return narrow(x, axis, start, self.length(), self.pick([1, 1, 2, -1]), self.pick([0, 0.5]))

    def move_window(self, x):
        last = len(x.shape) - 1
        size, step = self.pick([2, 3]), self.pick([1, 2])
        shape = (*x.shape[:-1], size, ceil_div(x.shape[-1], step))
        windows = view(x, shape, [*map(along, range(last)), Read(((last + 1, step), (last, 1)), -1)])
        return reshape(p.reduce("sum", windows, [last]), (*x.shape[:-1], shape[-1]))

    def move_convolve(self, x):
        image = reshape(x, (x.shape[0], x.shape[1], 1, factor(x.size) // x.shape[1]))
        channels = self.pick([n for n in (1, 2, 3, 4, 7, 12) if image.shape[-1] % n == 0])
        image = reshape(x, (*image.shape[:2], image.shape[-1] // channels, channels))
        groups, out_channels = self.pick([1, 1, channels]), self.pick([1, 3, 8, 20])
        geometry = [random_window(self.rng, n) for n in image.shape[1:3]]
        kernel = self.parameter((*(w.size for w in geometry), groups, channels // groups, out_channels))
        return convolve(image, kernel, geometry) / (4 * channels)

    def move_concat(self, x):
        axis = self.axis(x)
        return p.concat(
            [x, narrow(x, axis, 0, self.length()) * 2, expand(self.parameter((1,)), x.shape)], axis
        )

    def move_product(self, x):
        inner, outer = x.shape[-1], self.length()
        transposed = bool(self.rng.integers(2))
        w = self.parameter((outer, inner) if transposed else (inner, outer))
        flat = reshape(x, (Dim(COUNT, factor(x.size) // inner), inner))
        return reshape(p.matmul(flat, w, False, transposed), (*x.shape[:-1], outer)) / inner

    def move_lookup(self, x):
        height, width = self.pick([3, 40, 40, 700]), x.shape[-1]
        index = p.to_index(self.fed((Dim(COUNT),), height), height)
        for _ in range(self.rng.integers(1, 3)):
            rows = p.matmul(p.one_hot(index, height, self.dtype), self.parameter((height, width)))
            x = x * reshape(rows, (x.shape[0], *(1,) * (len(x.shape) - 2), width))
        return x

    move_second_lookup = move_lookup  # makes lookups twice as likely

    def move_one_hot(self, x):
        classes = x.shape[-1]
        hot = p.one_hot(p.to_index(self.fed((Dim(COUNT),), classes), classes), classes, self.dtype)
        return x + reshape(hot, (x.shape[0], *(1,) * (len(x.shape) - 2), x.shape[-1]))
