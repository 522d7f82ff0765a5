"""Finds the operation that first made a NaN or an infinity.

A plan of its own computes what a step would, changes nothing, and gives the range of each tensor that passes
from one operation to another. The search then follows the numbers that are not finite back from the step's
results, so it passes over those that do no harm, such as the minus infinity of a mask.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from math import inf
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.dag import components, postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.origins import Origin, Origins, Phase
from cntk_bridge.compiler.ir.program import Program
from cntk_bridge.compiler.ir.tensor import Tensor, apply, reshape, unshaped, where
from cntk_bridge.compiler.sparse_gradients import added_in_place
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.runtime.layers import layer_names, with_contents
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.runtime.runner import FedBatch, Memory, Runner
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.value import Value

_ALWAYS_FINITE = frozenset({Opcode.CONST, Opcode.SCALAR, Opcode.COORDINATE, Opcode.ONE_HOT})
Extend = Callable[[Lowered, Hashable], object]


class _Range(NamedTuple):
    """For each sample of a tensor, or for the whole: its extremes but for NaN, and whether it has NaN."""

    lowest: NDArray[Any]
    highest: NDArray[Any]
    has_nan: NDArray[Any]

    @property
    def bad(self) -> NDArray[np.bool_]:
        return np.asarray((self.has_nan > 0) | (self.lowest == -inf) | (self.highest == inf))

    def fault(self, rows: NDArray[np.bool_]) -> str:
        return "NaN" if self.has_nan[rows].any() else "an infinity"

    def __str__(self) -> str:
        lowest, highest = self.lowest.min(initial=inf), self.highest.max(initial=-inf)
        if lowest > highest:
            return "is all NaN"
        numbers = f"is {lowest:.6g}" if lowest == highest else f"ranges from {lowest:.6g} to {highest:.6g}"
        return f"{numbers}, and has NaN" if self.has_nan.any() else numbers


class _Probes:
    """Makes a lowered step output the ranges of its tensors."""

    def __init__(
        self, results: list[Tensor], changes: list[Tensor], lowered: Lowered, found: Origins
    ) -> None:
        program = lowered.context.program
        self.origins = found.of
        self.graph = lowered.graph
        self.of_variable = {var: _data(lowered.tensor(var)) for var in lowered.graph.variables}
        self.results = results
        self.updates = changes
        self._inputs_of = program.inputs_of
        order = program.nodes(*self.of_variable.values(), *self.updates)
        watched = {*self.of_variable.values(), *self.updates, *map(_data, program.definitions.values())}
        for node in order:
            watched.update(_data(x) for x in node.sources if self._leaves_operation(x, node))
        watched.update(x for x in order if x.op in (Opcode.ARRAY, Opcode.DELAY))
        self.watched = [x for x in order if x in watched and x.dtype.is_float and x.op not in _ALWAYS_FINITE]
        self.position = {x: i for i, x in enumerate(self.watched)}
        sample_counts = {lowered.tensor(var).shape[0] for var in self.of_variable if var.signature.axes}
        self.by_sample = {x for x in self.watched if x.shape and x.shape[0] in sample_counts}
        cycles = components(postorder(order, program.inputs_of), program.inputs_of)
        self.looped = {x for cycle in cycles if len(cycle) > 1 for x in cycle}
        program.outputs += [_range_of(x, x in self.by_sample) for x in self.watched]

    def _leaves_operation(self, x: Tensor, user: Tensor) -> bool:
        own, other = self.origins.get(x), self.origins.get(user)
        return bool(
            own and other and own != other and (own.subject != other.subject or other.phase is Phase.UPDATE)
        )

    def feeding(self, x: Tensor) -> list[Tensor]:
        """The nearest watched tensors that one is computed from."""
        below = postorder(self._inputs_of(x), lambda y: () if y in self.position else self._inputs_of(y))
        return [y for y in below if y in self.position and y is not x]

    def phase(self, x: Tensor) -> Phase:
        """A tensor without an origin is a leaf, or a sum of gradients."""
        if x in self.origins and x.op is not Opcode.ARRAY:
            return self.origins[x].phase
        return Phase.BACKWARD if x.sources else Phase.FORWARD


def _data(x: Tensor) -> Tensor:
    """The tensor that has another's numbers."""
    x = unshaped(x)
    return unshaped(x.sources[2]) if x.op is Opcode.SPARSE else x


