"""`Learner.Update`: runs an update rule by itself, on gradients that the caller supplies."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from cntk_bridge.api.function import Key, by_var
from cntk_bridge.api.parameter import Parameter
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.tensor import Tensor, const, reshape
from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import Signature, Var, VariableKind
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Runner
from cntk_bridge.values.axis import BATCH, Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.types import DataType
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView

Lower = Callable[[LoweringContext, Sequence[Tensor]], None]
Gradients = Mapping[Key, NDArrayView | Value | None]
PreparedUpdate = Callable[[Sequence[float]], object]  # takes the learner's scalars


def checked_gradients(parameters: Sequence[Parameter], given: Gradients[Key]) -> list[NDArrayView]:
    """The gradient of each parameter. Those of other parameters are ignored."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"Gradients are a dictionary from Parameter to NDArrayView, not {type(given).__name__}."
        )
    views = {var: x.Data if isinstance(x, Value) else x for var, x in by_var(given).items()}
    for parameter in parameters:
        view = views.get(parameter.var)
        own = parameter.Value()
        if view is None:
            raise ValueError(f"No gradient is given for {parameter}.")
        if not isinstance(view, NDArrayView):
            raise TypeError(f"The gradient of {parameter} must be an NDArrayView, not {type(view).__name__}.")
        if view.Shape != own.Shape or view.DataType != own.DataType:
            raise ValueError(
                f"{parameter} is {own.DataType.name}, "
                f"but its gradient is {view.DataType.name} of shape {view.Shape}."
            )
    return [views[x.var] for x in parameters]


class ManualUpdate:
    """A learner's compiled updates, one for each pattern of dense and sparse gradients.

    A dense gradient is fed as one input. A sparse one is fed as two: its non-zero columns and their indices.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._runners: dict[tuple[bool, ...], tuple[Runner, list[Var]]] = {}

    def prepare(
        self, parameters: Sequence[Parameter], gradients: Sequence[NDArrayView], lower: Lower
    ) -> PreparedUpdate:
        """Compile the update if necessary, and return the function that makes it."""
        sparse = tuple(x.IsSparse for x in gradients)
        if sparse not in self._runners:
            self._runners[sparse] = _runner(parameters, sparse, lower)
        runner, inputs = self._runners[sparse]
        views: list[NDArrayView] = []
        for gradient in gradients:
            views += _nonzero_columns(gradient) if gradient.IsSparse else [gradient]
        values = dict(zip(inputs, map(Value, views), strict=True))
        batch = runner.prepare(values, parameters[0].Value().Device)
        runner.bound(batch, None)
        return partial(runner.run, batch)


def _nonzero_columns(gradient: NDArrayView) -> list[NDArrayView]:
    height = gradient.Shape[0]
    rows, owners, values = gradient.sparse.with_height(height).entries()
    # Entries are in order of column. Function.Gradients gives whole columns, which need no copy.
    indices = owners[::height]
    if not values.size or not np.array_equal(indices, owners[height - 1 :: height]):
        is_first = np.diff(owners, prepend=-1) != 0
        # A Value cannot be empty, so there is one more column, whose index of -1 the update ignores.
        indices = np.append(owners[is_first], -1)
        table = np.zeros((len(indices), height), values.dtype)
        table[np.cumsum(is_first) - 1, rows] = values
        values = table.ravel()
    parts = (np.ascontiguousarray(values), height), (indices.astype(np.float64), 1)
    return [NDArrayView.over(Storage(x, CPU), NDShape([size, len(indices), 1])) for x, size in parts]


def _inputs(parameter: Parameter, sparse: bool) -> list[Var]:
    shape, dtype = parameter.Shape, parameter.DataType
    signatures = [Signature(shape, dtype, ())]
    if sparse:
        axes = (Axis(f"columns of {parameter.Uid}"), BATCH)
        signatures = [
            Signature(NDShape(shape[:1]), dtype, axes),
            Signature(NDShape([1]), DataType.Double, axes),
        ]
    return [leaf(VariableKind.Input, x) for x in signatures]


def _gradient(
    context: LoweringContext, parameter: Parameter, data: Tensor, indices: Tensor | None = None
) -> Tensor:
    if indices is None:
        return data
    table = context.stored(parameter.Value())
    width = parameter.Shape[0]
    height = parameter.Shape.TotalSize // width
    context.looked_up(table, True)
    summed = p.scatter_add(const(0, (height, width), data.dtype), (p.to_index(indices, height), data))
    return reshape(summed, table.shape)


def _runner(
    parameters: Sequence[Parameter], sparse: Sequence[bool], lower: Lower
) -> tuple[Runner, list[Var]]:
    inputs = list(map(_inputs, parameters, sparse))

    def add_update(lowered: Lowered, _: object) -> None:
        gradients = [
            _gradient(lowered.context, parameter, *map(lowered.tensor, variables))
            for parameter, variables in zip(parameters, inputs, strict=True)
        ]
        lower(lowered.context, gradients)

    all_inputs = [var for variables in inputs for var in variables]
    return Runner((), all_inputs, add_update), all_inputs
