"""Sliding windows and convolution, as views and matmuls.

Images are channels-last here, (samples, *space, channels), so that vectors run along the channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import DType
from cntk_bridge.compiler.ir.extents import Extent, factor, fixed, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, expand, reshape, where
from cntk_bridge.compiler.ir.views import Read, along, permute, view, without_padding


@dataclass(frozen=True)
class Window:
    """Along one axis: `count` windows of `size` cells, the first `before` cells ahead of the data."""

    count: int
    size: int
    stride: int = 1
    before: int = 0
    dilation: int = 1


Geometry = Sequence[Window]


def windows(x: Tensor, geometry: Geometry, fill: float = 0) -> Tensor:
    """(samples, *counts, *sizes, channels), with `fill` outside the image."""
    lengths = fixed(x.shape[1:-1])
    cut = plain_windows(x, geometry, fill)
    if _cover_all(geometry, lengths):
        return cut
    return p.with_gradient(cut, [x], lambda g, y, x: [unwindow(g, geometry, lengths)])


def _cover_all(geometry: Geometry, lengths: Sequence[int]) -> bool:
    """Whether the image is one window, as in global pooling."""
    return all(w == Window(1, n, n) for w, n in zip(geometry, lengths, strict=True))


def plain_windows(x: Tensor, geometry: Geometry, fill: float = 0) -> Tensor:
    """As `windows`, without its gradient."""
    rank = len(geometry)
    reads = [Read(((1 + i, w.stride), (1 + rank + i, w.dilation)), -w.before) for i, w in enumerate(geometry)]
    shape = (x.shape[0], *(w.count for w in geometry), *(w.size for w in geometry), x.shape[-1])
    return view(x, shape, [along(0), *reads, along(1 + 2 * rank)], fill)


def undilated_geometry(cut: Tensor) -> Geometry | None:
    """If a tensor is an image's windows, with no dilation, their geometry."""
    rank = len(cut.shape) // 2 - 1
    if (
        cut.op is not Opcode.VIEW
        or rank < 1
        or (len(cut.shape), len(cut.attr.reads)) != (2 * rank + 2, rank + 2)
    ):
        return None
    counts, sizes = cut.shape[1 : 1 + rank], cut.shape[1 + rank : -1]
    geometry = [
        Window(factor(n), factor(size), dict(read.terms).get(axis, 1), -read.offset)
        for axis, (n, size, read) in enumerate(zip(counts, sizes, cut.attr.reads[1:], strict=False), 1)
    ]
    return geometry if cut is plain_windows(cut.sources[0], geometry) else None


class _Phases(NamedTuple):
    """One axis of the way back from windows to the image.

    Padded position stride x q + r gets something only from windows q - t, for a few t. So each of the
    `stride` phases r is a dense window over the windows, and nothing is spent on the gaps.
    """

    over_windows: Window
    forward: Window
    skipped: int  # positions of the first q that lie before the image

    @staticmethod
    def of(w: Window, length: int) -> _Phases:
        reach = (w.size - 1) * w.dilation
        if w.stride == 1:
            return _Phases(Window(length, w.size, 1, reach - w.before, w.dilation), w, 0)

        def skipping(skipped: int) -> _Phases:
            ahead = w.before - skipped
            earlier, later = (reach - ahead) // w.stride, (w.stride - 1 + ahead) // w.stride
            count = (skipped + length - 1) // w.stride + 1
            return _Phases(Window(count, earlier + 1 + later, 1, earlier), w, skipped)

        # Starting with the image wastes no q; starting with a window may save a tap.
        return min(skipping(0), skipping(w.before % w.stride), key=lambda a: a.over_windows.size)

    def cell(self, tap_axis: int, phase_axis: int) -> Read:
        """The cell of a forward window that belongs to a tap and a phase."""
        w = self.forward
        if w.stride == 1:
            return along(tap_axis, -1, w.size - 1)
        offset = w.before - self.skipped + w.stride * self.over_windows.before
        return Read(((tap_axis, -w.stride), (phase_axis, 1)), offset, w.dilation)


def _image(x: Tensor, phases: Sequence[_Phases], lengths: Sequence[int], channels: int) -> Tensor:
    """From (samples, q and r of each axis in turn, channels) to the image."""
    padded = (x.shape[0], *(a.over_windows.count * a.forward.stride for a in phases), channels)
    reads = [along(0), *(along(1 + i, 1, a.skipped) for i, a in enumerate(phases)), along(1 + len(phases))]
    return view(reshape(x, padded), (x.shape[0], *lengths, channels), reads)


