"""What an operation's formula can ask of the graph being lowered."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import Count, Dim, Extent, Shape
from cntk_bridge.compiler.program import Program
from cntk_bridge.compiler.tensor import Tensor, unshaped
from cntk_bridge.graph.axis import Axis
from cntk_bridge.graph.nodes import Signature
from cntk_bridge.values.types import dtype_name
from cntk_bridge.values.view import NDArrayView

Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Owners:
    """The key of the fed array that gives each sample's sequence."""

    axes: Axes


@dataclass
class Context:
    """A variable becomes a row-major tensor: a row for each sample, then its static axes reversed.

    A variable without dynamic axes has one row.
    """

    training: bool
    program: Program = field(default_factory=Program)
    # Tables that are multiplied by a one-hot, and whether every such one-hot was declared sparse.
    sparse_tables: dict[Tensor, bool] = field(default_factory=dict)

    def rows(self, axes: Axes) -> Extent:
        if not axes:
            return 1
        if Count(axes) not in self.program.counts:
            self.program.counts.append(Count(axes))
        return Dim(Count(axes))

    def shape(self, signature: Signature) -> Shape:
        return (self.rows(signature.axes), *signature.shape[::-1])

    def stored(self, view: NDArrayView) -> Tensor:
        """Data that stays in place between runs; `program.updates` can replace it."""
        return p.array(view, (1, *view.Shape[::-1]), dtype_name(view.DataType))

    def fed(self, tensor: Tensor) -> Tensor:
        if tensor not in self.program.fed:
            self.program.fed.append(tensor)
        return tensor

    def scalars(self, keys: Iterable[Hashable]) -> list[Tensor]:
        """Further numbers that each run is given, in this order."""
        tensors = [*map(p.scalar, keys)]
        self.program.scalars += tensors
        return tensors

    def along_sequences(self, x: Tensor, axes: Axes) -> Tensor:
        """Repeat each row of `x`, which has one for each sequence, at every step of its sequence."""
        return p.gather(x, self.fed(p.array(Owners(axes), (self.rows(axes),), "int32")))

    def looked_up(self, table: Tensor, sparse: bool) -> None:
        key = unshaped(table)
        self.sparse_tables[key] = sparse and self.sparse_tables.get(key, True)
