"""What the compiler gives the back ends: phases of kernels and routine calls over buffers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, prod
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT64, DType
from cntk_bridge.compiler.ir.expr import Expr, number, parts, without_sizes
from cntk_bridge.compiler.ir.extents import Count, Extent, Shape, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import Reducer
from cntk_bridge.compiler.ir.routines import Routine
from cntk_bridge.compiler.ir.symbolic import nominal

if TYPE_CHECKING:  # Python's own TypeVar has a default only from 3.13 on.
    from typing_extensions import TypeVar

    R = TypeVar("R", bound=Routine, default=Any)
else:
    from typing import TypeVar

    R = TypeVar("R", bound=Routine)

# A row is at most this much work where the shape allows, so that it stays in the nearest cache.
ROW_WORK = 4096
# A reduction of no more terms than this is taken to be over a window.
WINDOW_TERMS = 64
# The work assumed for a loop whose length is found at run time.
LONG = 1024
# A long sum in float is taken in runs of so many terms, which are added up in double. Its error is then about
# a pairwise sum's, whatever its length.
RUN_TERMS = 32
IDENTITY: dict[Reducer, float] = {"sum": 0, "prod": 1, "max": float("-inf"), "min": float("inf")}


@dataclass(eq=False)
class Buffer:
    """Contiguous memory: a `scalar` or an `array` from outside, named by `key`, or a `temporary`."""

    shape: Shape
    dtype: DType
    kind: Literal["scalar", "array", "temporary"] = "temporary"
    key: Hashable = None
    alias: Buffer | None = None  # in a scan's body, the buffer outside that this one is

    @cached_property
    def size(self) -> Extent:
        return volume(self.shape)


@dataclass(frozen=True)
class Store:
    """Write, or with `add` accumulate, a value where the guard holds."""

    buffer: Buffer
    index: Expr
    value: Expr
    guard: Expr | None = None
    add: bool = False


class Range(NamedTuple):
    var: Expr
    begin: Expr
    end: Expr

    @property
    def fixed(self) -> bool:
        return self.end.op is Opcode.CONST

    @property
    def counts_samples(self) -> bool:
        """Whether not even the free lengths decide it."""
        return self.var.op is Opcode.VAR and self.var.extent == inf


class Reduction(NamedTuple):
    """Combine a loop's one value over the ranges before it is stored.

    It is `vertical` when neighbours in memory belong to different results.
    """

    reducer: Reducer
    ranges: tuple[Range, ...]
    vertical: bool

    @property
    def segmented(self) -> bool:
        """Whether each row has a range of its own."""
        return bool(self.ranges[0].end.vars)

    @property
    def work(self) -> int:
        return nominal(self.terms)

    @property
    def terms(self) -> int:
        """How many each result has, as far as that follows from the free lengths."""
        return 4 if self.segmented else prod(LONG if r.counts_samples else r.var.extent for r in self.ranges)

    def needs_runs(self, dtype: DType, accumulators: int = 1, run: int = RUN_TERMS) -> bool:
        """Whether this is a sum in float that can give each of its accumulators several runs of terms."""
        long = not all(r.fixed for r in self.ranges) or self.work > 2 * run * accumulators
        return long and dtype == FLOAT32 and self.reducer == "sum"


@dataclass(eq=False)
class Loop:
    """The work on one row: the stores, in order, for each point of the axes.

    A load of what an earlier store of the loop wrote takes that value, so stores to `unstored`
    buffers are left out.
    """

    axes: tuple[Expr, ...]
    stores: list[Store]
    reduction: Reduction | None = None
    lengths: dict[Expr, Expr] = field(default_factory=dict)  # of the axes that have symbolic extents

    @property
    def ranges(self) -> list[Range]:
        return [Range(x, number(0), self.lengths.get(x) or number(x.extent)) for x in self.axes]

    @property
    def size(self) -> int:
        return prod(axis.extent for axis in self.axes)

    @property
    def work(self) -> int:
        return nominal(self.size) * (self.reduction.work if self.reduction else 1)

    def roots(self) -> Iterator[Expr]:
        for store in self.stores:
            yield from filter(None, (store.index, store.value, store.guard))
        for _, begin, end in self.reduction.ranges if self.reduction else ():
            yield from (begin, end)
        yield from self.lengths.values()

    @cached_property
    def parts(self) -> list[Expr]:
        """Every expression of the finished loop."""
        spans = self.reduction.ranges if self.reduction else ()
        return parts([*self.roots(), *self.axes, *(span.var for span in spans)])

    def loads(self) -> list[Expr]:
        return [node for node in self.parts if node.op is Opcode.LOAD]


@dataclass(eq=False)
class Kernel:
    """Loops run in order on each row. Rows are independent, unless the kernel is `serial`."""

    rows: Extent
    row: Range
    loops: list[Loop]
    serial: bool = False
    # Temporaries that never leave a row, with their elements per row; they need no memory of their own.
    private: dict[Buffer, int] = field(default_factory=dict)
    unstored: set[Buffer] = field(default_factory=set)
    # In a kernel that serves several sizes, the real widths of private rows. `private` has the largest.
    widths: dict[Buffer, Expr] = field(default_factory=dict)

    @cached_property
    def buffers(self) -> list[Buffer]:
        """The kernel's arguments."""
        used = [node.attr for node in parts([self.row.end, *self.widths.values()]) if node.op is Opcode.LOAD]
        for loop in self.loops:
            used += [node.attr for node in loop.loads()] + [store.buffer for store in loop.stores]
        return [x for x in dict.fromkeys(used) if x not in self.private and x not in self.unstored]

    @cached_property
    def parts(self) -> list[Expr]:
        return parts([*self.row, *self.widths.values(), *(x for loop in self.loops for x in loop.parts)])

    def rebuilt(self, new: Mapping[Expr, Expr]) -> Kernel:
        """The same loops and stores, with another expression in place of each."""

        def span(old: Range) -> Range:
            return Range(*map(new.__getitem__, old))

        def loop(old: Loop) -> Loop:
            stores = [
                replace(x, index=new[x.index], value=new[x.value], guard=x.guard and new[x.guard])
                for x in old.stores
            ]
            reduction = old.reduction and old.reduction._replace(
                ranges=tuple(map(span, old.reduction.ranges))
            )
            return Loop(tuple(new[x] for x in old.axes), stores, reduction)

        return replace(self, row=span(self.row), loops=[*map(loop, self.loops)])

    def describe(self, short: int | None = None) -> str:
        """A text that is the same for two kernels only if the same code will do for both.

        With `short`, it leaves out all sizes but the extents of loops up to that length.
        """
        names: dict[Buffer, object] = {x: (i, x.dtype, x.kind) for i, x in enumerate(self.buffers)}
        place: dict[Expr | None, int] = {node: i for i, node in enumerate(self.parts)}

        def name(x: Buffer) -> object:
            return names.setdefault(
                x, (len(names), x.dtype, self.private.get(x) if short is None else x in self.private)
            )

        def attribute(x: Expr) -> object:
            if x.op is Opcode.LOAD:
                return name(x.attr)
            return x.attr if short is None else without_sizes(x, short)

        formulas = [(x.op, x.dtype, attribute(x), [place[y] for y in x.args]) for x in self.parts]
        loops = [
            (
                [place[x] for x in (*loop.axes, *loop.lengths.values())],
                [
                    (name(x.buffer), place[x.index], place[x.value], place.get(x.guard), x.add)
                    for x in loop.stores
                ],
                (how := loop.reduction)
                and (how.reducer, how.vertical, [place[x] for r in how.ranges for x in r]),
            )
            for loop in self.loops
        ]
        widths = [(name(x), place[width]) for x, width in self.widths.items()]
        return repr((self.serial, [place[x] for x in self.row], formulas, loops, widths))


