"""Winograd's convolution: for a 3 x 3 kernel, a tile of 4 x 4 results takes 36 products, not 144.

The pixels under a tile, and the kernel, are each transformed into *points*. At each point the channels are an
ordinary matmul, and a last transform gives the tile.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import product

from cntk_bridge.backends.cpu.epilogue import Epilogue
from cntk_bridge.backends.cpu.microkernel import Strip, VectorTiling, multiply, write
from cntk_bridge.backends.cpu.task import SCRATCH_BYTES, Native, Task
from cntk_bridge.backends.cpu.toom_cook import TileTransforms, Transform
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.extents import ceil_div, fixed, is_constant, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.routines import WinogradGradientSum, WinogradTiles
from cntk_bridge.jit.llvm import Memory, Number, Val

_BLOCK = 48  # tiles, if scratch memory holds them: each weight that is fetched serves so many
_PART_TILES = 256  # so many tiles take ten times as long as adding up their part does
_GROUP_BLOCKS = 64  # a part with more blocks is summed in groups, so that no chain of additions is long
_DIVIDED_VECTORS, _MOST_WAYS = 16, 4
_LINE = 16  # elements
# Bytes for the gaps between planes, and for a pixel that takes what falls outside the result.
_RESERVE = 1 << 14


class _Image:
    """(samples, height, width, channels), seen from tiles that begin `before` its corner."""

    def __init__(
        self,
        f: Task,
        call: Call[WinogradTiles],
        memory: Memory,
        shape: Sequence[int],
        before: Sequence[int] = (0, 0),
    ) -> None:
        self._f, self.memory, self._before = f, memory, before
        self.height, self.width = (f.length(n, call.counts) for n in shape[:2])
        self.channels = shape[2]
        self._steps = TileTransforms(call.routine.taps, call.routine.side).results
        self.columns = VectorTiling(f, self.channels, memory.dtype)

    def places(self, tile: Sequence[Val], sides: Sequence[int]) -> list[tuple[Val, Val]]:
        """Where each pixel of a rectangle begins, and whether it lies within the image."""
        sample = tile[0]
        top = tile[1] * self._steps[0] - self._before[0]
        left = tile[2] * self._steps[1] - self._before[1]
        corner = ((sample * self.height + top) * self.width + left) * self.channels
        rows, columns = (
            [(start + i >= 0) & (start + i < length) for i in range(side)]
            for start, length, side in zip((top, left), (self.height, self.width), sides, strict=True)
        )
        cells = product(*map(range, sides))
        return [(corner + (self.width * i + j) * self.channels, rows[i] & columns[j]) for i, j in cells]

    def transform(
        self, tile: Sequence[Val], sides: Sequence[int], how: Transform, points: Sequence[Memory]
    ) -> None:
        zeros, memory = self._f.zeros(self.channels), self.memory
        pointers = (self._f.select(inside, memory.at(at), zeros) for at, inside in self.places(tile, sides))
        _transform(self.columns, how, [Memory(x, memory.dtype) for x in pointers], points)


def _transform(
    columns: VectorTiling, how: Transform, sources: Sequence[Memory], targets: Sequence[Memory]
) -> None:
    for start in columns.each_vector():
        values = how([x.load(start, columns.lanes) for x in sources])
        for target, value in zip(targets, values, strict=True):
            target.store(start, value)


class _Tiles:
    """The tiles of a convolution, and scratch memory for the points of a block of them on either side."""

    def __init__(self, f: Task, call: Call[WinogradTiles], results: Memory) -> None:
        before, shape = call.routine.padding, call.routine.result
        self.image = _Image(f, call, f.memory[call.operands[0]], fixed(call.shapes[0][1:]), before)
        self.results = _Image(f, call, results, shape)
        self.how = TileTransforms(call.routine.taps, call.routine.side)
        self.points = points = self.how.points
        down, across = map(ceil_div, shape, self.how.results)
        self.few = is_constant(down * across) and down * across <= _BLOCK
        self._grid = f.length(down, call.counts), f.length(across, call.counts)
        self._extent = call.shapes[0][0] * (down * across)
        self.count = f.length(self._extent, call.counts)
        self.channels, self.out_channels = self.image.channels, self.results.channels
        item = call.results[0].dtype.itemsize
        each = points * (self.channels + self.out_channels) * item
        self.block = min(_BLOCK, (SCRATCH_BYTES - _RESERVE) // each // 8 * 8)
        self._scratch = Memory(f.scratch, results.dtype)
        self.spare = self._scratch.at((self._plane(self.out_channels) + self._plane(self.channels)) * points)

    def _plane(self, width: int) -> int:
        """An odd number of cache lines, or the planes would compete for the same sets of the cache."""
        return (ceil_div(self.block * width, _LINE) | 1) * _LINE

    def place(self, number: Val) -> tuple[Val, Val, Val]:
        """A tile's sample, row and column."""
        row = number // self._grid[1]
        return row // self._grid[0], row % self._grid[0], number % self._grid[1]

    def inputs(self, point: Number, tile: Number) -> Memory:
        return self._scratch.offset(point * self._plane(self.channels)).offset(tile * self.channels)

    def load(self, tile: Sequence[Val], number: Val) -> None:
        points = [self.inputs(p, number) for p in range(self.points)]
        self.image.transform(tile, self.how.pixels, self.how.of_pixels, points)

    def all_outputs(self, tile: Number) -> list[Memory]:
        return [self.outputs(p, tile) for p in range(self.points)]

    def outputs(self, point: Number, tile: Number) -> Memory:
        return (
            self.inputs(self.points, 0)
            .offset(point * self._plane(self.out_channels))
            .offset(tile * self.out_channels)
        )

    def prefetch(self, image: _Image, first: Val, point: Val, *alike: Memory) -> None:
        """While a point is multiplied, ask for a share of the pixels near a block of tiles."""
        size = image.height * image.width * image.channels
        tiles = self._grid[0] * self._grid[1]
        share = size * self.block // tiles // self.points
        start = (
            size * first // tiles
            + (image.height > 1).to(INT64) * image.width * image.channels
            + point * share
        )
        with first.f.loop(start, start + share, _LINE) as at:
            for memory in (image.memory, *alike):
                memory.prefetch(at, level=2)

    def native(self, f: Task, shares: int) -> Native:
        work = self.points // 4 * self.channels * self.out_channels
        return Native(f, lambda counts: (resolve(self._extent, counts) * work, shares))


