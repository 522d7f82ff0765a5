"""The plans of one graph, and why a minibatch has none yet."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

from cntk_bridge.backends.budget import BoundedCache
from cntk_bridge.graph.nodes import Node, Var
from cntk_bridge.ops.lowering_context import BatchMetadata
from cntk_bridge.runtime.feeding import Fed
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.values.device import DeviceDescriptor


class Request(NamedTuple):
    """What a plan is for. Plans for one request differ in a length that they assume, such as the longest."""

    fed: tuple[Fed, ...]
    device: DeviceDescriptor
    variant: Hashable

    @property
    def probed(self) -> Node | None:
        """The node whose layout the plan finds, if that is all it does."""
        return self.variant if isinstance(self.variant, Node) else None


class _Entry(NamedTuple):
    request: Request
    plan: Plan


class PlanCache:
    def __init__(self) -> None:
        self._entries: BoundedCache[Plan, _Entry] = BoundedCache(attrgetter("plan.nbytes"))
        self._by_request: dict[Request, list[Plan]] = {}
        self._has_had_plans = False

    def find(self, request: Request, metadata: BatchMetadata) -> Plan | None:
        for plan in self._by_request.get(request, ()):
            if plan.fits(metadata):
                self._entries.get(plan)
                return plan
        return None

    def add(self, request: Request, plan: Plan) -> bool:
        """True if other plans had to go."""
        self._has_had_plans = True
        self._by_request.setdefault(request, []).append(plan)
        dropped = self._entries.add(plan, _Entry(request, plan))
        for entry in dropped:
            self._unlist(entry)
        return bool(dropped)

    def drop_stale(self) -> None:
        for plan in [x for x in self._entries.items if x.stale]:
            self._unlist(self._entries.remove(plan))

    def _unlist(self, entry: _Entry) -> None:
        self._by_request[entry.request].remove(entry.plan)
        if not self._by_request[entry.request]:
            del self._by_request[entry.request]

    def why_missing(self, request: Request, metadata: BatchMetadata, arguments: Sequence[Var]) -> str:
        """How a request differs from the latest one for the same job."""
        entries = reversed(self._entries.items.values())
        latest = next((x for x in entries if x.request.probed is request.probed), None)
        if latest is None:
            dropped = self._has_had_plans and not self._by_request
            return "as a setting has changed or a parameter has moved" if dropped else "for its first run"
        for var, old, new in zip(arguments, latest.request.fed, request.fed, strict=True):
            if old != new:
                return f"as {var.name or var.uid} is now {new}, and was {old}"
        if latest.request.device is not request.device:
            return f"as it last ran on {latest.request.device}"
        if latest.request.variant != request.variant:
            return "as other learners have a rate of 0"
        return f"as a length that it is compiled for has changed ({latest.plan.misfit(metadata)})"
