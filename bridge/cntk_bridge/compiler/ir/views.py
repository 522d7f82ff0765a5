"""Views that read a tensor at affine positions: permutations, slices, padding, windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cntk_bridge.compiler.ir.extents import Shape, constant, factor, is_constant, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import always
from cntk_bridge.compiler.ir.tensor import Tensor, reshape


class Read(NamedTuple):
    """One source coordinate: (offset + the sum of stride x coordinate over `terms`) / divisor.

    `terms` are (axis of the view, stride). Each Read must lead with an axis that no other one uses.
    """

    terms: tuple[tuple[int, int], ...]
    offset: int = 0
    divisor: int = 1


class View(NamedTuple):
    """The attribute of a view: a Read for each axis of its source, and the value outside the source."""

    reads: tuple[Read, ...]
    fill: float


def along(axis: int, stride: int = 1, offset: int = 0) -> Read:
    return Read(((axis, stride),), offset)


def view(x: Tensor, shape: Shape, reads: Sequence[Read], fill: float = 0) -> Tensor:
    """`x` at one Read per axis; `fill` where that is outside `x` or not a whole number."""
    reads = [_without_idle_terms(read, shape) for read in reads]
    order = _order(x, shape, reads)
    if order is not None:
        long = [axis for axis in order if shape[axis] != 1]
        if long == sorted(long) and volume(shape) == x.size:
            return reshape(x, shape)
    return Tensor(Opcode.VIEW, (x,), shape, x.dtype, View(tuple(reads), fill))


def _without_idle_terms(read: Read, shape: Shape) -> Read:
    terms = tuple((axis, constant(step)) for axis, step in read.terms if shape[axis] != 1)
    return read._replace(terms=terms or ((read.terms[0][0], 1),))


def _order(x: Tensor, shape: Shape, reads: Sequence[Read]) -> list[int] | None:
    """The view's axis for each axis of `x`, if it reads each one whole and as it stands."""
    order = [read.terms[0][0] for read in reads]
    pairs = zip(reads, order, x.shape, strict=True)
    return order if all(read == along(axis) and shape[axis] == n for read, axis, n in pairs) else None


def restoring_order(x: Tensor) -> list[int] | None:
    """If `x` is a permutation of another tensor, the order that gives that one back."""
    if x.op is not Opcode.VIEW or len(x.shape) != len(x.sources[0].shape):
        return None
    return _order(x.sources[0], x.shape, x.attr.reads)


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis i of the result is axis order[i] of `x`."""
    if restoring := restoring_order(x):
        x = x.sources[0]
        order = [restoring.index(axis) for axis in order]
    shape = tuple(x.shape[axis] for axis in order)
    return view(x, shape, [along(order.index(axis)) for axis in range(len(order))])


def in_stored_order(formula: Callable[..., Tensor], operands: Sequence[Tensor]) -> Tensor:
    """An elementwise formula, done before the permutation if an operand is one.

    A layout chosen by one operation so lasts until the next that cares. The operands have equal ranks.
    """
    order = next(filter(None, (restoring_order(x) for x in operands if not is_constant(x.size))), None)
    if order is None:
        return formula(*operands)
    result = formula(*(permute(x, order) for x in operands))
    return permute(result, [order.index(axis) for axis in range(len(order))])


def resized(x: Tensor, shape: Shape) -> Tensor:
    """`x` under other formulas for its lengths, which a guard has shown to have the same values."""
    order = restoring_order(x) or list(range(len(shape)))
    stored = view(permute(x, order), tuple(shape[axis] for axis in order), [*map(along, range(len(shape)))])
    return permute(stored, [order.index(axis) for axis in range(len(order))])


def narrow(x: Tensor, axis: int, start: int, length: int, step: int = 1, fill: float = 0) -> Tensor:
    """`length` positions of one axis, from `start` by `step`. Reaching outside `x` pads with `fill`."""
    axis %= len(x.shape)
    reads = [along(i, step, start) if i == axis else along(i) for i in range(len(x.shape))]
    return view(x, (*x.shape[:axis], length, *x.shape[axis + 1 :]), reads, fill)


def padding(x: Tensor) -> tuple[int, int] | None:
    """If `x` is another tensor with zeros around it on one axis: that axis, and where the tensor starts."""
    if x.op is not Opcode.VIEW or len(x.shape) != len(x.sources[0].shape):
        return None
    source = x.sources[0]
    for axis, read in enumerate(x.attr.reads):
        if x.shape[axis] != source.shape[axis]:
            same = x is narrow(source, axis, read.offset, factor(x.shape[axis]))
            return (axis, -read.offset) if same else None
    return None


def reach(read: Read, shape: Shape) -> tuple[int, int]:
    """The lowest and the highest position, before the divisor, that a view of this shape reads."""
    ends = [(step, step * (factor(shape[axis]) - 1)) for axis, step in read.terms]
    back = sum(end for step, end in ends if step < 0)
    return read.offset + back, read.offset + sum(end for _, end in ends) - back


def without_padding(node: Tensor, store: Callable[[Tensor], Tensor]) -> Tensor | None:
    """The same view, never reading outside its source: of a stored copy that is padded as needed."""
    (source,), (reads, fill) = node.sources, node.attr
    if any(read.divisor != 1 for read in reads):
        return None
    for axis, read in enumerate(reads):
        low, high = reach(read, node.shape)
        if not (always(low) and always(factor(source.shape[axis]) - 1 - high)):
            source = narrow(source, axis, low, high - low + 1, fill=fill)
            reads = (*reads[:axis], read._replace(offset=read.offset - low), *reads[axis + 1 :])
    return view(store(source), node.shape, reads)


def strides(node: Tensor) -> tuple[int, list[int]]:
    """Where a view with no padding starts in its source's memory, and how far each axis steps there."""
    offset = 0
    steps = [0] * len(node.shape)
    shape = node.sources[0].shape
    for i, read in enumerate(node.attr.reads):
        size = factor(volume(shape[i + 1 :]))
        offset += read.offset * size
        for axis, step in read.terms:
            steps[axis] += step * size
    return offset, steps


def inverse(node: Tensor, values: Tensor) -> tuple[Tensor, range]:
    """Send `values`, shaped like a view, back to the places that the view read.

    A place may be read more than once, so the result has further axes, to be summed; they are returned.
    """
    source = node.sources[0]
    reads, _ = node.attr
    leading = {read.terms[0][0]: axis for axis, read in enumerate(reads)}
    others = [axis for axis in range(len(node.shape)) if axis not in leading]
    # The further axes go right after the first, so that the last ones stay contiguous.
    summed = range(1, 1 + len(others))
    place = dict(zip(others, summed, strict=True))
    shape = (source.shape[0], *(factor(node.shape[axis]) for axis in others), *source.shape[1:])
    back = []
    for axis in range(len(node.shape)):
        if axis in place:
            back.append(along(place[axis]))
            continue
        read = reads[leading[axis]]
        stride = read.terms[0][1]
        sign = 1 if stride > 0 else -1
        own = (leading[axis] and leading[axis] + len(others), sign * read.divisor)
        rest = ((place[other], -sign * step) for other, step in read.terms[1:])
        back.append(Read((own, *rest), -sign * read.offset, abs(stride)))
    return view(values, shape, back), summed
