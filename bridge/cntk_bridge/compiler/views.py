"""Views that read a tensor at affine positions: permutations, slices, padding, windows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cntk_bridge.compiler.extents import Shape, factor
from cntk_bridge.compiler.tensor import Tensor, reshape


class Read(NamedTuple):
    """One source coordinate: (offset + the sum of stride x coordinate over `terms`) / divisor.

    `terms` are (axis of the view, stride). Each Read must lead with an axis that no other one uses.
    """

    terms: tuple[tuple[int, int], ...]
    offset: int = 0
    divisor: int = 1


def along(axis: int, stride: int = 1, offset: int = 0) -> Read:
    return Read(((axis, stride),), offset)


def view(x: Tensor, shape: Shape, reads: Sequence[Read], fill: float = 0) -> Tensor:
    """`x` at one Read per axis; `fill` where that is outside `x` or not a whole number."""
    if shape == x.shape and all(read == along(axis) for axis, read in enumerate(reads)):
        return x
    return Tensor("view", (x,), shape, x.dtype, (tuple(reads), fill))


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis i of the result is axis order[i] of `x`."""
    shape = tuple(x.shape[axis] for axis in order)
    long = [axis for axis in order if x.shape[axis] != 1]
    if long == sorted(long):
        return reshape(x, shape)
    return view(x, shape, [along(order.index(axis)) for axis in range(len(order))])


def narrow(x: Tensor, axis: int, start: int, length: int, step: int = 1, fill: float = 0) -> Tensor:
    """`length` positions of one axis, from `start` by `step`. Reaching outside `x` pads with `fill`."""
    axis %= len(x.shape)
    reads = [along(i, step, start) if i == axis else along(i) for i in range(len(x.shape))]
    return view(x, (*x.shape[:axis], length, *x.shape[axis + 1 :]), reads, fill)


def inverse(node: Tensor, values: Tensor) -> tuple[Tensor, range]:
    """Send `values`, shaped like a view, back to the places that the view read.

    A place may be read more than once, so the result has further axes, to be summed; they are returned.
    """
    source, (reads, _) = node.sources[0], node.attr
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
