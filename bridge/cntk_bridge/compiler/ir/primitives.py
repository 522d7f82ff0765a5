"""The primitives beyond elementwise arithmetic: inputs, reductions, gathers, matmuls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64, INT32, DType
from cntk_bridge.compiler.ir.extents import (
    Count,
    Dim,
    Extent,
    Shape,
    ceil_div,
    constant,
    factor,
    fixed,
    volume,
)
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import Matmul, Routine, Unique
from cntk_bridge.compiler.ir.tensor import Tensor, cast, const, expand, reshape, unshaped, where
from cntk_bridge.compiler.ir.views import permute, restoring_order

Reducer = Literal["sum", "max", "min", "prod"]
# Takes the gradient of the result, then the result and its operands; gives the operands' gradients.
GradientRule = Callable[..., Sequence[Tensor | None]]


class Reduce(NamedTuple):
    """The attribute of a reduction. The axes are in order, and none has length 1."""

    reducer: Reducer
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Delay:
    """`key` names a delay's definition in the program. No time step has more rows than `widest`."""

    key: Hashable
    widest: Extent


def array(key: Hashable, shape: Shape, dtype: DType) -> Tensor:
    """Memory that exists outside the program: fed to each run, or kept between runs."""
    return Tensor(Opcode.ARRAY, (), shape, dtype, key)


def scalar(key: Hashable) -> Tensor:
    """A number supplied to each run."""
    return Tensor(Opcode.SCALAR, (), (), FLOAT64, key)


def length(extent: Extent, dtype: DType) -> Tensor:
    """The length of an axis, as a number."""
    if isinstance(extent, Dim):
        return cast(scalar(extent.count) * extent.factor, dtype)
    return const(extent, (), dtype)


def coordinate(shape: Shape, axis: int, dtype: DType) -> Tensor:
    """Each element's position along an axis."""
    return Tensor(Opcode.COORDINATE, (), shape, dtype, axis % len(shape))


def with_gradient(value: Tensor, operands: Sequence[Tensor], rule: GradientRule | None) -> Tensor:
    """`value`, differentiated by `rule` in place of its own formula."""
    return Tensor(Opcode.CUSTOM_GRADIENT, (value, *operands), value.shape, value.dtype, rule)


def materialize(x: Tensor) -> Tensor:
    """`x`, written to memory even if it is only a view."""
    return x if unshaped(x).op is Opcode.ARRAY else Tensor(Opcode.MATERIALIZE, (x,), x.shape, x.dtype)


def detach(x: Tensor) -> Tensor:
    """`x`, with no gradient passing through."""
    return with_gradient(x, (), None)