def _weights(points: Memory, channels: int, columns: VectorTiling, point: Number) -> Memory:
    return points.offset(point * (channels * columns.vectors * columns.lanes))


def transform_weights(call: Call) -> Native:
    """From a kernel of (height, width, in, out) to its points, each a matrix packed strip by strip."""
    f = Task(call.buffers)
    channels, out_channels = fixed(call.shapes[0][2:])
    how = TileTransforms(fixed(call.shapes[0][:2]), call.routine.side)
    kernel, points = f.memory[call.operands[0]], f.memory[call.results[0]]
    columns = VectorTiling(f, out_channels, points.dtype)
    for strip in columns.strips():
        with f.loop(*f.share(f.const(channels, INT64))) as channel:
            row, offsets = strip.packed(points, channels, channel)
            with f.loop(0, len(offsets)) as i:
                start = ((strip.first + i) * columns.lanes).min(
                    out_channels - columns.lanes
                ) + channel * out_channels
                taps = [
                    kernel.load(start + tap * channels * out_channels, columns.lanes)
                    for tap in range(how.taps)
                ]
                for point, value in enumerate(how.of_taps(taps)):
                    _weights(row, channels, columns, point).store(i * columns.lanes, value)
    return Native(f, lambda counts: (how.points * channels * out_channels, 1))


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
    # With few tiles the time goes to fetching the weights, so tasks divide those instead.
    by_columns = tiles.count <= (tiles.block if tiles.few and columns.vectors >= _DIVIDED_VECTORS else -1)
    begin, end = f.select(by_columns, 0, begin), f.select(by_columns, tiles.count, end)
    lowest, limit = f.share(f.const(columns.vectors, INT64))
    lowest, limit = f.select(by_columns, lowest, 0), f.select(by_columns, limit, columns.vectors)
    own = columns.strips_starting_in(lowest, limit)
    end = f.select(own[0] < own[1], end, begin)
    with f.loop(begin, end, tiles.block) as first:
        count = (end - first).min(tiles.block)
        with f.loop(0, count) as i:
            tiles.load(tiles.place(first + i), i)
        with f.loop(0, tiles.points) as point:
            tiles.prefetch(tiles.image, first + tiles.block, point)
            tiles.prefetch(tiles.results, first, point, *epilogue.matrices)
            for strip in columns.strips():
                with (
                    f.when((strip.first >= own[0]) & (strip.first < own[1])),
                    f.loop(0, count, columns.height) as top,
                ):
                    # Rows beyond the count hold leftovers, and their results are never read.
                    rows = [top + i for i in range(columns.height)]
                    left = [tiles.inputs(point, i) for i in rows]
                    right = partial(weights, point, strip)
                    block = multiply(left, 1, right, tiles.channels, strip)
                    write([tiles.outputs(point, i) for i in rows], strip, block)
        with f.loop(0, count) as i:
            _write_tile(tiles, first + i, tiles.all_outputs(i), epilogue, own)
    return tiles.native(f, 2)


