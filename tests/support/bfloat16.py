"""AVX-512's instructions for bfloat16 in plain arithmetic, for processors that lack them."""

from cntk_bridge.backends.cpu import bfloat16, microkernel, packed_matmul, panel_gemm
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32
from cntk_bridge.jit import loader


def _halves(pairs):
    f, pairs = pairs.f, pairs.widen(16)
    high = f.define(f"and {pairs}, splat (i32 -65536)", INT32, 16)
    low = f.define(f"shl {pairs}, splat (i32 16)", INT32, 16)
    return [f.define(f"bitcast {x} to <16 x float>", FLOAT32, 16) for x in (high, low)]


def _add_products(total, pair, pairs):
    for a, b in zip(_halves(pair), _halves(pairs), strict=True):
        total = total + a * b
    return total


def _rounded(floats):
    """To the nearest, and ties to even."""
    f = floats.f
    bits = f.define(f"bitcast {floats} to <32 x i32>", INT32, 32)
    odd = f.define(f"lshr {bits}, splat (i32 16)", INT32, 32) & 1
    upper = f.define(f"lshr {bits + odd + 0x7FFF}, splat (i32 16)", INT32, 32)
    halves = f.define(f"trunc {upper} to <32 x i16>", INT32)
    return f.define(f"bitcast <32 x i16> {halves.text} to <16 x i32>", INT32, 16)


def emulate_if_missing(monkeypatch):
    if loader.has_bfloat16():
        return
    monkeypatch.setattr(loader, "has_bfloat16", lambda: True)
    monkeypatch.setattr(microkernel, "add_products", _add_products)
    monkeypatch.setattr(bfloat16, "pairs_along", _rounded)
    # The code that is kept for one description must not stand in for another machine's.
    version = f"{loader._generator_version()}bfloat16"
    monkeypatch.setattr(loader, "_generator_version", lambda: version)
    for module in (microkernel, packed_matmul, panel_gemm):
        monkeypatch.setattr(module, "vector_bytes", lambda: 64)
    for module in (microkernel, packed_matmul):
        monkeypatch.setattr(module, "accumulators", lambda: 28)