def _interleave(x: Tensor, phases: Sequence[_Phases], lengths: Sequence[int]) -> Tensor:
    """From (samples, *q, groups, *r, channels) to the image."""
    rank = len(phases)
    pairs = (axis for i in range(rank) for axis in (1 + i, 2 + rank + i))
    channels = prod(fixed((x.shape[1 + rank], x.shape[-1])))
    return _image(permute(x, [0, *pairs, 1 + rank, 2 + 2 * rank]), phases, lengths, channels)


def _spread(values: Tensor, phases: Sequence[_Phases]) -> Tensor:
    """The cells of windows, by where they came from: (samples, q and r of each axis, *taps, channels)."""
    back = [a.over_windows for a in phases]
    taps = 1 + 2 * len(phases)
    places = (n for a in phases for n in (a.over_windows.count, a.forward.stride))
    which = [Read(((1 + 2 * i, 1), (taps + i, w.dilation)), -w.before) for i, w in enumerate(back)]
    cells = [a.cell(taps + i, 2 + 2 * i) for i, a in enumerate(phases)]
    shape = (values.shape[0], *places, *(w.size for w in back), values.shape[-1])
    return view(values, shape, [along(0), *which, *cells, along(len(shape) - 1)])


def _collect(reducer: p.Reducer, spread: Tensor, phases: Sequence[_Phases], lengths: Sequence[int]) -> Tensor:
    """The image, from the cells that came from each of its places."""
    merged = p.reduce(reducer, spread, range(-1 - len(phases), -1))
    return _image(merged, phases, lengths, factor(spread.shape[-1]))


def unwindow(values: Tensor, geometry: Geometry, lengths: Sequence[int]) -> Tensor:
    """Add each cell of each window to the place in an image of these lengths that it came from."""
    phases = [*map(_Phases.of, geometry, lengths)]
    image = _collect("sum", _spread(values, phases), phases, lengths)
    return p.with_gradient(image, [values], lambda g, y, values: [plain_windows(g, geometry)])


def cell_numbers(geometry: Geometry, dtype: DType) -> Tensor:
    """0, 1, 2, ... over the cells of a window, shaped to broadcast against `windows`."""
    sizes = [w.size for w in geometry]
    return reshape(p.coordinate((prod(sizes),), 0, dtype), (1, *(1 for _ in sizes), *sizes, 1))


def send_back(
    reducer: p.Reducer, values: Tensor, chosen: Tensor, geometry: Geometry, lengths: Sequence[int]
) -> Tensor:
    """An image in which each window's one value goes to its chosen cell, and 0 to its others.

    Each place looks at the choices of the windows over it, so that no whole window is ever stored.
    """
    if _cover_all(geometry, lengths):
        sent = where(cell_numbers(geometry, chosen.dtype).eq(chosen), values, 0)
        return reshape(sent, (chosen.shape[0], *lengths, chosen.shape[-1]))
    rank = len(geometry)
    phases = [*map(_Phases.of, geometry, lengths)]
    back = [a.over_windows for a in phases]
    taps = [w.size for w in back]
    channels = chosen.shape[-1]
    pooled = (*chosen.shape[: 1 + rank], channels)
    shape = (pooled[0], *(n for w in back for n in (w.count, 1)), *taps, channels)

    def over_each_place(x: Tensor) -> Tensor:
        cut = plain_windows(reshape(expand(x, chosen.shape), pooled), back)
        if cut.op is Opcode.VIEW and prod(taps) > 1:  # a padded copy is cheaper than a guard on every read
            cut = without_padding(cut, p.materialize) or cut
        return reshape(cut, shape)

    cells = view(
        reshape(cell_numbers(geometry, chosen.dtype), [w.size for w in geometry]),
        (*(n for w in geometry for n in (1, w.stride)), *taps, 1),
        [a.cell(2 * rank + i, 1 + 2 * i) for i, a in enumerate(phases)],
        fill=-1,
    )
    sent = where(over_each_place(chosen).eq(p.materialize(cells)), over_each_place(values), 0)
    return _collect(reducer, sent, phases, lengths)


def convolve(x: Tensor, kernel: Tensor, geometry: Geometry) -> Tensor:
    """Correlate with a kernel of shape (*sizes, groups, channels in a group, output channels in a group)."""

    def gradient(g: Tensor, y: Tensor, x: Tensor, kernel: Tensor) -> list[Tensor]:
        return [
            _transposed(g, kernel, geometry, fixed(x.shape[1:-1])),
            _kernel_gradient(x, g, kernel, geometry),
        ]

    return p.with_gradient(_convolved(x, kernel, geometry), [x, kernel], gradient)


