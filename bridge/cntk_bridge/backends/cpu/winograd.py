"""3 x 3 convolutions by Winograd's F(2 x 2, 3 x 3): 16 multiplications for a tile of four results, not 36.

The 4 x 4 pixels under a tile, and the kernel, are each transformed into 16 *points*. At each point the
channels are an ordinary matmul, and a last transform gives the tile. The transforms only add,
subtract and halve, so it rounds about as a plain sum does; larger tiles would not. A result still depends
on nothing outside its own window.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from cntk_bridge.backends.cpu.epilogue import Epilogue
from cntk_bridge.backends.cpu.microkernel import Strip, VectorTiling, multiply, write
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Native, Task
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.extents import ceil_div, fixed, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.routines import WinogradTiles
from cntk_bridge.jit.llvm import Memory, Number, Val

Transform = Callable[..., list[Val]]

_BLOCK = 48  # tiles, if scratch memory holds them: each weight that is fetched serves so many
_PART_TILES = 256  # so many tiles take ten times as long as adding up their part does
_GROUP_BLOCKS = 64  # a part with more blocks is summed in groups, so that no chain of additions is long
_LINE = 16  # elements
# Bytes for the gaps between planes, and for a pixel that takes what falls outside the result.
_RESERVE = 1 << 14


def _pixels(a: Val, b: Val, c: Val, d: Val) -> list[Val]:
    return [a - c, b + c, c - b, b - d]


def _taps(a: Val, b: Val, c: Val) -> list[Val]:
    return [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c]


def _results(a: Val, b: Val, c: Val, d: Val) -> list[Val]:
    return [a + b + c, b - c - d]


# The gradient of the kernel goes back through the adjoints of the last two.
def _results_back(a: Val, b: Val) -> list[Val]:
    return [a, a + b, a - b, b * -1]


def _taps_back(a: Val, b: Val, c: Val, d: Val) -> list[Val]:
    return [a + (b + c) * 0.5, (b - c) * 0.5, d + (b + c) * 0.5]


def _both_ways(transform: Transform, square: Sequence[Val]) -> list[Val]:
    """A transform of each row of a square, then of each column."""
    side = round(len(square) ** 0.5)
    rows = [transform(*square[i : i + side]) for i in range(0, len(square), side)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [x for row in zip(*columns, strict=True) for x in row]


class _Image:
    """(samples, height, width, channels), seen from tiles that begin `before` its corner."""

    def __init__(
        self, f: Task, call: Call, memory: Memory, shape: Sequence[int], before: Sequence[int] = (0, 0)
    ) -> None:
        self._f, self.memory, self._before = f, memory, before
        self.height, self.width = (f.length(n, call.counts) for n in shape[:2])
        self.channels = shape[2]
        self.columns = VectorTiling(f, self.channels, memory.dtype)

    def places(self, tile: Sequence[Val], side: int) -> list[tuple[Val, Val]]:
        """Where each pixel of a square begins, and whether it lies within the image."""
        sample = tile[0]
        top = tile[1] * 2 - self._before[0]
        left = tile[2] * 2 - self._before[1]
        corner = ((sample * self.height + top) * self.width + left) * self.channels
        rows, columns = (
            [(start + i >= 0) & (start + i < length) for i in range(side)]
            for start, length in ((top, self.height), (left, self.width))
        )
        cells = product(range(side), repeat=2)
        return [(corner + (self.width * i + j) * self.channels, rows[i] & columns[j]) for i, j in cells]

    def transform(self, tile: Sequence[Val], side: int, how: Transform, points: Sequence[Memory]) -> None:
        zeros, memory = self._f.zeros(self.channels), self.memory
        pointers = (self._f.select(inside, memory.at(at), zeros) for at, inside in self.places(tile, side))
        _transform(self.columns, how, [Memory(x, memory.dtype) for x in pointers], points)


def _transform(
    columns: VectorTiling, how: Transform, sources: Sequence[Memory], targets: Sequence[Memory]
) -> None:
    for start in columns.each_vector():
        values = _both_ways(how, [x.load(start, columns.lanes) for x in sources])
        for target, value in zip(targets, values, strict=True):
            target.store(start, value)


class _Tiles:
    """The tiles of a convolution, and scratch memory for the points of a block of them on either side."""

    def __init__(self, f: Task, call: Call[WinogradTiles], results: Memory) -> None:
        before, shape = call.routine.padding, call.routine.result
        self.image = _Image(f, call, f.memory[call.operands[0]], fixed(call.shapes[0][1:]), before)
        self.results = _Image(f, call, results, shape)
        down, across = ceil_div(shape[0], 2), ceil_div(shape[1], 2)
        self._grid = f.length(down, call.counts), f.length(across, call.counts)
        self._extent = call.shapes[0][0] * (down * across)
        self.count = f.length(self._extent, call.counts)
        self.channels, self.out_channels = self.image.channels, self.results.channels
        item = call.results[0].dtype.itemsize
        each = 16 * (self.channels + self.out_channels) * item
        self.block = min(_BLOCK, (SCRATCH_BYTES - _RESERVE) // each // 8 * 8)
        self._scratch = Memory(f.scratch, results.dtype)
        self.spare = self._scratch.at(self._plane(self.out_channels) * 16 + self._plane(self.channels) * 16)

    def _plane(self, width: int) -> int:
        """An odd number of cache lines, or the planes would compete for the same sets of the cache."""
        return (ceil_div(self.block * width, _LINE) | 1) * _LINE

    def place(self, number: Val) -> tuple[Val, Val, Val]:
        """A tile's sample, row and column."""
        row = number // self._grid[1]
        return row // self._grid[0], row % self._grid[0], number % self._grid[1]

    def inputs(self, point: Number, tile: Number) -> Memory:
        return self._scratch.offset(point * self._plane(self.channels)).offset(tile * self.channels)

    def outputs(self, point: Number, tile: Number) -> Memory:
        return (
            self.inputs(16, 0).offset(point * self._plane(self.out_channels)).offset(tile * self.out_channels)
        )

    def prefetch(self, image: _Image, first: Val, point: Val, *alike: Memory) -> None:
        """While a point is multiplied, ask for a sixteenth of the pixels near a block of tiles."""
        size = image.height * image.width * image.channels
        tiles = self._grid[0] * self._grid[1]
        share = size * self.block // tiles // 16
        start = size * first // tiles + image.width * image.channels + point * share
        with first.f.loop(start, start + share, _LINE) as at:
            for memory in (image.memory, *alike):
                memory.prefetch(at, level=2)

    def native(self, f: Task, shares: int) -> Native:
        work = 4 * self.channels * self.out_channels
        return Native(f, lambda counts: (resolve(self._extent, counts) * work, shares))


