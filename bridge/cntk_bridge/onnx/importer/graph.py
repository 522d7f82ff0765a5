"""The Function that an ONNX model describes. Nothing in the model is trusted."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cntk_bridge.api.function import Function, as_function
from cntk_bridge.api.variable import Variable
from cntk_bridge.onnx import file
from cntk_bridge.onnx.importer import elementwise, images, reductions, shaping
from cntk_bridge.onnx.importer.folding import FOLDS
from cntk_bridge.onnx.importer.tensors import ImportContext, ImportedTensor, OpenLength, constant_of, require
from cntk_bridge.serialization.structure import check_sample_size
from cntk_bridge.values.axis import BATCH, SEQUENCE
from cntk_bridge.values.device import DeviceDescriptor
from cntk_bridge.values.shape import FREE
from cntk_bridge.values.types import DataType

_RULES = elementwise.RULES | shaping.RULES | reductions.RULES | images.RULES
_DOMAINS = ("", "ai.onnx")
_OLDEST_OPSET = 6
_FLOATS: dict[int, DataType] = {TensorProto.FLOAT: DataType.Float, TensorProto.DOUBLE: DataType.Double}
_INTEGERS = {TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64, TensorProto.UINT8}
_TYPES = {*_FLOATS, *_INTEGERS, TensorProto.BOOL}
_signature = cache(inspect.signature)


def imported(model: onnx.ModelProto, device: DeviceDescriptor) -> Function:
    opset = max((x.version for x in model.opset_import if x.domain in _DOMAINS), default=_OLDEST_OPSET)
    require(opset >= _OLDEST_OPSET, f"opset {opset}")
    require(not model.graph.sparse_initializer, "a sparse initializer")
    _check_operators(model.graph)
    file.check(model)
    try:
        return _Importer(model, opset, device, batched=True).function
    except NotImplementedError:
        # A first axis of fixed length need not be a batch, and then the model may work along it.
        if all(min(_lengths(x), default=1) > 0 for x in model.graph.input):
            with suppress(NotImplementedError):
                return _Importer(model, opset, device, batched=False).function
        raise


def _check_operators(graph: onnx.GraphProto) -> None:
    """Refuse the graph with a list of all its unsupported operators, and the first node of each."""
    supported = _RULES.keys() | FOLDS.keys()
    unsupported: dict[tuple[str, str], str] = {}
    for node in graph.node:
        if node.op_type not in supported or node.domain not in _DOMAINS:
            unsupported.setdefault((node.domain, node.op_type), _described(node))
    if unsupported:
        listed = ", ".join(sorted(unsupported.values()))
        raise NotImplementedError(f"it has operators that are not supported: {listed}")


def _described(node: onnx.NodeProto) -> str:
    op_type = ascii(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)[1:-1]
    return f"{op_type} (node {node.name or next(iter(node.output), '')!r})"


def _check_type(code: int, name: str) -> None:
    if code not in _TYPES:
        raise NotImplementedError(
            f"{name!r} has the type {TensorProto.DataType.Name(code)}, which is not supported"
        )


def _array(tensor: TensorProto) -> Any:
    _check_type(tensor.data_type, tensor.name)
    try:
        return numpy_helper.to_array(tensor)
    except ValueError:
        raise ValueError(f"the data of {tensor.name!r} does not fit its shape, {list(tensor.dims)}") from None


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _lengths(info: onnx.ValueInfoProto) -> list[int]:
    require(info.type.HasField("tensor_type"), f"the input {info.name!r}, which is not a tensor,")
    return [x.dim_value if x.dim_value > 0 else FREE for x in info.type.tensor_type.shape.dim]


def _call(rule: Callable[..., Any], inputs: list[Any], attributes: dict[str, Any]) -> Any:
    """An input that is left out keeps the rule's default."""
    parameters = _signature(rule).parameters
    if not any(x.kind == x.VAR_KEYWORD for x in parameters.values()):
        for name in attributes:
            require(name in parameters, f"the attribute {name!r}")
    if any(x is None for x in inputs):
        given = {name: x for name, x in zip(parameters, inputs, strict=False) if x is not None}
        return rule(**given, **attributes)
    return rule(*inputs, **attributes)


def _folds(op_type: str, inputs: list[ImportedTensor | None]) -> bool:
    """Whether to fold a node. Weights stay in the graph to be trained, as does anything batch-sized."""
    given = [x for x in inputs if x]
    arrays = [x.array for x in given if x.array is not None and not x.trainable]
    if op_type not in FOLDS or len(arrays) < len(given):
        return False
    return op_type not in ("ConstantOfShape", "Expand") or arrays[-1].dtype != object