def _range_of(x: Tensor, by_sample: bool) -> Tensor:
    rows = x.shape[0] if by_sample else 1
    x = x if by_sample else reshape(x, (x.size,))
    axes = range(1, len(x.shape)) if by_sample else [0]
    is_number = x <= inf
    parts = (
        p.reduce("min", where(is_number, x, inf), axes),
        p.reduce("max", where(is_number, x, -inf), axes),
        p.reduce("max", 1 - is_number, axes),
    )
    return p.concat([reshape(part, (rows, 1)) for part in parts], 1)


def _changes(program: Program) -> list[Tensor]:
    """What the updates write. Of a table that is updated in a few rows, it is only those."""
    found: list[Tensor] = []
    for old, new in program.updates.items():
        parts = [unshaped(new).sources[2] if unshaped(new).op is Opcode.PUT else new]
        if added := added_in_place(old, new):
            parts = [rows for _, rows in added.pairs]
        for part in parts:
            origins.updating({old: part})
        found += map(_data, parts)
    return found


def _probe(
    roots: Sequence[Var], extend: Extend | None, lowered: Lowered, variant: Hashable
) -> _Probes | None:
    """Make a step change nothing. It outputs the ranges or, far more quickly, whether there is a fault."""
    is_quick, own_variant = cast(tuple[bool, Hashable], variant)
    if extend:
        extend(lowered, own_variant)
    program = lowered.context.program
    results, changes = [_data(lowered.tensor(var)) for var in roots], _changes(program)
    program.updates.clear()
    lowered.context.carried.clear()
    if not is_quick:
        return _Probes(results, changes, lowered, origins.current() or Origins(timed=False))
    checked = (x for x in (*results, *changes) if x.dtype.is_float)
    program.outputs += [reshape(p.total(1 - (apply(Opcode.ABS, x) < inf)), (1,)) for x in checked]
    return None


class Diagnosis:
    """`extend` adds the backward pass and the updates, as for a Runner. `memory` is only read."""

    def __init__(self, roots: Sequence[Var], extend: Extend | None, training: bool, memory: Memory) -> None:
        self._roots = roots
        self._runner = Runner((), self._roots, partial(_probe, roots, extend), training, memory)

    def find(
        self,
        values: Mapping[Var, Value],
        device: DeviceDescriptor,
        settings: Callable[[FedBatch], tuple[Hashable, Sequence[float]]] = lambda batch: (None, ()),
    ) -> str | None:
        """What to tell the user, or None if all is finite. `settings` gives the variant and its scalars."""
        runner = self._runner
        with runner.lock:
            batch = runner.prepare(values, device)
            variant, scalars = settings(batch)
            _, counts = self._run(batch, (True, variant), scalars)
            if not any(device.backend.to_host(count)[0] for count in counts):
                return None
            plan, results = self._run(batch, (False, variant), scalars)
        return _Search(plan.extension, results, batch, self._roots).finding()

    def _run(self, batch: FedBatch, variant: Hashable, scalars: Sequence[float]) -> tuple[Plan, list[Array]]:
        with origins.recording(Origins(timed=False)):
            self._runner.bound(batch, variant)
        return self._runner.execute(batch, variant, scalars)


