"""Converting the nodes of a graph, and of the graphs and functions inside it, each by its rule."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cntk_bridge.api.functions import random
from cntk_bridge.api.variable import Operand
from cntk_bridge.onnx.importer import (
    attention,
    elementwise,
    images,
    indexing,
    layout,
    recurrent,
    reductions,
    resizing,
    shaping,
)
from cntk_bridge.onnx.importer.folding import FOLDS, element_type
from cntk_bridge.onnx.importer.tensors import (
    AlongDynamicAxis,
    ImportContext,
    ImportedTensor,
    Place,
    constant_of,
    require,
)
from cntk_bridge.serialization.structure import check_sample_size

DOMAINS = ("", "ai.onnx")
Scope = MutableMapping[str, ImportedTensor]
Inputs = Sequence[ImportedTensor | None]
# The operators that are imported as the functions which ONNX's standard defines them by.
_DEFINED = """Attention Celu CenterCropPad GroupNormalization Mish NegativeLogLikelihoodLoss RMSNormalization
    RotaryEmbedding Shrink SoftmaxCrossEntropyLoss Swish ThresholdedRelu"""
# Functions that call one another can stand for any number of nodes.
_MOST_INNER_NODES, _DEEPEST = 1_000_000, 32
_signature = cache(inspect.signature)


def _if(condition: ImportedTensor, then_branch: Any, else_branch: Any) -> Any:
    require(condition.array is not None, "a condition that is computed from the model's inputs")
    return (then_branch if constant_of(condition).item() else else_branch)()


def _random(function: Callable[..., Operand]) -> elementwise.Rule:
    def rule(
        *, context: ImportContext, shape: list[int], dtype: int = 1, seed: float = 0, **settings: float
    ) -> Any:
        kind = element_type(dtype)
        return ImportedTensor(
            context, [*shape], kind, function(shape[::-1], context.type_for(kind), **settings)
        )

    return rule


_RULES: dict[str, elementwise.Rule] = {
    "If": _if,
    "RandomNormal": _random(random.NormalRandom),
    "RandomUniform": _random(random.UniformRandom),
}
for _family in (elementwise, images, indexing, recurrent, reductions, resizing, shaping):
    _RULES |= _family.RULES
OPERATORS = frozenset({*_RULES, *FOLDS, *_DEFINED.split()})


def check_operators(model: onnx.ModelProto) -> None:
    """Refuse the graph with a list of all its unsupported operators, and the first node of each."""
    local = {(x.domain, x.name) for x in model.functions}
    unsupported: dict[tuple[str, str], str] = {}
    for node in model.graph.node:
        key = node.domain, node.op_type
        if key not in local and (node.op_type not in OPERATORS or node.domain not in DOMAINS):
            unsupported.setdefault(key, _described(node))
    if unsupported:
        listed = ", ".join(sorted(unsupported.values()))
        raise NotImplementedError(f"it has operators that are not supported: {listed}")


def _described(node: onnx.NodeProto) -> str:
    op_type = ascii(f"{node.domain}.{node.op_type}" if node.domain else node.op_type)[1:-1]
    return f"{op_type} (node {node.name or next(iter(node.output), '')!r})"


def array_of(tensor: TensorProto) -> Any:
    dtype = element_type(tensor.data_type, tensor.name)
    try:
        return numpy_helper.to_array(tensor).astype(dtype, copy=False)
    except ValueError:
        raise ValueError(f"the data of {tensor.name!r} does not fit its shape, {list(tensor.dims)}") from None


def checked(x: ImportedTensor, name: str) -> ImportedTensor:
    check_sample_size(name, [n for n in x.lengths if isinstance(n, int)])
    return x


def _call(rule: Callable[..., Any], inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """An input that is left out keeps the rule's default."""
    parameters = _signature(rule).parameters
    if not any(x.kind == x.VAR_KEYWORD for x in parameters.values()):
        for name in attributes:
            require(name in parameters, f"the attribute {name!r}")
    if any(x is None for x in inputs):
        require(all(x.kind != x.VAR_POSITIONAL for x in parameters.values()), "leaving out an input")
        given = {name: x for name, x in zip(parameters, inputs, strict=False) if x is not None}
        return rule(**given, **attributes)
    return rule(*inputs, **attributes)


def _name(result: ImportedTensor, name: str, inputs: Inputs) -> None:
    """Give a node's name to the last operation that was made for it."""
    var = result.computed and result.computed.var
    if var and var.owner and not any(x and x.computed and x.computed.var is var for x in inputs):
        var.name = var.owner.name = name


