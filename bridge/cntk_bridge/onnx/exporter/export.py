"""A graph as an ONNX model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cntk_bridge.compiler.dag import components, postorder
from cntk_bridge.compiler.ir.dtypes import INT64
from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Node, Op, Signature, Var, VariableKind
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import Flat
from cntk_bridge.onnx import original
from cntk_bridge.onnx.exporter import (
    attention,
    blocks,
    elementwise,
    images,
    lengths,
    loops,
    reductions,
    rnn_stack,
    sequences,
    shaping,
)
from cntk_bridge.onnx.exporter.builder import Names, Term, live_nodes, value_info
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, refusal
from cntk_bridge.onnx.exporter.layout import SequenceTensors
from cntk_bridge.onnx.file import PRODUCER
from cntk_bridge.ops.sequence_axes import RECONCILE
from cntk_bridge.serialization.writer import all_nodes
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES, USUAL_SEQUENCES, Axis
from cntk_bridge.values.types import dtype_name
from cntk_bridge.version import __version__

_OPSET = 18
_IR_VERSION = 8
_ALONG_SEQUENCES = attention.RULES | loops.RULES | sequences.RULES | rnn_stack.RULES
_RULES: dict[str, Rule] = (
    elementwise.RULES | shaping.RULES | reductions.RULES | images.RULES | lengths.RULES | _ALONG_SEQUENCES
)
# A file that has one of these operations, or of these operators, does not import as the graph it was.
_OF_THE_BATCH = {"EyeLikeOp", "ToBatchAxis", "UnpackBatchAxis"}
_NOT_IMPORTED = {"MaxRoiPool", "ScatterElements"}
# Stands for a block that ONNX has an operator for. Its outputs keep their signatures.
_WHOLE_BLOCK = Op("", -1, lambda op: [x.signature for x in op.node.outputs], lambda: None, same_type=False)


def exported(root: Node) -> onnx.ModelProto:
    Flat(root.outputs).check_loops()
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(onnx.GraphProto(), opset_imports=opsets, ir_version=_IR_VERSION)
    model.producer_name = PRODUCER
    model.producer_version = __version__
    exporter = _Exporter(root, model.graph)
    if exporter.loses_structure:
        original.keep(model, root, exporter.tensor_names)
    return model


def _looks_along_sequences(op: OpContext) -> bool:
    if op.node.op_name in lengths.RULES:  # they read only the static axes of their further operands
        return False
    kinds = {x.axes for x in (*op.inputs, *op.outputs)} - {()}
    only_repeats = op.node.op is RECONCILE and len(kinds) == 1
    return len(kinds) > 1 or (op.node.op_name in _ALONG_SEQUENCES and not only_repeats)


class _Exporter:
    def __init__(self, root: Node, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._flat = blocks.ExportedGraph(root.outputs)
        self._context = ExportContext()
        self._builder = self._context.builder
        variables = self._flat.variables
        leaves = [var for var in variables if not var.owner]
        for var in leaves:
            if var.signature.shape.IsUnknown or var.signature.axes == UNKNOWN_AXES or not var.signature.dtype:
                raise ValueError(f"the shape, type or dynamic axes of {var} are not known")
        self._op_contexts = {var.owner: self._op_context(var.owner) for var in variables if var.owner}
        # Sequences enter and leave as [steps, batch, ...] only if needed. Otherwise each step is a row.
        self._padded = any(map(_looks_along_sequences, self._op_contexts.values()))
        # Inputs and outputs have the first pick of names.
        names = self._builder.names
        inputs = {var: names.new(var.name or "input") for var in leaves if not var.stored}
        outputs = [(var, names.new(var.name or "output")) for var in root.outputs]
        self._node_names = self._block_names(root)
        self._terms = {var: self._input(var, name) for var, name in inputs.items()}
        self._terms |= {var: self._stored(var) for var in leaves if var.stored}
        self.tensor_names = {var: self._terms[var].name for var in leaves} | inputs
        self._convert_all({self._flat.resolve(var) for var in root.outputs})
        for var, name in outputs:
            self._output(var, name)
        self._finish(root)

    @property
    def loses_structure(self) -> bool:
        operations = {node.op_name for node in self._op_contexts}
        operators = {node.op_type for node in self._graph.node}
        return self._padded or bool(operations & _OF_THE_BATCH or operators & _NOT_IMPORTED)

    def _op_context(self, node: Node) -> OpContext:
        operands = [self._flat.resolve(var) for var in node.inputs]
        op = node.op if isinstance(node.op, Op) else _WHOLE_BLOCK
        op_context = OpContext(node, op, [var.signature for var in operands], operands)
        if op is not _WHOLE_BLOCK and op.name not in _RULES:
            raise refusal(op_context, "ONNX has no operator for it")
        return op_context

    def _block_names(self, root: Node) -> dict[Node | None, str]:
        """A block's name goes to the operation that gives its result."""
        named = [node for node in all_nodes(root) if node.name and node.op is not COMBINE]
        return {self._flat.resolve(node.outputs[0]).owner: node.name for node in named}

    def _declared_shape(self, signature: Signature) -> list[int | str | None]:
        axes = signature.axes if self._padded else signature.axes[:1]
        return [*map(self._axis_name, axes), *(n if n > 0 else None for n in signature.shape[::-1])]

    def _axis_name(self, axis: Axis) -> str:
        if axis == BATCH or (axis in USUAL_SEQUENCES and not self._padded):
            return "batch"
        return "steps" if axis in USUAL_SEQUENCES else ascii(axis.Name)[1:-1]

    def _input(self, var: Var, name: str) -> Term:
        x = Term(self._builder, name, dtype_name(var.signature.dtype))
        axes = var.signature.axes
        self._graph.input.append(value_info(x, self._declared_shape(var.signature)))
        if not self._padded or len(axes) < 2:
            return x
        if axes not in self._context.layouts:
            wanted = "lengths" if axes[0] in USUAL_SEQUENCES else f"{axes[0].Name}_lengths"
            lengths = self._builder.term(wanted, INT64)
            self._graph.input.append(value_info(lengths, ["batch"]))
            self._context.layouts[axes] = SequenceTensors(lengths, x.length(0))
        return self._context.layouts[axes].packed(x)

    def _stored(self, var: Var) -> Term:
        array = np.asarray(var.stored_value())
        if var.kind == VariableKind.Constant:
            return self._builder.new_constant(array, var.name or "/Constant")
        x = self._builder.term(var.name or "parameter", array.dtype.name)
        self._graph.initializer.append(numpy_helper.from_array(array, x.name))
        return x

    def _convert_all(self, results: set[Var]) -> None:
        """Convert the strongly connected components in order. One with a cycle becomes a Scan."""
        flat = self._flat
        readers: defaultdict[Var, set[Node]] = defaultdict(set)
        place = {var: i for i, var in enumerate(flat.variables)}
        for op_context in self._op_contexts.values():
            for var in op_context.operands:
                readers[var].add(op_context.node)
        for group in components(postorder(flat.variables, flat.operands), flat.operands):
            nodes = {var.owner: None for var in sorted(group, key=place.__getitem__) if var.owner}
            ops = [self._op_contexts[node] for node in nodes]
            if group[0] in flat.looped:
                made = [var for node in nodes for var in node.outputs]
                wanted = [var for var in made if var in results or not readers[var] <= nodes.keys()]
                convert = partial(self._convert, stepwise=True)
                self._terms |= loops.scan(self._context, ops, self._terms, wanted, convert)
            elif group[0] not in self._terms:
                self._convert(ops[0], self._terms)

    def _convert(self, op_context: OpContext, terms: dict[Var, Term], stepwise: bool = False) -> None:
        """Add a node's outputs to `terms`. `stepwise` is for the body of a loop."""
        node = op_context.node
        nodes = self._builder.nodes
        before = len(nodes)
        rules = sequences.STEP_RULES if stepwise and node.op_name in _ALONG_SEQUENCES else _RULES
        rule = rules.get(node.op_name)
        if whole := blocks.rule_of(node):
            own = op_context.operands[-len(node.arguments()) :]
            results: Any = whole(*self._operands(op_context, own, terms, stepwise))
        elif rule:
            results = rule(
                op_context, self._context, *self._operands(op_context, op_context.operands, terms, stepwise)
            )
        else:
            raise refusal(op_context, "it looks along a sequence from inside a loop")
        results = [results] if isinstance(results, Term) else results
        terms.update(zip(node.outputs, results, strict=True))
        if name := self._node_names.get(node):
            # The name needs a node of its own that gives the result.
            if len(nodes) == before or results[0].name not in nodes[-1].output:
                terms[node.outputs[0]] = results[0].op("Identity")
            nodes[-1].name = self._builder.node_names.new(name)

    def _operands(
        self, op_context: OpContext, operands: Iterable[Var], terms: dict[Var, Term], stepwise: bool
    ) -> Iterable[Term]:
        op = op_context.node.op if isinstance(op_context.node.op, Op) else _WHOLE_BLOCK
        output = op_context.outputs[0]
        for var in operands:
            x = terms[var].cast(dtype_name(output.dtype)) if op.same_type else terms[var]
            if op.same_axes and not stepwise and 0 < len(var.signature.axes) < len(output.axes):
                x = x.op("Gather", self._context.layouts[output.axes].owners)
            yield x

    def _output(self, var: Var, name: str) -> None:
        x = self._terms[self._flat.resolve(var)]
        signature = var.signature
        builder = self._builder
        if self._padded and len(signature.axes) == 2:
            x = self._context.layouts[signature.axes].padded(x, len(signature.shape))
        builder.nodes.append(helper.make_node("Identity", [x.name], [name]))
        self._graph.output.append(value_info(Term(builder, name, x.dtype), self._declared_shape(signature)))

    def _finish(self, root: Node) -> None:
        """Name the graph, and give it the nodes and initializers that its outputs depend on."""
        graph = self._graph
        used = {x.name for x in graph.output}
        graph.name = Names().new(root.name or "model")
        graph.node.extend(live_nodes(self._builder.nodes, used))
        for i in reversed(range(len(graph.initializer))):
            if graph.initializer[i].name not in used:
                del graph.initializer[i]
