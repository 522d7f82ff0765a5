"""Variables that share memory, such as a Parameter and a Constant that is made from its value.

The compiler takes different arrays for different memory. So where a run writes to memory that another of
its arrays covers too, they all become slices of one array.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.program import Program, rewrite
from cntk_bridge.compiler.ir.tensor import Tensor, const, reshape, where
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.view import NDArrayView


def without_aliases(program: Program) -> Program:
    """As in CNTK, every read sees the values from before the run, and the changes to one element add up."""
    groups = [x for x in _overlapping(program) if len(x) > 1 and not program.updates.keys().isdisjoint(x)]
    if not groups:
        return program
    updates = dict(program.updates)
    slices: dict[Tensor, Tensor] = {}
    for group in groups:
        begin = _span(group[0]).start
        size = max(_span(x).stop for x in group) - _span(group[0]).start
        view = NDArrayView.over(group[0].attr.storage, NDShape([size]), offset=begin)
        whole = new = p.array(view, (size,), group[0].dtype)
        for x in group:
            start = _span(x).start - begin
            length = len(_span(x))
            slices[x] = reshape(narrow(whole, 0, start, length), x.shape)
            if x not in updates:
                continue
            own = narrow(reshape(updates.pop(x), (length,)), 0, -start, size)
            changed = own if new is whole else new + (own - whole)
            inside = narrow(const(1, (length,), x.dtype), 0, -start, size)
            new = changed if length == size else where(inside, changed, new)
        updates[whole] = new
    return rewrite(replace(program, updates=updates), lambda x: slices.get(x, x))


def _span(array: Tensor) -> range:
    view: NDArrayView = array.attr
    return range(view._offset, view._offset + view.Shape.TotalSize)


def _overlapping(program: Program) -> Iterator[list[Tensor]]:
    """The program's stored arrays, in groups that chains of overlaps join, each in the order of memory."""
    by_storage: dict[Storage, list[Tensor]] = defaultdict(list)
    for x in dict.fromkeys([*program.nodes(), *program.updates]):
        if x.op is Opcode.ARRAY and isinstance(x.attr, NDArrayView):
            by_storage[x.attr.storage].append(x)
    for arrays in by_storage.values():
        group: list[Tensor] = []
        end = 0
        for x in sorted(arrays, key=lambda x: _span(x).start):
            if group and _span(x).start >= end:
                yield group
                group = []
            group.append(x)
            end = max(end, _span(x).stop)
        yield group
