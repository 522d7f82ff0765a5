"""Generates a kernel as CUDA C. A group of lanes takes each row and shares out each of its loops."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cntk_bridge.backends.cuda.launch import THREADS, Launch, define, power_of_two
from cntk_bridge.backends.emitter import Emitter, loaded
from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import FLOAT32, FLOAT64, INT32, DType
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.extents import ceil_div
from cntk_bridge.compiler.ir.kernel import IDENTITY, RUN_TERMS, Buffer, Kernel, Loop, Reduction, Store
from cntk_bridge.compiler.ir.opcodes import FUNCTIONS, Opcode

_WARP = 32
_SHARED_BYTES = 20480  # for private buffers; with `combine`'s 8 KB it stays within a block's 48 KB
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


def _lanes(kernel: Kernel) -> int:
    span = max(loop.work // (4 if _vector_axis(loop) else 1) for loop in kernel.loops)
    if span <= 4 * _WARP:
        return min(power_of_two(span), _WARP)
    few_rows = isinstance(kernel.rows, int) and kernel.rows < 128
    return min(power_of_two(span), 1024) if few_rows else min(power_of_two(span // 2), THREADS)


def generate_kernel(kernel: Kernel) -> Launch:
    writer = _CudaKernelWriter(kernel)
    written = {store.buffer for loop in kernel.loops for store in loop.stores}
    parameters = [
        f"{x.dtype.c}* b{i}" if x in written else f"const {x.dtype.c}* __restrict__ b{i}"
        for i, x in enumerate(kernel.buffers)
    ]
    threads = writer.lanes * writer.rows_per_block
    name, source = define(parameters, "\n".join(writer.lines), threads)
    return Launch(name, source, kernel.buffers, kernel.rows, writer.rows_per_block, threads)


class _CudaKernelWriter(Emitter[str]):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.lines: list[str] = []
        self.names = {x: f"b{i}" for i, x in enumerate([*kernel.buffers, *kernel.private])}
        self.lanes = lanes = _lanes(kernel)
        fours = {x: ceil_div(width, 4) for x, width in kernel.private.items()}
        row_bytes = sum(4 * count * x.dtype.itemsize for x, count in fours.items())
        fitting = power_of_two(_SHARED_BYTES // max(row_bytes, 1) + 1) // 2
        self.rows_per_block = rows = 1 if lanes > _WARP else min(THREADS // 2 // lanes, fitting)
        self.line(f"const int lane = threadIdx.x % {lanes}, slot = threadIdx.x / {lanes};")
        self.line(f"const i64 row = (i64)blockIdx.x * {rows} + slot;")
        self.line(f"if (row >= {self.value(kernel.row.end)}) return;")
        for buffer, count in fours.items():
            name = self.names[buffer]
            kind = buffer.dtype.c
            self.line(f"__shared__ Four<{kind}> {name}_rows[{rows}][{count}];")
            self.line(f"{kind}* const {name} = ({kind}*){name}_rows[slot];")
        for i, loop in enumerate(kernel.loops):
            if i:
                self.line(f"sync_row<{lanes}>();")
            with self.block("", {kernel.row.var: "row"} if kernel.rows != 1 else {}):
                if loop.reduction:
                    self._reduce(loop, loop.reduction)
                else:
                    self._map(loop)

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
                steps[load] = self.define(kind, f"*({kind}*)(&{start} + {first})") + ".at[j]"
        self.line("#pragma unroll")
        with self.block("for (int j = 0; j < 4; ++j)", steps):
            yield
        self.known[var] = first

    def _map(self, loop: Loop) -> None:
        var = _vector_axis(loop)
        step = 4 if var else 1
        if loop.axes:
            self.hoist(loop.roots())
        kept = [store for store in loop.stores if store.buffer not in self.kernel.unstored]
        with self.block(f"for (unsigned at = lane * {step}; at < {loop.size}; at += {self.lanes * step})"):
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

    def _reduce(self, loop: Loop, reduction: Reduction) -> None:
        """Lanes form a grid of results by terms, with neighbours in memory on neighbouring lanes."""
        store = loop.stores[0]
        var = _vector_axis(loop)
        lanes = self.lanes
        step = 4 if var else 1
        if reduction.vertical:
            results = min(power_of_two(loop.size), lanes, _WARP)
            terms = lanes // results
            spacing = results
            if lanes > _WARP and loop.size >= lanes:
                results, terms, spacing = lanes, 1, 1
            result, term = f"lane % {results}", f"lane / {results}"
        else:
            terms = min(power_of_two(reduction.work // step), lanes)
            spacing = 1
            terms = terms if terms == lanes else min(terms, _WARP)
            results = lanes // terms
            result = f"lane / {terms}"
            term = f"lane % {terms}"
        dtype = store.value.dtype
        op = reduction.reducer.capitalize()
        in_runs = reduction.needs_runs(dtype, terms)
        leading, *rest = reduction.ranges
        count = f"{self.value(leading.end)} * {math.prod(span.var.extent for span in rest)}"
        counter = "unsigned" if leading.fixed and reduction.work < 2**31 else "i64"
        self.hoist(loop.roots())
        with self.block(f"for (unsigned first = 0; first < {loop.size}; first += {results})"):
            self.line(f"const unsigned at = first + {result};")
            self.bind("at", loop.axes)
            self.line(f"{dtype.c} total = {_literal(IDENTITY[reduction.reducer], dtype)};")
            if in_runs:
                self.line("LongSum earlier;")
            start = f"{self.value(leading.begin)} + {term} * {step}"
            head = f"for ({counter} k = {start}; at < {loop.size} && k < {count}; k += {terms * step})"
            with self.block(head):
                self.bind("k", [span.var for span in reduction.ranges])
                with self.fours(loop, var):
                    self.line(f"total = {op}()(total, {self.value(store.value)});")
                if in_runs:
                    self.line(f"earlier.count<{RUN_TERMS // step}>(total);")
            if in_runs:
                self.line("total = earlier.plus(total);")
            self.line(f"total = combine<{lanes}, {spacing}, {terms}>(total, {op}());")
            with self.block(f"if (at < {loop.size} && {term} == 0)"):
                self._store(store, f"({store.buffer.dtype.c})total")

    def emit(self, node: Expr) -> str:
        if node.op is Opcode.CONST:
            return _literal(node.attr, node.dtype)
        return self.define(f"const {node.dtype.c}", self._formula(node))

    def _formula(self, node: Expr) -> str:
        op = node.op
        if op is Opcode.LOAD:
            text = self.element(node.attr, node.args[0])
            return f"{self.value(node.args[1])} ? {text} : 0" if len(node.args) > 1 else text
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
