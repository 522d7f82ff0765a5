"""Runs a graph on any minibatch: finds or compiles a plan, and wraps the results."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

from cntk_bridge.backends.base import Array
from cntk_bridge.backends.settings import settings
from cntk_bridge.graph.build import infer_below
from cntk_bridge.graph.nodes import Node, Var, VariableKind
from cntk_bridge.graph.walk import Flat, primitive_op
from cntk_bridge.ops.batching import TO_BATCH
from cntk_bridge.ops.delay import Carry, carry_key
from cntk_bridge.ops.lowering_context import Axes, FreeLengths, LoweringContext
from cntk_bridge.runtime.batches import Batches
from cntk_bridge.runtime.feeding import Fed, add_layout, declared, describe, take
from cntk_bridge.runtime.fetching import fetch
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.runtime.plan_cache import PlanCache, Request
from cntk_bridge.runtime.specialization import as_general_as_possible
from cntk_bridge.runtime.timing import with_origins
from cntk_bridge.values.device import CPU, DeviceDescriptor, checked_device
from cntk_bridge.values.layout import Layout
from cntk_bridge.values.shape import INFERRED, NDShape
from cntk_bridge.values.value import Value

_MAX_KEYS = 128
# What each PastValue or recurrent stack left after the last run, and that run's layout.
Memory = dict[Node, tuple[Array, Layout]]


class Bound(NamedTuple):
    """A plan, and all that follows from a key for its runs."""

    plan: Plan
    counts: list[float]
    derived: list[Array]
    wrappers: list[Callable[[Array], Value]]  # for its outputs


class PlanKey(NamedTuple):
    """All about a minibatch but its data. `runs` has the plan that was chosen for each device and variant."""

    fed: tuple[Fed, ...]
    metadata: dict[Hashable, Any]
    batches: Batches
    runs: dict[Hashable, Bound]

    def layout(self, var: Var) -> Layout:
        """That of any variable of the graph."""
        found: Layout = self.batches.metadata_of(var, self.metadata)[var.signature.axes]
        return found

    def samples(self, axes: Axes) -> int:
        count: int = self.metadata[axes].samples
        return count


class FedBatch(NamedTuple):
    key: PlanKey
    device: DeviceDescriptor
    arrays: list[Array]


class Runner:
    """Hold `lock` from `prepare` to the end of `run`.

    `extend` adds to a lowered graph whatever the run does besides fetching, such as a learner's update. A
    *variant* tells apart the plans that it makes for one graph, and what it returns is the plan's
    `extension`. Runners that share a `memory` carry on each other's sequences.
    `accumulating` says that each run is on a micro-batch.
    """

    def __init__(
        self,
        fetched: Sequence[Var],
        others: Sequence[Var] = (),
        extend: Callable[[Lowered, Hashable], object] | None = None,
        training: bool = False,
        memory: Memory | None = None,
        accumulating: bool = False,
    ) -> None:
        self.lock = threading.RLock()  # a progress writer may call back into its trainer
        self._fetched = list(fetched)
        self._extend = extend
        self._training = training
        self._accumulating = accumulating
        self._memory = {} if memory is None else memory
        self._roots = [*fetched, *others]
        self.graph = Flat(self._roots)
        self.arguments = [var for var in self.graph.variables if not var.owner and not var.stored]
        if open_ := [var for var in self.arguments if var.kind == VariableKind.Placeholder]:
            raise ValueError(f"The graph cannot run until {', '.join(map(str, open_))} is replaced.")
        self.graph.check_loops()
        ops = {var.owner: primitive_op(var.owner) for var in self.graph.variables if var.owner}
        self.carriers = [node for node, op in ops.items() if op and op.carries]
        self.makers = {node: op.lay_out for node, op in ops.items() if op and op.lay_out}
        self._batches = Batches(self.graph)
        self._keys: dict[Hashable, PlanKey] = {}
        self._plans = PlanCache()
        self._epoch = settings.epoch

    def prepare(self, values: Mapping[Var, Value], device: DeviceDescriptor) -> FedBatch:
        arrays, cache_key = take(self.arguments, values, device)
        if self._epoch != settings.epoch:
            self._epoch = settings.epoch
            self._keys = {}
            self._plans.drop_stale()
        if key := self._keys.get(cache_key):
            return tuple.__new__(FedBatch, (key, device, arrays))  # half the cost of FedBatch(...)
        batch = FedBatch(
            PlanKey(*describe(self.arguments, values), self._batches, {}), checked_device(device), arrays
        )
        if any(var.signature.shape.HasInferredDimension for var in self.arguments):
            self._fix_inferred(batch.key.fed)
        if self._complete(batch):
            if len(self._keys) >= _MAX_KEYS:
                del self._keys[next(iter(self._keys))]
            self._keys[cache_key] = batch.key
        return batch

    def _fix_inferred(self, fed: Sequence[Fed]) -> None:
        """The first Values that fit the graph fix the arguments' inferred dimensions."""
        before = {var: var.signature for var in self.graph.variables}
        for var, given in zip(self.arguments, fed, strict=True):
            pairs = zip(var.signature.shape, given.signature.shape, strict=True)
            var.signature = replace(var.signature, shape=NDShape(b if a == INFERRED else a for a, b in pairs))
        try:
            infer_below(self._roots)
        except ValueError:
            for var, signature in before.items():
                var.signature = signature
            infer_below(self._roots)
            raise

    def _complete(self, batch: FedBatch) -> bool:
        """Add the metadata that the graph itself makes, and say whether they hold whatever the data.

        Where a layout depends on data, the part of the graph that decides it is run first.
        """
        metadata = batch.key.metadata
        lasting = self._recall(batch.key.metadata)
        for node, maker in self.makers.items():
            output = node.outputs[0]
            data = []
            if needs := maker.needs(node):
                plan, results = self.execute(batch, node, ())
                data = [*map(batch.device.backend.to_host, results[: len(needs)])]
                lasting &= plan.constant
            if node.op is TO_BATCH:  # its length decides which batch it is on
                metadata[node] = maker.compute(node, metadata, *data)
                self._batches.add(metadata[node], metadata)
            else:
                own = self._batches.metadata_of(output, metadata)
                own[node] = maker.compute(node, own, *data)
                add_layout(own, output.signature.axes, own[node], output)
            lasting &= self._recall(metadata)
        return lasting

    def _recall(self, metadata: dict[Hashable, Any]) -> bool:
        """Add what continuing sequences need from the previous run; true if there are none."""
        fresh = True
        for node in self.carriers:
            layout = metadata.get(node.outputs[0].signature.axes)
            if layout and layout.continued is not None:
                if node not in self._memory:
                    raise ValueError(
                        f"{node}: a sequence is marked as continuing, but there was no previous call."
                    )
                metadata[carry_key(node)], fresh = Carry(*self._memory[node], layout), False
        return fresh

    def run(self, batch: FedBatch, scalars: Sequence[float] = (), variant: Hashable = None) -> list[Value]:
        key, device, arrays = batch
        plan, counts, derived, wrappers = key.runs.get((device, variant)) or self.bound(batch, variant)
        results = plan.run([*counts, *scalars], arrays + derived)
        if plan.carriers:
            for node in reversed(plan.carriers):
                self._memory[node] = results.pop(), key.layout(node.outputs[0])
        return [*map(call, wrappers, results)]

    def execute(
        self, batch: FedBatch, variant: Hashable, scalars: Sequence[float]
    ) -> tuple[Plan, list[Array]]:
        """A run's bare results. Unlike `run`, it does not remember what sequences carry."""
        plan, counts, derived, _ = self.bound(batch, variant)
        return plan, plan.run([*counts, *scalars], batch.arrays + derived)

    def bound(self, batch: FedBatch, variant: Hashable) -> Bound:
        (_, metadata, _, runs), device, _ = batch
        if (device, variant) not in runs:
            plan = self._plan(batch.key, checked_device(device).hardware, variant)
            layouts = map(batch.key.layout, self._fetched)
            free = plan.free.values(metadata)
            wrappers = [x.wrapper(y, device, free) for x, y in zip(plan.outputs, layouts, strict=False)]
            runs[device, variant] = Bound(plan, *plan.derive(metadata), wrappers)
        return runs[device, variant]

    def lower(
        self,
        key: PlanKey,
        graph: Flat | None = None,
        device: DeviceDescriptor | None = None,
        free: FreeLengths | None = None,
    ) -> Lowered:
        """Without `free`, every length is that of this minibatch."""
        context = LoweringContext(self._training, key.metadata, accumulating=self._accumulating, free=free)
        # cuBLAS is given the most rows that there can be, and a micro-batch must not seem to mix samples.
        context.counts_on_device = context.cpu_routines = device is CPU and not self._accumulating
        fed = map(declared, self.arguments, key.fed) if free else key.fed
        return Lowered(graph or self.graph, dict(zip(self.arguments, fed, strict=True)), context)

    def forget(self) -> None:
        """Drop the plans, and the memory that they hold."""
        self._keys = {}
        self._plans = PlanCache()

    @with_origins
    def _plan(self, key: PlanKey, device: DeviceDescriptor, variant: Hashable) -> Plan:
        request = Request(tuple(map(declared, self.arguments, key.fed)), device, variant)
        if known := self._plans.find(request, key.metadata):
            return known
        reason = f"{self._job(variant)}, {self._plans.why_missing(request, key.metadata, self.arguments)}"
        plan = as_general_as_possible(partial(self._compile, key, device, variant, reason))
        if self._plans.add(request, plan):
            self._keys = {}  # They would keep the dropped plans alive.
        return plan

    def _compile(
        self, key: PlanKey, device: DeviceDescriptor, variant: Hashable, reason: str, free: FreeLengths
    ) -> Plan:
        graph, fetched = self.graph, self._fetched
        if isinstance(variant, Node):  # only what that node's layout depends on
            maker = self.makers[variant]
            fetched = [graph.resolve(variant.inputs[i]) for i in maker.needs(variant)]
            graph = graph.below(fetched)
        extension = None
        outputs = []
        with free.guards.recording():
            lowered = self.lower(key, graph, device, free)
            program = lowered.context.program
            if isinstance(variant, Node):
                program.outputs += map(maker.probe, maker.needs(variant), map(lowered.tensor, fetched))
                program.updates.clear()  # the full run makes them
                lowered.context.carried.clear()
            else:
                outputs = [fetch(lowered, var) for var in fetched]
                extension = self._extend(lowered, variant) if self._extend else None
        return Plan(lowered.context, outputs, device, reason, extension)

    def _job(self, variant: Hashable) -> str:
        if isinstance(variant, Node):
            return f"the layout of {variant}"
        roots = ", ".join(var.name or var.uid for var in self._roots)
        return f"a training step of {roots}" if self._training else f"an evaluation of {roots}"