@dataclass(eq=False)
class Repeat:
    """A scan's phases. For each (offset, rows) of its first operand, they run with those two scalars set."""

    phases: list[list[Kernel | Call]]
    offset: Buffer
    rows: Buffer
    cursor: Buffer = field(
        default_factory=lambda: Buffer((2,), INT64)
    )  # the time step, and whether it exists

    @cached_property
    def steps(self) -> list[Kernel | Call]:
        return [step for phase in self.phases for step in phase]

    @cached_property
    def buffers(self) -> list[Buffer]:
        """The memory that it needs for itself."""
        own = (x for step in self.steps for x in step.buffers if not x.alias)
        return [self.offset, self.rows, self.cursor, *own]


@dataclass(eq=False)
class Call(Generic[R]):
    """A routine. `counts` holds the run-time counts in its shapes, and the one that it finds."""

    routine: R
    operands: list[Buffer]
    results: list[Buffer]
    shapes: list[Shape]  # of the operands, as the routine sees them
    counts: dict[Count, Buffer]
    body: Repeat | None = None

    @property
    def buffers(self) -> list[Buffer]:
        inner = self.body.buffers if self.body else []
        return list(dict.fromkeys([*self.operands, *self.results, *self.counts.values(), *inner]))

    def describe(self) -> Hashable:
        """The same for two calls only if the same code will do for both."""
        place = {x: (i, x.shape, x.dtype) for i, x in enumerate(self.buffers)}
        used = (*self.operands, *self.results, *self.counts.values())
        return self.routine, *self.shapes, *self.counts, *map(place.__getitem__, used)

    @property
    def found(self) -> Buffer:
        """Where the routine leaves the count that it finds."""
        return next(x for count, x in self.counts.items() if count == self.routine.counts)


class WeightLayout(NamedTuple):
    """A rearrangement of one array, which has the same bits in every program that makes it."""

    weights: Buffer
    formula: Hashable  # equal for the same rearrangement of any array


@dataclass
class Schedule:
    """The steps of a phase may run at the same time; phases run in order."""

    phases: list[list[Kernel | Call]]
    # The phases before the first number only rearrange weights. Those before the second follow from the
    # weights alone. Both kinds need to run only when a weight has changed.
    prepacking_ends: tuple[int, int]
    # What those phases leave for later ones. It is kept between runs, so it is not in the arena.
    prepacked: dict[Buffer, WeightLayout | None]
    counts: list[Count]
    scalars: list[Buffer]  # the counts, then the program's scalars
    fed: list[Buffer]
    outputs: list[tuple[Buffer, Shape]]
    # The steps after which a run pauses for the host, in order. Each is alone in its phase.
    pauses: list[Kernel | Call] = field(default_factory=list)

    @cached_property
    def steps(self) -> list[Kernel | Call]:
        return [step for phase in self.phases for step in phase]

    @property
    def all_steps(self) -> list[Kernel | Call]:
        """The steps, and those inside scans."""
        inner = (x for step in self.steps if isinstance(step, Call) and step.body for x in step.body.steps)
        return [*self.steps, *inner]

    @cached_property
    def prepacked_from(self) -> list[Buffer]:
        """The weights that the pre-packing phases read."""
        steps = (step for phase in self.phases[: self.prepacking_ends[1]] for step in phase)
        return list(dict.fromkeys(x for step in steps for x in step.buffers if x.kind == "array"))

    @cached_property
    def resident(self) -> list[Buffer]:
        """The arrays that stay in place between runs."""
        used = dict.fromkeys(x for step in self.steps for x in step.buffers if x.kind == "array")
        return [x for x in used if x not in self.fed]
