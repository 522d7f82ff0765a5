"""Generates a portable routine as a kernel, with a thread or a block of threads for each item."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np

from cntk_bridge.backends.cuda.launch import Chain, Grid, Sizes, counted_part, real_length
from cntk_bridge.backends.portable.table import PORTABLE
from cntk_bridge.compiler.ir.dtypes import BOOL, INT64, DType
from cntk_bridge.compiler.ir.extents import Extent, ceil_div, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import Size

_THREADS = 64
_MOST_BLOCKS = 4096
# From this many results for each item on, sharing it among blocks is worth a launch for each barrier.
_WORTH_PASSES = 1 << 13


@dataclass(frozen=True, eq=False)
class _CudaValue:
    """A literal or a variable. Every operator defines a new variable."""

    w: _CudaWriter
    text: str
    dtype: DType

    def _apply(self, symbol: str, other: _CudaValue | float, dtype: DType | None = None) -> _CudaValue:
        return self.w.define(f"{self.text} {symbol} {self.w.like(self, other).text}", dtype or self.dtype)

    __add__, __sub__ = partialmethod(_apply, "+"), partialmethod(_apply, "-")
    __mul__, __truediv__ = partialmethod(_apply, "*"), partialmethod(_apply, "/")
    __and__, __or__, __mod__ = (
        partialmethod(_apply, "&"),
        partialmethod(_apply, "|"),
        partialmethod(_apply, "%"),
    )
    __lt__, __le__ = partialmethod(_apply, "<", dtype=BOOL), partialmethod(_apply, "<=", dtype=BOOL)
    __gt__, __ge__ = partialmethod(_apply, ">", dtype=BOOL), partialmethod(_apply, ">=", dtype=BOOL)
    eq, ne = partialmethod(_apply, "==", dtype=BOOL), partialmethod(_apply, "!=", dtype=BOOL)

    def min(self, other: _CudaValue | float) -> _CudaValue:
        return self.w.select(self > other, other, self)

    def max(self, other: _CudaValue | float) -> _CudaValue:
        return self.w.select(self < other, other, self)

    def to(self, dtype: DType) -> _CudaValue:
        return self.w.define(self.text, dtype)


class _CudaCell(_CudaValue):
    def get(self) -> _CudaValue:
        return self.to(self.dtype)

    def set(self, value: _CudaValue | float) -> None:
        self.w.lines.append(f"{self.text} = {self.w.like(self, value).text};")


class _Array(_CudaValue):
    def _element(self, index: _CudaValue | int) -> _CudaCell:
        place = index if isinstance(index, _CudaValue) else self.w.const(index, INT64)
        return _CudaCell(self.w, f"{self.text}[{place.text}]", self.dtype)

    def __getitem__(self, index: _CudaValue | int) -> _CudaValue:
        return self._element(index).get()

    def __setitem__(self, index: _CudaValue | int, value: _CudaValue | float) -> None:
        self._element(index).set(value)
        self.w.can_spread &= self.w.in_parallel_loop


class _CudaWriter:
    def __init__(self, call: Call) -> None:
        self.lines: list[str] = []
        self.arrays = {x: _Array(self, f"a{i}", x.dtype) for i, x in enumerate(call.buffers)}
        self.operands, self.results = ([self.arrays[x] for x in xs] for xs in (call.operands, call.results))
        self._call = call
        self.in_parallel_loop = False
        # Blocks can share an item, with a launch for each barrier, if it writes only in parallel loops.
        self.can_spread = True
        self.barriers = 0
        self._depth = 0

    def define(self, text: str, dtype: DType) -> _CudaValue:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{dtype.c} {name} = {text};")
        return _CudaValue(self, name, dtype)

    def const(self, value: float, dtype: DType) -> _CudaValue:
        if isinstance(value, Size):
            return self.length(value).to(dtype)
        if math.isinf(value):
            return self.define(f"__int_as_float({np.float32(value).view(np.int32)})", dtype)
        return self.define(repr(value), dtype)

    def like(self, model: _CudaValue, value: _CudaValue | float) -> _CudaValue:
        return value if isinstance(value, _CudaValue) else self.const(value, model.dtype)

    def length(self, extent: Extent) -> _CudaValue:
        return self.define(real_length(extent, self._call), INT64)

    def cell(self, initial: _CudaValue) -> _CudaCell:
        return _CudaCell(self, initial.to(initial.dtype).text, initial.dtype)

    def select(self, condition: _CudaValue, yes: Any, no: Any) -> _CudaValue:
        model = yes if isinstance(yes, _CudaValue) else no
        yes, no = self.like(model, yes), self.like(model, no)
        return self.define(f"{condition.text} ? {yes.text} : {no.text}", model.dtype)

    def function(self, op: Opcode, x: _CudaValue) -> _CudaValue:
        return self.define(f"{'fabs' if op is Opcode.ABS else op}({x.text})", x.dtype)

    @contextmanager
    def _block(self, head: str, value: Any = None) -> Iterator[Any]:
        self.lines.append(head + " {")
        self._depth += 1
        yield value
        self._depth -= 1
        self.lines.append("}")

    def when(self, condition: _CudaValue) -> AbstractContextManager[None]:
        return self._block(f"if ({condition.text})")

    @contextmanager
    def while_(self, condition: Callable[[], _CudaValue]) -> Iterator[None]:
        with self._block("for (;;)"):
            self.lines.append(f"if (!{condition().text}) break;")
            yield

    def loop(
        self, begin: Any, end: Any, first: str = "0", step: str = "1"
    ) -> AbstractContextManager[_CudaValue]:
        i = self.define(first, INT64) + begin
        return self._block(f"for (; {i.text} < {self.like(i, end).text}; {i.text} += {step})", i)

    @contextmanager
    def parallel_loop(self, begin: Any, end: Any) -> Iterator[_CudaValue]:
        first, step = f"block % parts * {_THREADS} + threadIdx.x", f"parts * {_THREADS}"
        with (
            self._block(f"if (pass < 0 || pass == {self.barriers})"),
            self.loop(begin, end, first, step) as i,
        ):
            self.in_parallel_loop = True
            yield i
            self.in_parallel_loop = False

    def barrier(self) -> None:
        self.lines.append("__syncthreads();")
        self.barriers += 1
        self.can_spread &= self._depth == 1


def generate_portable(call: Call) -> Chain:
    w = _CudaWriter(call)
    routine = PORTABLE[type(call.routine)]
    items = call.shapes[0][0]
    item = w.define("block / parts" if routine.per_block else f"(i64)block * {_THREADS} + threadIdx.x", INT64)
    with w.when(item < w.length(items)):
        routine.write(w, call, item)
    passes = range(w.barriers + 1) if routine.per_block and w.can_spread else ()

    def grids(sizes: Sizes) -> list[Grid]:
        blocks = ceil_div(resolve(items, sizes.capacities), 1 if routine.per_block else _THREADS)
        width = resolve(call.results[0].size, sizes.capacities) // max(blocks, 1)
        parts = min(width // _THREADS, _MOST_BLOCKS // max(blocks, 1))
        if not passes or parts < 2 or (len(passes) > 1 and width < _WORTH_PASSES):
            return [Grid(blocks, (-1, 1))]
        return [Grid(blocks * parts, (i, parts)) for i in passes]

    pointers = {f"{x.dtype.c}* {array.text}": x for x, array in w.arrays.items()}
    body = "\n".join(w.lines)
    return [counted_part(call, body, pointers, _THREADS, grids, ["pass", "parts"], 0, "portable")]
