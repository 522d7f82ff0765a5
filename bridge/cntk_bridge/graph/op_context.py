"""One use of an operation, as its shape rule and its lowering see it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from cntk_bridge.compiler.ir.symbolic import equal
from cntk_bridge.graph.nodes import Node, Op, Signature, Var, VariableKind
from cntk_bridge.values.axis import END_STATIC, UNKNOWN_AXES, Axis
from cntk_bridge.values.shape import UNKNOWN_SHAPE, NDShape
from cntk_bridge.values.types import DataType


def differ(a: int, b: int) -> bool:
    """Whether two lengths are both known, and not equal."""
    return a != b and a >= 0 and b >= 0 and not equal(a, b)


class OpContext:
    """A node with its inputs' signatures. When a graph is lowered, their shapes have no open dimension."""

    def __init__(self, node: Node, op: Op, inputs: Sequence[Signature], operands: Sequence[Var]) -> None:
        """`operands` are the node's inputs, or inside a block what those stand for."""
        self.node = node
        self.inputs = list(inputs)
        self.operands = operands
        self.outputs: list[Signature] = []
        # The meaning that the rule gave to each attribute that depends on the operands, such as Axis(-1).
        self.resolved: dict[Any, Any] = {}
        unknown = [x.shape.IsUnknown and not var.stored for x, var in zip(inputs, operands, strict=True)]
        # A loop is inferred from partly unknown operands: at a delay, or where a known sequence enters it.
        guided = op.delays or any(len(x.axes) == 2 and not x.shape.IsUnknown for x in inputs)
        if any(unknown) and not (op.own_axes or (op.partial and guided)):
            self.outputs = [self.result(UNKNOWN_SHAPE)] * max(len(node.outputs), op.outputs)
        else:
            found = op.infer(self)
            self.outputs = [found] if isinstance(found, Signature) else list(found)

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.node.attributes:
            raise self.error(f"the attribute {attribute} is missing")
        return self.node.attributes[attribute]

    @property
    def shapes(self) -> list[NDShape]:
        return [x.shape for x in self.inputs]

    def error(self, problem: str) -> ValueError:
        """An exception that names the operation, its operands and their shapes."""
        described = (replace(var, signature=x) for var, x in zip(self.operands, self.inputs, strict=True))
        return ValueError(f"{self.node}: {problem}. Operands: {', '.join(map(str, described))}.")

    def settle(self, position: int, shape: Iterable[int]) -> NDShape:
        """Fill in an input's inferred dimensions. Only a parameter or a constant keeps them afterwards."""
        self.inputs[position] = replace(self.inputs[position], shape=NDShape(shape))
        return self.inputs[position].shape

    def conform(self, position: int, lengths: Iterable[int]) -> None:
        """Give an input's leading axes these symbolic lengths, where they only happen to equal its own.

        Its tensor is then given them too. So the free dimensions of two inputs can meet in one formula.
        """
        own = self.shapes[position]
        pairs = zip(own, lengths, strict=False)
        shape = tuple(b if a not in (1, b) and b > 0 and equal(a, b) else a for a, b in pairs)
        if shape != own[: len(shape)]:
            self.settle(position, (*shape, *own[len(shape) :]))

    def axis(self, axis: Axis, rank: int) -> int:
        """The index of a static axis among `rank` axes."""
        if not isinstance(axis, Axis) or not axis.IsStatic:
            raise self.error(f"a static axis is needed, not {axis!r}")
        index = rank if axis == END_STATIC else axis.StaticAxisIndex()
        if not -rank <= index < rank:
            raise self.error(f"axis {index} is not among the {rank} axes")
        if index < 0:
            self.resolved[axis] = Axis(index + rank)
        return index % rank

    def result(
        self,
        shape: Iterable[int],
        axes: tuple[Axis, ...] | None = None,
        dtype: DataType | None = None,
        sparse: bool = False,
    ) -> Signature:
        """An output. By default it has the dynamic axes and the element type of the operands."""
        return Signature(
            NDShape(shape), dtype or self._dtype(), self._axes() if axes is None else axes, sparse
        )

    def _dtype(self) -> DataType:
        # A constant takes the type of the other operands.
        pairs = list(zip(self.operands, self.inputs, strict=True))
        leading = [x for var, x in pairs if var.kind != VariableKind.Constant] or self.inputs[:1]
        known = {x.dtype for x in leading} - {DataType.Unknown}
        if len(known) > 1:
            raise self.error(f"the operands mix {' and '.join(x.name for x in sorted(known))}")
        return known.pop() if known else DataType.Unknown

    def _axes(self) -> tuple[Axis, ...]:
        known = [x.axes for x in self.inputs if x.axes != UNKNOWN_AXES]
        longest = max(known, key=len, default=())
        if any(axes != longest[len(longest) - len(axes) :] for axes in known):
            raise self.error("the operands have different dynamic axes")
        return UNKNOWN_AXES if len(known) < len(self.inputs) and len(longest) < 2 else longest
