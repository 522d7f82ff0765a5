"""Turns a graph into the compiler's tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from operator import getitem

from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import INT32, DType
from cntk_bridge.compiler.ir.extents import Shape, fixed, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.symbolic import NeedsNumber, Size, grows
from cntk_bridge.compiler.ir.tensor import Tensor, cast, reshape, unshaped
from cntk_bridge.compiler.ir.views import resized
from cntk_bridge.graph.nodes import Node, Op, Signature, Var
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.graph.walk import Flat, primitive_op
from cntk_bridge.ops.lowering_context import Derived, LoweringContext
from cntk_bridge.runtime.batches import Batches
from cntk_bridge.runtime.feeding import Encoding, Fed, shape_key
from cntk_bridge.values.axis import BATCH
from cntk_bridge.values.shape import FREE, NDShape
from cntk_bridge.values.types import dtype_name


class Lowered:
    """A tensor and a definite signature for each variable, given what the arguments are fed."""

    def __init__(self, graph: Flat, arguments: Mapping[Var, Fed], context: LoweringContext) -> None:
        self.graph = graph
        self.context = context
        self._batches = Batches(graph)
        self._signatures = {var: self._definite(var, fed.signature) for var, fed in arguments.items()}
        self._tensors = {var: self._argument(var, fed.encoding) for var, fed in arguments.items()}
        context.graph, context.signatures = graph, self._signatures
        self._sparse = {var for var, fed in arguments.items() if fed.encoding != Encoding.DENSE}
        for var in graph.variables:
            if var.stored:
                self._tensors[var], self._signatures[var] = context.stored(var.stored_value()), var.signature
                context.program.prepackable.add(self._tensors[var])
            elif var not in self._tensors and var.owner and (op := primitive_op(var.owner)):
                self._lower(var, var.owner, op)
        for node, finish in context.waiting.items():
            finish(self.tensor(node.inputs[0]))

    def tensor(self, var: Var) -> Tensor:
        return self._tensors[self.graph.resolve(var)]

    def signature(self, var: Var) -> Signature:
        return self._signatures[self.graph.resolve(var)]

    def sparse(self, var: Var) -> bool:
        """Whether a variable comes from sparse data, or an operation that makes it, and is still sparse."""
        return self.graph.resolve(var) in self._sparse

    def _note_if_sparse(self, var: Var) -> None:
        matrix = unshaped(self._tensors[var])
        shape = self._signatures[var].shape
        while (
            matrix.op is Opcode.GATHER and not matrix.attr
        ):  # some of the samples, or all with zeros between
            matrix = unshaped(matrix.sources[0])
        if matrix.op in (Opcode.ONE_HOT, Opcode.SPARSE) and matrix.shape[1:] == shape[:1]:
            self._sparse.add(var)

    def _definite(self, var: Var, signature: Signature) -> Signature:
        """An argument's signature, with a free length for each dimension that is still free."""
        lengths = [
            self.context.free_length(Derived(getitem, shape_key(var), (axis,))) if n == FREE else n
            for axis, n in enumerate(signature.shape)
        ]
        return replace(signature, shape=NDShape(lengths))

    def _argument(self, var: Var, encoding: Encoding) -> Tensor:
        context, signature = self.context, self._signatures[var]
        dtype = dtype_name(signature.dtype)
        shape = context.shape(signature)

        def fed(shape: Shape, dtype: DType) -> Tensor:
            context.program.fed.append(p.array(len(context.program.fed), shape, dtype))
            return context.program.fed[-1]

        if encoding == Encoding.DENSE:
            return fed(shape, dtype)
        height = prod(signature.shape[:1])
        columns = volume((shape[0], *signature.shape[1:]))
        if encoding == Encoding.ONE_HOT:
            return reshape(p.one_hot(fed((columns,), INT32), height, dtype), shape)
        entries = (context.length(Derived(int, var)),)
        owners, indices, values = fed(entries, INT32), fed(entries, INT32), fed(entries, dtype)
        return reshape(p.sparse(owners, indices, values, (columns, height)), shape)

    def _lower(self, wanted: Var, node: Node, op: Op) -> None:
        operands = self.graph.operands(wanted)
        # In a loop, a delay's first operand may have yet to be lowered.
        op_context = OpContext(
            node, op, [self._signatures.get(var, var.signature) for var in operands], operands
        )
        for n in (n for x in op_context.outputs for n in x.shape if isinstance(n, Size)):
            if n < 1 or not grows(n):
                raise NeedsNumber(n)
        later = [None] if op.delays and node.outputs[0] in self.graph.looped else []
        context = self._context_of(op_context, wanted)
        tensors = (self._operand(op_context, context, op, i) for i in range(len(later), len(operands)))
        results = op.lower(op_context, context, *later, *tensors)
        results = [results] if isinstance(results, Tensor) else results
        origins.lowered(node, results)
        for var, signature, tensor in zip(node.outputs, op_context.outputs, results, strict=True):
            self._tensors[var] = tensor
            self._signatures[var] = signature
            if signature.shape.HasUnboundDimension:  # it depends on the layout, so only the formula knows
                self._signatures[var] = replace(signature, shape=NDShape(fixed(tensor.shape[:0:-1])))
            if signature.sparse or not self._sparse.isdisjoint(operands):
                self._note_if_sparse(var)

    def _context_of(self, op_context: OpContext, output: Var) -> LoweringContext:
        """The context for the one batch that a node's operands and results lie on."""
        metadata = self.context.metadata
        dynamic = [var for var in (*op_context.operands, output) if var.signature.axes]
        batches = {self._batches.of(var, metadata) for var in dynamic}
        if len(batches) > 1:
            lengths = sorted(x.length if x else metadata[BATCH,].sequences for x in batches)
            raise op_context.error(f"the operands have batches of different lengths, {lengths}")
        return self.context.on(batches.pop()) if batches else self.context

    def _operand(self, op_context: OpContext, context: LoweringContext, op: Op, position: int) -> Tensor:
        var = op_context.operands[position]
        x = self._tensors[var]
        if (shape := op_context.inputs[position].shape) != self._signatures[var].shape:
            x = resized(x, (x.shape[0], *shape[::-1]))
        output = op_context.outputs[0]
        if op.same_type:
            x = cast(x, dtype_name(output.dtype))
        if op.same_axes and 0 < len(self._signatures[var].axes) < len(output.axes):
            x = context.along_sequences(x, output.axes)
        return x
