"""Rewrites that choose how each matmul is done. The GPU uses only `matmul_as_sum` and `rounded_matmul`."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32
from cntk_bridge.compiler.ir.extents import Dim, Extent, ceil_div, factor, fixed, is_constant, volume
from cntk_bridge.compiler.ir.opcodes import ELEMENTWISE, Opcode
from cntk_bridge.compiler.ir.primitives import materialize_once
from cntk_bridge.compiler.ir.routines import (
    AddMatmul,
    Gemm,
    Matmul,
    PackBfloat16,
    PackedMatmul,
    StridedAxes,
    ToBfloat16,
)
from cntk_bridge.compiler.ir.symbolic import exact_quotient, nominal
from cntk_bridge.compiler.ir.tensor import Tensor, reshape, unshaped
from cntk_bridge.compiler.ir.views import narrow, permute, strides, without_padding
from cntk_bridge.compiler.sparse_gradients import uniform
from cntk_bridge.compiler.target import Precision, Target

# With more weights than this, in a convolution or in another matmul, BLAS's own blocking wins.
_DIRECT_WEIGHTS, _SMALL_WEIGHTS = 1 << 17, 1 << 15
# Weights are packed if there are this many, in this many columns, and this many rows in a sample.
_FEWEST_PACKED, _FEWEST_COLUMNS, _MANY_ROWS = 1 << 12, 32, 32
# Windows are copied out if fewer of their cells than this are contiguous.
_SHORTEST_SEGMENT = 4
# With a shorter side than this, a matmul is not worth a copy of its operand.
_SHORTEST_SIDE = 8
# From this many rows of weights on, adding two partial results costs next to nothing.
_TALL = 512


def fuse_weight_update(old: Tensor, new: Tensor) -> Tensor | None:
    """`old - rate * gradient` as one GEMM that adds to the weights, if the gradient is a dense matmul."""
    if new.op is not Opcode.SUB or new.sources[0] is not old or new.sources[1].op is not Opcode.MUL:
        return None
    rate = uniform(new.sources[1].sources[0])
    gradient = unshaped(new.sources[1].sources[1])
    if rate is None or gradient.attr != Matmul(transpose_a=True):
        return None
    samples = gradient.sources[0]  # so neither operand is an array that is being updated
    if not isinstance(samples.size, Dim) or unshaped(samples).op is Opcode.VIEW:
        return None
    routine = AddMatmul(transpose_a=True)
    return reshape(
        p.custom_call(
            routine, (reshape(old, gradient.shape), *gradient.sources, -rate), gradient.shape, old.dtype
        ),
        old.shape,
    )


def split_k(node: Tensor) -> Tensor:
    """Split-K: multiply tall weights as two halves of their rows, and add the results.

    Their gradient and update are divided by rows too, so each row stays in one core's cache.
    """
    if node.attr != Matmul():
        return node
    terms, columns = node.sources[1].shape
    if not is_constant(terms * factor(columns)) or factor(terms) < max(_TALL, factor(columns)):
        return node
    first = p.custom_call(
        replace(node.attr, extras=((node.shape, node.dtype),)), node.sources, node.shape, node.dtype
    )
    return first + p.extra_result(first, 0)


def _small(weights: Tensor) -> bool:
    return is_constant(weights.size) and factor(weights.size) <= _SMALL_WEIGHTS


def pretranspose_weights(looped: Container[Tensor], node: Tensor) -> Tensor:
    """Transpose weights once, ahead of any loop, if they are small or a loop multiplies by them."""
    if node.attr != Matmul(transpose_b=True):
        return node
    a, b = node.sources
    return p.matmul(a, p.materialize(permute(b, (1, 0)))) if _small(b) or b in looped else node


def _in_memory(x: Tensor) -> Tensor:
    """Arithmetic that is read many times is stored anyway; views are not."""
    return x if unshaped(x).op in ELEMENTWISE else materialize_once(x)


def _read_in_place(matrix: Tensor) -> tuple[Tensor, int] | None:
    """If a matrix is a view: that view, never outside its stored source, and how many axes make its rows."""
    cut = unshaped(matrix)
    split = next((i for i in range(len(cut.shape)) if volume(cut.shape[:i]) == matrix.shape[0]), None)
    inside = without_padding(cut, _in_memory) if cut.op is Opcode.VIEW else None
    return None if inside is None or split is None else (inside, split)


def _by_plain_matrix(node: Tensor) -> bool:
    """Whether this is a matmul whose right operand is not transposed."""
    return isinstance(node.attr, Matmul) and not node.attr.transpose_b


def generated_matmul(node: Tensor) -> Tensor:
    """Multiply in generated code if the weights stay in cache.

    Unlike BLAS it repacks nothing, needs no im2col for a convolution, and fuses with its users.
    """
    if not _by_plain_matrix(node):
        return node
    (a, b), transposed = node.sources, node.attr.transpose_a
    columns = b.shape[1]
    if not is_constant(weights := volume((a.shape[1], columns))) or factor(weights) > _DIRECT_WEIGHTS:
        return node
    if found := _read_in_place(a):
        cut, split = found
    elif transposed or not _small(b):
        return node
    else:
        cut = _in_memory(a)
        split = 1
    rank = len(cut.shape)
    if transposed:
        shape = (*cut.shape[:split], *(1,) * (rank - split), columns)
        axes = range(split)
    else:
        shape = (*cut.shape[split:], columns)
        axes = range(split, rank)
    return reshape(
        p.reduce("sum", reshape(cut, (*cut.shape, 1)) * reshape(_in_memory(b), shape), axes), node.shape
    )


def rounded_matmul(precision: Precision, node: Tensor) -> Tensor:
    """Let a matmul in float round its factors."""
    if precision == "full" or not isinstance(node.attr, Gemm) or node.dtype is not FLOAT32:
        return node
    return p.custom_call(replace(node.attr, precision=precision), node.sources, node.shape, node.dtype)


def rounded_if_large(precision: Precision, node: Tensor) -> Tensor:
    """The CPU packs the factors that it rounds, which only large weights or their gradients pay for."""
    if not isinstance(node.attr, Gemm):
        return node
    weights = node if node.attr.transpose_a else node.sources[1]
    return rounded_matmul(precision, node) if _is_large(weights, node.shape[1]) else node


def _is_large(weights: Tensor, columns: Extent) -> bool:
    size = weights.size
    return is_constant(size) and factor(size) >= _FEWEST_PACKED and factor(columns) >= _FEWEST_COLUMNS


def packed_matmul(target: Target, updated: Container[Tensor], node: Tensor) -> Tensor:
    """A GEMM on packed weights, if each sample has enough rows to pay for packing them.

    In bfloat16 any number of rows will do, unless the weights change at every run.
    """
    if not isinstance(node.attr, Matmul) or node.attr.transpose_a:
        return node
    a, b = node.sources
    if not _is_large(b, node.shape[1]):
        return node
    source, offset, rows, cells = _strided(a)
    # A pair of terms must be neighbours in memory, at an even place.
    halved = [
        exact_quotient(n, 2) for n in (offset, factor(cells[-1][0]), *(x[1] for x in (*rows, *cells[:-1])))
    ]
    rounds = target.precision == "bfloat16" and node.dtype is FLOAT32
    in_pairs = rounds and None not in halved and factor(source.size) % 2 == 0
    if (not in_pairs or unshaped(b) in updated) and nominal(factor(a.shape[0])) < _MANY_ROWS:
        return node
    terms, columns = fixed((a.shape[1], node.shape[1]))
    width = min(target.panel_bytes // node.dtype.itemsize, ceil_div(columns, 16) * 16)
    panels = ceil_div(columns, width)
    if in_pairs:
        source, offset, terms = _in_pairs(source), offset // 2, terms // 2
        rows, outer = (tuple((n, step // 2) for n, step in axes) for axes in (rows, cells[:-1]))
        cells = (*outer, (factor(cells[-1][0]) // 2, 1))
    if node.attr.transpose_b:
        b = narrow(reshape(_in_pairs(b), (columns, terms)) if in_pairs else b, 0, 0, panels * width)
        packed = permute(reshape(b, (panels, width, terms)), (0, 2, 1))
    elif in_pairs:
        packed = p.custom_call(PackBfloat16(), [b], (panels, terms, width), INT32)
    else:
        packed = permute(reshape(narrow(b, 1, 0, panels * width), (terms, panels, width)), (1, 0, 2))
    return p.custom_call(PackedMatmul(offset, rows, cells), [source, packed], node.shape, node.dtype)


def _in_pairs(x: Tensor) -> Tensor:
    half = factor(x.size) // 2
    return p.custom_call(
        ToBfloat16(), [x], (Dim(x.size.count, half) if isinstance(x.size, Dim) else half,), INT32
    )


def _strided(matrix: Tensor) -> tuple[Tensor, int, StridedAxes, StridedAxes]:
    """A stored tensor that holds the matrix, the first element's place, and the axes of rows and terms."""
    found = _read_in_place(matrix)
    if found and found[0].op is Opcode.VIEW and found[1]:
        cut, split = found
        offset, steps = strides(cut)
        axes = [*zip(cut.shape, steps, strict=True)]
        cells = _merged(axes[split:])
        if cells[-1][1] == 1 and factor(cells[-1][0]) >= _SHORTEST_SEGMENT:
            return cut.sources[0], offset, _merged(axes[:split]), cells
    return matrix, 0, ((matrix.shape[0], factor(matrix.shape[1])),), ((matrix.shape[1], 1),)