class _Importer:
    def __init__(self, model: onnx.ModelProto, opset: int, device: DeviceDescriptor, batched: bool) -> None:
        graph = model.graph
        self._producer = model.producer_name
        self._batched = batched
        stored = {x.name for x in graph.initializer}
        inputs = [x for x in graph.input if x.name not in stored]
        codes = [x.type.tensor_type.elem_type for x in inputs] + [x.data_type for x in graph.initializer]
        dtype = next((_FLOATS[code] for code in codes if code in _FLOATS), DataType.Float)
        sizes = [_lengths(x)[0] for x in inputs if self._dynamic_rank(x)]
        self._context = ImportContext(opset, device, dtype, sizes[0] if sizes and sizes[0] > 0 else None)
        self._tensors = {x.name: self._initializer(x) for x in graph.initializer}
        self._tensors |= {x.name: self._input(x) for x in inputs}
        self._context.batched.extend(x for x in self._tensors.values() if x.dynamic_rank)
        self._read = {name for node in graph.node for name in node.input} | {x.name for x in graph.output}
        for node in graph.node:
            try:
                self._convert(node)
            except NotImplementedError as error:
                raise NotImplementedError(f"{_described(node)}: {error}") from None
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise ValueError(f"{_described(node)}: {error}") from None
        outputs = [self._output(x) for x in graph.output]
        self.function = outputs[0] if len(outputs) == 1 else Function.Combine(outputs)

    def _initializer(self, tensor: TensorProto) -> ImportedTensor:
        """Other exporters also keep a formula's plain numbers here, so their scalars are not trained."""
        trainable = tensor.data_type in _FLOATS and (bool(tensor.dims) or self._producer == file.PRODUCER)
        integer = tensor.data_type in _INTEGERS
        return ImportedTensor(
            self._context, array=_array(tensor), name=tensor.name, trainable=trainable, integer=integer
        )

    def _dynamic_rank(self, info: onnx.ValueInfoProto) -> int:
        """The first axis is the batch, except in a vector of fixed length and in our own static inputs."""
        lengths = _lengths(info)
        dims = info.type.tensor_type.shape.dim
        if self._producer == file.PRODUCER or not self._batched:
            return 1 if dims and dims[0].dim_param else 0
        if self._producer == "CNTK" and len(dims) > 1 and dims[0].dim_param == "Sequence":
            return 2
        return 1 if len(lengths) > 1 or lengths == [FREE] else 0

    def _input(self, info: onnx.ValueInfoProto) -> ImportedTensor:
        dynamic_rank = self._dynamic_rank(info)
        code = info.type.tensor_type.elem_type
        context = self._context
        _check_type(code, info.name)
        lengths = _lengths(info)
        if dynamic_rank == 1 and context.batch and lengths[0] not in (context.batch, FREE):
            dynamic_rank = 0
        shape = lengths[dynamic_rank:][::-1]
        axes = [SEQUENCE, BATCH][2 - dynamic_rank :]
        x = Variable.InputVariable(shape, _FLOATS.get(code, context.dtype), info.name, axes)
        return _checked(ImportedTensor(context, x, dynamic_rank, integer=code in _INTEGERS), info.name)

    def _convert(self, node: onnx.NodeProto) -> None:
        inputs = [self._tensors[name] if name else None for name in node.input]
        attributes = {x.name: _attribute(x) for x in node.attribute}
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        if _folds(node.op_type, inputs):
            results = [self._folded(node, inputs, attributes)]
        else:
            require(node.op_type in _RULES, "an operand that is computed from the model's inputs")
            found = _call(_RULES[node.op_type], inputs, attributes)
            results = [found] if isinstance(found, ImportedTensor) else found
            _name(results[0], node.name, inputs)
        for name in node.output[len(results) :]:
            require(not name or name not in self._read, f"its output {name!r}")
        for name, x in zip(node.output, results, strict=False):
            self._tensors[name] = _checked(x, name)

    def _folded(
        self, node: onnx.NodeProto, inputs: list[ImportedTensor | None], attributes: dict[str, Any]
    ) -> ImportedTensor:
        arrays: list[Any] = [x and x.array for x in inputs]
        try:
            with np.errstate(all="ignore"):
                array = np.asarray(_call(FOLDS[node.op_type], arrays, attributes))
        except TypeError:
            require(
                all(x is None or x.dtype != object for x in arrays),
                "arithmetic on the batch size or a free dimension",
            )
            raise
        return ImportedTensor(
            self._context, array=array, name=node.output[0], integer=array.dtype.kind in "iu"
        )

    def _output(self, info: onnx.ValueInfoProto) -> Function:
        x = self._tensors[info.name].operand
        return as_function(x) if x.var.name == info.name else Function.Alias(x, info.name)


def _checked(x: ImportedTensor, name: str) -> ImportedTensor:
    # Shapes are arrays of objects so as to hold open lengths. A part that has none is plain integers again.
    is_shape = x.array is not None and x.array.dtype == object
    if is_shape and not any(isinstance(n, OpenLength) for n in constant_of(x).flat):
        x.array = constant_of(x).astype(np.int64)
        x.integer = True
    check_sample_size(name, x.lengths)
    return x


def _name(result: ImportedTensor, name: str, inputs: list[ImportedTensor | None]) -> None:
    """Give a node's name to the last operation that was made for it."""
    var = result.computed and result.computed.var
    if var and var.owner and not any(x and x.computed and x.computed.var is var for x in inputs):
        var.name = var.owner.name = name