def convolve_transposed(y: Tensor, kernel: Tensor, geometry: Geometry, lengths: Sequence[int]) -> Tensor:
    """The adjoint of `convolve` on an image of these lengths."""

    def gradient(g: Tensor, x: Tensor, y: Tensor, kernel: Tensor) -> list[Tensor]:
        return [_convolved(g, kernel, geometry), _kernel_gradient(g, y, kernel, geometry)]

    return p.with_gradient(_transposed(y, kernel, geometry, lengths), [y, kernel], gradient)


def _patches(x: Tensor, kernel: Tensor, geometry: Geometry) -> Tensor:
    """A row for each window; with several groups, (samples, *counts, *sizes, groups, channels, 1)."""
    cut = plain_windows(x, geometry)
    if kernel.shape[-3] != 1:
        return reshape(cut, (*cut.shape[:-1], *kernel.shape[-3:-1], 1))
    return reshape(cut, (volume(cut.shape[: 1 + len(geometry)]), volume(kernel.shape[:-1])))


def _convolved(x: Tensor, kernel: Tensor, geometry: Geometry) -> Tensor:
    patches = _patches(x, kernel, geometry)
    rank = len(geometry)
    groups, channels, out_channels = fixed(kernel.shape[-3:])
    if groups == 1:
        result = p.matmul(patches, reshape(kernel, (patches.shape[1], out_channels)))
    elif channels == 1 and 1 < out_channels < groups:  # depthwise: only the groups can fill a SIMD vector
        cells = reshape(patches, (*patches.shape[: 1 + rank], 1, *patches.shape[1 + rank : -2]))
        weights = permute(reshape(kernel, (*kernel.shape[:-2], out_channels)), [rank + 1, *range(rank + 1)])
        sums = p.reduce("sum", cells * p.materialize(weights), range(2 + rank, 2 + 2 * rank))
        result = permute(
            reshape(sums, (*sums.shape[: 2 + rank], groups)), [*range(1 + rank), 2 + rank, 1 + rank]
        )
    else:
        result = p.reduce("sum", patches * p.materialize(kernel), [*range(1 + rank, 1 + 2 * rank), -2])
    return reshape(result, (x.shape[0], *(w.count for w in geometry), groups * out_channels))


def _kernel_gradient(x: Tensor, g: Tensor, kernel: Tensor, geometry: Geometry) -> Tensor:
    patches = _patches(x, kernel, geometry)
    rank = len(geometry)
    groups, _, out_channels = fixed(kernel.shape[-3:])
    if groups == 1:
        return reshape(p.matmul(patches, reshape(g, (patches.shape[0], out_channels)), True), kernel.shape)
    spread: tuple[Extent, ...] = (*g.shape[:-1], *(1,) * rank, groups, 1, out_channels)
    return reshape(p.reduce("sum", patches * reshape(g, spread), range(1 + rank)), kernel.shape)


def _transposed(y: Tensor, kernel: Tensor, geometry: Geometry, lengths: Sequence[int]) -> Tensor:
    """A convolution too: the flipped kernel, with each phase as further output channels."""
    rank = len(geometry)
    phases = [*map(_Phases.of, geometry, lengths)]
    back, strides = [a.over_windows for a in phases], [w.stride for w in geometry]
    groups, channels, out_channels = fixed(kernel.shape[-3:])
    taps = tuple(w.size for w in back)
    sizes = fixed(kernel.shape[:rank])
    if groups == 1 and 2 * prod(taps) * prod(strides) >= 3 * prod(sizes):
        # Many of the phases' taps would be zeros, so multiply first and then add up the windows (col2im).
        rows = reshape(y, (volume(y.shape[:-1]), out_channels))
        values = p.matmul(rows, reshape(kernel, (prod(sizes) * channels, out_channels)), transpose_b=True)
        return unwindow(reshape(values, (*y.shape[:-1], *sizes, channels)), geometry, lengths)
    cells = [a.cell(i, 2 + rank + i) for i, a in enumerate(phases)]
    reads = [*cells, along(rank), along(2 + 2 * rank), along(1 + rank)]
    flipped = view(kernel, (*taps, groups, out_channels, *strides, channels), reads)
    result = _convolved(y, reshape(flipped, (*taps, groups, out_channels, prod(strides) * channels)), back)
    return _interleave(reshape(result, (*result.shape[:-1], groups, *strides, channels)), phases, lengths)
