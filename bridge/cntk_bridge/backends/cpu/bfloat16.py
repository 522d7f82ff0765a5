"""AVX-512's instructions for bfloat16. Two neighbouring numbers are kept in one int32."""

from __future__ import annotations

from cntk_bridge.backends.cpu.task import Native, Task
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32, INT64
from cntk_bridge.compiler.ir.extents import factor, fixed, resolve
from cntk_bridge.compiler.ir.kernel import Call
from cntk_bridge.jit.llvm import Val

_ROWS = 8
_DOT, _FLOATS, _HALVES = "llvm.x86.avx512bf16.dpbf16ps.512", "<16 x float>", "<32 x bfloat>"


def add_products(total: Val, pair: Val, pairs: Val) -> Val:
    """Each lane of the total, plus the dot product of one pair with that lane's."""
    f = total.f
    f.declare(_DOT, f"{_FLOATS} {{}}({_FLOATS}, {_HALVES}, {_HALVES})")
    a, b = (f.define(f"bitcast {x.widen(16)} to {_HALVES}", INT32).text for x in (pair, pairs))
    return f.define(f"call {_FLOATS} @{_DOT}({total}, {_HALVES} {a}, {_HALVES} {b})", FLOAT32, 16)


def pairs_along(floats: Val) -> Val:
    """Each two neighbours of 32 floats."""
    halves = floats.f.define(f"fptrunc {floats} to {_HALVES}", INT32)
    return floats.f.define(f"bitcast {_HALVES} {halves.text} to <16 x i32>", INT32, 16)


def pairs_across(even: Val, odd: Val) -> Val:
    """Each lane of one vector with the same lane of the other."""
    return pairs_along(even.shuffle([i + half for i in range(16) for half in (0, 16)], odd))


def pack_weights(call: Call) -> Native:
    f = Task(call.buffers)
    source, result = f.memory[call.operands[0]], f.memory[call.results[0]]
    (panels, terms, width), columns = fixed(call.results[0].shape), factor(call.shapes[0][1])
    begin, end = f.share(f.const(terms, INT64))
    # A few rows at a time are read from end to end, and each panel gets them in one piece.
    with (
        f.loop(begin, end, _ROWS) as first,
        f.loop(0, panels) as panel,
        f.loop(first, (first + _ROWS).min(end)) as term,
    ):
        for offset in range(0, width, 16):
            column = panel * width + offset
            inside = f.vector(range(16), INT64) < columns - column
            even, odd = (source.load((term * 2 + i) * columns + column, 16, inside) for i in (0, 1))
            result.store((panel * terms + term) * width + offset, pairs_across(even, odd))
    return Native(f, lambda counts: (2 * terms * columns, 2))


def to_bfloat16(call: Call) -> Native:
    f = Task(call.buffers)
    source, result, size = f.memory[call.operands[0]], f.memory[call.results[0]], call.results[0].size
    begin, end = f.share(f.length(size, call.counts), 16)
    with f.loop(begin, end, 16) as at:
        inside = f.vector([i // 2 for i in range(32)], INT64) < end - at
        pairs = pairs_along(source.load(at * 2, 32, inside))
        result.store(at, pairs, f.vector(range(16), INT64) < end - at)
    return Native(f, lambda counts: (2 * resolve(size, counts), 2))
