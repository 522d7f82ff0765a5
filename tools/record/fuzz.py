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
# These are given numbers from 0 to 1, where they are defined and tame. CNTK gets Tan's gradient wrong.
_BOUNDED = ["Exp", "Log", "Sqrt", "Reciprocal", "Asin", "Acos", "Atanh", "Sinh", "Cosh"]
_BINARY = ["Plus", "Minus", "ElementTimes", "ElementMax", "ElementMin", "LogAddExp", "PReLU", "SquaredError"]
_BOUNDED_BINARY = ["Pow", "ElementDivide", "BinaryCrossEntropy"]
_TESTS = ["Less", "LessEqual", "Greater", "GreaterEqual", "ElementAnd", "ElementOr", "ElementXor"]
_REDUCTIONS = ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogSum"]
_NORMS = ["ReduceL1", "ReduceL2", "ReduceSumSquare"]
_LENGTHS, _MOST_ELEMENTS, _MOST_AXES = [1, 1, 2, 2, 3, 3, 4, 5, 9, 17], 600, 4


@dataclass(frozen=True)
class Term:
    """A variable of the graph, with its shape and its number of dynamic axes."""

    name: str
    shape: tuple[int, ...]
    axes: int


@dataclass(frozen=True)
class Member:
    """An argument that each implementation has to make for itself: api.owner.name(*arguments)."""

    path: str
    arguments: tuple[Any, ...] | None = ()

    def __repr__(self) -> str:
        call = "" if self.arguments is None else f"({', '.join(map(_text, self.arguments))})"
        return self.path + call


def _text(argument: Any) -> str:
    if isinstance(argument, list):
        return f"[{', '.join(map(_text, argument))}]"
    return argument.name if isinstance(argument, Term) else repr(argument)


def _made(api: Any, variables: dict[str, Any], argument: Any) -> Any:
    if isinstance(argument, list):
        return [_made(api, variables, x) for x in argument]
    if not isinstance(argument, Member):
        return variables[argument.name] if isinstance(argument, Term) else argument
    found = api
    for name in argument.path.split("."):
        found = getattr(found, name)
    return found if argument.arguments is None else found(*_made(api, variables, list(argument.arguments)))