def _weights(points: Memory, channels: int, columns: VectorTiling, point: Number) -> Memory:
    return points.offset(point * (channels * columns.vectors * columns.lanes))


def transform_weights(call: Call) -> Native:
    """From a kernel of (3, 3, in, out) to its points, each a matrix that is packed strip by strip."""
    f = Task(call.buffers)
    channels, out_channels = fixed(call.shapes[0][2:])
    kernel, points = f.memory[call.operands[0]], f.memory[call.results[0]]
    columns = VectorTiling(f, out_channels, points.dtype)
    for strip in columns.strips():
        with f.loop(*f.share(f.const(channels, INT64))) as channel:
            row, offsets = strip.packed(points, channels, channel)
            with f.loop(0, len(offsets)) as i:
                start = ((strip.first + i) * columns.lanes).min(
                    out_channels - columns.lanes
                ) + channel * out_channels
                taps = [kernel.load(start + tap * channels * out_channels, columns.lanes) for tap in range(9)]
                for point, value in enumerate(_both_ways(_taps, taps)):
                    _weights(row, channels, columns, point).store(i * columns.lanes, value)
    return Native(f, lambda counts: (16 * channels * out_channels, 1))


def convolve(call: Call) -> Native:
    """From an image and a kernel's points to the result."""
    f = Task(call.buffers)
    tiles = _Tiles(f, call, f.memory[call.results[0]])
    columns = tiles.results.columns
    points = f.memory[call.operands[1]]
    epilogue = Epilogue(f, call)

    def weights(point: Val, strip: Strip, channel: Val) -> list[Val]:
        row, offsets = strip.packed(_weights(points, tiles.channels, columns, point), tiles.channels, channel)
        return [row.load(offset, columns.lanes) for offset in offsets]

    begin, end = f.share(tiles.count, columns.height)
    with f.loop(begin, end, tiles.block) as first:
        count = (end - first).min(tiles.block)
        with f.loop(0, count) as i:
            tiles.image.transform(tiles.place(first + i), 4, _pixels, [tiles.inputs(p, i) for p in range(16)])
        with f.loop(0, 16) as point:
            tiles.prefetch(tiles.image, first + tiles.block, point)
            tiles.prefetch(tiles.results, first, point, *epilogue.matrices)
            for strip in columns.strips():
                with f.loop(0, count, columns.height) as top:
                    # Rows beyond the count hold leftovers, and their results are never read.
                    rows = [top + i for i in range(columns.height)]
                    left = [tiles.inputs(point, i) for i in rows]
                    right = partial(weights, point, strip)
                    block = multiply(left, 1, right, tiles.channels, strip)
                    write([tiles.outputs(point, i) for i in rows], strip, block)
        with f.loop(0, count) as i:
            _write_tile(tiles, first + i, [tiles.outputs(p, i) for p in range(16)], epilogue)
    return tiles.native(f, 2)


