"""Rewrites of a whole program. None changes a result beyond rounding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.extents import Dim, factor, volume
from cntk_bridge.compiler.kernel import ROW_WORK
from cntk_bridge.compiler.lone import with_lone_samples
from cntk_bridge.compiler.placement import ALWAYS_STORED
from cntk_bridge.compiler.program import Program
from cntk_bridge.compiler.recurrence import close_loops
from cntk_bridge.compiler.sparse import Touched, added_in_place, uniform
from cntk_bridge.compiler.target import Target
from cntk_bridge.compiler.tensor import ELEMENTWISE, Tensor, cast, reshape, unshaped, with_sources
from cntk_bridge.compiler.views import permute, without_padding

# With more weights than this, in a convolution or in another product, BLAS's own blocking wins.
_DIRECT_WEIGHTS, _SMALL_WEIGHTS = 1 << 17, 1 << 15
# From this many rows of weights on, adding two partial results costs next to nothing.
_TALL = 512


def simplify(program: Program, target: Target) -> Program:
    """Reduce a program to the primitives that are scheduled."""
    direct = target.direct_products
    program = close_loops(_rewrite(program, _plain, *[_untransposed] * direct))
    program = with_lone_samples(program, target)
    updates = {old: _in_place(old, new, target) for old, new in program.updates.items() if new is not old}
    program = replace(program, updates=updates)
    program = _rewrite(program, partial(_sorted_scatter, target), *[_direct_product, _halved] * direct)
    return _rewrite(program, _two_level)


def _rewrite(program: Program, *rules: Callable[[Tensor], Tensor]) -> Program:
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
    if node.op == "custom":
        return node.sources[0]
    if node.op == "stored" and unshaped(node.sources[0]).op in ALWAYS_STORED:
        return node.sources[0]
    if node.op == "sparse":
        return p.densified(node)
    if node.op == "one_hot":
        index = reshape(node.sources[0], (node.shape[0], 1))
        return cast(p.coordinate(node.shape, 1, "int32").eq(index), node.dtype)
    return node


def _in_place(old: Tensor, new: Tensor, target: Target) -> Tensor:
    """Turn `old - rate * gradient` into an addition of scattered rows, or of a product, in place."""
    if target.direct_products and (added := _added_product(old, new)):
        return added
    part = added_in_place(old, new)
    if part is None or isinstance(part.height, Dim):
        return new
    width = p.row_width(part.pairs[0][1])
    if width < target.sorted_width:
        return reshape(p.scatter_add(reshape(old, (part.height, width)), *part.pairs), old.shape)
    rows = Touched(part, part.height)
    return rows.write(old, rows.read(old) + rows.sums)


def _added_product(old: Tensor, new: Tensor) -> Tensor | None:
    if new.op != "sub" or new.sources[0] is not old or new.sources[1].op != "mul":
        return None
    rate, gradient = uniform(new.sources[1].sources[0]), unshaped(new.sources[1].sources[1])
    if rate is None or gradient.op != "call" or gradient.attr != p.Routine("matmul", (True, False)):
        return None
    samples = gradient.sources[0]  # so neither operand is an array that is being updated
    if not isinstance(samples.size, Dim) or unshaped(samples).op == "view":
        return None
    routine = replace(gradient.attr, name="add_matmul")
    return reshape(
        p.call(routine, (reshape(old, gradient.shape), *gradient.sources, -rate), gradient.shape, old.dtype),
        old.shape,
    )


def _sorted_scatter(target: Target, node: Tensor) -> Tensor:
    """Sort the rows by destination, so that each destination is summed by one thread, in order."""
    if node.op != "scatter_add" or p.row_width(node) < target.sorted_width:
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


def _halved(node: Tensor) -> Tensor:
    """Multiply tall weights as two halves of their rows.

    Their gradient and update are divided by rows too, so each row stays in one core's cache.
    """
    if node.op != "call" or node.attr != p.Routine("matmul", (False, False)):
        return node
    terms, columns = node.sources[1].shape
    if isinstance(terms, Dim) or terms < max(_TALL, factor(columns)):
        return node
    first = p.call(
        replace(node.attr, extras=((node.shape, node.dtype),)), node.sources, node.shape, node.dtype
    )
    return first + p.extra(first, 0)


def _small(weights: Tensor) -> bool:
    return isinstance(weights.size, int) and weights.size <= _SMALL_WEIGHTS


def _untransposed(node: Tensor) -> Tensor:
    """Transpose small weights once, ahead of any loop, so that their product can be a direct one."""
    if node.op == "call" and node.attr == p.Routine("matmul", (False, True)) and _small(node.sources[1]):
        return p.matmul(node.sources[0], p.stored(permute(node.sources[1], (1, 0))))
    return node


def _in_memory(x: Tensor) -> Tensor:
    """Arithmetic that is read many times is stored anyway; views are not."""
    return x if unshaped(x).op in ELEMENTWISE else _plain(p.stored(x))


def _direct_product(node: Tensor) -> Tensor:
    """Multiply in generated code if the weights stay in cache.

    Unlike BLAS it repacks nothing, reads the windows of an image where they lie, and fuses with its users.
    """
    if node.op != "call" or node.attr.name != "matmul" or node.attr.settings[1]:
        return node
    (a, b), transposed = node.sources, node.attr.settings[0]
    columns = b.shape[1]
    if isinstance(a.shape[1], Dim) or a.shape[1] * factor(columns) > _DIRECT_WEIGHTS:
        return node
    cut = unshaped(a)
    split = next((i for i in range(len(cut.shape)) if volume(cut.shape[:i]) == a.shape[0]), None)
    inside = without_padding(cut, _in_memory) if cut.op == "view" and split is not None else None
    if inside is None or split is None:
        if transposed or not _small(b):
            return node
        cut, inside, split = a, _in_memory(a), 1
    rank = len(cut.shape)
    if transposed:
        shape, axes = (*cut.shape[:split], *(1,) * (rank - split), columns), range(split)
    else:
        shape, axes = (*cut.shape[split:], columns), range(split, rank)
    return reshape(
        p.reduce("sum", reshape(inside, (*cut.shape, 1)) * reshape(_in_memory(b), shape), axes), node.shape
    )


def amends(old: Tensor, new: Tensor) -> bool:
    """Whether an update changes the array that it replaces where it lies, instead of writing it anew."""
    new = unshaped(new)
    kind = new.attr.name if new.op == "call" else new.op
    return kind in ("put", "put_beside", "scatter_add", "add_matmul") and unshaped(new.sources[0]) is old
