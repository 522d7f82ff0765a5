"""Finds kernels that differ only in their sizes, and makes one that takes those as arguments.

A network such as DenseNet has the same few kernels at dozens of widths, and compiling each would take far
longer than the first step. The choice follows from the program alone, so it cannot change a result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from cntk_bridge.compiler.ir import expr as e
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.compiler.ir.expr import Expr
from cntk_bridge.compiler.ir.kernel import Buffer, Kernel
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import symbol
from cntk_bridge.compiler.schedule.free_lengths import SizeRewriter

# Code for one size is a little faster, so a program keeps it unless it would need more kernels than this.
_FEW_KERNELS = 128
# A loop up to this length is at most a vector, or a window's side, and is worth code of its own.
_SHORT_LOOP = 16


class Instance(NamedTuple):
    """A kernel to compile, and what it is called with. Among the buffers, `table` stands for the sizes."""

    kernel: Kernel
    description: str
    buffers: list[Buffer]
    table: Buffer | None = None
    sizes: tuple[int, ...] = ()


def instances(kernels: Iterable[Kernel]) -> dict[Kernel, Instance]:
    families: dict[str, dict[tuple[int, ...], list[Kernel]]] = defaultdict(lambda: defaultdict(list))
    for kernel in kernels:
        if any(x.symbolic for x in kernel.parts):
            families[kernel.describe()][()].append(kernel)
        else:
            families[kernel.describe(_SHORT_LOOP)][sizes_of(kernel)].append(kernel)
    many = sum(map(len, families.values())) > _FEW_KERNELS
    found = {}
    for description, members in families.items():
        if many and len(members) > 1:
            found.update(_generalised(members))
            continue
        for sizes, alike in members.items():
            found.update((x, Instance(x, f"{description}{sizes}", x.buffers)) for x in alike)
    return found


def private_buffers(kernel: Kernel) -> list[Buffer]:
    """In an order that is the same throughout a family."""
    read = (x.attr for x in kernel.parts if x.op is Opcode.LOAD)
    stored = (store.buffer for loop in kernel.loops for store in loop.stores)
    return [x for x in dict.fromkeys([*stored, *read]) if x in kernel.private]


def sizes_of(kernel: Kernel) -> tuple[int, ...]:
    return *(n for x in kernel.parts for n in e.sizes_in(x)), *(
        kernel.private[x] for x in private_buffers(kernel)
    )


def _generalised(members: dict[tuple[int, ...], list[Kernel]]) -> dict[Kernel, Instance]:
    # A size that all members share stays a constant, and those that vary alike are one argument.
    columns = list(zip(*members, strict=True))
    arguments = list(dict.fromkeys(column for column in columns if len(set(column)) > 1))
    first = next(iter(members.values()))[0]
    table = Buffer((len(arguments),), INT64, "array")
    general = with_sizes(
        first, [symbol(arguments.index(x)) if x in arguments else x[0] for x in columns], table
    )
    private = private_buffers(first)
    general.private = dict(zip(private, map(max, columns[len(columns) - len(private) :]), strict=True))
    description = general.describe()
    found = {}
    for row, alike in enumerate(members.values()):
        for kernel in alike:
            own = Buffer(table.shape, INT64, "array")
            counterparts = dict(zip((table, *first.buffers), (own, *kernel.buffers), strict=True))
            buffers = [counterparts[x] for x in general.buffers]
            found[kernel] = Instance(general, description, buffers, own, tuple(x[row] for x in arguments))
    return found


def with_sizes(kernel: Kernel, sizes: Sequence[int], table: Buffer) -> Kernel:
    """A kernel with others in place of `sizes_of`. A symbol stands for that element of the table."""
    rest = iter(sizes)
    new: dict[Expr, Expr] = {}
    for node in kernel.parts:
        own = list(islice(rest, len(e.sizes_in(node))))
        new[node] = e.with_sizes(node, tuple(new[x] for x in node.args), own)
    rewriter = SizeRewriter(lambda number: Expr(Opcode.LOAD, (e.number(number),), INT64, table))
    general = rewriter.kernel(kernel.rebuilt(new))
    general.widths = dict(zip(private_buffers(kernel), map(rewriter.size, rest), strict=True))
    return general
