"""What an operation's formula can ask of the graph being lowered."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple, cast

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32, DType
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Free, Shape
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.symbolic import Guards, Size, symbol
from cntk_bridge.compiler.ir.tensor import Tensor, apply, reshape, unshaped, where
from cntk_bridge.graph.nodes import Node, Signature, Var
from cntk_bridge.graph.walk import Flat
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.types import dtype_name
from cntk_bridge.values.view import NDArrayView

Axes = tuple[Axis, ...]
# What the host knows about a minibatch: the Layout of each set of dynamic axes, and of each node that makes
# a new one.
BatchMetadata = Mapping[Hashable, Any]
_SAMPLES = attrgetter("samples")
_OWNERS = attrgetter("owners")


class Together(tuple[Hashable, ...]):
    """Several keys as the subject of a Derived: `compute` gets the metadata of each as an argument."""


@dataclass(frozen=True)
class Derived:
    """A number or array that the host derives for each minibatch: compute(metadata[subject], *settings)."""

    compute: Callable[..., Any]
    subject: Hashable
    settings: tuple[Hashable, ...] = ()

    def __call__(self, metadata: BatchMetadata) -> Any:
        if type(self.subject) is Together:
            return self.compute(*map(metadata.__getitem__, self.subject), *self.settings)
        return self.compute(metadata[self.subject], *self.settings)


@dataclass(frozen=True)
class OtherBatch:
    """The metadata key of a batch that the graph makes itself, with another size than the inputs' batch."""

    length: int


class FreeLengths:
    """Where a plan's free lengths come from, and the guards on them. It lasts over all tries at lowering."""

    def __init__(self) -> None:
        self.sources: list[Derived] = []  # by their numbers
        self.guards = Guards()
        self.specialised: set[int] = set()  # the numbers of those that must be plain numbers

    def number(self, source: Derived, metadata: BatchMetadata) -> int:
        if source not in self.sources:
            self.sources.append(source)
            self.guards.lengths.append(source(metadata))
        return self.sources.index(source)

    def values(self, metadata: BatchMetadata) -> list[int]:
        return [source(metadata) for source in self.sources]

    def fit(self, metadata: BatchMetadata) -> bool:
        return self.guards.hold(self.values(metadata))


@dataclass(frozen=True)
class _Sized(Derived):
    """One whose first setting is symbolic. It is given all the metadata, which the free lengths come from."""

    batch: OtherBatch | None = None
    free: FreeLengths = field(default_factory=FreeLengths)

    def __call__(self, metadata: BatchMetadata) -> Any:
        size, *others = self.settings
        number = cast(Size, size).at(self.free.values(metadata))
        return self.compute((metadata[self.batch] if self.batch else metadata)[self.subject], number, *others)


def _within(metadata: BatchMetadata, what: Derived) -> Any:
    return what(metadata)


class Check(NamedTuple):
    """A run-time check of the data. `worst` is an invalid number, or -inf; `error` makes its exception."""

    worst: Tensor
    error: Callable[[float], Exception]


def before_key(rows: Extent) -> Hashable:
    """The key of the scalar that says how many of the minibatch's samples precede this micro-batch."""
    return "before", rows


