"""What a step becomes on a GPU: rounds of kernel launches and library calls."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Free, ceil_div, factor, resolve
from cntk_bridge.compiler.ir.kernel import Buffer, Call, Kernel, Repeat
from cntk_bridge.compiler.ir.symbolic import formula
from cntk_bridge.jit.cache import digest

THREADS = 256
# CUDA allows 4,096 bytes of arguments.
MOST_ARGUMENTS = 500
# Memory of the device that cuBLAS and kernels in several passes take turns with.
WORKSPACE_BYTES = 32 << 20
WORKSPACE = Buffer((WORKSPACE_BYTES // 8,), FLOAT64)


class Sizes(NamedTuple):
    """What a graph is captured for."""

    capacities: Mapping[Count, int]
    padded: bool  # whether a count may be less than its capacity


class Grid(NamedTuple):
    blocks: int
    numbers: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Part:
    """The code for a range of a launch's blocks, in which `block` counts from 0.

    `grids` gives a grid for each pass: none if there is nothing to do, and several for a long loop.
    Parts of one `family`, with equally many threads, need about as many registers and can share a launch.
    """

    body: str
    pointers: Mapping[str, Buffer]  # by their declarations
    threads: int
    grids: Callable[[Sizes], Sequence[Grid]]
    numbers: Sequence[str] = ()  # the names of the arguments that a grid supplies
    shared_bytes: int = 0
    family: str = "simple"

    @property
    def arguments(self) -> int:
        return len(self.pointers) + len(self.numbers) + 1


@dataclass(frozen=True, eq=False)
class Launch:
    """One kernel. It takes each part's pointers, its numbers and, but for the last, its number of blocks."""

    parts: Sequence[Part]

    @property
    def threads(self) -> int:
        return self.parts[0].threads

    @property
    def takes_table(self) -> bool:
        """Whether the pointers are too many, and come in one array. Such a launch has one part."""
        return self.parts[0].arguments > MOST_ARGUMENTS

    @cached_property
    def name(self) -> str:
        """A hash, so equal kernels are compiled once."""
        return "k" + digest(self._definition, str(self.threads))

    @property
    def source(self) -> str:
        return f'extern "C" __global__ void __launch_bounds__({self.threads}) {self.name}{self._definition}'

    @cached_property
    def _definition(self) -> str:
        parameters = ["const i64* table_of_pointers"] if self.takes_table else []
        lines = ["unsigned block = blockIdx.x;"]
        for part in self.parts:
            last = part is self.parts[-1]
            names = []
            for i, declaration in enumerate([*part.pointers, *(f"i64 {name}" for name in part.numbers)]):
                kind = declaration.rsplit(" ", 1)[0]
                if self.takes_table and i < len(part.pointers):
                    names.append(f"{declaration} = ({kind.split(' __')[0]})table_of_pointers[{i}];")
                else:
                    names.append(f"{declaration} = p{len(parameters)};")
                    parameters.append(f"{kind} p{len(parameters)}")
            if last:
                lines += ["{", *names, part.body, "}"]
            else:
                blocks = f"p{len(parameters)}"
                parameters.append(f"i64 {blocks}")
                lines += [f"if (block < {blocks}) {{", *names, part.body, "return;\n}", f"block -= {blocks};"]
        return f"({', '.join(parameters)}) {{\n" + "\n".join(lines) + "\n}\n"


class CublasCall(NamedTuple):
    """A matmul, done by cuBLAS at the capacity of the counts."""

    call: Call


class Round(NamedTuple):
    """Work that may run at the same time."""

    items: Sequence[Launch | CublasCall]


class Pause(NamedTuple):
    """The end of a step after which the host has work to do."""

    step: Kernel | Call


class TimeLoop(NamedTuple):
    """A scan: its body's work, once for each time step of its table."""

    table: Buffer
    body: Repeat
    work: Sequence[Round | Pause | TimeLoop]
    seam: Round | None  # one step's last round and the next one's first, in one launch


Work = Sequence[Round | Pause | TimeLoop]
# What a kernel or a routine does, in order. The parts of an inner list may run at the same time.
Chain = Sequence[Part | list[Part] | CublasCall]


def covering(items: Extent, per_block: int) -> Callable[[Sizes], list[Grid]]:
    """One grid, for the capacity of a number of items."""
    return lambda sizes: [Grid(ceil_div(resolve(items, sizes.capacities), per_block))]


def routine_part(
    call: Call,
    buffers: Mapping[str, Buffer],
    body: str,
    grids: Callable[[Sizes], Sequence[Grid]],
    numbers: Sequence[str] = (),
) -> Part:
    """Blocks of THREADS, with each thread numbered `i`. The body may use `real_length`."""
    pointers = {f"{x.dtype.c}* {name}": x for name, x in buffers.items()}
    start = f"const i64 i = (i64)block * {THREADS} + threadIdx.x;\n"
    return counted_part(call, start + body, pointers, THREADS, grids, numbers)


def each(call: Call, items: Extent, buffers: Mapping[str, Buffer], body: str) -> Part:
    """A thread for each item."""
    return routine_part(
        call, buffers, f"if (i < {real_length(items, call)}) {{{body}\n}}", covering(items, THREADS)
    )


def counted_part(call: Call, body: str, pointers: Mapping[str, Buffer], *more: Any) -> Part:
    """A part that begins by reading the counts that `real_length` refers to in its body."""
    used = {i: x for i, x in enumerate(call.counts.values()) if re.search(rf"\bcount{i}\b", body)}
    start = "".join(f"const i64 count{i} = (i64)*count{i}_at;\n" for i in used)
    return Part(
        start + body, {**pointers, **{f"const double* count{i}_at": x for i, x in used.items()}}, *more
    )


def real_length(extent: Extent, call: Call) -> str:
    """The C expression for a length or a step, in the body of a `counted_part`."""
    names = {count: f"count{i}" for i, count in enumerate(call.counts)}
    text = formula(factor(extent), lambda number: names[Count(Free(number))], "/")
    return f"({names[extent.count]} * {text})" if isinstance(extent, Dim) else text


def power_of_two(n: int) -> int:
    """The smallest that is at least n."""
    return 1 << max(n - 1, 0).bit_length()
