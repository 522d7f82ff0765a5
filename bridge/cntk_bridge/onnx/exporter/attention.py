"""Attention along sequences, as matmuls of the padded batch."""

from __future__ import annotations

from math import prod

from cntk_bridge.graph.nodes import Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, aligned
from cntk_bridge.ops.attention import SEQUENCE_ATTENTION
from cntk_bridge.values.types import dtype_name


def _attention(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    count = len(op.node.arguments())
    queries, keys, values, *masks = op.inputs[-count:]
    query, key, value, *mask = (x.cast(dtype_name(op.outputs[0].dtype)) for x in operands[-count:])
    heads = prod(keys.shape[1:])

    def by_head(x: Term, given: Signature, features: int) -> Term:
        """As [batch, heads, steps, features]."""
        x = x.op("Reshape", [0, heads, features])
        if len(given.axes) < 2:
            return x.unsqueeze([2])
        return context.layouts[given.axes].padded(x, 2).transpose([1, 2, 0, 3])

    shape = key.op("Shape", end=-1).op("Concat", [1], axis=0)
    present = (aligned(mask[0], masks[0], len(keys.shape)) if mask else key.like(1)).op("Expand", shape)
    left_out = by_head(present, keys, 1).transpose([0, 1, 3, 2]).eq(0)
    transposed = by_head(key, keys, keys.shape[0]).transpose([0, 1, 3, 2])
    scores = by_head(query * op["scale"], queries, keys.shape[0]).op("MatMul", transposed)
    if op["isCausal"]:
        left_out = left_out.op("Or", scores.length(3).arange() > scores.length(2).arange().unsqueeze([1]))
    weights = where(left_out, 0, where(left_out, -1e30, scores).op("Softmax", axis=-1))
    result = weights.op("MatMul", by_head(value, values, values.shape[0]))
    if len(queries.axes) == 2:
        result = context.layouts[queries.axes].packed(result.transpose([2, 0, 1, 3]))
    return result.op("Reshape", [0, *values.shape[::-1]])


RULES: dict[str, Rule] = {SEQUENCE_ATTENTION: _attention}
