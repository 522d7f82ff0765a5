"""Generates a kernel as CUDA C. A group of lanes takes each row and shares out each of its loops."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from cntk_bridge.backends.cuda.launch import THREADS, WORKSPACE, Grid, Part, Sizes, covering, power_of_two
from cntk_bridge.backends.cuda.passes import MOST_ROWS, Passes, by_results, is_long
from cntk_bridge.backends.emitter import Emitter, loaded
from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32, DType
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import Dim, ceil_div, factor
from cntk_bridge.compiler.ir.kernel import (
    IDENTITY,
    RUN_TERMS,
    Buffer,
    Call,
    Kernel,
    Loop,
    Reduction,
    Repeat,
    Store,
)
from cntk_bridge.compiler.ir.opcodes import FUNCTIONS, Opcode

_WARP = 32
_SHARED_BYTES = 20480  # for private buffers; with `combine`'s 8 KB it stays within a block's 48 KB
# In a small product a lane takes up to so many terms of a result, which is cheaper than combining lanes.
_OWN_TERMS = 16
_OPERATORS = {
    Opcode.ADD: "+",
    Opcode.SUB: "-",
    Opcode.MUL: "*",
    Opcode.DIV: "/",
    Opcode.XOR: "^",
    Opcode.SHR: ">>",
    Opcode.AND: "&",
}
_COMPARISONS = {Opcode.LT: "<", Opcode.LE: "<=", Opcode.EQ: "==", Opcode.NE: "!="}


def _literal(value: float, dtype: DType) -> str:
    if dtype == FLOAT32:
        with np.errstate(over="ignore"):
            single = np.float32(value)
        return f"({float(single)!r}f)" if np.isfinite(single) else f"__int_as_float({single.view(np.int32)})"
    if dtype == FLOAT64:
        bits = struct.unpack("q", struct.pack("d", value))[0]
        return f"({float(value)!r})" if math.isfinite(value) else f"__longlong_as_double({bits}LL)"
    return f"(({dtype.c}){int(value)}LL)"


class _LaneGrid(NamedTuple):
    """A row's lanes as results by terms, with neighbours in memory on neighbouring lanes."""

    results: int
    terms: int
    vertical: bool

    @staticmethod
    def across_results(size: int, lanes: int) -> _LaneGrid:
        results = lanes if size >= lanes else min(power_of_two(size), _WARP)
        return _LaneGrid(results, lanes // results, True)

    @staticmethod
    def along_terms(wanted: int, lanes: int) -> _LaneGrid:
        terms = lanes if power_of_two(wanted) >= lanes else min(power_of_two(wanted), _WARP)
        return _LaneGrid(lanes // terms, terms, False)

    @property
    def result(self) -> str:
        return f"lane % {self.results}" if self.vertical else f"lane / {self.terms}"

    @property
    def term(self) -> str:
        return f"lane / {self.results}" if self.vertical else f"lane % {self.terms}"

    @property
    def spacing(self) -> int:
        """How far apart the lanes of one result are."""
        return self.results if self.vertical and self.terms > 1 else 1


def _in_fours(index: Expr, var: Expr) -> bool:
    """Whether four steps of the variable, from a multiple of four, are one aligned piece of memory."""
    steps, offset = e.terms(index)
    return e.stride(index, var) == 1 and all(
        n % 4 == 0 for n in (offset, *(steps[x] for x in steps if x is not var))
    )


def _vector_axis(loop: Loop) -> Expr | None:
    """The variable that each lane takes four steps of at once, if the loop allows that."""
    if loop.reduction:
        last = loop.reduction.ranges[-1]
        return last.var if last.fixed and last.var.extent % 4 == 0 and not loop.reduction.vertical else None
    if loop.axes and loop.axes[-1].extent % 4 == 0:
        var = loop.axes[-1]
        return var if all(_in_fours(store.index, var) for store in loop.stores) else None
    return None


def _is_small_product(loop: Loop) -> bool:
    """Whether a loop takes short sums of products, in which one factor serves all of the row's results."""
    value, reduction = loop.stores[0].value, loop.reduction
    if not reduction or not reduction.ranges[0].fixed or reduction.work > 16 * _OWN_TERMS or not loop.axes:
        return False
    return value.op is Opcode.MUL and any(x.vars.isdisjoint(loop.axes) for x in value.args)


def _useful_lanes(loop: Loop) -> int:
    if loop.reduction and _is_small_product(loop):
        return loop.size * ceil_div(loop.reduction.work, _OWN_TERMS)
    return loop.work // (4 if _vector_axis(loop) else 1)


def _lanes(kernel: Kernel) -> int:
    span = max(map(_useful_lanes, kernel.loops))
    if span <= 4 * _WARP:
        return min(power_of_two(span), _WARP)
    few_rows = isinstance(kernel.rows, int) and kernel.rows < 128
    if span >= 32 * THREADS or (few_rows and span > THREADS and any(x.reduction for x in kernel.loops)):
        return 1024
    return THREADS if few_rows else min(power_of_two(span // 2), THREADS)


def generate_kernel(kernel: Kernel) -> Part:
    passes = Passes(kernel) if any(map(is_long, kernel.loops)) else None
    writer = _CudaKernelWriter(kernel, passes)
    writer.line(f"if (row >= {writer.value(kernel.row.end)}) return;")
    writer.write_loops(kernel.loops)
    pointers = writer.pointers(kernel.buffers)
    if passes:
        return writer.part(pointers | {"char* workspace": WORKSPACE}, passes.grids, ["pass", "parts"])
    return writer.part(pointers, writer.one_grid)


def generate_scan(scan: Call, body: Repeat, step: Kernel) -> Part:
    """A whole scan in one launch: each row goes through the time steps in the table."""
    table = scan.operands[0]
    writer = _CudaKernelWriter(step)
    length = f"(i64)count[0] * {factor(table.size)}"
    with writer.block(f"for (const double *entry = steps, *end = steps + {length}; entry < end; entry += 2)"):
        writer.line("if (!entry[1]) break;")
        writer.write_time_step(body, step.loops, "entry")
    assert isinstance(table.size, Dim)
    pointers = {"const double* steps": table, "const double* count": scan.counts[table.size.count]}
    return writer.part(pointers | writer.scan_pointers(scan, body), writer.one_grid, family="scan")


def generate_seam(scan: Call, body: Repeat, both: Kernel, ending: int) -> Part:
    """The end of one time step, which is the first `ending` loops, and the beginning of the next."""
    writer = _CudaKernelWriter(both)
    writer.write_time_step(body, both.loops[:ending], "entry")
    writer.write_time_step(body, both.loops[ending:], "entry + 2")
    return writer.part(
        {"const double* entry": body.offset} | writer.scan_pointers(scan, body), writer.one_grid
    )


def _spread(place: str, count: int, shared_out: bool) -> tuple[str, str]:
    """A place among so many, and their number, counted over all the blocks that share a loop."""
    return (f"(share * {count} + {place})", f"(shares * {count})") if shared_out else (place, str(count))


def _guard_of(load: Expr) -> Expr | None:
    """Where a load counts. A gather reads row 0 for a missing row, which a scan may be writing."""
    if len(load.args) > 1:
        return load.args[1]
    casts = (x.args[0] for x in e.terms(load.args[0])[0] if x.op is Opcode.CAST)
    rows = (x for x in casts if x.op is Opcode.WHERE and x.args[2] is e.number(0, INT32))
    in_history = isinstance(load.attr.key, tuple) and load.attr.key[0] == "history"
    return next((x.args[0] for x in rows), None) if in_history else None


class _CudaKernelWriter(Emitter[str]):
    def __init__(self, kernel: Kernel, passes: Passes | None = None) -> None:
        super().__init__()
        self.kernel = kernel
        self.passes = passes
        self.lines: list[str] = []
        self.names = {x: f"b{i}" for i, x in enumerate([*kernel.buffers, *kernel.private])}
        self.lanes = lanes = max(_lanes(kernel), THREADS) if passes else _lanes(kernel)
        sizes = {x: ceil_div(width, 4) * 4 * x.dtype.itemsize for x, width in kernel.private.items()}
        self.row_bytes = sum(sizes.values())
        fitting = power_of_two(_SHARED_BYTES // max(self.row_bytes, 1) + 1) // 2
        self.rows_per_block = rows = 1 if lanes > _WARP else min(THREADS // lanes, fitting)
        self.line(f"const int lane = threadIdx.x % {lanes}, slot = threadIdx.x / {lanes};")
        if passes:
            self.line("const unsigned shares = pass % 2 ? parts : 1, share = block % shares;")
        self.line(f"const i64 row = (i64){'(block / shares)' if passes else 'block'} * {rows} + slot;")
        start = 0
        for buffer, size in sizes.items():
            name, kind = self.names[buffer], buffer.dtype.c
            self.line(f"__shared__ Four<{kind}> {name}_rows[{rows}][{size // (4 * buffer.dtype.itemsize)}];")
            place = f"({kind}*){name}_rows[slot]"
            if passes:  # shared memory does not last from one pass to the next
                place = f"parts > 1 ? ({kind}*)(workspace + row * {self.row_bytes} + {start}) : {place}"
            self.line(f"{kind}* const {name} = {place};")
            start += size

    def pointers(self, buffers: Sequence[Buffer], changing: Sequence[Buffer] = ()) -> dict[str, Buffer]:
        """The declarations of arguments. `changing` are written under another name."""
        written = {store.buffer for loop in self.kernel.loops for store in loop.stores}
        return {
            f"{x.dtype.c}* {self.names[x]}"
            if x in written or x.alias in changing
            else f"const {x.dtype.c}* __restrict__ {self.names[x]}": x.alias or x
            for x in buffers
        }

    def part(
        self,
        pointers: dict[str, Buffer],
        grids: Callable[[Sizes], Sequence[Grid]],
        numbers: Sequence[str] = (),
        family: str = "simple",
    ) -> Part:
        rows = self.rows_per_block
        body = "\n".join(self.lines)
        return Part(body, pointers, self.lanes * rows, grids, numbers, self.row_bytes * rows, family)

    @property
    def one_grid(self) -> Callable[[Sizes], list[Grid]]:
        return covering(self.kernel.rows, self.rows_per_block)

    def scan_pointers(self, scan: Call, body: Repeat) -> dict[str, Buffer]:
        return self.pointers(
            [x for x in self.kernel.buffers if x not in (body.offset, body.rows)], scan.results
        )

    def write_time_step(self, body: Repeat, loops: Sequence[Loop], entry: str) -> None:
        """`entry` points to the step's offset and its number of rows."""
        with self.block(""):
            for i, buffer in enumerate((body.offset, body.rows)):
                if buffer in self.names:
                    self.line(f"const double* const {self.names[buffer]} = {entry} + {i};")
            with self.block(f"if (row < {self.value(self.kernel.row.end)})"):
                self.write_loops(loops)
                self.line(f"sync_row<{self.lanes}>();")

    def write_loops(self, loops: Sequence[Loop]) -> None:
        for i, loop in enumerate(loops):
            if i:
                self.line(f"sync_row<{self.lanes}>();")
            number = self.passes.numbers[loop] if self.passes else 0
            head = f"if (pass < 0 || pass == {number})" if self.passes else ""
            with self.block(head, self._row):
                if loop.reduction:
                    self._reduce(loop, loop.reduction, shared_out=number % 2 == 1)
                else:
                    self._map(loop, shared_out=number % 2 == 1)
            if number % 2 and loop.reduction and not by_results(loop):
                with self.block(f"if (pass == {number + 1})", self._row):
                    self._finish(loop, loop.reduction)

    @property
    def _row(self) -> dict[Expr, str]:
        return {self.kernel.row.var: "row"} if self.kernel.rows != 1 else {}

    def line(self, text: str) -> None:
        self.lines.append("  " * len(self.known.maps) + text)

    @contextmanager
    def block(self, head: str, bindings: dict[Expr, str] | None = None) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        with self.scope(bindings or {}):
            yield
        self.line("}")

    def define(self, kind: str, text: str) -> str:
        name = f"v{len(self.lines)}"
        self.line(f"{kind} {name} = {text};")
        return name

    def element(self, buffer: Buffer, index: Expr) -> str:
        if buffer in self.kernel.private:
            index += self.kernel.row.var * -self.kernel.private[buffer]
        return f"{self.names[buffer]}[{self.value(index)}]"

    def bind(self, position: str, variables: Sequence[Expr]) -> None:
        """Give the variables their values at a flat position."""
        for i, var in enumerate(variables):
            text = f"{position} / {math.prod(x.extent for x in variables[i + 1 :])}"
            self.known[var] = self.define("const i64", f"{text} % {var.extent}" if i else text)

    @contextmanager
    def fours(self, loop: Loop, var: Expr | None) -> Iterator[None]:
        """Repeat what is generated inside for four steps of `var`, whose loads are made four at a time."""
        if var is None:
            yield
            return
        first = self.known.pop(var)
        self.hoist(loop.roots())
        forwarded = {loaded(store) for store in loop.stores if store.buffer.kind == "temporary"}
        steps = {var: f"({first} + j)"}
        for load in loop.loads():
            if len(load.args) == 1 and _in_fours(load.args[0], var) and load not in forwarded:
                kind = f"const Four<{load.dtype.c}>"
                start = self.element(load.attr, load.args[0] + var * -1)
                text = f"*({kind}*)(&{start} + {first})"
                if guard := _guard_of(load):
                    text = f"{self.value(guard)} ? {text} : Four<{load.dtype.c}>{{}}"
                steps[load] = self.define(kind, text) + ".at[j]"
        self.line("#pragma unroll")
        with self.block("for (int j = 0; j < 4; ++j)", steps):
            yield
        self.known[var] = first

    def _map(self, loop: Loop, shared_out: bool) -> None:
        var = _vector_axis(loop)
        step = 4 if var else 1
        if loop.axes:
            self.hoist(loop.roots())
        kept = [store for store in loop.stores if store.buffer not in self.kernel.unstored]
        lane, lanes = _spread("lane", self.lanes, shared_out)
        with self.block(f"for (unsigned at = {lane} * {step}; at < {loop.size}; at += {lanes} * {step})"):
            self.bind("at", loop.axes)
            results = {store: self.define(f"Four<{store.buffer.dtype.c}>", "{}") for store in kept if var}
            with self.fours(loop, var):
                for store in loop.stores:
                    value = self.value(store.value)
                    if store in results:
                        self.line(f"{results[store]}.at[j] = {value};")
                    elif store in kept:
                        self._store(store, value)
                    self.forward(store, value)
            for store, values in results.items():
                self._store(store, values, four=True)

    def _store(self, store: Store, value: str, four: bool = False) -> None:
        target = self.element(store.buffer, store.index)
        if store.add:
            text = f"{'add_four' if four else 'atomicAdd'}(&{target}, {value});"
        elif not four:
            text = f"{target} = {value};"
        elif store.buffer in self.kernel.private:
            text = f"*(Four<{store.buffer.dtype.c}>*)&{target} = {value};"
        else:
            text = f"store_four(&{target}, {value});"
        self.line(f"if ({self.value(store.guard)}) {text}" if store.guard else text)

    def _reduce(self, loop: Loop, reduction: Reduction, shared_out: bool) -> None:
        """Blocks that share it take other results if there are many, and otherwise other terms."""
        store = loop.stores[0]
        var = _vector_axis(loop)
        step = 4 if var else 1
        if reduction.vertical:
            grid = _LaneGrid.across_results(loop.size, self.lanes)
        else:
            wanted = ceil_div(reduction.work, _OWN_TERMS if _is_small_product(loop) else step)
            grid = _LaneGrid.along_terms(wanted, self.lanes)
        partial = shared_out and not by_results(loop)
        term, terms = _spread(grid.term, grid.terms, partial)
        leading, *rest = reduction.ranges
        count = f"{self.value(leading.end)} * {math.prod(span.var.extent for span in rest)}"
        counter = "unsigned" if leading.fixed and reduction.work < 2**31 else "i64"
        start = f"{self.value(leading.begin)} + {term} * {step}"
        head = f"for ({counter} k = {start}; at < {loop.size} && k < {count}; k += {terms} * {step})"
        self.hoist(loop.roots())
        with self._results(loop, grid, shared_out and not partial):
            with self._terms(reduction, store.value.dtype, grid, head, step):
                self.bind("k", [span.var for span in reduction.ranges])
                with self.fours(loop, var):
                    self.line(
                        f"total = {reduction.reducer.capitalize()}()(total, {self.value(store.value)});"
                    )
            if partial:
                mine = f"parts > 1 && at < {loop.size} && {grid.term} == 0"
                self.line(f"if ({mine}) {self._partial(loop, 'share')} = total;")
            self._store_total(loop, grid, "parts == 1 && " if partial else "")

    def _finish(self, loop: Loop, reduction: Reduction) -> None:
        """Combine what the blocks of the pass before have left."""
        grid = _LaneGrid.across_results(loop.size, self.lanes)
        head = f"for (unsigned k = {grid.term}; at < {loop.size} && k < parts; k += {grid.terms})"
        with self._results(loop, grid, False):
            with self._terms(reduction, loop.stores[0].value.dtype, grid, head, 1):
                self.line(f"total = {reduction.reducer.capitalize()}()(total, {self._partial(loop, 'k')});")
            self._store_total(loop, grid)

    def _partial(self, loop: Loop, share: str) -> str:
        start = f"({loop.stores[0].value.dtype.c}*)(workspace + {MOST_ROWS * self.row_bytes})"
        return f"({start})[(row * parts + {share}) * {loop.size} + at]"

    @contextmanager
    def _results(self, loop: Loop, grid: _LaneGrid, shared_out: bool) -> Iterator[None]:
        first, step = _spread("0", grid.results, shared_out)
        with self.block(f"for (unsigned first = {first}; first < {loop.size}; first += {step})"):
            self.line(f"const unsigned at = first + {grid.result};")
            self.bind("at", loop.axes)
            yield

    @contextmanager
    def _terms(
        self, reduction: Reduction, dtype: DType, grid: _LaneGrid, head: str, step: int
    ) -> Iterator[None]:
        """A loop in which each lane adds to its `total`. Afterwards all a result's lanes have the whole."""
        in_runs = reduction.needs_runs(dtype, grid.terms)
        self.line(f"{dtype.c} total = {_literal(IDENTITY[reduction.reducer], dtype)};")
        if in_runs:
            self.line("LongSum earlier;")
        with self.block(head):
            yield
            if in_runs:
                self.line(f"earlier.count<{RUN_TERMS // step}>(total);")
        if in_runs:
            self.line("total = earlier.plus(total);")
        lanes = f"{self.lanes}, {grid.spacing}, {grid.terms}"
        self.line(f"total = combine<{lanes}>(total, {reduction.reducer.capitalize()}());")

    def _store_total(self, loop: Loop, grid: _LaneGrid, condition: str = "") -> None:
        store = loop.stores[0]
        with self.block(f"if ({condition}at < {loop.size} && {grid.term} == 0)"):
            self._store(store, f"({store.buffer.dtype.c})total")

    def emit(self, node: Expr) -> str:
        if node.op is Opcode.CONST:
            return _literal(node.attr, node.dtype)
        return self.define(f"const {node.dtype.c}", self._formula(node))

    def _formula(self, node: Expr) -> str:
        op = node.op
        if op is Opcode.LOAD:
            text = self.element(node.attr, node.args[0])
            return f"{self.value(guard)} ? {text} : 0" if (guard := _guard_of(node)) else text
        args = [self.value(x) for x in node.args]
        if op is Opcode.AFFINE:
            return " + ".join(
                [*(f"{x} * {n}" for x, n in zip(args, node.attr[0], strict=True)), str(node.attr[1])]
            )
        if op in (Opcode.FLOORDIV, Opcode.MOD):
            kind = "unsigned" if node.args[0].high < 2**32 else "unsigned long long"
            return f"({kind}){args[0]} {'/' if op is Opcode.FLOORDIV else '%'} {node.attr}u"
        if op is Opcode.CAST:
            return f"({node.dtype.c}){args[0]}"
        if op is Opcode.WHERE:
            return "{} ? {} : {}".format(*args)
        if op is Opcode.NEG:
            return f"-{args[0]}"
        if op in FUNCTIONS:
            name = "fabs" if op is Opcode.ABS else op
            suffix = "f" if node.dtype is FLOAT32 else ""
            return f"{name}{suffix}({', '.join(args)})"
        if node.dtype == INT32:
            args = [f"(unsigned){x}" for x in args]  # so that overflow wraps around
        return f"{args[0]} {(_OPERATORS | _COMPARISONS)[op]} {args[1]}"