def _write_tile(tiles: _Tiles, number: Val, points: Sequence[Memory], epilogue: Epilogue) -> None:
    f, results = number.f, tiles.results
    places = results.places(tiles.place(number), 2)
    pixels = [
        Memory(f.select(inside, results.memory.at(at), tiles.spare), points[0].dtype) for at, inside in places
    ]
    rows = [f.select(inside, at, 0) for at, inside in places]
    for start in results.columns.each_vector():
        values = _both_ways(_results, [x.load(start, results.columns.lanes) for x in points])
        for pixel, row, value in zip(pixels, rows, values, strict=True):
            pixel.store(start, epilogue(value, row, start))


def weight_gradient(call: Call) -> Native:
    """From an image and the result's gradient to that of the kernel's points, for each part of the tiles.

    How many parts are used, which is the second result, follows from the number of tiles alone. So the sums
    do not depend on the number of threads. The third result is room for the sums of one group in each part.
    """
    f = Task(call.buffers)
    most = fixed(call.results[0].shape)[0]
    tiles = _Tiles(f, call, f.memory[call.operands[1]])
    group = _GROUP_BLOCKS * tiles.block
    size = tiles.channels * tiles.out_channels
    parts = f.const(most, INT64)
    for _ in range(most.bit_length() - 1):
        parts = f.select(tiles.count < parts * _PART_TILES, (parts + 1) // 2, parts)
    with f.when(f.task.eq(0)):
        f.memory[call.results[1]][0] = parts
    with f.loop(*f.share(parts)) as part:
        sums = f.memory[call.results[0]].offset(part * (16 * size))
        begin, end = tiles.count * part // parts, tiles.count * (part + 1) // parts
        spare = f.memory[call.results[2]].offset(part * (16 * size))
        with f.loop(begin, end.max(1), group) as first:  # even no tiles must leave zeros
            later = first > begin
            target = Memory(f.select(later, spare.pointer, sums.pointer), sums.dtype)
            _sum_tiles(f, tiles, first, (first + group).min(end), target)
            with f.when(later), f.loop(0, 16 * size, 16) as at:
                sums.store(at, sums.load(at, 16) + spare.load(at, 16))
    return tiles.native(f, most)


def _sum_tiles(f: Task, tiles: _Tiles, begin: Val, end: Val, sums: Memory) -> None:
    size = tiles.channels * tiles.out_channels
    with f.loop(begin, end.max(1), tiles.block) as first:
        count = (end - first).min(tiles.block)
        with f.loop(0, count) as i:
            tile = tiles.place(first + i)
            tiles.image.transform(tile, 4, _pixels, [tiles.inputs(p, i) for p in range(16)])
            tiles.results.transform(tile, 2, _results_back, [tiles.outputs(p, i) for p in range(16)])
        with f.loop(0, 16) as point:
            for image in (tiles.image, tiles.results):
                tiles.prefetch(image, first + tiles.block, point)
            for strip in tiles.results.columns.strips():
                _add_products(f, tiles, point, strip, count, sums.offset(point * size), first > begin)


def _add_products(
    f: Task, tiles: _Tiles, point: Val, strip: Strip, count: Val, sums: Memory, later: Val
) -> None:
    height, channels = tiles.results.columns.height, tiles.channels
    with f.loop(0, channels, height) as top:
        rows = [(top + i).min(channels - 1) if channels % height else top + i for i in range(height)]
        left = [tiles.inputs(point, 0).offset(i) for i in rows]
        block = multiply(left, channels, lambda i: strip.read(tiles.outputs(point, i)), count, strip)
        targets = [sums.offset(i * tiles.out_channels) for i in rows]
        write(targets, strip, block, later)


def sum_weight_gradient(call: Call) -> Native:
    """From the parts of `weight_gradient` to the gradient of the kernel."""
    f = Task(call.buffers)
    most, _, size = fixed(call.shapes[0])
    points, taps = f.memory[call.operands[0]], f.memory[call.results[0]]
    lanes = VectorTiling(f, size, taps.dtype).lanes
    with f.loop(*f.share(f.const(size, INT64), lanes), lanes) as at:
        at = at.min(size - lanes)
        sums = [f.cell(f.const(0, taps.dtype, lanes)) for _ in range(9)]
        with f.loop(0, f.memory[call.operands[1]][0]) as part:
            values = [points.load((part * 16 + point) * size + at, lanes) for point in range(16)]
            for total, value in zip(sums, _both_ways(_taps_back, values), strict=True):
                total.set(total.get() + value)
        for tap, total in enumerate(sums):
            taps.store(at + tap * size, total.get())
    return Native(f, lambda counts: (16 * most * size, 1))
