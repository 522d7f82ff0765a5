"""OptimizedRNNStack as one of ONNX's recurrent operators for each layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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


def _pieces(op: OpContext, weights: Term, gates: Sequence[int]) -> Iterator[Term]:
    """The matrices, then their biases, each with a first axis for the direction."""
    flat, hidden, widths, start = weights.op("Reshape", [-1]), op["hiddenSize"], layer_widths(op), 0
    rows = len(gates) * hidden
    for shape, width in [*(([1, rows, n], n) for n in widths), *[([1, rows], 1)] * len(widths)]:
        piece = flat.op("Slice", [start], [start := start + rows * width]).op("Reshape", [len(gates), -1])
        yield piece.op("Gather", gates).op("Reshape", shape)


def _stack(op: OpContext, context: ExportContext, x: Term, weights: Term) -> Term:
    op_type, gates, settings = _CELLS[op["recurrentOp"]]
    ways, layout = 1 + bool(op["bidirectional"]), context.layouts[op.inputs[0].axes]
    settings = {key: value * ways if key == "activations" else value for key, value in settings.items()}
    settings |= {"hidden_size": op["hiddenSize"], "direction": "bidirectional" if ways == 2 else "forward"}
    pieces, x = list(_pieces(op, weights, gates)), layout.padded(x, 1)
    matrices, biases = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
    for first in range(0, len(matrices), 2 * ways):
        places = range(first, first + 2 * ways, 2)
        own, recurrent = (concat([matrices[i + k] for i in places]) for k in (0, 1))
        bias = concat([concat(biases[i : i + 2], 1) for i in places])
        states = x.op(op_type, own, recurrent, bias, layout.lengths.cast("int32"), **settings)
        x = states.transpose([0, 2, 1, 3]).op("Reshape", [0, 0, -1])
    return layout.packed(x)


RULES: dict[str, Rule] = {"OptimizedRNNStack": _stack}
