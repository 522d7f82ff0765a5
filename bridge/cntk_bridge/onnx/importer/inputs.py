"""Which axes of a model's inputs become the batch axis and a sequence axis. ONNX does not say."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from cntk_bridge.api.functions.lengths import Length, Symbol, symbolic
from cntk_bridge.api.variable import Variable
from cntk_bridge.onnx.file import PRODUCER
from cntk_bridge.onnx.importer.folding import element_type
from cntk_bridge.onnx.importer.tensors import (
    BatchSize,
    DynamicLength,
    ImportContext,
    ImportedTensor,
    Place,
    require,
)
from cntk_bridge.values.axis import BATCH, SEQUENCE, Axis
from cntk_bridge.values.shape import FREE

_RECURRENT = {"GRU", "LSTM", "RNN", "Scan"}
# The inputs of these operators that are weights, which have no batch axis even if they are fed.
_WEIGHTS = dict.fromkeys(("Conv", "ConvTranspose", "GRU", "LSTM", "RNN"), slice(1, 4))
Dimension = int | str  # a fixed length, or a name, which is empty if the file gives neither


class Roles(NamedTuple):
    """The axes of one input that are dynamic."""

    batch: int | None = None
    steps: int | None = None


def dimensions(info: onnx.ValueInfoProto) -> list[Dimension]:
    require(info.type.HasField("tensor_type"), f"the input {info.name!r}, which is not a tensor,")
    dims = info.type.tensor_type.shape.dim
    return [x.dim_value if x.dim_value >= 0 and x.HasField("dim_value") else x.dim_param for x in dims]


def _is_empty(shape: list[Dimension]) -> bool:
    return 0 in shape and all(isinstance(n, int) for n in shape)


def candidates(model: onnx.ModelProto, inputs: Sequence[onnx.ValueInfoProto]) -> Iterator[list[Roles]]:
    """Roles for all the inputs, the most useful first. The first that the model allows is taken."""
    weights = {name for node in model.graph.node for name in node.input[_WEIGHTS.get(node.op_type, slice(0))]}
    shapes = [[] if x.name in weights or _is_empty(dimensions(x)) else dimensions(x) for x in inputs]
    named_first = [bool(shape) and isinstance(shape[0], str) for shape in shapes]
    if model.producer_name == PRODUCER:
        yield [
            Roles(0) if named and shape[0] else Roles()
            for named, shape in zip(named_first, shapes, strict=True)
        ]
        return
    if model.producer_name == "CNTK" and any(named_first):  # it writes [Sequence, 1, ...] and [1, ...]
        for steps in (0, None):
            yield [
                Roles(1, steps) if named and shape[1:2] == [1] else Roles(0 if shape[:1] == [1] else None)
                for named, shape in zip(named_first, shapes, strict=True)
            ]
    operators = {node.op_type for node in model.graph.node}
    recurrent = bool(operators & _RECURRENT)
    lead = next((shape for shape in shapes if len(shape) > 1), [])
    choices = [Roles(0)]
    if lead and (recurrent or {"MatMul", "Softmax"} <= operators):  # these may have the time steps first
        choices.append(Roles(1))
    if lead and recurrent:
        choices[:0] = [roles for roles in (Roles(1, 0), Roles(0, 1)) if lead[roles.steps or 0] != 1]
    for roles in choices:
        yield [_following(shape, lead, roles, recurrent) for shape in shapes]
    if not any(named_first):
        yield [Roles() for _ in shapes]


def _following(shape: list[Dimension], lead: list[Dimension], roles: Roles, recurrent: bool) -> Roles:
    """An input's roles, given those of the first input that has several axes."""
    assert roles.batch is not None
    size = lead[roles.batch] if lead else ""
    own = shape[roles.batch] if len(shape) > roles.batch else None
    batch: int | None
    if shape == lead and lead:
        return roles
    if isinstance(size, str) and size and size in shape:
        batch = shape.index(size)
    elif isinstance(own, str):
        batch = roles.batch if not own or own not in lead else None
    elif len(shape) > 1 and (own == size or (isinstance(size, str) and len(shape) == len(lead))):
        batch = roles.batch
    else:  # an initial state has the batch second, and the lengths are a vector
        batch = shape.index(size) if recurrent and size in shape else None
    if roles.steps is None or batch != roles.batch or shape[:2] != lead[:2]:
        return Roles(batch)
    return roles


def variables(
    context: ImportContext, inputs: Sequence[onnx.ValueInfoProto], roles: Sequence[Roles]
) -> list[ImportedTensor]:
    """Axes that the file gives one name have one length."""
    named: dict[Dimension | None, Length] = {}  # None is the batch
    sequence_axes: dict[Dimension, Axis] = {}
    found = []
    for info, (batch, steps) in zip(inputs, roles, strict=True):
        dims = dimensions(info)
        dtype = element_type(info.type.tensor_type.elem_type, info.name)
        if _is_empty(dims):
            found.append(context.known(np.zeros(np.array(dims), dtype), info.name))
            continue
        dims = [n or "" for n in dims]
        static = [axis for axis in range(len(dims)) if axis not in (batch, steps)][::-1]
        axes = [] if batch is None else [BATCH]
        if steps is not None:
            axes.insert(
                0,
                sequence_axes.setdefault(dims[steps], Axis(str(dims[steps])) if sequence_axes else SEQUENCE),
            )
        lengths = [n if isinstance(n := dims[axis], int) else FREE for axis in static]
        x = Variable.InputVariable(lengths, context.type_for(dtype), info.name, axes)
        shape: list[Length] = []
        for axis, n in enumerate(dims):
            if axis in static:
                own = n if isinstance(n, int) else symbolic(Symbol(x, static.index(axis)))
                shape.append(named.setdefault(n, own) if n and isinstance(n, str) else own)
                continue
            symbol = (BatchSize if axis == batch else DynamicLength)(x, -1)
            if isinstance(n, int):
                context.declared[symbol] = n
            key = None if axis == batch else f"steps of {n}"
            shape.append(named.setdefault(key, 1 if n == 1 else symbolic(symbol)))
        places = [Place(axis == steps, shape[axis], axis) for axis in (batch, steps) if axis is not None]
        found.append(ImportedTensor(context, shape, dtype, x, tuple(places)))
    return found
