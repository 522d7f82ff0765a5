"""Turns a learner's update into one that changes its array where it lies."""

from __future__ import annotations

from cntk_bridge.compiler.ir.extents import Dim
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.routines import AddMatmul
from cntk_bridge.compiler.ir.tensor import Tensor, unshaped
from cntk_bridge.compiler.passes import matmul
from cntk_bridge.compiler.sparse_gradients import Touched, added_in_place
from cntk_bridge.compiler.target import Target


def update_in_place(old: Tensor, new: Tensor, target: Target) -> Tensor:
    """Turn `old - rate * gradient` into an update of the touched rows, or the addition of a matmul.

    A row's terms are summed before they meet it, because each alone may be too small to change a weight.
    """
    if target.generates_matmul and (added := matmul.fuse_weight_update(old, new)):
        return added
    part = added_in_place(old, new)
    if part is None or isinstance(part.height, Dim):
        return new
    rows = Touched(part, part.height)
    return rows.write(old, rows.read(old) + rows.sums)


def is_in_place(old: Tensor, new: Tensor) -> bool:
    """Whether an update changes the array that it replaces where it lies, instead of writing it anew."""
    new = unshaped(new)
    return (new.op in (Opcode.PUT, Opcode.PUT_DISJOINT) or isinstance(new.attr, AddMatmul)) and unshaped(
        new.sources[0]
    ) is old