@dataclass
class LoweringContext:
    """The program that a graph is being lowered to, and the formulas' access to the batch metadata.

    A variable becomes a row-major tensor: a row for each sample, then its static axes reversed.
    The samples lie one sequence after another. A variable without dynamic axes has one row.
    """

    training: bool
    # The metadata of the minibatch that caused the compilation. Formulas read it through `fixed`.
    metadata: BatchMetadata = field(default_factory=dict)
    program: Program = field(default_factory=Program)
    # The values that `fixed` has given out. The plan is valid only for minibatches that have the same.
    assumed: dict[Derived, Any] = field(default_factory=dict)
    # Tables that are multiplied by a one-hot, and whether every such one-hot was declared sparse.
    sparse_tables: dict[Tensor, bool] = field(default_factory=dict)
    # Callbacks that get a node's first operand once the whole graph is lowered. This is how loops are closed.
    waiting: dict[Node, Callable[[Tensor], None]] = field(default_factory=dict)
    # Each node's recurrent state, for the sequences that continue in the next minibatch.
    carried: dict[Node, Tensor] = field(default_factory=dict)
    # Whether the samples are one micro-batch of a step that accumulates gradients.
    accumulating: bool = False
    # Results that depend on the other samples of their micro-batch by design, as batch normalisation's do.
    per_micro_batch: set[Tensor] = field(default_factory=set)
    # Whether the back end saves time on fewer rows even when their number is computed during the run.
    counts_on_device: bool = False
    # Whether the routines that only the CPU has may be used.
    cpu_routines: bool = False
    # The graph that is being lowered, and the definite signatures of the variables so far.
    graph: Flat | None = None
    signatures: Mapping[Var, Signature] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    # Without this, the plan is specialised to each free length.
    free: FreeLengths | None = None
    # The batch that dynamic axes refer to, if it is not that of the inputs.
    batch: OtherBatch | None = None

    def on(self, batch: OtherBatch | None) -> LoweringContext:
        """The same context, for operations on this batch."""
        return self if batch == self.batch else replace(self, batch=batch)

    def _of_batch(self, what: Derived) -> Derived:
        return Derived(_within, self.batch, (what,)) if self.batch and type(what) is Derived else what

    def length(self, number: Derived) -> Dim:
        """An axis length that can change with every minibatch without a new compilation."""
        number = self._of_batch(number)
        if Count(number) not in self.program.counts:
            self.program.counts.append(Count(number))
        return Dim(Count(number))

    def rows(self, axes: Axes) -> Extent:
        return self.length(Derived(_SAMPLES, axes)) if axes else 1

    def shape(self, signature: Signature) -> Shape:
        return (self.rows(signature.axes), *signature.shape[::-1])

    def fixed(self, value: Derived) -> Any:
        """A value to specialise the plan on: a minibatch for which it differs gets another plan."""
        value = self._of_batch(value)
        return self.assumed.setdefault(value, value(self.metadata))

    def free_length(self, length: Derived) -> int:
        """A length of at least 1 for any axis. Unless the formulas need its value, it is a symbol."""
        if self.free is None:
            return int(self.fixed(length))
        number = self.free.number(self._of_batch(length), self.metadata)
        if number in self.free.specialised:
            return int(self.fixed(length))
        if Count(Free(number)) not in self.program.counts:
            self.program.counts.append(Count(Free(number)))
        return symbol(number)

    def free_rows(self, axes: Axes) -> int:
        """The number of samples, as a length for any axis."""
        return self.free_length(Derived(_SAMPLES, axes))

    def with_size(self, compute: Callable[..., Any], axes: Axes, size: int, *settings: Hashable) -> Derived:
        """What the host derives from a layout and the value of a length that may be symbolic."""
        if self.free and isinstance(size, Size):
            return _Sized(compute, axes, (size, *settings), self.batch, self.free)
        return Derived(compute, axes, (size, *settings))

    def fixed_rows(self, axes: Axes) -> int:
        """The number of samples as a plain number. Tensors keep their run-time length all the same."""
        return int(self.fixed(Derived(_SAMPLES, axes)))

    def stored(self, view: NDArrayView) -> Tensor:
        """Data that stays in place between runs; `program.updates` can replace it."""
        return p.array(view, (1, *view.Shape[::-1]), dtype_name(view.DataType))

    def derived(self, array: Derived, shape: Shape, dtype: DType = INT32) -> Tensor:
        """A flat, contiguous array of that type, sent with each minibatch."""
        tensor = p.array(self._of_batch(array), shape, dtype)
        if tensor not in self.program.fed:
            self.program.fed.append(tensor)
        return tensor

    def require(self, valid: Tensor, numbers: Tensor, error: Callable[[float], Exception]) -> None:
        """Make a run fail, and change nothing, unless all the numbers are valid.

        `error` is given an invalid number. One that is not finite is given as infinity.
        """
        reported = where(apply(Opcode.ABS, numbers) < inf, numbers, inf)
        flat = reshape(where(valid, -inf, reported), (numbers.size,))
        self.checks.append(Check(p.reduce("max", flat, [0]), error))

    def scalars(self, keys: Iterable[Hashable]) -> list[Tensor]:
        """Further numbers that each run is given, in this order."""
        tensors = [p.scalar(key) for key in keys]
        self.program.scalars += tensors
        return tensors

    def owners(self, axes: Axes) -> Tensor:
        """Each sample's sequence."""
        return self.derived(Derived(_OWNERS, axes), (self.rows(axes),))

    def along_sequences(self, x: Tensor, axes: Axes) -> Tensor:
        """Repeat each row of `x`, which has one for each sequence, at every step of its sequence."""
        return p.gather(x, self.owners(axes))

    def looked_up(self, table: Tensor, sparse: bool) -> None:
        """Note a use of the table. Its gradient counts as sparse only if that of every use does."""
        key = unshaped(table)
        self.sparse_tables[key] = sparse and self.sparse_tables.get(key, True)
