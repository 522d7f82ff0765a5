"""A program without its caller's keys, so that programs of one structure are equal and share their code."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.extents import Count, Dim, Extent, Free, Shape
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.primitives import Delay
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.routines import Routine
from cntk_bridge.compiler.ir.tensor import Tensor, reshape


class Canonical(NamedTuple):
    """The program's keys are numbers, so it keeps none of the caller's data or graph alive."""

    program: Program
    array_keys: list[Hashable]  # the caller's key for each array's number

    @property
    def structure(self) -> Hashable:
        """Equal formulas are one object, so a program's roots stand for all of it."""
        x = self.program
        lists: tuple[Iterable[Hashable], ...] = (
            x.counts,
            x.scalars,
            x.fed,
            x.outputs,
            x.updates.items(),
            x.definitions.items(),
        )
        return *map(tuple, lists), frozenset(x.prepackable), x.errors


def canonical(program: Program) -> Canonical:
    """Keys are numbered in the order that they are met."""
    renamer = _Renamer()
    rename = renamer.tensor
    result = Program(
        counts=[*map(renamer.count, program.counts)],
        scalars=[*map(rename, program.scalars)],
        fed=[*map(rename, program.fed)],
        outputs=[*map(rename, program.outputs)],
        updates={rename(old): rename(new) for old, new in program.updates.items()},
        errors=rename(program.errors) if program.errors else None,
    )
    # A definition can bring further delays with it.
    while len(result.definitions) < len(renamer.delays):
        number = len(result.definitions)
        result.definitions[number] = rename(program.definitions[list(renamer.delays)[number]])
    result.prepackable = {renamer.done[x] for x in program.prepackable if x in renamer.done}
    return Canonical(result, list(renamer.arrays))


def _number(numbers: dict[Hashable, int], key: Hashable) -> int:
    return numbers.setdefault(key, len(numbers))


class _Renamer:
    def __init__(self) -> None:
        self.done: dict[Tensor, Tensor] = {}
        self.arrays: dict[Hashable, int] = {}
        self.delays: dict[Hashable, int] = {}
        self._scalars: dict[Hashable, int] = {}
        self._counts: dict[Count, Count] = {}

    def tensor(self, root: Tensor) -> Tensor:
        if root not in self.done:
            for node in postorder([root], self._new_sources):
                if node not in self.done:
                    self.done[node] = origins.replaced(node, self._renamed(node))
        return self.done[root]

    def _new_sources(self, node: Tensor) -> tuple[Tensor, ...]:
        if node in self.done:
            return ()
        # A custom gradient has done its work, and its rule is a closure that no other program has.
        return node.sources[:1] if node.op is Opcode.CUSTOM_GRADIENT else node.sources

    def _renamed(self, node: Tensor) -> Tensor:
        if node.op is Opcode.CUSTOM_GRADIENT:
            return self.done[node.sources[0]]
        sources = tuple([self.done[x] for x in node.sources])
        if node.op is Opcode.RESHAPE:
            return reshape(sources[0], self._shape(node.shape))
        return Tensor(node.op, sources, self._shape(node.shape), node.dtype, self._attribute(node))

    def _attribute(self, node: Tensor) -> Any:
        attr = node.attr
        if node.op is Opcode.ARRAY:
            return _number(self.arrays, attr)
        if node.op is Opcode.SCALAR:
            return self.count(attr) if isinstance(attr, Count) else _number(self._scalars, attr)
        if isinstance(attr, Delay):
            return Delay(_number(self.delays, attr.key), self._extent(attr.widest))
        if isinstance(attr, Routine) and (attr.extras or attr.counts):
            extras = tuple((self._shape(shape), dtype) for shape, dtype in attr.extras)
            return replace(attr, extras=extras, counts=attr.counts and self.count(attr.counts))
        return attr

    def _shape(self, shape: Shape) -> Shape:
        return (self._extent(shape[0]), *shape[1:]) if shape and isinstance(shape[0], Dim) else shape

    def _extent(self, extent: Extent) -> Extent:
        return Dim(self.count(extent.count), extent.factor) if isinstance(extent, Dim) else extent

    def count(self, count: Count) -> Count:
        if isinstance(count.key, Free):  # These are numbered already.
            return count
        if count not in self._counts:
            among = tuple(map(self._extent, count.among))
            # The passes find a count among the same indices again, by the tensors in its key.
            key = (
                tuple(map(self.tensor, count.key))
                if isinstance(count.key, tuple) and among
                else len(self._counts)
            )
            self._counts[count] = Count(key, among, count.most)
        return self._counts[count]
