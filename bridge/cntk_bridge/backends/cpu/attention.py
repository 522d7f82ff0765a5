"""Fused attention, which never stores more than a block of the scores (Dao et al., "FlashAttention", 2022).

A block's scores lie with a row for each key and the queries across the lanes. So a softmax needs no sum
across a vector, and only the queries have to be transposed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf
from typing import NamedTuple

from cntk_bridge.backends.cpu.loop_nests import halves
from cntk_bridge.backends.cpu.microkernel import Microkernel
from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.ir.attention import AttentionRoutine
from cntk_bridge.compiler.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from cntk_bridge.compiler.ir.extents import Count, factor, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.jit import math_functions
from cntk_bridge.jit.llvm import Memory, Number, Val
from cntk_bridge.jit.loader import accumulators, vector_bytes

# The keys in a block, and the most vectors of queries.
_KEYS, _VECTORS = 128, 2
# Groups differ in size, so each thread takes several tasks.
_TASKS_PER_THREAD = 4


class _Rows(NamedTuple):
    """One head of some rows."""

    memory: Memory
    pitch: int
    width: int

    def row(self, index: Number) -> Memory:
        return self.memory.offset(index * self.pitch)

    def from_(self, index: Number) -> _Rows:
        return self._replace(memory=self.row(index))


def _transposed(vectors: list[Val]) -> list[Val]:
    """A square of as many vectors as they have lanes, by rounds of perfect shuffles."""
    half = len(vectors) // 2
    picks = [[start + i // 2 + i % 2 * 2 * half for i in range(2 * half)] for start in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [
            a.shuffle(p, b) for a, b in zip(vectors[:half], vectors[half:], strict=True) for p in picks
        ]
    return vectors


class _Block:
    """Generates the work on some vectors of one head's queries. `count` of their lanes are real."""

    def __init__(self, head: _Head, first: Val, count: Val, vectors: int) -> None:
        self.f, self.head, self.first, self.count = head.f, head, first, count
        self.lanes = head.lanes
        self.width = vectors * self.lanes
        self.starts = range(0, self.width, self.lanes)
        self._used = 0

    def room(self, rows: int) -> Memory:
        """Scratch memory with a number for each query in each row."""
        self._used += rows * self.width
        return Memory(self.f.scratch, self.head.dtype).offset(self._used - rows * self.width)

    def read(self, memory: Memory, row: Number = 0) -> list[Val]:
        return [memory.load(row * self.width + start, self.lanes) for start in self.starts]

    def write(self, memory: Memory, row: Number, vectors: Sequence[Val]) -> None:
        for start, vector in zip(self.starts, vectors, strict=True):
            memory.store(row * self.width + start, vector)

    def transpose(self, rows: _Rows) -> Memory:
        """This block's rows, with a row for each feature. The last query stands in for missing ones."""
        f, lanes = self.f, self.lanes
        found = self.room(rows.width + -rows.width % lanes)
        with f.loop(0, self.width, lanes) as top, f.loop(0, rows.width, lanes) as left:
            inside = left + f.vector(range(lanes), INT64) < rows.width if rows.width % lanes else None
            sources = (rows.row(self.first + (top + i).min(self.count - 1)) for i in range(lanes))
            for i, vector in enumerate(_transposed([x.load(left, lanes, inside) for x in sources])):
                found.store((left + i) * self.width + top, vector)
        return found

    def key_blocks(self) -> Iterator[tuple[Val, Val]]:
        """The first key and the number of keys of each block. What the caller generates is put in a loop."""
        head = self.head
        end = head.key_count.min(self.first + self.count) if head.causal else head.key_count
        with self.f.loop(0, end, _KEYS) as first:
            yield first, (end - first).min(_KEYS)

    def products(
        self, rows: _Rows, count: Val, columns: Memory, keep: Callable[[Val, list[Val]], None]
    ) -> None:
        """Give `keep` each row's number and its products with the transposed block. The last may repeat."""
        f = self.f
        height = min(8, accumulators() // len(self.starts))
        with f.loop(0, count, height) as top:
            numbers = [(top + i).min(count - 1) for i in range(height)]
            sources = [*map(rows.row, numbers)]
            kernel = Microkernel(f, columns.dtype, height, [self.lanes] * len(self.starts))
            with f.loop(0, rows.width) as term:
                kernel.add_outer_product((x[term] for x in sources), self.read(columns, term))
            for number, sums in zip(numbers, kernel.results(), strict=True):
                keep(number, sums)

    def scores(self, key: Val, products: list[Val]) -> list[Val]:
        f, head = self.f, self.head
        bias = head.bias.row(key)[0]
        found = [x * head.scale + bias for x in products]
        if not head.causal:
            return found
        lead = (key - self.first).to(INT32)
        steps = (f.vector(range(start, start + self.lanes), INT32) for start in self.starts)
        return [f.select(step >= lead, x, -inf) for step, x in zip(steps, found, strict=True)]

    def exp(self, x: Val) -> Val:
        """Of a number up to 0. A result that would be denormal, and so slow, is 0."""
        floor = -80 if x.dtype == FLOAT32 else -700
        return self.f.select(x < floor, 0, math_functions.exp(x.max(floor)))

    def mix(
        self,
        target: _Rows,
        count: Val,
        weights: Memory,
        by_key: bool,
        source: _Rows,
        terms: Val,
        update: Callable[[Val, Memory, int, Val], Val],
    ) -> None:
        """Weighted sums of rows. The target has a row for each key if `by_key`, and else for each query.

        `update` takes a row's number, its memory, a column and the sums from there, and gives the new values.
        """
        f = self.f
        row_step, term_step = (self.width, 1) if by_key else (1, self.width)
        pieces = halves(target.width, self.lanes)
        most = 4 if accumulators() >= 16 else 2
        for group in (pieces[i : i + most] for i in range(0, len(pieces), most)):
            height = 8 if accumulators() >= 8 * len(group) else 4
            with f.loop(0, count, height) as top:
                numbers = [(top + i).min(count - 1) for i in range(height)]
                factors = [weights.offset(number * row_step) for number in numbers]
                kernel = Microkernel(f, weights.dtype, height, [size for _, size in group])
                with f.loop(0, terms) as term:
                    row, at = source.row(term), term * term_step
                    kernel.add_outer_product((x[at] for x in factors), [row.load(*piece) for piece in group])
                # All is read before any is written, as the last row may repeat.
                rows = [*map(target.row, numbers)]
                new = [
                    [update(number, row, start, x) for (start, _), x in zip(group, sums, strict=True)]
                    for number, row, sums in zip(numbers, rows, kernel.results(), strict=True)
                ]
                for row, vectors in zip(rows, new, strict=True):
                    for (start, _), vector in zip(group, vectors, strict=True):
                        row.store(start, vector)


class _Head:
    """Generates the work on one head of one group."""

    def __init__(self, f: Task, call: Call[AttentionRoutine], item: Val) -> None:
        self.f, self.scale, self.causal = f, call.routine.scale, call.routine.causal
        self.dtype = call.results[0].dtype
        self.lanes = vector_bytes() // self.dtype.itemsize
        self._heads = factor(call.shapes[2][1])
        self._head, group = item % self._heads, item // self._heads
        query_spans, key_spans, queries, keys, values, bias = (f.memory[x] for x in call.operands[:6])
        self._first_query, self.query_count = (query_spans[group * 2 + i].to(INT64) for i in range(2))
        self._first_key, self.key_count = (key_spans[group * 2 + i].to(INT64) for i in range(2))
        width, value_width = (factor(call.shapes[i][2]) for i in (2, 4))
        self.queries, self.keys = self.by_query(queries, width), self.by_key(keys, width)
        self.values, self.bias = self.by_key(values, value_width), self.by_key(bias, 1)

    def _rows(self, memory: Memory, width: int, first: Val) -> _Rows:
        return _Rows(memory.offset((first * self._heads + self._head) * width), self._heads * width, width)

    def by_query(self, memory: Memory, width: int) -> _Rows:
        return self._rows(memory, width, self._first_query)

    def by_key(self, memory: Memory, width: int) -> _Rows:
        return self._rows(memory, width, self._first_key)

    def blocks(self) -> Iterator[_Block]:
        """Wide ones, and a narrow one for the last queries. What the caller generates is put in loops."""
        f, width = self.f, _VECTORS * self.lanes
        wide_end = (self.query_count + (self.lanes - 1)) // width * width
        for begin, end, vectors in ((0, wide_end, _VECTORS), (wide_end, self.query_count, 1)):
            with f.loop(begin, end, vectors * self.lanes) as first:
                yield _Block(self, first, (self.query_count - first).min(vectors * self.lanes), vectors)


@contextmanager
def _each_head(f: Task, call: Call[AttentionRoutine]) -> Iterator[_Head]:
    """They are dealt out in turn, so that a long sequence is shared among the tasks."""
    items = f.length(call.shapes[0][0], call.counts) * factor(call.shapes[2][1])
    with f.loop(f.task, items, f.tasks) as item:
        yield _Head(f, call, item)


def _native(f: Task, call: Call[AttentionRoutine]) -> Native:
    def cost(counts: Mapping[Count, int]) -> tuple[int, int]:
        groups, keys = (resolve(call.shapes[i][0], counts) for i in (0, 3))
        return resolve(call.operands[2].size, counts) * keys // max(groups, 1) // 2, _TASKS_PER_THREAD

    return Native(f, cost)


def attention(call: Call[AttentionRoutine]) -> Native:
    f = Task(call.buffers)
    with _each_head(f, call) as head:
        result, statistics = (f.memory[x] for x in call.results)
        for block in head.blocks():
            _forward(block, head.by_query(result, head.values.width), head.by_query(statistics, 2))
    return _native(f, call)


def _forward(block: _Block, result: _Rows, statistics: _Rows) -> None:
    f, head = block.f, block.head
    queries = block.transpose(head.queries)
    powers, shifts, inverses, kept = block.room(_KEYS), block.room(1), block.room(1), block.room(1)
    highest = [f.cell(f.const(-inf, head.dtype, block.lanes)) for _ in block.starts]
    totals = [f.cell(f.const(0, head.dtype, block.lanes)) for _ in block.starts]
    for first, count in block.key_blocks():
        before = [cell.get() for cell in highest]

        def keep(key: Val, products: list[Val], first: Val = first) -> None:
            scores = block.scores(first + key, products)
            block.write(powers, key, scores)
            for cell, score in zip(highest, scores, strict=True):
                cell.set(cell.get().max(score))

        block.products(head.keys.from_(first), count, queries, keep)
        shift = [f.select(cell.get() > -inf, cell.get(), 0) for cell in highest]
        earlier = [
            cell.get() * block.exp(old - new) for cell, old, new in zip(totals, before, shift, strict=True)
        ]
        for cell, total in zip(totals, earlier, strict=True):
            cell.set(total)
        with f.loop(0, count) as key:
            found = [block.exp(x - top) for x, top in zip(block.read(powers, key), shift, strict=True)]
            block.write(powers, key, found)
            for cell, power in zip(totals, found, strict=True):
                cell.set(cell.get() + power)
        inverse = [f.select(cell.get().eq(0), 0, f.const(1, head.dtype) / cell.get()) for cell in totals]
        block.write(shifts, 0, shift)
        block.write(inverses, 0, inverse)
        block.write(kept, 0, [*map(Val.__mul__, earlier, inverse)])

        def update(query: Val, row: Memory, start: int, sums: Val, first: Val = first) -> Val:
            """After each block of keys, the result is right for the keys so far."""
            return sums * inverses[query] + row.load(start, sums.lanes, first > 0) * kept[query]

        block.mix(
            result.from_(block.first), block.count, powers, False, head.values.from_(first), count, update
        )
    with f.loop(0, block.count) as query:
        row = statistics.row(block.first + query)
        row[0], row[1] = shifts[query], inverses[query]


def attention_gradient(call: Call[AttentionRoutine]) -> Native:
    f = Task(call.buffers)
    with _each_head(f, call) as head:
        width, value_width = head.keys.width, head.values.width
        given = zip(call.operands[6:], (value_width, 2, value_width), strict=True)
        result, statistics, gradient = (head.by_query(f.memory[x], n) for x, n in given)
        for_queries = head.by_query(f.memory[call.results[0]], width)
        for_keys, for_values = (
            head.by_key(f.memory[x], n) for x, n in zip(call.results[1:], (width, value_width), strict=True)
        )
        with f.loop(0, head.key_count) as key:
            for rows in (for_keys, for_values):
                for start, size in halves(rows.width, head.lanes):
                    rows.row(key).store(start, f.const(0, head.dtype, size))
        for block in head.blocks():
            _backward(block, result, statistics, gradient, (for_queries, for_keys, for_values))
    return _native(f, call)


def _backward(
    block: _Block, result: _Rows, statistics: _Rows, gradient: _Rows, found: Sequence[_Rows]
) -> None:
    f, head = block.f, block.head
    for_queries, for_keys, for_values = found
    queries, incoming, outputs = map(block.transpose, (head.queries, gradient, result))
    weights, slopes, shifts, inverses, means = (block.room(n) for n in (_KEYS, _KEYS, 1, 1, 1))
    with f.loop(0, block.width) as query:
        row = statistics.row(block.first + query.min(block.count - 1))
        shifts[query], inverses[query] = row[0], row[1]
    # A softmax's gradient takes away the weighted mean of its own, which is this product.
    sums = [f.cell(f.const(0, head.dtype, block.lanes)) for _ in block.starts]
    with f.loop(0, result.width) as i:
        for cell, a, b in zip(sums, block.read(incoming, i), block.read(outputs, i), strict=True):
            cell.set(cell.get() + a * b)
    block.write(means, 0, [cell.get() for cell in sums])

    def adding(condition: Val) -> Callable[[Val, Memory, int, Val], Val]:
        return lambda _, row, start, x: x + row.load(start, x.lanes, condition)

    for first, count in block.key_blocks():

        def keep_scores(key: Val, products: list[Val], first: Val = first) -> None:
            block.write(weights, key, block.scores(first + key, products))

        block.products(head.keys.from_(first), count, queries, keep_scores)
        block.products(head.values.from_(first), count, incoming, lambda key, x: block.write(slopes, key, x))
        shift, inverse, mean = (block.read(x) for x in (shifts, inverses, means))
        with f.loop(0, count) as key:
            shares = [
                block.exp(x - a) * b for x, a, b in zip(block.read(weights, key), shift, inverse, strict=True)
            ]
            pairs = zip(shares, block.read(slopes, key), mean, strict=True)
            block.write(slopes, key, [share * (x - m) * head.scale for share, x, m in pairs])
            block.write(weights, key, shares)
        own, always = block.first, adding(f.const(1, BOOL))
        block.mix(for_values.from_(first), count, weights, True, gradient.from_(own), block.count, always)
        block.mix(for_keys.from_(first), count, slopes, True, head.queries.from_(own), block.count, always)
        keys = head.keys.from_(first)
        block.mix(for_queries.from_(own), block.count, slopes, False, keys, count, adding(first > 0))