def reduce(reducer: Reducer, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Reduce over the axes, which stay with length 1."""
    chosen = {axis % len(x.shape) for axis in axes}
    if order := restoring_order(x):  # walk memory in the order it has
        result = reduce(reducer, x.sources[0], map(order.index, chosen))
        return permute(result, [order.index(axis) for axis in range(len(order))])
    long = tuple(axis for axis in sorted(chosen) if x.shape[axis] != 1)
    shape = tuple(1 if axis in long else n for axis, n in enumerate(x.shape))
    return Tensor(Opcode.REDUCE, (x,), shape, x.dtype, Reduce(reducer, long)) if long else x


def total(x: Tensor) -> Tensor:
    """The sum of all elements, with shape ()."""
    return reshape(reduce("sum", x, range(len(x.shape))), ())


def is_matmul(node: Tensor) -> bool:
    """Whether a node is a sum of products in which both factors are used for several results."""
    source = node.sources[0]
    return (
        node.attr.reducer == "sum"
        and source.op is Opcode.MUL
        and all(x.op is Opcode.EXPAND for x in source.sources)
    )


def to_index(x: Tensor, limit: int) -> Tensor:
    """Numbers as a flat list of indices: truncated, and -1 where not in [0, limit)."""
    flat = reshape(x, (x.size,))
    return cast(where((flat >= 0) * (flat < limit), flat, -1), INT32)


def one_hot(index: Tensor, limit: int, dtype: DType) -> Tensor:
    """A row for each index, with 1 at that index."""
    return Tensor(Opcode.ONE_HOT, (index,), (index.shape[0], limit), dtype)


def gather(table: Tensor, index: Tensor, fill: float = 0) -> Tensor:
    """The rows of a table at a list of indices; `fill` for an index outside it."""
    return Tensor(Opcode.GATHER, (table, index), (index.shape[0], *table.shape[1:]), table.dtype, fill)


def scatter_add(base: Tensor, *pairs: tuple[Tensor, Tensor]) -> Tensor:
    """`base`, with each (index, rows) pair added in. Indices may repeat; those outside are dropped."""
    return Tensor(Opcode.SCATTER_ADD, (base, *(x for pair in pairs for x in pair)), base.shape, base.dtype)


def scattered(node: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The (index, rows) pairs of a scatter_add."""
    return list(zip(node.sources[1::2], node.sources[2::2], strict=True))


def put(base: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """`base`, with the rows at distinct indices replaced."""
    return Tensor(
        Opcode.PUT, (base, index, expand(rows, (index.shape[0], *base.shape[1:]))), base.shape, base.dtype
    )


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(fixed(part.shape[axis] for part in parts))
    return Tensor(Opcode.CONCAT, tuple(parts), tuple(shape), parts[0].dtype, axis % len(shape))


def delay(
    what: Delay, shape: Shape, dtype: DType, links: Sequence[Tensor], time_steps: Sequence[Tensor]
) -> Tensor:
    """Rows of a tensor that is defined later, and may itself depend on this one.

    `links` are the row that each row reads, or -1, and the row that reads each row, or -1.
    `time_steps` are a list of all rows and two tables of (offset in that list, count), padded with zeros to
    a `memory.capacity`. The first puts each row after the one it reads; the second is the first reversed.
    A row and the one that it reads have the same place within their time steps.
    """
    return Tensor(Opcode.DELAY, (*links, *time_steps), shape, dtype, what)


def sparse(rows: Tensor, columns: Tensor, values: Tensor, shape: Shape) -> Tensor:
    """A matrix from its entries, no two of which fall in one place."""
    return Tensor(Opcode.SPARSE, (rows, columns, values), shape, values.dtype)


def densified(matrix: Tensor) -> Tensor:
    rows, columns, values = matrix.sources
    width = factor(matrix.shape[1])
    places = rows * width + columns
    return reshape(put(const(0, (matrix.size,), matrix.dtype), places, values), matrix.shape)


def custom_call(routine: Routine, operands: Sequence[Tensor], shape: Shape, dtype: DType) -> Tensor:
    return Tensor(Opcode.CUSTOM_CALL, tuple(operands), shape, dtype, routine)


def extra_result(node: Tensor, position: int) -> Tensor:
    """A further result of a call."""
    shape, dtype = node.attr.extras[position]
    return Tensor(Opcode.EXTRA_RESULT, (node,), shape, dtype, position)


def unique(indices: Sequence[Tensor], limit: int) -> tuple[Tensor, Tensor]:
    """The different indices in [0, limit), in any order, and a table of each one's place among them.

    The table is undefined at indices that do not occur.
    """
    count = Count(tuple(indices), tuple(index.shape[0] for index in indices), constant(limit))
    marks: Shape = (ceil_div(limit, 32),)
    routine = Unique(limit, extras=(((limit,), INT32), (marks, INT32)), counts=count)
    found = custom_call(routine, indices, (Dim(count),), INT32)
    return found, extra_result(found, 0)


def matmul(a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The product of two matrices. With a one-hot or sparse one on the left it gathers and scatters."""
    rows, inner = a.shape[::-1] if transpose_a else a.shape
    other, columns = b.shape[::-1] if transpose_b else b.shape
    if inner != other:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}")
    source = unshaped(a)
    if source.op in (Opcode.ONE_HOT, Opcode.SPARSE) and source.shape == a.shape:
        table = permute(b, (1, 0)) if transpose_b else b
        if source.op is Opcode.SPARSE:
            places, indices = source.sources[1::-1] if transpose_a else source.sources[:2]
            terms = gather(table, indices) * reshape(source.sources[2], (indices.shape[0], 1))
            return scatter_add(const(0, (rows, columns), a.dtype), (places, terms))
        if transpose_a:
            return scatter_add(const(0, (rows, columns), a.dtype), (source.sources[0], table))
        return gather(table, source.sources[0])
    if inner == 1:
        return reshape(a, (rows, 1)) * reshape(b, (1, columns))
    return custom_call(Matmul(transpose_a, transpose_b), (a, b), (rows, columns), a.dtype)


def row_width(x: Tensor) -> int:
    """The number of elements under each position of the leading axis."""
    return factor(volume(x.shape[1:]))


ALWAYS_MATERIALIZED = frozenset(
    {
        Opcode.ARRAY,
        Opcode.SCALAR,
        Opcode.CUSTOM_CALL,
        Opcode.EXTRA_RESULT,
        Opcode.REDUCE,
        Opcode.SEGMENT_SUM,
        Opcode.SCATTER_ADD,
        Opcode.PUT,
        Opcode.CONCAT,
        Opcode.MATERIALIZE,
    }
)


def materialize_once(x: Tensor) -> Tensor:
    """`x`, in memory, and not copied if it is there anyway."""
    return x if unshaped(x).op in ALWAYS_MATERIALIZED else p.materialize(x)
