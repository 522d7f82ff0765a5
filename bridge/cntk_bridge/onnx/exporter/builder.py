"""An ONNX graph under construction, and arithmetic on its tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The operators whose result does not have the type of their first operand.
_RESULT_TYPES = {
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"), "bool"),
    **dict.fromkeys(("ArgMax", "ArgMin", "NonZero", "Shape", "Size"), "int64"),
}


class Names:
    """Hands out each name once. A repeated one gets a number."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def new(self, wanted: str) -> str:
        wanted = wanted.encode(errors="backslashreplace").decode()  # lone surrogates are not UTF-8
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted]}"
        self._uses[name] = 1
        return name


@dataclass(frozen=True)
class Term:
    """A named tensor of the ONNX graph. Each method adds a node that takes it as its first operand.

    Among the other operands, a number becomes a constant of this tensor's type, and a list one of int64.
    """

    builder: Builder = field(repr=False)
    name: str
    dtype: str
    truth: Term | None = None  # the Boolean tensor that this one was cast from, if any

    def op(self, op_type: str, *others: Any, **attributes: Any) -> Term:
        return self.ops(op_type, [_RESULT_TYPES.get(op_type, self.dtype)], *others, **attributes)[0]

    def ops(self, op_type: str, dtypes: Sequence[str], *others: Any, **attributes: Any) -> list[Term]:
        return self.builder.node(op_type, [self, *map(self.like, others)], dtypes, **attributes)

    def like(self, value: Any) -> Term:
        if isinstance(value, Term):
            return value
        return self.builder.constant(value, "int64" if isinstance(value, list | tuple) else self.dtype)

    def cast(self, dtype: str) -> Term:
        if dtype == self.dtype:
            return self
        (x,) = self.ops("Cast", [dtype], to=type_code(dtype))
        return replace(x, truth=self) if self.dtype == "bool" else x

    def unsqueeze(self, axes: Iterable[int]) -> Term:
        axes = list(axes)
        return self.op("Unsqueeze", axes) if axes else self

    def transpose(self, order: Sequence[int]) -> Term:
        return self if list(order) == sorted(order) else self.op("Transpose", perm=list(order))

    def reduce(self, kind: str, axes: Iterable[int], keep: bool = True) -> Term:
        axes = list(axes)
        return self.op(f"Reduce{kind}", axes, keepdims=int(keep)) if axes else self

    def length(self, axis: int) -> Term:
        """The length of an axis, as a scalar."""
        return self.op("Shape").op("Gather", self.builder.constant(axis, "int64"))

    def arange(self) -> Term:
        """The numbers from 0 to below this scalar."""
        return self.like(0).op("Range", self, 1)

    def eq(self, other: Term | float) -> Term:
        return self.op("Equal", other)

    def __add__(self, other: Term | float) -> Term:
        return self.op("Add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.op("Sub", other)

    def __mul__(self, other: Term | float) -> Term:
        return self.op("Mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.op("Div", other)

    def __neg__(self) -> Term:
        return self.op("Neg")

    def __and__(self, other: Term) -> Term:
        return self.op("And", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.op("Less", other)

    def __le__(self, other: Term | float) -> Term:
        return self.op("LessOrEqual", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.op("Greater", other)

    def __ge__(self, other: Term | float) -> Term:
        return self.op("GreaterOrEqual", other)


def where(condition: Term, yes: Term | float, no: Term | float) -> Term:
    typed = yes if isinstance(yes, Term) else no
    assert isinstance(typed, Term)
    return condition.ops("Where", [typed.dtype], typed.like(yes), typed.like(no))[0]


def concat(parts: Sequence[Term], axis: int = 0) -> Term:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def type_code(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def value_info(x: Term, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, type_code(x.dtype), shape)


class Builder:
    def __init__(self) -> None:
        self.names = Names()
        self.node_names = Names()
        self.nodes: list[onnx.NodeProto] = []
        self._outermost = self.nodes
        self._constants: dict[Hashable, Term] = {}

    def term(self, name: str, dtype: str) -> Term:
        return Term(self, self.names.new(name), dtype)

    def node(self, op_type: str, inputs: Iterable[Term], dtypes: Iterable[str], **named: Any) -> list[Term]:
        results = [self.term(f"/{op_type}", dtype) for dtype in dtypes]
        node = helper.make_node(op_type, [x.name for x in inputs], [x.name for x in results], **named)
        self.nodes.append(node)
        return results

    def constant(self, value: Any, dtype: str) -> Term:
        array = np.asarray(value, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.new_constant(array, "/Constant")
        return self._constants[key]

    def new_constant(self, array: Any, name: str) -> Term:
        """A constant that is not shared with equal ones. It goes in the outermost graph, for all loops."""
        x = self.term(name, array.dtype.name)
        self._outermost.append(
            helper.make_node("Constant", [], [x.name], value=numpy_helper.from_array(array))
        )
        return x

    @contextmanager
    def subgraph(self) -> Iterator[list[onnx.NodeProto]]:
        outer = self.nodes
        self.nodes = []
        yield self.nodes
        self.nodes = outer


def live_nodes(nodes: Sequence[onnx.NodeProto], names: set[str]) -> list[onnx.NodeProto]:
    """The nodes that these tensors depend on. The names of what they read are added to `names`."""
    kept = []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            kept.append(node)
            names.update(node.input)
            for attribute in node.attribute:
                for inner in attribute.g.node:  # a loop's body can read the outer graph
                    names.update(inner.input)
    return kept[::-1]
