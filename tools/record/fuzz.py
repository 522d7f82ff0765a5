"""Compares the outputs and gradients of random graphs with those of the real CNTK.

python -m tools.record.fuzz COMMAND [--first SEED] [--count N]; COMMAND is as for --record-with.
A graph follows from its seed alone. Each disagreement is printed as Python. Finite differences decide
between two gradients; the exit status is 1 if a disagreement is left.
"""

import argparse
import math
import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import cntk_bridge
from tests.support.scenarios import BATCH, SEQUENCE, STATIC, Operand, operation
from tests.support.slopes import agree, slopes
from tools.record.answers import differences, run_ours
from tools.record.connection import CntkCrashed
from tools.record.proxy import RealCntk

# fmt: off
_UNARY = [
    "Negate", "Sigmoid", "Tanh", "ReLU", "Abs", "Square", "Sin", "Cos", "Atan", "Asinh", "ELU", "SELU",
    "Softplus", "Softsign", "Softmax", "LogSoftmax", "StraightThrough", "StopGradient", "Alias", "Flatten",
    "Squeeze", "OnesLike",
]
# fmt: on
# These are given numbers from 0 to 1, where they are defined and not steep. CNTK gets Tan's gradient wrong.
_BOUNDED = ["Exp", "Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh", "Sinh", "Cosh"]
_BINARY = ["Plus", "Minus", "ElementTimes", "ElementMax", "ElementMin", "LogAddExp", "PReLU", "SquaredError"]
_BOUNDED_BINARY = ["Pow", "ElementDivide", "BinaryCrossEntropy"]
_COMPARISONS = ["Less", "LessEqual", "Greater", "GreaterEqual", "ElementAnd", "ElementOr", "ElementXor"]
_REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogSum"]
_NORMS = ["ReduceL1", "ReduceL2", "ReduceSumSquare"]
_LENGTHS = [1, 1, 2, 2, 3, 3, 4, 5, 9, 17]
_MOST_ELEMENTS = 600
_MOST_AXES = 4


@dataclass(frozen=True)
class Symbol:
    """A variable of the graph, with its shape and its number of dynamic axes."""

    name: str
    shape: tuple[int, ...]
    axes: int


@dataclass(frozen=True)
class ApiCall:
    """An argument that each implementation has to make for itself: api.owner.name(*arguments)."""

    path: str
    arguments: tuple[Any, ...] | None = ()

    def __repr__(self) -> str:
        call = "" if self.arguments is None else f"({', '.join(map(_text, self.arguments))})"
        return self.path + call


def _text(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_text, argument))}]"
    return argument.name if isinstance(argument, Symbol) else repr(argument)


def _resolve(api: Any, variables: dict[str, Any], argument: Any) -> Any:
    if isinstance(argument, list):
        return [_resolve(api, variables, x) for x in argument]
    if not isinstance(argument, ApiCall):
        return variables[argument.name] if isinstance(argument, Symbol) else argument
    found = api
    for name in argument.path.split("."):
        found = getattr(found, name)
    return found if argument.arguments is None else found(*_resolve(api, variables, list(argument.arguments)))


