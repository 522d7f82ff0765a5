"""Runs a graph on any minibatch: checks the Values, finds or compiles a plan, and wraps the results."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from cntk_bridge.backends.base import Array
from cntk_bridge.graph.axis import BATCH
from cntk_bridge.graph.build import infer_below
from cntk_bridge.graph.nodes import Signature, Var, VariableKind
from cntk_bridge.graph.walk import Flat
from cntk_bridge.ops.context import Axes
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.plan import Plan
from cntk_bridge.values.device import CPU, DeviceDescriptor, checked
from cntk_bridge.values.layout import Layout, split_shape
from cntk_bridge.values.shape import INFERRED, NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView

T = TypeVar("T")
_MAX_FORMS = 256
_MAX_PLANS = 16


class Form(NamedTuple):
    """All that follows from the shapes of a minibatch's Values."""

    signatures: tuple[Signature, ...]
    layouts: dict[Axes, Layout]
    runs: dict[Hashable, tuple[Plan, list[float], list[Array]]]  # with its counts and derived arrays

    def samples(self, axes: Axes) -> int:
        return self.layouts[axes].samples


class Batch(NamedTuple):
    form: Form
    device: DeviceDescriptor
    arrays: list[Array]


def _remember(cache: dict[Hashable, T], key: Hashable, value: T, limit: int) -> T:
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
    return value


class Runner:
    """Hold `lock` from `prepare` to the end of `run`.

    `extend` adds to a lowered graph whatever the run does besides fetching; it is told the variant.
    """

    def __init__(
        self,
        fetched: Sequence[Var],
        others: Sequence[Var] = (),
        extend: Callable[[Lowered, Hashable], None] | None = None,
        training: bool = False,
    ) -> None:
        self.lock = threading.Lock()
        self._fetched, self._extend, self._training = list(fetched), extend, training
        self._roots = [*fetched, *others]
        self._graph = Flat(self._roots)
        self._arguments = [var for var in self._graph.variables if not var.owner and not var.stored]
        if open_ := [var for var in self._arguments if var.kind == VariableKind.Placeholder]:
            raise ValueError(f"The graph cannot run until {', '.join(map(str, open_))} is replaced.")
        self._forms: dict[Hashable, Form] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._moves = Storage.moves

    def prepare(self, values: Mapping[Var, Value], device: DeviceDescriptor) -> Batch:
        views, arrays, key = [], [], []
        for var in self._arguments:
            value = values.get(var)
            if not isinstance(value, Value):
                raise self._bad_argument(var, values)
            view = value.Data
            storage, array = view.storage, view.flat
            # Host data can go to any device, but never straight from memory that this run may update.
            if storage.resident or (storage.device is not device and storage.backend is not CPU.backend):
                array = view.DeepClone(checked(device)).flat
            views.append(view)
            arrays.append(array)
            key.append((view.Shape, array.dtype))
        shapes = tuple(key)
        form = self._forms.get(shapes) or _remember(self._forms, shapes, self._form(views), _MAX_FORMS)
        return Batch(form, device, arrays)

    def _bad_argument(self, var: Var, values: Mapping[Var, Value]) -> Exception:
        if values.get(var) is not None:
            return TypeError(f"{var} must be given a Value, not {type(values[var]).__name__}.")
        missing = [x for x in self._arguments if values.get(x) is None]
        return ValueError(f"No Value is given for {', '.join(map(str, missing))}.")

    def _form(self, views: Sequence[NDArrayView]) -> Form:
        signatures: list[Signature] = []
        layouts: dict[Axes, Layout] = {(): Layout.uniform(1, 1)}
        sources: dict[Axes, Var] = {}
        for var, view in zip(self._arguments, views, strict=True):
            own = var.signature
            if view.DataType != own.dtype:
                raise ValueError(f"{var} is {own.dtype.name}, but its Value holds {view.DataType.name} data.")
            if not view.Shape.TotalSize:
                raise ValueError(f"The Value for {var} is empty: its shape is {view.Shape}.")
            shape, layout = split_shape(view.Shape, own.shape, len(own.axes), var)
            signatures.append(replace(own, shape=shape))
            for axes, part in [(own.axes, layout), ((BATCH,), Layout.uniform(layout.sequences, 1))][
                : len(own.axes)
            ]:
                other = sources.setdefault(axes, var)
                if layouts.setdefault(axes, part) != part:
                    found = f"{layout}" if axes == own.axes else f"{layout.sequences} sequence(s)"
                    raise ValueError(
                        f"{var} is given {found}, but {other}, on the same axes, {layouts[axes]}."
                    )
        if any(var.signature.shape.HasInferredDimension for var in self._arguments):
            self._fix_inferred(signatures)
        return Form(tuple(signatures), layouts, {})

    def _fix_inferred(self, signatures: Sequence[Signature]) -> None:
        """The first Values that fit the graph fix the arguments' inferred dimensions."""
        before = {var: var.signature for var in self._graph.variables}
        for var, signature in zip(self._arguments, signatures, strict=True):
            pairs = zip(var.signature.shape, signature.shape, strict=True)
            var.signature = replace(var.signature, shape=NDShape(b if a == INFERRED else a for a, b in pairs))
        try:
            infer_below(self._roots)
        except ValueError:
            for var, signature in before.items():
                var.signature = signature
            infer_below(self._roots)
            raise

    def run(self, batch: Batch, scalars: Sequence[float] = (), variant: Hashable = None) -> list[Value]:
        form, device, arrays = batch
        if self._moves != Storage.moves:
            self._moves, self._forms = Storage.moves, {}
            self._plans = {key: plan for key, plan in self._plans.items() if not plan.stale}
            form.runs.clear()
        plan, counts, derived = form.runs.get((device, variant)) or self._plan(form, checked(device), variant)
        results = plan.run([*counts, *scalars], arrays + derived)
        return [
            Value(NDArrayView.over(Storage(array, device), _value_shape(signature, form)))
            for array, signature in zip(results, plan.outputs, strict=True)
        ]

    def _plan(
        self, form: Form, device: DeviceDescriptor, variant: Hashable
    ) -> tuple[Plan, list[float], list[Array]]:
        key = (form.signatures, device, variant)
        if key not in self._plans:
            lowered = Lowered(
                self._graph, dict(zip(self._arguments, form.signatures, strict=True)), self._training
            )
            lowered.context.program.outputs += map(lowered.tensor, self._fetched)
            if self._extend:
                self._extend(lowered, variant)
            if len(self._plans) >= _MAX_PLANS:
                self._forms = {}  # they would keep the dropped plan's memory
            _remember(
                self._plans,
                key,
                Plan(lowered.context, [*map(lowered.signature, self._fetched)], device),
                _MAX_PLANS,
            )
        plan = self._plans[key]
        form.runs[device, variant] = (
            plan,
            [form.samples(axes) for axes in plan.axes],
            plan.derived(form.layouts),
        )
        return form.runs[device, variant]


def _value_shape(signature: Signature, form: Form) -> NDShape:
    return tuple.__new__(
        NDShape, signature.shape + form.layouts[signature.axes].dimensions(len(signature.axes))
    )
