"""A GPU's convolution, or its weight gradient, without im2col and without a padded copy of the image."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import Extent, constant, factor, is_constant, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import ImplicitGemm, Matmul
from cntk_bridge.compiler.ir.symbolic import always
from cntk_bridge.compiler.ir.tensor import Tensor, reshape, unshaped
from cntk_bridge.compiler.ir.views import reach, strides

# With more output channels than this, im2col is cheap beside the matmul, at which cuBLAS is better.
_MOST_OUT_CHANNELS = 128
# A weight gradient is summed in parts, which take at most this many elements in all.
_MOST_PARTS, _PART_ROOM = 256, 1 << 20


class PaddedAxis(NamedTuple):
    """An axis of the image that windows reach beyond. `steps` has one for each axis of windows and cells."""

    length: int
    offset: int
    steps: tuple[int, ...]


@dataclass(frozen=True)
class PaddedImplicitGemm(ImplicitGemm):
    """Cells outside the image are 0."""

    padded: tuple[PaddedAxis, ...]

    @property
    def lengths(self) -> tuple[Extent, ...]:
        return (*super().lengths, *(n for x in self.padded for n in (x.length, x.offset, *x.steps)))


def implicit_gemm(node: Tensor) -> Tensor:
    if not isinstance(node.attr, Matmul) or node.attr.transpose_b:
        return node
    a, b = node.sources
    cut = unshaped(a)
    if cut.op is not Opcode.VIEW or not is_constant(b.shape[1]) or constant(b.shape[1]) > _MOST_OUT_CHANNELS:
        return node
    reads, fill = cut.attr
    split = next((i for i in range(len(cut.shape)) if volume(cut.shape[:i]) == a.shape[0]), 0)
    # Windows overlap, or are single pixels that a stride picks from an image.
    is_convolution = any(len(x.terms) > 1 for x in reads) or (split > 2 and cut.size != cut.sources[0].size)
    if not split or not is_convolution or fill or any(x.divisor != 1 for x in reads):
        return node
    (image,) = cut.sources
    padded = []
    for read, length in zip(reads, map(factor, image.shape), strict=True):
        low, high = reach(read, cut.shape)
        if not (always(low) and always(length - 1 - high)):
            steps = tuple(dict(read.terms).get(axis, 0) for axis in range(len(cut.shape)))
            padded.append(PaddedAxis(length, read.offset, steps))
    offset, memory_steps = strides(cut)
    axes = tuple(zip(cut.shape, memory_steps, strict=True))
    parts = min(max(_PART_ROOM // constant(node.size), 1), _MOST_PARTS) if node.attr.transpose_a else 0
    routine = PaddedImplicitGemm(offset, axes[:split], axes[split:], parts, tuple(padded))
    result = p.custom_call(routine, [image, b], (parts, *node.shape) if parts else node.shape, node.dtype)
    return reshape(p.reduce("sum", result, [0]), node.shape) if parts else result