def _write_tile(
    tiles: _Tiles, number: Val, points: Sequence[Memory], epilogue: Epilogue, vectors: tuple[Val, Val]
) -> None:
    f, results = number.f, tiles.results
    places = results.places(tiles.place(number), tiles.how.results)
    pixels = [
        Memory(f.select(inside, results.memory.at(at), tiles.spare), points[0].dtype) for at, inside in places
    ]
    rows = [f.select(inside, at, 0) for at, inside in places]
    for start in results.columns.each_vector(vectors):
        values = tiles.how.to_results([x.load(start, results.columns.lanes) for x in points])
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
    size = tiles.points * tiles.channels * tiles.out_channels
    parts = f.const(most, INT64)
    for _ in range(most.bit_length() - 1):
        parts = f.select(tiles.count < parts * _PART_TILES, (parts + 1) // 2, parts)
    with f.when(f.task.eq(0)):
        f.memory[call.results[1]][0] = parts
    # With fewer parts than threads, tasks divide the points too, and each transforms all the part's tiles.
    ways = (f.tasks // most // parts).max(1).min(_MOST_WAYS)
    with f.loop(*f.share(parts * ways)) as unit:
        part = unit // ways
        points = unit % ways * tiles.points // ways, (unit % ways + 1) * tiles.points // ways
        sums = f.memory[call.results[0]].offset(part * size)
        begin, end = tiles.count * part // parts, tiles.count * (part + 1) // parts
        spare = f.memory[call.results[2]].offset(part * size)
        with f.loop(begin, end.max(1), group) as first:  # even no tiles must leave zeros
            later = first > begin
            target = Memory(f.select(later, spare.pointer, sums.pointer), sums.dtype)
            _sum_tiles(f, tiles, first, (first + group).min(end), points, target)
            with f.when(later), f.loop(*(point * (size // tiles.points) for point in points)) as at:
                sums[at] = sums[at] + spare[at]
    return tiles.native(f, most)


def _sum_tiles(f: Task, tiles: _Tiles, begin: Val, end: Val, points: tuple[Val, Val], sums: Memory) -> None:
    size = tiles.channels * tiles.out_channels
    with f.loop(begin, end.max(1), tiles.block) as first:
        count = (end - first).min(tiles.block)
        with f.loop(0, count) as i:
            tile = tiles.place(first + i)
            tiles.load(tile, i)
            tiles.results.transform(tile, tiles.how.results, tiles.how.of_results, tiles.all_outputs(i))
        with f.loop(*points) as point:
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


def sum_weight_gradient(call: Call[WinogradGradientSum]) -> Native:
    """From the parts of `weight_gradient` to the gradient of the kernel."""
    f = Task(call.buffers)
    most, count, size = fixed(call.shapes[0])
    how = TileTransforms(call.routine.taps, call.routine.side)
    points, taps = f.memory[call.operands[0]], f.memory[call.results[0]]
    lanes = VectorTiling(f, size, taps.dtype).lanes
    with f.loop(*f.share(f.const(size, INT64), lanes), lanes) as at:
        at = at.min(size - lanes)
        sums = [f.cell(f.const(0, taps.dtype, lanes)) for _ in range(how.taps)]
        with f.loop(0, f.memory[call.operands[1]][0]) as part:
            values = [points.load((part * count + point) * size + at, lanes) for point in range(count)]
            for total, value in zip(sums, how.to_taps(values), strict=True):
                total.set(total.get() + value)
        for tap, total in enumerate(sums):
            taps.store(at + tap * size, total.get())
    return Native(f, lambda counts: (count * most * size, 1))
