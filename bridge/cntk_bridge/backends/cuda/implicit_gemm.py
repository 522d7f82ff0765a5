"""Implicit GEMM: a convolution's matmuls, which read the windows of the image where they lie.

cuBLAS would need im2col, at nine times the image's size for a 3 x 3 kernel. A block computes a tile
of the result from slices of both operands in shared memory, and fetches the next slices meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from string import Template

from cntk_bridge.backends.cuda.launch import (
    THREADS,
    Chain,
    counted_part,
    covering,
    power_of_two,
    real_length,
)
from cntk_bridge.compiler.ir.extents import Extent, ceil_div, constant, factor, volume
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.passes.implicit_gemm import PaddedImplicitGemm

# The result is rows x $columns, and a block has $height rows of one of $parts parts of the sums.
# A thread fetches every 16th element of one term of a slice, and computes $groups groups of 4 x 4 results.
_BODY = Template("""
const i64 rows = $rows, terms = $terms;
const i64 top = (i64)(block / $parts) * $height, part = block % $parts;
if (top >= rows) return;
const i64 share = (terms + 16 * $parts - 1) / (16 * $parts) * 16;
const i64 begin = part * share, end = begin + share < terms ? begin + share : terms;
__shared__ Four<$T> left[16][$height / 4 + 1];
__shared__ Four<$T> right[16][$width / 4];

const int near = threadIdx.x % 16, far = threadIdx.x / 16, own_row = $own_row, own_term = $own_term;
const $T* starts[$height / 16];
struct Position { int along[$padded + 1]; } corners[$height / 16];  // on the axes that are padded
const Position lengths = {{$lengths}};
#pragma unroll
for (int j = 0; j < $height / 16; ++j) {
    const i64 wanted = top + own_row + 16 * j, i = wanted < rows ? wanted : rows - 1;
    starts[j] = image + ($offset + $row_place);
    corners[j] = {{$row_position}};
}
$T next_left[$height / 16], next_right[$width / 16];
const auto fetch = [&](i64 first) {
    const i64 i = first + own_term, place = $term_place;
    const Position move = {{$term_position}};
    #pragma unroll
    for (int j = 0; j < $height / 16; ++j) {
        bool inside = i < end;
        #pragma unroll
        for (int axis = 0; axis < $padded; ++axis)
            inside &= (unsigned)(corners[j].along[axis] + move.along[axis]) < (unsigned)lengths.along[axis];
        next_left[j] = inside ? starts[j][place] : 0;
    }
    #pragma unroll
    for (int j = 0; j < $width / 16; ++j) {
        const i64 term = first + far, column = near + 16 * j;
        next_right[j] = term < end && column < $columns ? matrix[term * $columns + column] : 0;
    }
};

const int across = threadIdx.x % ($width / 4), down = threadIdx.x / ($width / 4) * $groups;
$T sums[4 * $groups][4] = {}, earlier[4 * $groups][4] = {};
fetch(begin);
for (i64 first = begin; first < end; first += 16) {
    #pragma unroll
    for (int j = 0; j < $height / 16; ++j) (($T*)left[own_term])[own_row + 16 * j] = next_left[j];
    #pragma unroll
    for (int j = 0; j < $width / 16; ++j) (($T*)right[far])[near + 16 * j] = next_right[j];
    __syncthreads();
    fetch(first + 16);
    #pragma unroll
    for (int k = 0; k < 16; ++k) {
        const Four<$T> b = right[k][across];
        #pragma unroll
        for (int group = 0; group < $groups; ++group) {
            const Four<$T> a = left[k][down + group];
            #pragma unroll
            for (int j = 0; j < 16; ++j) sums[4 * group + j / 4][j % 4] += a.at[j / 4] * b.at[j % 4];
        }
    }
    __syncthreads();
    if ($over_batch && (first - begin) % 256 == 240) {  // two short chains of additions round less than one
        #pragma unroll
        for (int j = 0; j < 16 * $groups; ++j) {
            earlier[j / 4][j % 4] += sums[j / 4][j % 4];
            sums[j / 4][j % 4] = 0;
        }
    }
}
#pragma unroll
for (int j = 0; j < 16 * $groups; ++j) {
    const i64 row = top + 4 * down + j / 4, column = 4 * across + j % 4;
    const $T sum = $over_batch ? earlier[j / 4][j % 4] + sums[j / 4][j % 4] : sums[j / 4][j % 4];
    if (row < rows && column < $columns) result[(part * rows + row) * $columns + column] = sum;
}""")


def _place(lengths: Sequence[Extent], steps: Sequence[int], call: Call) -> str:
    """The sum of each coordinate times its step, for the element with the flat index `i`."""
    places = ["0"]
    for axis, step in enumerate(steps):
        if step != 0:
            inner = real_length(prod(map(factor, lengths[axis + 1 :])), call)
            wrapped = f" % {real_length(lengths[axis], call)}" if axis else ""
            places.append(f"(i64)((unsigned long long)i / {inner}{wrapped}) * {real_length(step, call)}")
    return " + ".join(places)


def implicit_gemm(call: Call[PaddedImplicitGemm]) -> Chain:
    """Windows times a kernel or, with `parts`, their transpose times a gradient, in so many partial sums."""
    routine = call.routine
    parts = routine.splits
    image, matrix = call.operands
    (result,) = call.results
    lengths, steps = zip(*routine.windows, *routine.cells, strict=True)
    windows, cells = slice(len(routine.windows)), slice(len(routine.windows), None)
    row_axes, term_axes = (cells, windows) if parts else (windows, cells)

    def position(axes: slice, offsets: bool) -> str:
        starts = [real_length(x.offset if offsets else 0, call) for x in routine.padded]
        moves = [_place(lengths[axes], x.steps[axes], call) for x in routine.padded]
        return ", ".join(f"(int)({start} + {move})" for start, move in zip(starts, moves, strict=True))

    rows = volume(lengths[row_axes])
    columns = constant(call.shapes[1][1])
    width = max(power_of_two(columns), 16)
    groups = ceil_div(width, 64)
    height = 16 * groups * THREADS // width
    # Neighbouring threads fetch neighbouring cells of a window.
    own_row, own_term = ("near", "far") if parts else ("far", "near")
    kind = result.dtype.c
    body = _BODY.substitute(
        T=kind,
        rows=real_length(rows, call),
        terms=real_length(volume(lengths[term_axes]), call),
        columns=columns,
        parts=parts or 1,
        over_batch=int(parts > 0),
        width=width,
        height=height,
        groups=groups,
        own_row=own_row,
        own_term=own_term,
        offset=real_length(routine.offset, call),
        row_place=_place(lengths[row_axes], steps[row_axes], call),
        term_place=_place(lengths[term_axes], steps[term_axes], call),
        padded=len(routine.padded),
        lengths=", ".join(f"(int){real_length(x.length, call)}" for x in routine.padded),
        row_position=position(row_axes, offsets=True),
        term_position=position(term_axes, offsets=False),
    )
    pointers = {f"const {kind}* __restrict__ image": image, f"const {kind}* __restrict__ matrix": matrix}
    pointers[f"{kind}* result"] = result
    items = ceil_div(constant(rows), height) * height * parts if parts else rows
    shared_bytes = 16 * (height + 4 + width) * result.dtype.itemsize
    return [counted_part(call, body, pointers, THREADS, covering(items, height), (), shared_bytes, "GEMM")]
