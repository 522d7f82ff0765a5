"""OptimizedRNNStack: layers of recurrent cells, with all their weights in one array as cuDNN lays them out.

First come the matrices, layer by layer and forwards before backwards: the input weights, then the recurrent
weights, each with a row for every unit of every gate. Then comes a bias for each matrix, in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import factor
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, reshape
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops import delay
from cntk_bridge.ops.elementwise import relu, sigmoid
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.sequence_axes import sequence_axes
from cntk_bridge.values.axis import UNKNOWN_AXES
from cntk_bridge.values.shape import FREE

_MOST_LAYERS = 1024
_MOST_WEIGHTS = 2**31 - 1
_tanh = partial(apply, Opcode.TANH)
# Takes the input projection, the recurrent projection, their biases and the states. Gives the next states.
CellStep = Callable[[Tensor, Tensor, Sequence[Tensor], Sequence[Tensor]], list[Tensor]]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    size = factor(x.shape[1]) // count
    return [narrow(x, 1, i * size, size) for i in range(count)]


def _summed(x: Tensor, h: Tensor, biases: Sequence[Tensor]) -> Tensor:
    return x + (biases[0] + biases[1]) + h


def _lstm(x: Tensor, h: Tensor, biases: Sequence[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
    input_gate, forget_gate, candidate, output_gate = _gates(_summed(x, h, biases), 4)
    cell = sigmoid(forget_gate) * states[1] + sigmoid(input_gate) * _tanh(candidate)
    return [sigmoid(output_gate) * _tanh(cell), cell]


def _gru(x: Tensor, h: Tensor, biases: Sequence[Tensor], states: Sequence[Tensor]) -> list[Tensor]:
    """cuDNN applies the reset gate after the recurrent matmul, not before it."""
    x_reset, x_update, x_candidate = _gates(x + biases[0], 3)
    h_reset, h_update, h_candidate = _gates(h + biases[1], 3)
    candidate = _tanh(x_candidate + sigmoid(x_reset + h_reset) * h_candidate)
    return [candidate + sigmoid(x_update + h_update) * (states[0] - candidate)]


class CellKind(NamedTuple):
    gates: int
    states: int
    step: CellStep


_CELLS = {
    "lstm": CellKind(4, 2, _lstm),
    "gru": CellKind(3, 1, _gru),
    "rnnTanh": CellKind(1, 1, lambda x, h, biases, states: [_tanh(_summed(x, h, biases))]),
    "rnnReLU": CellKind(1, 1, lambda x, h, biases, states: [relu(_summed(x, h, biases))]),
}


def _shifts(op: OpContext) -> tuple[int, ...]:
    """For each direction, the offset of the time step that the recurrence reads."""
    return (-1, 1) if op["bidirectional"] else (-1,)


def layer_widths(op: OpContext) -> list[int]:
    """For each matrix, in order, the size of what it multiplies."""
    hidden = op["hiddenSize"]
    directions = len(_shifts(op))
    widths = []
    for layer in range(op["numLayers"]):
        input_size = hidden * directions if layer else op.shapes[0][0]
        widths += [input_size, hidden] * directions
    return widths


def _infer(op: OpContext) -> Signature:
    x, weights = op.shapes
    hidden = op["hiddenSize"]
    axes = sequence_axes(op)
    if op["recurrentOp"] not in _CELLS:
        raise op.error(f"recurrentOp must be one of {', '.join(_CELLS)}, not {op['recurrentOp']!r}")
    if hidden < 1 or not 1 <= op["numLayers"] <= _MOST_LAYERS:
        raise op.error(f"there must be hidden units, and from 1 to {_MOST_LAYERS} layers")
    if len(x) != 1 or x[0] == FREE or op.inputs[1].axes not in ((), UNKNOWN_AXES):
        raise op.error("the operand must be a vector of fixed size, and the weights have no dynamic axes")
    if x[0] > 0:
        columns = _CELLS[op["recurrentOp"]].gates * sum(width + 1 for width in layer_widths(op))
        if hidden * columns > _MOST_WEIGHTS:
            raise op.error(f"{hidden * columns} weights are too many")
        if weights.IsUnknown or weights.HasInferredDimension:
            op.settle(1, (hidden * columns,) if weights == (-1,) else (hidden, columns))
        elif prod(weights) != hidden * columns:
            raise op.error(f"the weights must have the shape [{hidden} x {columns}], or that size")
    return op.result((hidden * len(_shifts(op)),), axes)


def _unpack_weights(op: OpContext, weights: Tensor, rows: int) -> list[tuple[Tensor, Tensor]]:
    """Each matrix with its bias."""
    widths = layer_widths(op)
    matrix_shapes = [(rows, width) for width in widths]
    bias_shapes = [(1, rows) for _ in widths]
    flat = reshape(weights, (weights.size,))
    pieces = []
    start = 0
    for shape in matrix_shapes + bias_shapes:
        pieces.append(reshape(narrow(flat, 0, start, prod(shape)), shape))
        start += prod(shape)
    return list(zip(pieces[: len(widths)], pieces[len(widths) :], strict=True))


def _lower(op: OpContext, context: LoweringContext, x: Tensor, weights: Tensor) -> Tensor:
    cell = _CELLS[op["recurrentOp"]]
    hidden = op["hiddenSize"]
    axes = op.inputs[0].axes
    pieces = iter(_unpack_weights(op, weights, cell.gates * hidden))
    shape = (x.shape[0], hidden)
    # The forward states lie side by side in what is carried to the next minibatch.
    opening = delay.opening_states(context, op.node, (op["numLayers"] * cell.states * hidden,), x.dtype)
    forward: list[Tensor] = []

    def previous(key: Hashable, shift: int, slot: int) -> Tensor:
        state = delay.delayed(context, key, axes, shape, x.dtype, shift)
        return state + narrow(opening, 1, slot * hidden, hidden) if opening and shift < 0 else state

    for layer in range(op["numLayers"]):
        outputs = []
        for shift in _shifts(op):
            w, w_bias = next(pieces)
            u, u_bias = next(pieces)
            keys = [(op.node, layer, shift, i) for i in range(cell.states)]
            before = [previous(key, shift, len(forward) + i) for i, key in enumerate(keys)]
            from_input = p.matmul(x, w, transpose_b=True)
            from_state = p.matmul(before[0], u, transpose_b=True)
            after = cell.step(from_input, from_state, (w_bias, u_bias), before)
            context.program.definitions.update(zip(keys, after, strict=True))
            if shift < 0:
                forward += after
            outputs.append(after[0])
        x = p.concat(outputs, 1)
    context.carried[op.node] = p.concat([delay.last_rows(context, state, axes) for state in forward], 1)
    return x


OPTIMIZED_RNN_STACK = Op("OptimizedRNNStack", 49, _infer, _lower, carries=True)