class RandomGraph:
    """A random graph. While it grows it is built on our package, which supplies the shapes."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.double = self.random.random() < 0.5
        self.axes = self.random.choice([BATCH, BATCH, SEQUENCE])
        count = self.random.choice([1, 2, 3, 5])
        self.lengths = [self.random.randint(1, 3) for _ in range(count)]
        self.operands: dict[str, Operand] = {}
        self.calls: dict[str, ApiCall] = {}
        self._symbols: list[Symbol] = []
        self._ours: dict[str, Any] = {}
        x = self._operand(self._lengths(self.random.randint(0, 3)), self.axes)
        for _ in range(self.random.randint(2, 7)):
            moves = _MOVES + _AXIS_MOVES if x.shape else _MOVES
            if math.prod(x.shape) > _MOST_ELEMENTS or len(x.shape) > _MOST_AXES:
                x = self._call("ReduceMean", x, self._axis(x, x.shape.index(max(x.shape))))
                x = self._call("Squeeze", x)
            else:
                x = self.random.choice(moves)(self, x)
        self._call("Alias", x)

    def __str__(self) -> str:
        lines = [f"# seed {self.seed}, {'double' if self.double else 'float'}, lengths {self.lengths}"]
        lines += (f"{name} = {x}" for name, x in (self.operands | self.calls).items())
        return "\n".join(lines)

    def build(self, api: Any, *operands: Any) -> Any:
        variables = dict(zip(self.operands, operands, strict=True))
        for name, call in self.calls.items():
            function = _resolve(api, variables, call)
            variables[name] = function.Outputs[0]
        return function

    def scenario(self, api: Any, device: Any) -> dict[str, Any]:
        dtype = np.float64 if self.double else np.float32
        run = operation(
            self.build, *self.operands.values(), lengths=self.lengths, dtype=dtype, seed=self.seed
        )
        answer = run(api, device)
        # A 1 in each array gives the default tolerance a scale where CNTK's terms all cancel to 0.
        return answer | {
            key: [np.append(x, dtype(1)) for x in answer[key]] for key in ("outputs", "gradients")
        }

    def _symbol(self, name: str, variable: Any) -> Symbol:
        self._ours[name] = variable
        self._symbols.append(Symbol(name, tuple(variable.Shape), len(variable.DynamicAxes)))
        return self._symbols[-1]

    def _operand(self, shape: Sequence[int], axes: int, **settings: Any) -> Symbol:
        api = cntk_bridge
        name = f"x{len(self.operands)}"
        self.operands[name] = Operand(list(shape), axes, **settings)
        dynamic = api.Axis.DefaultInputVariableDynamicAxes()[2 - axes :]
        return self._symbol(name, api.Variable.InputVariable(shape, api.DataType.Float, name, dynamic))

    def _call(self, function: str, *arguments: Any) -> Symbol:
        name = f"y{len(self.calls)}"
        self.calls[name] = ApiCall(f"CNTKLib.{function}", arguments)
        return self._symbol(name, _resolve(cntk_bridge, self._ours, self.calls[name]).Outputs[0])

    def _lengths(self, rank: int) -> list[int]:
        return self.random.choices(_LENGTHS, k=rank)

    def _axis(self, x: Symbol, index: int | None = None) -> ApiCall:
        index = self.random.randrange(len(x.shape)) if index is None else index
        if self.random.random() < 0.3:  # counted from the end
            index -= len(x.shape)
        return ApiCall("Axis", (index,))

    def _partner(self, x: Symbol) -> Symbol:
        """Something that broadcasts with `x`: an earlier variable, which then has two users, or a new one."""
        fitting = [
            other
            for other in self._symbols
            if other is not x
            and other.name.startswith("y")
            and all(a == b or 1 in (a, b) for a, b in zip(x.shape, other.shape, strict=False))
        ]
        if fitting and self.random.random() < 0.5:
            return self.random.choice(fitting)
        shape = [self.random.choice([n, n, 1]) for n in x.shape][: self.random.randint(0, 4)]
        return self._operand(shape, self.random.choice([STATIC, self.axes]))

    def _bounded(self, x: Symbol) -> Symbol:
        return self._call("Sigmoid", self._call("Tanh", x))

    def _pair(self, x: Symbol) -> list[Symbol]:
        return self.random.sample([x, self._partner(x)], 2)

    def unary(self, x: Symbol) -> Symbol:
        choice = self.random.choice([*_UNARY, *_BOUNDED, "LeakyReLU", "HardSigmoid"])
        if choice in _BOUNDED:
            return self._call(choice, self._bounded(x))
        return self._call(choice, x, *{"LeakyReLU": [0.25], "HardSigmoid": [0.5, 0.25]}.get(choice, []))

    def binary(self, x: Symbol) -> Symbol:
        choice = self.random.choice(_BINARY + _BOUNDED_BINARY)
        operands = map(self._bounded, self._pair(x)) if choice in _BOUNDED_BINARY else self._pair(x)
        if choice in ("ElementMax", "ElementMin"):  # C# has no overload without a name
            return self._call(choice, *operands, "")
        return self._call(choice, *operands)

    def ternary(self, x: Symbol) -> Symbol:
        choice = self.random.choice([*_COMPARISONS, "Clip", "Sum", "Mean"])
        other = self._partner(x)
        fresh = self._operand(x.shape, STATIC, gradient=False)
        if choice in _COMPARISONS:
            return self._call("ElementSelect", self._call(choice, x, fresh), x, other)
        if choice == "Clip":
            return self._call(choice, x, fresh, other)
        return self._call(choice, [x, other, fresh])

    def reduce_all(self, x: Symbol) -> Symbol:
        names = ["AllStaticAxes"]
        if x.axes:
            names.append("AllAxes")
        if x.axes == BATCH:
            names.append("DefaultBatchAxis")
        axis = ApiCall(f"Axis.{self.random.choice(names)}")
        return self._call("Minus", x, self._call(self.random.choice(_REDUCTIONS), self._bounded(x), axis))

    def reshape(self, x: Symbol) -> Symbol:
        begin, end = sorted(self.random.choices(range(len(x.shape) + 1), k=2))
        size = math.prod(x.shape[begin:end])
        part = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        shape = self.random.sample([part, self.random.choice([-1, size // part])], 2)
        return self._call("Reshape", x, shape, ApiCall("Axis", (begin,)), ApiCall("Axis", (end,)))

    def splice(self, x: Symbol) -> Symbol:
        axis = self.random.randint(0, len(x.shape))
        shape = [self.random.choice([2, 3] if i == axis else [n, n, 1]) for i, n in enumerate(x.shape)]
        parts = [x, self._operand(shape, self.random.choice([STATIC, self.axes])), self._call("Sin", x)]
        return self._call("Splice", self.random.sample(parts, 3), ApiCall("Axis", (axis,)))

    def reduce(self, x: Symbol) -> Symbol:
        choice = self.random.choice(_REDUCTIONS + _NORMS)
        x = self._bounded(x) if choice in ("ReduceProd", "ReduceL2") else x
        if choice in _REDUCTIONS and self.random.random() < 0.6:
            return self._call(choice, x, self._axis(x))
        indices = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        return self._call(choice, x, [self._axis(x, i) for i in indices], self.random.random() < 0.5)

    def along_axis(self, x: Symbol) -> Symbol:
        choice = self.random.choice(["Softmax", "LogSoftmax", "ExpandDims", "Flatten", "TransposeAxes"])
        if choice == "TransposeAxes":
            return self._call(choice, x, self._axis(x), self._axis(x))
        return self._call(choice, x, self._axis(x))

    def rank(self, x: Symbol) -> Symbol:
        # With noise added, as the order of equal elements is not defined.
        x = self._call("Plus", self._bounded(x), self._operand(x.shape, self.axes))
        choice = self.random.choice(["TopK", "Argmax", "Argmin", "Hardmax"])
        if choice == "TopK":
            index = self.random.randrange(len(x.shape))
            return self._call(choice, x, self.random.randint(1, x.shape[index]), self._axis(x, index))
        axis = self._axis(x)
        found = self._call(choice, x) if choice == "Hardmax" else self._call(choice, x, axis)
        return self._call("ElementTimes", x, found)

    def transpose(self, x: Symbol) -> Symbol:
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return self._call("Transpose", x, [ApiCall("Axis", (i,)) for i in order])

    def cut(self, x: Symbol) -> Symbol:
        indices = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        ranges = [sorted(self.random.sample(range(x.shape[i] + 1), 2)) for i in indices]
        # Each bound is counted from the start or from the end, at random.
        bounds = list(zip(ranges, [x.shape[i] for i in indices], strict=True))
        begins = [begin - length * self.random.randint(0, 1) for (begin, _), length in bounds]
        ends = [end - length * self.random.randint(0, 1) for (_, end), length in bounds]
        strides = [self.random.choice([1, 1, -1]) * self.random.randint(1, min(b - a, 3)) for a, b in ranges]
        return self._call("Slice", x, [self._axis(x, i) for i in indices], begins, ends, strides)

    def pad(self, x: Symbol) -> Symbol:
        mode = self.random.choice(["CONSTANTPAD", "REFLECTPAD", "SYMMETRICPAD"])
        limits = [min(n - 1 if mode == "REFLECTPAD" else n, 2) for n in x.shape]
        head = [self.random.randint(0, limit) for limit in limits]
        foot = [self.random.randint(0, limit) for limit in limits]
        return self._call("Pad", x, ApiCall(f"PaddingMode.{mode}", None), head, foot, 0.5)

    def matmul(self, x: Symbol) -> Symbol:
        axes = self.random.choice([STATIC, STATIC, self.axes])
        outer = self._lengths(self.random.randint(1, 2))
        if self.random.random() < 0.3:
            return self._call("TransposeTimes", self._operand([x.shape[0], outer[0]], axes), x)
        inner = x.shape[: self.random.randint(1, len(x.shape))]
        if outer == [1] and len(x.shape) == 1:  # CNTK gets this wrong if each sample has its own row
            axes = STATIC
        return self._call("Times", self._operand([*outer, *inner], axes), x, len(outer))

    def look_up(self, x: Symbol) -> Symbol:
        height = self.random.choice([2, 5])
        data = self.random.choices(range(height), k=7)
        indices = self._operand(x.shape[1:], self.axes, data=data, gradient=False)
        return self._call(
            "Plus", x, self._call("GatherOp", indices, self._operand([x.shape[0], height], STATIC))
        )

    def loss(self, x: Symbol) -> Symbol:
        other = self._operand(x.shape, self.axes)
        if len(x.shape) > 1:
            return self._call("CrossEntropyWithSoftmax", x, other, ApiCall("Axis", (len(x.shape) - 1,)))
        return self._call(
            self.random.choice(["CrossEntropyWithSoftmax", "CosineDistance"]), self._bounded(x), other
        )


# A move extends the graph from its last variable. Those in _AXIS_MOVES need a static axis.
# The recorded answers depend on the order of both lists.
_Move = Callable[[RandomGraph, Symbol], Symbol]
_MOVES: list[_Move] = [
    *[RandomGraph.unary, RandomGraph.binary] * 3,
    RandomGraph.ternary,
    RandomGraph.reduce_all,
    RandomGraph.reshape,
    RandomGraph.splice,
]
_AXIS_MOVES: list[_Move] = [
    RandomGraph.reduce,
    RandomGraph.reduce,
    RandomGraph.along_axis,
    RandomGraph.rank,
    RandomGraph.transpose,
    RandomGraph.cut,
    RandomGraph.pad,
    RandomGraph.matmul,
    RandomGraph.look_up,
    RandomGraph.loss,
]


def _passes_finite_differences(graph: RandomGraph) -> bool:
    settings = {
        "device": cntk_bridge.DeviceDescriptor.CPUDevice,
        "lengths": graph.lengths,
        "seed": graph.seed,
    }
    return agree(slopes(graph.build, *graph.operands.values(), **settings))


def compare(graph: RandomGraph, cntk: RealCntk) -> tuple[str, list[str]]:
    """The verdict on one graph, and the lines that explain it."""
    try:
        ours = run_ours(graph.scenario, cntk_bridge.DeviceDescriptor.CPUDevice)
    except Exception as error:
        return "differ", [f"we raise {error!r}"]
    try:
        theirs = cntk.run(graph.scenario)
    except (ValueError, RuntimeError, IndexError, CntkCrashed) as error:
        return "are refused by CNTK", [repr(error)[:300]]
    # Some random graphs are ill-conditioned, or cancel terms of about 1 in every element.
    tolerance = 1e-9 if graph.double else 1e-4
    found = list(differences(ours, theirs, tolerance, absolute=tolerance))
    if (
        found
        and all(line.startswith("answer['gradients']") for line in found)
        and _passes_finite_differences(graph)
    ):
        return "have wrong gradients in CNTK", ["Finite differences agree with us.", *found]
    return "differ" if found else "agree", found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="runs a Python script with the real CNTK")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="the number of graphs")
    options = parser.parse_args()
    verdicts: Counter[str] = Counter()
    with RealCntk(options.command) as cntk:
        for graph in map(RandomGraph, range(options.first, options.first + options.count)):
            verdict, lines = compare(graph, cntk)
            verdicts[verdict] += 1
            if lines:
                print(graph, *lines, "", sep="\n", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return int("differ" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