def _merged(axes: Sequence[tuple[Extent, int]]) -> StridedAxes:
    """Neighbours that are contiguous as one axis, and none of length 1."""
    merged = [axes[0]]
    for length, step in (axis for axis in axes[1:] if axis[0] != 1):
        if merged[-1][0] == 1 or merged[-1][1] == factor(length) * step:
            length = volume((merged.pop()[0], length))
        merged.append((length, step))
    return tuple(merged)


def batched_matmul(node: Tensor) -> Tensor:
    """Where each sample has both matrices, lay out one so that SIMD vectors run along the result's rows."""
    if node.op is not Opcode.REDUCE or not p.is_matmul(node):
        return node
    shape, summed = node.sources[0].shape, list(node.attr.axes)
    factors = [x.sources[0] for x in node.sources[0].sources]
    kept = [axis for axis, n in enumerate(node.shape) if n != 1]
    own = [[axis for axis in kept if other.shape[axis] == 1] for other in factors[::-1]]
    if kept[-1:] == own[0][-1:]:
        factors, own = factors[::-1], own[::-1]
    batch = [
        axis for axis in range(len(shape)) if axis not in (*own[0], *own[1], *summed) and shape[axis] != 1
    ]
    sides = [volume(shape[axis] for axis in axes) for axes in (*own, summed)]
    if (
        kept != [*batch, *own[0], *own[1]]
        or any(isinstance(n, Dim) or nominal(n) < _SHORTEST_SIDE for n in sides)
        or len(own[0]) + len(own[1]) + len(summed) != 3
    ):
        return node
    order = [*batch, *own[0], *summed, *own[1]]
    order += [axis for axis in range(len(shape)) if axis not in order]
    rank = len(batch) + 3
    a, b = (reshape(y := permute(x, order), y.shape[:rank]) for x in factors)
    return reshape(p.reduce("sum", _in_memory(a) * materialize_once(b), [-2]), node.shape)


def matmul_as_sum(node: Tensor) -> Tensor:
    """A CUDA graph fixes cuBLAS's sizes. A number of rows can be rounded up, but a symbolic width not."""
    if not isinstance(node.attr, Matmul):
        return node
    a, b = node.sources
    sums_free_rows = node.attr.transpose_a and not isinstance(a.shape[0], Dim) and not is_constant(a.shape[0])
    if is_constant(a.shape[1]) and is_constant(node.shape[1]) and not sums_free_rows:
        return node
    b = permute(b, (1, 0)) if node.attr.transpose_b else b
    if node.attr.transpose_a:
        terms = reshape(a, (*a.shape, 1)) * reshape(b, (b.shape[0], 1, b.shape[1]))
    else:
        terms = reshape(a, (*a.shape, 1)) * b
    return reshape(p.reduce("sum", terms, [0 if node.attr.transpose_a else 1]), node.shape)
