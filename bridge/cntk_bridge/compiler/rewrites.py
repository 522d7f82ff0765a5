"""Rewrites of a whole program. None changes a result beyond rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler import products
from cntk_bridge.compiler.dtypes import FLOAT64, INT32
from cntk_bridge.compiler.extents import Dim, factor, volume
from cntk_bridge.compiler.kernel import ROW_WORK
from cntk_bridge.compiler.lone import with_lone_samples
from cntk_bridge.compiler.opcodes import Opcode
from cntk_bridge.compiler.placement import kept
from cntk_bridge.compiler.program import Program
from cntk_bridge.compiler.recurrence import close_loops, read_in_loops
from cntk_bridge.compiler.routines import AddMatmul, CountingSort
from cntk_bridge.compiler.sparse import Touched, added_in_place
from cntk_bridge.compiler.target import Target
from cntk_bridge.compiler.tensor import Tensor, cast, const, reshape, unshaped, with_sources


def simplify(program: Program, target: Target) -> Program:
    """Reduce a program to the primitives that are scheduled."""
    direct = target.direct_products
    program = rewrite(program, _plain)
    if direct:
        program = rewrite(program, partial(products.untransposed, read_in_loops(program)))
    program = with_lone_samples(close_loops(program), target)
    updates = {old: _in_place(old, new, target) for old, new in program.updates.items() if new is not old}
    program = replace(program, updates=updates)
    ways = [products.winograd, products.direct_product, products.halved] if direct else [products.in_windows]
    program = rewrite(program, partial(_summed_scatter, target), *ways)
    return rewrite(program, _two_level)


def rewrite(program: Program, *rules: Callable[[Tensor], Tensor]) -> Program:
    """Apply each rule in turn to every node, sources first."""
    done: dict[Tensor, Tensor] = {}
    for node in program.nodes():
        done[node] = with_sources(node, (done[source] for source in node.sources))
        for rule in rules:
            done[node] = rule(done[node])
    return replace(
        program,
        outputs=[done[x] for x in program.outputs],
        updates={old: done[new] for old, new in program.updates.items()},
        definitions={key: done[x] for key, x in program.definitions.items() if x in done},
    )


def _plain(node: Tensor) -> Tensor:
    if node.op is Opcode.CUSTOM_GRADIENT:
        return node.sources[0]
    if node.op is Opcode.MATERIALIZE:
        return kept(node.sources[0])
    if node.op is Opcode.SPARSE:
        return p.densified(node)
    if node.op is Opcode.ONE_HOT:
        index = reshape(node.sources[0], (node.shape[0], 1))
        return cast(p.coordinate(node.shape, 1, INT32).eq(index), node.dtype)
    return node


def _in_place(old: Tensor, new: Tensor, target: Target) -> Tensor:
    """Turn `old - rate * gradient` into an update of the touched rows, or the addition of a product.

    A row's terms are summed before they meet it, because each alone may be too small to change a weight.
    """
    if target.direct_products and (added := products.added_product(old, new)):
        return added
    part = added_in_place(old, new)
    if part is None or isinstance(part.height, Dim):
        return new
    rows = Touched(part, part.height)
    return rows.write(old, rows.read(old) + rows.sums)


def _summed_scatter(target: Target, node: Tensor) -> Tensor:
    """Choose how scattered rows are summed. Any number of them can have one destination."""
    if node.op is not Opcode.SCATTER_ADD:
        return node
    return _sorted_scatter(node) if p.row_width(node) >= target.sorted_width else _unsorted_scatter(node)


def _unsorted_scatter(node: Tensor) -> Tensor:
    """Add the rows as they come, to zeros in double, where one long chain of additions loses nothing."""
    pairs = ((index, cast(rows, FLOAT64)) for index, rows in p.scattered(node))
    return node.sources[0] + cast(p.scatter_add(const(0, node.shape, FLOAT64), *pairs), node.dtype)


def _sorted_scatter(node: Tensor) -> Tensor:
    """Sort the rows by destination, so that each destination is summed by one thread, in order."""
    result, height = node.sources[0], node.shape[0]
    for index, rows in p.scattered(node):
        routine = CountingSort(extras=(((height,), INT32), ((height,), INT32)))
        order = p.call(routine, [index], index.shape, INT32)
        sources = (rows, order, p.extra(order, 0), p.extra(order, 1))
        result = result + Tensor(Opcode.SEGMENT_SUM, sources, node.shape, node.dtype)
    return result


def _two_level(node: Tensor) -> Tensor:
    """Reduce within rows first, in parallel and beside their producer, and only then across them."""
    if node.op is not Opcode.REDUCE:
        return node
    (x,), (reducer, axes) = node.sources, node.attr
    if p.is_product(node):
        if len(axes) > 1 and isinstance(x.shape[axes[0]], Dim):
            # The CPU adds the partial sums of each sample to the result's memory, which must be in double.
            return cast(Tensor(Opcode.REDUCE, (x,), node.shape, FLOAT64, node.attr), node.dtype)
        return node
    if not isinstance(x.shape[axes[0]], Dim) and factor(volume(x.shape[axes[0] :])) <= ROW_WORK:
        return node
    near = [axis for axis in axes[1:] if factor(volume(x.shape[axis:])) <= ROW_WORK] or axes[1:][-1:]
    return p.reduce(reducer, p.reduce(reducer, x, near), axes) if near else node


def amends(old: Tensor, new: Tensor) -> bool:
    """Whether an update changes the array that it replaces where it lies, instead of writing it anew."""
    new = unshaped(new)
    return (new.op in (Opcode.PUT, Opcode.PUT_DISJOINT) or isinstance(new.attr, AddMatmul)) and unshaped(
        new.sources[0]
    ) is old
