"""Decides which tensors are materialised, or written to memory. The rest are inlined."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from cntk_bridge.compiler.ir.dtypes import INT32
from cntk_bridge.compiler.ir.opcodes import ELEMENTWISE, Opcode
from cntk_bridge.compiler.ir.primitives import ALWAYS_MATERIALIZED
from cntk_bridge.compiler.ir.tensor import Tensor, nodes, unshaped

_GENERATED = frozenset({Opcode.CONST, Opcode.COORDINATE})
# Bounds on one inlined formula, which keep its size and the recursion over it small.
_MAX_DEPTH = 48
_MAX_USES = 32


def _repeats(node: Tensor, position: int) -> bool:
    """Whether a node reads elements of one of its sources more than once."""
    if node.op is Opcode.VIEW:
        return any(len(read.terms) > 1 for read in node.attr.reads)
    return node.op is Opcode.EXPAND or (
        node.op is Opcode.GATHER and position == 1 and node.size != node.shape[0]
    )


def materialized(outputs: Iterable[Tensor], written: Iterable[Tensor]) -> set[Tensor]:
    """The tensors that get a buffer, given the outputs and the values that updates write.

    Arithmetic is stored when it would otherwise be done more than once for an element.
    """
    stored = {unshaped(x) for x in outputs}
    # A use is one way of being indexed by one stored tensor.
    uses: dict[Tensor, set[Hashable]] = {}
    depth: dict[Tensor, int] = {}
    repeated: set[Tensor] = set()
    written = list(written)
    for number, node in enumerate(written):
        uses.setdefault(node, set()).add(number)
    for node in reversed(nodes([*outputs, *written])):
        mine = uses.pop(node, set())
        arithmetic = node.op in ELEMENTWISE and node.size != 1  # single numbers are hoisted anyway
        if (
            node.op in ALWAYS_MATERIALIZED
            or (arithmetic and (len(mine) > 1 or node in repeated or _makes_index(node)))
            or (
                (len(mine) > _MAX_USES or depth.get(node, 0) > _MAX_DEPTH)
                and node.op not in (*_GENERATED, Opcode.RESHAPE)
            )
        ):
            stored.add(node)
        if node.op is Opcode.CUSTOM_CALL:
            stored.update(map(unshaped, node.sources))
        own = node in stored
        same_position = node.op in ELEMENTWISE or node.op is Opcode.RESHAPE
        for position, source in enumerate(node.sources):
            if own:
                passed: Iterable[Hashable] = [node if same_position else (node, position)]
            else:
                passed = mine if same_position else (hash((node, position, use)) for use in mine)
            uses.setdefault(source, set()).update(passed)
            depth[source] = max(depth.get(source, 0), 1 if own else depth.get(node, 0) + 1)
            if _repeats(node, position) or (not own and node in repeated):
                repeated.add(source)
    return stored


def _makes_index(node: Tensor) -> bool:
    """Indices are stored so that no address depends on an array that is being updated."""
    return node.op is Opcode.CAST and node.dtype == INT32
