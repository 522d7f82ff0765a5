"""What a step becomes on a GPU: a list of kernel launches and library calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cntk_bridge.compiler.ir.extents import Dim, Extent
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Repeat
from cntk_bridge.jit.cache import digest

THREADS = 256


class Launch(NamedTuple):
    """A kernel whose grid covers `items`, `per_block` to a block, at the capacity of the counts.

    Its arguments are the buffers' addresses, then the capacity of each of `limits`.
    """

    name: str
    source: str
    buffers: Sequence[Buffer]
    items: Extent
    per_block: int
    threads: int
    limits: Sequence[Extent] = ()


class CublasCall(NamedTuple):
    """A matmul, done by cuBLAS at the capacity of the counts."""

    call: Call


class TimeLoop(NamedTuple):
    """A scan: its body's work, once for each time step that its table has room for."""

    table: Buffer
    body: Repeat
    work: Sequence[Launch | CublasCall | TimeLoop]


def define(parameters: Sequence[str], body: str, threads: int) -> tuple[str, str]:
    """A kernel's name and source. The name is a hash, so equal kernels are compiled once."""
    rest = f"({', '.join(parameters)}) {{\n{body}\n}}\n"
    name = "k" + digest(rest, str(threads))
    return name, f'extern "C" __global__ void __launch_bounds__({threads}) {name}{rest}'


def each(
    items: Extent, buffers: dict[str, Buffer], body: str, limits: dict[str, Extent] | None = None
) -> Launch:
    """A thread for each item, numbered `i`; the body must check that number against the real count."""
    limits = limits or {}
    parameters = [f"{x.dtype.c}* {name}" for name, x in buffers.items()] + [f"i64 {x}" for x in limits]
    start = f"const i64 i = (i64)blockIdx.x * {THREADS} + threadIdx.x;\n"
    name, source = define(parameters, start + body, THREADS)
    return Launch(name, source, [*buffers.values()], items, THREADS, THREADS, [*limits.values()])


def power_of_two(n: int) -> int:
    """The smallest that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


def real_length(extent: Extent, call: Call, name: str = "count") -> tuple[str, dict[str, Buffer]]:
    """The C expression for a length, and the argument that it reads."""
    if isinstance(extent, Dim):
        return f"((i64){name}[0] * {extent.factor})", {name: call.counts[extent.count]}
    return str(extent), {}