class _Search:
    def __init__(
        self, probes: _Probes, results: Sequence[Array], batch: FedBatch, roots: Sequence[Var]
    ) -> None:
        self._probes = probes
        self._results = results
        self._batch = batch
        self._roots = roots
        self._ranges: dict[Tensor, _Range] = {}

    def _range(self, x: Tensor) -> _Range:
        if x not in self._ranges:
            flat = self._batch.device.backend.to_host(self._results[self._probes.position[x]])
            self._ranges[x] = _Range(*flat.reshape(-1, 3).T)
        return self._ranges[x]

    def _spoilt(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [x for x in tensors if x in self._probes.position and self._range(x).bad.any()]

    def finding(self) -> str | None:
        probes = self._probes
        results = self._spoilt(probes.results)
        # While the results are finite, so is all that matters of the forward pass.
        first_phase = Phase.FORWARD if results else Phase.BACKWARD

        def causes(x: Tensor) -> list[Tensor]:
            later = first_phase if probes.phase(x) is Phase.BACKWARD else Phase.FORWARD
            return [y for y in self._spoilt(probes.feeding(x)) if probes.phase(y) >= later]

        traced = postorder(results or self._spoilt(probes.updates), causes)
        if not traced:
            return None
        fresh = {x: self._fresh_rows(x, causes(x)) for x in traced if x.op is not Opcode.DELAY}
        culprit = min(fresh, key=lambda x: (not fresh[x].any(), self._rank(x), probes.position[x]))
        return self._describe(culprit, fresh[culprit] if fresh[culprit].any() else self._range(culprit).bad)

    def _fresh_rows(self, x: Tensor, causes: Sequence[Tensor]) -> NDArray[np.bool_]:
        """The samples that are not finite although what they are computed from is.

        In a recurrence every operation has a spoilt operand in the end, so there each sample is looked at.
        """
        probes = self._probes
        rows = self._range(x).bad
        for cause in causes:
            is_alike = {x, cause} <= probes.by_sample and x.shape[0] == cause.shape[0]
            rows &= ~self._range(cause).bad if is_alike and x in probes.looped else False
        return rows

    def _rank(self, x: Tensor) -> int:
        """Data comes first and stored values last, as an earlier step's fault may have spoilt those."""
        var = self._variables.get(x)
        if var and not var.owner:
            return len(Phase) if var.stored else -1
        return len(Phase) if x.op is Opcode.ARRAY else self._probes.phase(x)

    @cached_property
    def _variables(self) -> dict[Tensor, Var]:
        return {x: var for var, x in reversed(self._probes.of_variable.items())}

    def _describe(self, x: Tensor, rows: NDArray[np.bool_]) -> str:
        probes = self._probes
        fault = self._range(x).fault(rows)
        var = self._variables.get(x)
        where_ = self._samples(rows) if x in probes.by_sample else ""
        if var and not var.owner and not var.stored:
            return f"The data for {var} has {fault}{where_}. It {self._range(x)}."
        if (var and var.stored) or x.op is Opcode.ARRAY:
            return (
                f"{var or 'The state of a learner or of a recurrence'} has {fault} before the step begins. "
                "If an earlier step put it there, set Trainer.CheckFinite and train again to stop at that."
            )
        origin = probes.origins.get(x, Origin(None, Phase.BACKWARD))
        feeding = probes.feeding(x)
        gradients = [
            f"  a gradient that it is given {self._range(y)}"
            for y in feeding
            if probes.phase(y) is Phase.BACKWARD
        ]
        if origin.phase is Phase.UPDATE or not isinstance(node := origin.subject, Node):
            stored = [
                self._variables[y] for y in feeding if y in self._variables and not self._variables[y].owner
            ]
            what = f"The update of {stored[0]}" if stored else "A sum of gradients"
            return "\n".join([f"{what} first made {fault}:", *self._operands(stored), *gradients])
        heading = f"{self._name(node)} first made {fault}, in the {origin.phase.name.lower()} pass{where_}:"
        return "\n".join([heading, *self._operands(map(probes.graph.resolve, node.inputs)), *gradients])

    @staticmethod
    def _samples(rows: NDArray[np.bool_]) -> str:
        count = int(rows.sum())
        others = f" and {count - 1:,} more" if count > 1 else ""
        return f", at sample {int(rows.argmax()):,}{others} of {rows.size:,}"

    def _operands(self, variables: Iterable[Var]) -> list[str]:
        pairs = ((var, self._probes.of_variable[var]) for var in dict.fromkeys(variables))
        return [f"  {var} {self._range(x)}" for var, x in pairs if x in self._probes.position]

    def _name(self, node: Node) -> str:
        """An operation, with the block and the layer that it is in."""
        layers = layer_names(var.owner for var in self._roots if var.owner)
        outer = next((x for x in layers if node in with_contents(x)), node)
        block = f" in {outer}" if outer is not node else ""
        layer = f" of the layer '{layers[outer]}'" if layers.get(outer) and not outer.name else ""
        return f"{node}{block}{layer}"
