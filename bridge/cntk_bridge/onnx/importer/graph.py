"""The Function that an ONNX model describes. Nothing in the model is trusted."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx

from cntk_bridge.api.function import Function, as_function
from cntk_bridge.onnx import file, original
from cntk_bridge.onnx.importer import inputs, layout
from cntk_bridge.onnx.importer.nodes import DOMAINS, Converter, array_of, check_operators, checked
from cntk_bridge.onnx.importer.tensors import AlongDynamicAxis, ImportContext, ImportedTensor, Place, require
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.types import DataType

_OLDEST_OPSET = 6
_FLOATS = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.DOUBLE,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.BFLOAT16,
)
# An additive attention mask holds numbers at least this far below 0, and no weight does.
_MASKED = -1e9


def imported(model: onnx.ModelProto, device: DeviceDescriptor) -> Function:
    if root := original.restored(model, device):
        return Function(root, root.name)
    outputs = [_named(x, name) for name, x in converted(model, device).outputs]
    return outputs[0] if len(outputs) == 1 else Function.Combine(outputs)


class Converted(NamedTuple):
    """A graph's inputs and outputs, with their names."""

    inputs: list[tuple[str, ImportedTensor]]
    outputs: list[tuple[str, ImportedTensor]]


def converted(model: onnx.ModelProto, device: DeviceDescriptor) -> Converted:
    opset = max((x.version for x in model.opset_import if x.domain in DOMAINS), default=_OLDEST_OPSET)
    require(opset >= _OLDEST_OPSET, f"opset {opset}")
    graph = model.graph
    require(not graph.sparse_initializer, "a sparse initializer")
    check_operators(model)
    file.check(model)
    stored = {x.name for x in graph.initializer}
    fed = [x for x in graph.input if x.name not in stored]
    codes = [x.type.tensor_type.elem_type for x in fed] + [x.data_type for x in graph.initializer]
    double = next((code for code in codes if code in _FLOATS), None) == onnx.TensorProto.DOUBLE
    context = ImportContext(opset, device, DataType.Double if double else DataType.Float, model.producer_name)
    initializers = _initializers(context, graph)
    candidates = list(inputs.candidates(model, fed))
    # As a last resort, the batch is a static axis for the nodes that work along it.
    attempts = [(roles, False) for roles in candidates]
    attempts += [(roles, True) for roles in candidates if all(x.steps is None for x in roles)][:1]
    for roles, unbatching in attempts:
        try:
            tensors = inputs.variables(context, fed, roles)
            scope = initializers | {x.name: checked(y, x.name) for x, y in zip(fed, tensors, strict=True)}
            batch = next((x.batch for x in tensors if x.batch), None)
            results = Converter(model, context, batch, unbatching).outputs(graph, scope)
            outputs = [
                (info.name, _output(x, info.name, batch))
                for x, info in zip(results, graph.output, strict=True)
            ]
            return Converted([(info.name, x) for info, x in zip(fed, tensors, strict=True)], outputs)
        except AlongDynamicAxis as error:
            refusal = error
    raise NotImplementedError(str(refusal))


def _initializers(context: ImportContext, graph: onnx.GraphProto) -> dict[str, ImportedTensor]:
    readers = defaultdict(set)
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    arrays = {x.name: array_of(x) for x in graph.initializer}
    return {
        name: context.known(array, name, _is_weight(array, name, readers[name], context.producer))
        for name, array in arrays.items()
    }


def _is_weight(array: Any, name: str, readers: set[str], producer: str) -> bool:
    """Other exporters also keep masks and a formula's plain numbers among the initializers."""
    if array.dtype.kind != "f" or producer == file.PRODUCER:
        return bool(array.dtype.kind == "f")
    unnamed_factor = array.size == 1 and readers == {"Mul"} and re.fullmatch(r"val_\d+", name)
    return bool(array.ndim and not unnamed_factor and np.min(array, initial=0) > _MASKED)


def _output(x: ImportedTensor, name: str, batch: Place | None) -> ImportedTensor:
    if batch and batch.length == 1 and x.dynamic and not x.batch:
        # A batch of 1 that has lost its place is a batch only if the result still has an axis for it.
        axis = next((axis for axis in (batch.axis, 0) if x.shape[axis : axis + 1] == [1]), None)
        if axis is not None:
            x = layout.batched(x, axis)
        elif x.context.producer != "CNTK":
            raise AlongDynamicAxis
    try:
        return x.with_operand(x.operand)
    except NotImplementedError as error:
        error.args = (f"its output {name!r}: {error}",)
        raise


def _named(x: ImportedTensor, name: str) -> Function:
    y = x.operand
    return as_function(y) if y.var.name == name else Function.Alias(y, name)
