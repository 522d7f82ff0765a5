"""Rewrites of a whole program. None changes a result beyond rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import Dim, factor, volume
from cntk_bridge.compiler.kernel import ROW_WORK
from cntk_bridge.compiler.program import Program
from cntk_bridge.compiler.recurrence import close_loops
from cntk_bridge.compiler.sparse import Touched, added_in_place
from cntk_bridge.compiler.tensor import ELEMENTWISE, Tensor, cast, reshape, unshaped, with_sources
from cntk_bridge.compiler.views import without_padding

# Rows narrower than this are cheaper to add one by one than to sort.
_SORTED_WIDTH = 8
# More weights than this do not stay in cache, and BLAS's own blocking wins.
_DIRECT_WEIGHTS = 1 << 17


def simplify(program: Program, atomics: bool) -> Program:
    """Reduce a program to the primitives that are scheduled. Without atomics, scatters are sorted."""
    program = close_loops(_rewrite(program, _plain))
    updates = {old: _in_place(old, new, atomics) for old, new in program.updates.items() if new is not old}
    program = replace(program, updates=updates)
    if not atomics:
        program = _rewrite(program, lambda node: _direct_product(_sorted_scatter(node)))
    return _rewrite(program, _two_level)


def _rewrite(program: Program, rule: Callable[[Tensor], Tensor]) -> Program:
    done: dict[Tensor, Tensor] = {}
    for node in program.nodes():
        done[node] = rule(with_sources(node, (done[source] for source in node.sources)))
    return replace(
        program,
        outputs=[done[x] for x in program.outputs],
        updates={old: done[new] for old, new in program.updates.items()},
        definitions={key: done[x] for key, x in program.definitions.items() if x in done},
    )


def _plain(node: Tensor) -> Tensor:
    if node.op == "custom":
        return node.sources[0]
    if node.op == "stored" and unshaped(node.sources[0]).op in ("call", "reduce", "stored", "array"):
        return node.sources[0]
    if node.op == "sparse":
        return p.densified(node)
    if node.op == "one_hot":
        index = reshape(node.sources[0], (node.shape[0], 1))
        return cast(p.coordinate(node.shape, 1, "int32").eq(index), node.dtype)
    return node


def _in_place(old: Tensor, new: Tensor, atomics: bool) -> Tensor:
    """Turn `old - rate * scattered rows` into an update of those rows alone."""
    part = added_in_place(old, new)
    if part is None or isinstance(part.height, Dim):
        return new
    width = p.row_width(part.pairs[0][1])
    if atomics or width < _SORTED_WIDTH:
        return reshape(p.scatter_add(reshape(old, (part.height, width)), *part.pairs), old.shape)
    rows = Touched(part, part.height)
    return rows.write(old, rows.read(old) + rows.sums)


def _sorted_scatter(node: Tensor) -> Tensor:
    """Sort the rows by destination, so that each destination is summed by one thread, in order."""
    if node.op != "scatter_add" or p.row_width(node) < _SORTED_WIDTH:
        return node
    result, height = node.sources[0], node.shape[0]
    for index, rows in p.scattered(node):
        routine = p.Routine("buckets", extras=(((height,), "int32"), ((height,), "int32")))
        order = p.call(routine, [index], index.shape, "int32")
        sources = (rows, order, p.extra(order, 0), p.extra(order, 1))
        result = result + Tensor("segment_sum", sources, node.shape, node.dtype)
    return result


def _two_level(node: Tensor) -> Tensor:
    """Reduce within rows first, in parallel and beside their producer, and only then across them."""
    if node.op != "reduce" or p.is_product(node):
        return node
    (x,), (reducer, axes) = node.sources, node.attr
    if not isinstance(x.shape[axes[0]], Dim) and factor(volume(x.shape[axes[0] :])) <= ROW_WORK:
        return node
    near = [axis for axis in axes[1:] if factor(volume(x.shape[axis:])) <= ROW_WORK] or axes[1:][-1:]
    return p.reduce(reducer, p.reduce(reducer, x, near), axes) if near else node


def _direct_product(node: Tensor) -> Tensor:
    """Multiply by the windows of an image where they lie, instead of copying each one out for BLAS."""
    if node.op != "call" or node.attr.name != "matmul" or node.attr.settings[1]:
        return node
    (a, b), transposed = node.sources, node.attr.settings[0]
    cut, columns = unshaped(a), b.shape[1]
    if cut.op != "view" or factor(a.shape[1]) * factor(columns) > _DIRECT_WEIGHTS:
        return node
    rank = len(cut.shape)
    split = next((i for i in range(rank) if volume(cut.shape[:i]) == a.shape[0]), None)
    if split is None or (inside := without_padding(cut, lambda x: _plain(p.stored(x)))) is None:
        return node
    if transposed:
        shape, axes = (*cut.shape[:split], *(1,) * (rank - split), columns), range(split)
    else:
        shape, axes = (*cut.shape[split:], columns), range(split, rank)
    other = b if unshaped(b).op in ELEMENTWISE else _plain(p.stored(b))
    return reshape(
        p.reduce("sum", reshape(inside, (*cut.shape, 1)) * reshape(other, shape), axes), node.shape
    )


def changes_rows(old: Tensor, new: Tensor) -> bool:
    """Whether an update only writes some rows of the array that it replaces."""
    new = unshaped(new)
    return new.op in ("put", "scatter_add") and unshaped(new.sources[0]) is old
