"""A forward and a backward pass as one plan, which gives gradients and updates no parameter."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cntk_bridge.backends.base import Array
from cntk_bridge.compiler.autodiff import gradients
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT64
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.tensor import reshape
from cntk_bridge.compiler.ir.views import resized
from cntk_bridge.compiler.sparse_gradients import touched
from cntk_bridge.graph.build import leaf
from cntk_bridge.graph.nodes import Signature, Var, VariableKind
from cntk_bridge.runtime.lowering import Lowered
from cntk_bridge.runtime.runner import Memory, Runner
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.sparse import SparseData
from cntk_bridge.values.storage import Storage
from cntk_bridge.values.value import Value
from cntk_bridge.values.view import NDArrayView


class _SparseGradient(NamedTuple):
    """A table's gradient leaves the plan as the columns that were used: their sums, indices and number."""

    position: int  # of the sums among the outputs
    extra: int  # that of the indices, which the number follows
    width: int


class GradientRunner:
    """`weighted` says that each run is given the root's own gradient, in the place of ones."""

    def __init__(
        self,
        root: Var,
        wanted: Sequence[Var],
        outputs: Sequence[Var],
        weighted: bool,
        training: bool,
        memory: Memory,
    ) -> None:
        self._wanted = wanted
        self._inputs = [var for var in wanted if not var.stored]
        self._memory = memory
        self._seed = None
        if weighted:
            signature = Signature(root.signature.shape, root.signature.dtype, root.signature.axes)
            self._seed = leaf(VariableKind.Input, signature, "rootGradient")
        # A gradient has its variable's shape and layout, so it takes that variable's place among the outputs.
        extend = partial(_differentiate, root, self._seed, wanted)
        self._runner = Runner(
            [*wanted, *outputs], [root, *filter(None, [self._seed])], extend, training, memory
        )

    def run(self, values: dict[Var, Value], seed: Value | None, device: DeviceDescriptor) -> list[Value]:
        """The gradients, then the outputs."""
        if self._seed and seed is not None:
            values[self._seed] = seed
        for var in self._inputs:
            # A product with sparse data is a lookup, through which no gradient reaches the data.
            if isinstance(value := values.get(var), Value) and value.IsSparse:
                values[var] = _dense(value, var)
        runner = self._runner
        with runner.lock:
            batch = runner.prepare(values, device)
            wrappers: list[Callable[[Array], Value]] = runner.bound(batch, None).wrappers
            plan, results = runner.execute(batch, None, ())
            for node in reversed(plan.carriers):
                self._memory[node] = results.pop(), batch.key.layout(node.outputs[0])
        sparse: Mapping[int, _SparseGradient] = plan.extension
        return [
            _columns(self._wanted[i], sparse[i], results, device) if i in sparse else wrap(results[i])
            for i, wrap in enumerate(wrappers)
        ]


def _differentiate(
    root: Var, seed: Var | None, wanted: Sequence[Var], lowered: Lowered, _: Hashable
) -> dict[int, _SparseGradient]:
    context = lowered.context
    outputs = context.program.outputs
    objective = lowered.tensor(root)
    if seed:
        given, own = lowered.signature(seed).shape, lowered.signature(root).shape
        # Between free lengths, `==` compares their formulas, and an ordering their values.
        if len(given) != len(own) or not all(a <= b <= a for a, b in zip(given, own, strict=True)):
            raise ValueError(f"rootGradient has samples of shape {NDShape(map(int, given))}, unlike {root}.")
        objective = objective * resized(lowered.tensor(seed), objective.shape)
    targets = [*map(lowered.tensor, wanted)]
    sparse = {}
    for i, gradient in enumerate(gradients(objective, targets, context.program)):
        outputs[i] = gradient
        if context.sparse_tables.get(targets[i]) and (rows := touched(gradient)):
            sparse[i] = _SparseGradient(i, len(outputs), factor(p.row_width(rows.sums)))
            outputs[i] = rows.sums
            outputs += rows.index, reshape(p.length(rows.index.shape[0], FLOAT64), (1,))
    return sparse


def _dense(value: Value, var: Var) -> Value:
    axes = len(var.signature.axes)
    shape, layout, data = value.packed(var.signature.shape, axes, var)
    return (
        Value.from_packed(data.dense(), shape, layout, axes, value.Device)
        if isinstance(data, SparseData)
        else value
    )


def _columns(var: Var, where: _SparseGradient, results: Sequence[Array], device: DeviceDescriptor) -> Value:
    position, extra, width = where
    sums, indices, count = (device.backend.to_host(results[i]) for i in (position, extra, extra + 1))
    order = np.argsort(indices[: int(count[0])])
    shape = var.signature.shape
    data = SparseData(
        width,
        shape.TotalSize // width,
        sums.dtype,
        np.tile(np.arange(width, dtype=np.int32), order.size),
        indices[order].repeat(width),
        sums.reshape(-1, width)[order].ravel(),
    )
    return Value(NDArrayView.over(Storage(data.with_height(shape[0]), device), shape))
