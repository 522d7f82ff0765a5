"""Gives large transposes to a routine on the CPU. A loop would take each element from another cache line."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import Dim, factor, is_constant
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import Transpose
from cntk_bridge.compiler.ir.tensor import Tensor
from cntk_bridge.compiler.ir.views import along, reach, strides

# The side of a block: the most lanes that a vector has.
_SIDE = 16
# Fewer elements than these, in all or in a sample, stay in cache whatever their order.
_LARGE, _LARGE_SAMPLE = 1 << 16, 1 << 12


def blocked_transpose(node: Tensor) -> Tensor:
    if node.op is not Opcode.VIEW or not _is_large_copy(node):
        return node
    offset, steps = strides(node)
    lengths = {axis: n for axis, n in enumerate(node.shape) if isinstance(n, int) and n > 1}
    written = _filling_a_vector(reversed(lengths), lengths)
    contiguous: list[int] = []
    for axis in sorted(lengths, key=lambda axis: abs(steps[axis])):
        if axis not in written and steps[axis] == prod(lengths[x] for x in contiguous):
            contiguous.append(axis)
    read = _filling_a_vector(contiguous, lengths)
    if not read or not written:
        return node
    routine = Transpose(offset, tuple(zip(map(factor, node.shape), steps, strict=True)), read, written)
    return p.custom_call(routine, node.sources, node.shape, node.dtype)


def _is_large_copy(node: Tensor) -> bool:
    """Whether a view is of many elements, none outside its source or read twice, in whole samples."""
    (source,), reads = node.sources, node.attr.reads
    if not all(is_constant(factor(n)) for n in (*node.shape, *source.shape)):
        return False
    if isinstance(rows := node.shape[0], Dim):
        large = p.row_width(node) >= _LARGE_SAMPLE and reads[0] == along(0) and source.shape[0] == rows
    else:
        large = is_constant(source.size) and factor(node.size) >= _LARGE
    if not large or not all(is_constant(x.offset) and x.divisor == len(x.terms) == 1 for x in reads):
        return False
    ends = (reach(read, node.shape) for read in reads)
    return all(low >= 0 and high < factor(n) for (low, high), n in zip(ends, source.shape, strict=True))


def _filling_a_vector(axes: Iterable[int], lengths: dict[int, int]) -> tuple[int, ...]:
    """As few of the axes as will do, or none."""
    taken: list[int] = []
    for axis in axes:
        taken.append(axis)
        if prod(lengths[x] for x in taken) >= _SIDE:
            return tuple(taken)
    return ()
