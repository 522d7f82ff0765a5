"""OptimizedRNNStack as one of ONNX's recurrent operators for each layer."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, concat
from cntk_bridge.onnx.exporter.context import ExportContext, Rule
from cntk_bridge.ops.rnn_stack import layer_widths

# The operator, the place that each of its gates has in cuDNN's order, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnnTanh": ("RNN", [0], {}),
    "rnnReLU": ("RNN", [0], {"activations": ["Relu"]}),
}


def _unpack_weights(op: OpContext, weights: Term, gates: Sequence[int]) -> tuple[list[Term], list[Term]]:
    """The matrices and their biases, with the gates in ONNX's order and a first axis for the direction."""
    flat = weights.op("Reshape", [-1])
    widths = layer_widths(op)
    rows = len(gates) * op["hiddenSize"]
    matrix_shapes = [[1, rows, width] for width in widths]
    bias_shapes = [[1, rows] for _ in widths]
    pieces = []
    start = 0
    for shape in matrix_shapes + bias_shapes:
        end = start + prod(shape)
        by_gate = flat.op("Slice", [start], [end]).op("Reshape", [len(gates), -1])
        pieces.append(by_gate.op("Gather", gates).op("Reshape", shape))
        start = end
    return pieces[: len(widths)], pieces[len(widths) :]


def _stack(op: OpContext, context: ExportContext, x: Term, weights: Term) -> Term:
    op_type, gates, cell_attributes = _CELLS[op["recurrentOp"]]
    directions = 2 if op["bidirectional"] else 1
    attributes = cell_attributes | {
        "hidden_size": op["hiddenSize"],
        "direction": "bidirectional" if op["bidirectional"] else "forward",
    }
    if "activations" in attributes:
        attributes["activations"] = cell_attributes["activations"] * directions
    layout = context.layouts[op.inputs[0].axes]
    matrices, biases = _unpack_weights(op, weights, gates)
    x = layout.padded(x, 1)
    # Each direction of each layer has two matrices: the input weights, then the recurrent weights.
    for first in range(0, len(matrices), 2 * directions):
        places = range(first, first + 2 * directions, 2)
        input_weights = concat([matrices[i] for i in places])
        recurrent_weights = concat([matrices[i + 1] for i in places])
        bias = concat([concat(biases[i : i + 2], 1) for i in places])
        states = x.op(
            op_type, input_weights, recurrent_weights, bias, layout.lengths.cast("int32"), **attributes
        )
        x = states.transpose([0, 2, 1, 3]).op("Reshape", [0, 0, -1])
    return layout.packed(x)


RULES: dict[str, Rule] = {"OptimizedRNNStack": _stack}