class Converter:
    """With `unbatching`, a node that works along the batch gets it as a static axis.

    A batch that the file declares to be of 1 always allows that, as the node then sees one sample.
    """

    def __init__(
        self, model: onnx.ModelProto, context: ImportContext, batch: Place | None, unbatching: bool
    ) -> None:
        self._context = context
        self._batch = batch and batch.length
        self._unbatching = unbatching or self._batch == 1
        self._functions = {(x.domain, x.name, x.overload): x for x in model.functions}
        self._depth = self._inner_nodes = 0

    def outputs(self, graph: onnx.GraphProto, scope: Scope) -> list[ImportedTensor]:
        return self._run(graph.node, [x.name for x in graph.output], scope, {})

    def _run(
        self,
        nodes: Sequence[onnx.NodeProto],
        outputs: Sequence[str],
        scope: Scope,
        arguments: Mapping[str, onnx.AttributeProto],
    ) -> list[ImportedTensor]:
        """`arguments` are the attributes of the function that the nodes are in."""
        self._inner_nodes += len(nodes) if self._depth else 0
        if self._depth > _DEEPEST or self._inner_nodes > _MOST_INNER_NODES:
            raise ValueError("its functions are nested too deeply")
        read = {name for node in nodes for name in node.input} | set(outputs)
        self._depth += 1
        try:
            for node in nodes:
                try:
                    self._convert(node, scope, arguments, read)
                except NotImplementedError as error:
                    error.args = (f"{_described(node)}: {error}",)
                    raise error from None
                except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                    raise ValueError(f"{_described(node)}: {error}") from None
        finally:
            self._depth -= 1
        return [scope[name] for name in outputs]

    def _subgraph(self, graph: onnx.GraphProto, outer: Scope, arguments: Any, *inputs: ImportedTensor) -> Any:
        own = {x.name: self._context.known(array_of(x), x.name) for x in graph.initializer}
        own |= zip((x.name for x in graph.input), inputs, strict=False)
        return self._run(graph.node, [x.name for x in graph.output], ChainMap(own, outer), arguments)

    def _convert(
        self, node: onnx.NodeProto, scope: Scope, arguments: Mapping[str, onnx.AttributeProto], read: set[str]
    ) -> None:
        inputs = [scope[name] if name else None for name in node.input]
        given = {x.name: arguments.get(x.ref_attr_name) if x.ref_attr_name else x for x in node.attribute}
        protos = {name: x for name, x in given.items() if x is not None}
        if definition := self._definition(node, inputs, protos):
            results = self._called(*definition, inputs, protos, len(node.output))
        else:
            attributes = {name: self._attribute(x, scope, arguments) for name, x in protos.items()}
            results = self._folded(node, inputs, attributes) or self._by_rule(node, inputs, attributes)
        for name in node.output[len(results) :]:
            require(not name or name not in read, f"its output {name!r}")
        for name, x in zip(node.output, results, strict=False):
            scope[name] = checked(x, name)

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope, arguments: Any) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            return array_of(value)
        if isinstance(value, onnx.GraphProto):
            return partial(self._subgraph, value, scope, arguments)
        return value.decode() if isinstance(value, bytes) else value

    def _folded(
        self, node: onnx.NodeProto, inputs: Inputs, attributes: dict[str, Any]
    ) -> list[ImportedTensor]:
        """Nothing if the node must be in the graph: weights stay there to be trained."""
        if node.op_type in FOLDS and all(not x or (x.array is not None and not x.trainable) for x in inputs):
            arrays = [x and x.array for x in inputs]
            symbolic = any(x is not None and x.dtype == object for x in arrays)
            with suppress(*[TypeError, NotImplementedError] if symbolic else []), np.errstate(all="ignore"):
                return [self._context.known(_call(FOLDS[node.op_type], arrays, attributes), node.output[0])]
        return []

    def _by_rule(
        self, node: onnx.NodeProto, inputs: Inputs, attributes: dict[str, Any]
    ) -> list[ImportedTensor]:
        require(node.op_type in _RULES and node.domain in DOMAINS, "the operator")
        rule = _RULES[node.op_type]
        if node.op_type == "Split":
            attributes["num_outputs"] = len(node.output)
        if "context" in _signature(rule).parameters:
            attributes["context"] = self._context
        try:
            results = self._applied(rule, inputs, attributes)
            results[0] = attention.recognised(node.op_type, inputs, attributes, results[0])
        except AlongDynamicAxis:
            if not self._unbatching:
                raise
            static = self._applied(rule, [x and layout.unbatched(x) for x in inputs], attributes)
            results = [*map(self._with_batch, static)]
        _name(results[0], node.name, inputs)
        return results

    @staticmethod
    def _applied(rule: elementwise.Rule, inputs: Inputs, attributes: dict[str, Any]) -> list[ImportedTensor]:
        found = _call(rule, inputs, attributes)
        return [found] if isinstance(found, ImportedTensor) else list(found)

    def _with_batch(self, x: ImportedTensor) -> ImportedTensor:
        """The first axis that is as long as the batch becomes the batch again."""
        if self._batch is None or self._batch == 1 or x.dynamic or self._batch not in x.shape:
            return x
        return layout.batched(x, x.shape.index(self._batch))

    def _definition(
        self, node: onnx.NodeProto, inputs: Inputs, attributes: Mapping[str, onnx.AttributeProto]
    ) -> tuple[onnx.FunctionProto, Iterable[onnx.AttributeProto]] | None:
        """The function that stands for a node, and the defaults of its attributes."""
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return function, function.attribute_proto
        if node.op_type not in _DEFINED.split() or node.domain not in DOMAINS:
            return None
        schema: Any = onnx.defs.get_schema(node.op_type, self._context.opset)
        defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
        if not schema.has_context_dependent_function:
            return schema.function_body, defaults
        types = [
            helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.rank)
            if x
            else onnx.TypeProto()
            for x in inputs
        ]
        values = {name: helper.get_attribute_value(x) for name, x in attributes.items()}
        call = helper.make_node(node.op_type, node.input, node.output, **values).SerializeToString()
        data = schema.get_context_dependent_function(call, [x.SerializeToString() for x in types])
        require(data, "this form of the operator")
        return onnx.FunctionProto.FromString(data), defaults

    def _called(
        self,
        function: onnx.FunctionProto,
        defaults: Iterable[onnx.AttributeProto],
        inputs: Inputs,
        attributes: Mapping[str, onnx.AttributeProto],
        count: int,
    ) -> list[ImportedTensor]:
        scope: Any = dict.fromkeys([*function.input, *function.output])
        scope |= zip(function.input, inputs, strict=False)
        arguments = {x.name: x for x in defaults} | dict(attributes)
        results = self._run(function.node, function.output[:count], scope, arguments)
        return [x or results[0] for x in results]  # an output that nothing reads need not be made