class Graph:
    """A random graph. While it grows it is built on our package, which supplies the shapes."""

    def __init__(self, seed: int) -> None:
        self.seed, self.random = seed, random.Random(seed)
        self.double = self.random.random() < 0.5
        self.tolerance = 1e-6 if self.double else 1e-4
        self.axes = self.random.choice([BATCH, BATCH, SEQUENCE])
        count = self.random.choice([1, 2, 3, 5])
        self.lengths = [self.random.randint(1, 3) for _ in range(count)]
        self.operands: dict[str, Operand] = {}
        self.calls: dict[str, Member] = {}
        self._terms: list[Term] = []
        self._ours: dict[str, Any] = {}
        x = self._operand(self._lengths(self.random.randint(0, 3)), self.axes)
        for _ in range(self.random.randint(2, 7)):
            moves = _MOVES + _AXIS_MOVES * bool(x.shape)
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
            function = _made(api, variables, call)
            variables[name] = function.Outputs[0]
        return function

    def scenario(self, api: Any, device: Any) -> dict[str, Any]:
        dtype = np.float64 if self.double else np.float32
        run = operation(
            self.build, *self.operands.values(), lengths=self.lengths, dtype=dtype, seed=self.seed
        )
        answer = run(api, device)
        # A 1 in each array keeps the tolerance from shrinking to nothing where all terms cancel.
        return answer | {
            key: [np.append(x, dtype(1)) for x in answer[key]] for key in ("outputs", "gradients")
        }

    def _term(self, name: str, variable: Any) -> Term:
        self._ours[name] = variable
        self._terms.append(Term(name, tuple(variable.Shape), len(variable.DynamicAxes)))
        return self._terms[-1]

    def _operand(self, shape: Sequence[int], axes: int, **settings: Any) -> Term:
        name, api = f"x{len(self.operands)}", cntk_bridge
        self.operands[name] = Operand(list(shape), axes, **settings)
        dynamic = api.Axis.DefaultInputVariableDynamicAxes()[2 - axes :]
        return self._term(name, api.Variable.InputVariable(shape, api.DataType.Float, name, dynamic))

    def _call(self, function: str, *arguments: Any) -> Term:
        name = f"y{len(self.calls)}"
        self.calls[name] = Member(f"CNTKLib.{function}", arguments)
        return self._term(name, _made(cntk_bridge, self._ours, self.calls[name]).Outputs[0])

    def _lengths(self, rank: int) -> list[int]:
        return self.random.choices(_LENGTHS, k=rank)

    def _axis(self, x: Term, index: int | None = None) -> Member:
        index = self.random.randrange(len(x.shape)) if index is None else index
        return Member("Axis", (index - len(x.shape) * (self.random.random() < 0.3),))

    def _partner(self, x: Term) -> Term:
        """Something that broadcasts with `x`: an earlier variable, which then has two users, or a new one."""
        fitting = [
            other
            for other in self._terms
            if other is not x
            and other.name.startswith("y")
            and all(a == b or 1 in (a, b) for a, b in zip(x.shape, other.shape, strict=False))
        ]
        if fitting and self.random.random() < 0.5:
            return self.random.choice(fitting)
        shape = [self.random.choice([n, n, 1]) for n in x.shape][: self.random.randint(0, 4)]
        return self._operand(shape, self.random.choice([STATIC, self.axes]))

    def _bounded(self, x: Term) -> Term:
        return self._call("Sigmoid", self._call("Tanh", x))

    def _pair(self, x: Term) -> list[Term]:
        return self.random.sample([x, self._partner(x)], 2)

    def unary(self, x: Term) -> Term:
        choice = self.random.choice([*_UNARY, *_BOUNDED, "LeakyReLU", "HardSigmoid"])
        if choice in _BOUNDED:
            return self._call(choice, self._bounded(x))
        return self._call(choice, x, *{"LeakyReLU": [0.25], "HardSigmoid": [0.5, 0.25]}.get(choice, []))

    def binary(self, x: Term) -> Term:
        choice = self.random.choice(_BINARY + _BOUNDED_BINARY)
        operands = map(self._bounded, self._pair(x)) if choice in _BOUNDED_BINARY else self._pair(x)
        return self._call(choice, *operands, *[""] * (choice in ("ElementMax", "ElementMin")))

    def ternary(self, x: Term) -> Term:
        choice, other = self.random.choice([*_TESTS, "Clip", "Sum", "Mean"]), self._partner(x)
        fresh = self._operand(x.shape, STATIC, gradient=False)
        if choice in _TESTS:
            return self._call("ElementSelect", self._call(choice, x, fresh), x, other)
        return self._call(choice, *([x, fresh, other] if choice == "Clip" else [[x, other, fresh]]))

    def reduce_all(self, x: Term) -> Term:
        names = ["AllStaticAxes", *["AllAxes"] * bool(x.axes), *["DefaultBatchAxis"] * (x.axes == BATCH)]
        axis = Member(f"Axis.{self.random.choice(names)}")
        return self._call("Minus", x, self._call(self.random.choice(_REDUCTIONS), self._bounded(x), axis))

    def reshape(self, x: Term) -> Term:
        begin, end = sorted(self.random.choices(range(len(x.shape) + 1), k=2))
        size = math.prod(x.shape[begin:end])
        part = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        shape = self.random.sample([part, self.random.choice([-1, size // part])], 2)
        return self._call("Reshape", x, shape, Member("Axis", (begin,)), Member("Axis", (end,)))

    def splice(self, x: Term) -> Term:
        axis = self.random.randint(0, len(x.shape))
        shape = [self.random.choice([2, 3] if i == axis else [n, n, 1]) for i, n in enumerate(x.shape)]
        parts = [x, self._operand(shape, self.random.choice([STATIC, self.axes])), self._call("Sin", x)]
        return self._call("Splice", self.random.sample(parts, 3), Member("Axis", (axis,)))

    def reduce(self, x: Term) -> Term:
        choice = self.random.choice(_REDUCTIONS + _NORMS)
        x = self._bounded(x) if choice in ("ReduceProd", "ReduceL2") else x
        if choice in _REDUCTIONS and self.random.random() < 0.6:
            return self._call(choice, x, self._axis(x))
        indices = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        return self._call(choice, x, [self._axis(x, i) for i in indices], self.random.random() < 0.5)

    def along_axis(self, x: Term) -> Term:
        choice = self.random.choice(["Softmax", "LogSoftmax", "ExpandDims", "Flatten", "TransposeAxes"])
        return self._call(choice, x, *(self._axis(x) for _ in range(1 + (choice == "TransposeAxes"))))

    def rank(self, x: Term) -> Term:
        # With noise added, as the order of equal elements is not defined.
        x = self._call("Plus", self._bounded(x), self._operand(x.shape, self.axes))
        choice = self.random.choice(["TopK", "Argmax", "Argmin", "Hardmax"])
        if choice == "TopK":
            index = self.random.randrange(len(x.shape))
            return self._call(choice, x, self.random.randint(1, x.shape[index]), self._axis(x, index))
        return self._call("ElementTimes", x, self._call(choice, x, *[self._axis(x)] * (choice != "Hardmax")))

    def transpose(self, x: Term) -> Term:
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return self._call("Transpose", x, [Member("Axis", (i,)) for i in order])

    def cut(self, x: Term) -> Term:
        indices = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        ranges = [sorted(self.random.sample(range(x.shape[i] + 1), 2)) for i in indices]
        begins, ends = (
            [
                pair[side] - x.shape[i] * self.random.randint(0, 1)
                for i, pair in zip(indices, ranges, strict=True)
            ]
            for side in (0, 1)
        )
        strides = [self.random.choice([1, 1, -1]) * self.random.randint(1, min(b - a, 3)) for a, b in ranges]
        return self._call("Slice", x, [self._axis(x, i) for i in indices], begins, ends, strides)

    def pad(self, x: Term) -> Term:
        mode = self.random.choice(["CONSTANTPAD", "REFLECTPAD", "SYMMETRICPAD"])
        head, foot = (
            [self.random.randint(0, min(n - (mode == "REFLECTPAD"), 2)) for n in x.shape] for _ in "ab"
        )
        return self._call("Pad", x, Member(f"PaddingMode.{mode}", None), head, foot, 0.5)

    def product(self, x: Term) -> Term:
        axes, outer = (
            self.random.choice([STATIC, STATIC, self.axes]),
            self._lengths(self.random.randint(1, 2)),
        )
        if self.random.random() < 0.3:
            return self._call("TransposeTimes", self._operand([x.shape[0], outer[0]], axes), x)
        inner = x.shape[: self.random.randint(1, len(x.shape))]
        if outer == [1] and len(x.shape) == 1:  # CNTK gets this wrong if each sample has its own row
            axes = STATIC
        return self._call("Times", self._operand([*outer, *inner], axes), x, len(outer))

    def look_up(self, x: Term) -> Term:
        height = self.random.choice([2, 5])
        data = self.random.choices(range(height), k=7)
        indices = self._operand(x.shape[1:], self.axes, data=data, gradient=False)
        return self._call(
            "Plus", x, self._call("GatherOp", indices, self._operand([x.shape[0], height], STATIC))
        )

    def loss(self, x: Term) -> Term:
        other = self._operand(x.shape, self.axes)
        if len(x.shape) > 1:
            return self._call("CrossEntropyWithSoftmax", x, other, Member("Axis", (len(x.shape) - 1,)))
        return self._call(
            self.random.choice(["CrossEntropyWithSoftmax", "CosineDistance"]), self._bounded(x), other
        )


_Move = Callable[[Graph, Term], Term]
_MOVES: list[_Move] = [
    *[Graph.unary, Graph.binary] * 3,
    Graph.ternary,
    Graph.reduce_all,
    Graph.reshape,
    Graph.splice,
]
_AXIS_MOVES: list[_Move] = [
    Graph.reduce,
    Graph.reduce,
    Graph.along_axis,
    Graph.rank,
    Graph.transpose,
    Graph.cut,
]
_AXIS_MOVES += [Graph.pad, Graph.product, Graph.look_up, Graph.loss]


def _right_slopes(graph: Graph) -> bool:
    settings = {
        "device": cntk_bridge.DeviceDescriptor.CPUDevice,
        "lengths": graph.lengths,
        "seed": graph.seed,
    }
    return agree(slopes(graph.build, *graph.operands.values(), **settings))


def compare(graph: Graph, cntk: RealCntk) -> tuple[str, list[str]]:
    """The verdict on one graph, and the lines that explain it."""
    try:
        ours = run_ours(graph.scenario, cntk_bridge.DeviceDescriptor.CPUDevice)
    except Exception as error:
        return "differ", [f"we raise {error!r}"]
    try:
        theirs = cntk.run(graph.scenario)
    except (ValueError, RuntimeError, IndexError, CntkCrashed) as error:
        return "are refused by CNTK", [repr(error)[:300]]
    found = list(differences(ours, theirs, graph.tolerance))
    if found and all(line.startswith("answer['gradients']") for line in found) and _right_slopes(graph):
        return "have wrong gradients in CNTK", ["Finite differences agree with us.", *found]
    return "differ" if found else "agree", found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="runs a Python script with the real CNTK")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="the number of graphs")
    options, verdicts = parser.parse_args(), Counter[str]()
    with RealCntk(options.command) as cntk:
        for graph in map(Graph, range(options.first, options.first + options.count)):
            verdict, lines = compare(graph, cntk)
            verdicts[verdict] += 1
            if lines:
                print(graph, *lines, "", sep="\n", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return int("differ" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
