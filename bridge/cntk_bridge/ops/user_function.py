"""An operation whose forward and backward passes are a user's own code. Each is one host call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Protocol

from cntk_bridge.backends.host import Arrays, Callback
from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import Shape
from cntk_bridge.compiler.ir.routines import HostCall
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import MAX_OUTPUTS, Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import is_list


class Implementation(Protocol):
    """What the graph needs of a UserFunction."""

    @property
    def OpName(self) -> str: ...

    def output_shapes(self, inputs: list[NDShape]) -> Iterable[Iterable[int]]: ...

    def Serialize(self) -> Any: ...

    def bind(self, method: str, groups: Sequence[Arrays]) -> Callable[[], None]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class UserOp(Op):
    function: Implementation


def user_op(function: Implementation, name: str) -> UserOp:
    return UserOp(name, -1, partial(_infer, function), partial(_lower, function), function=function)


def _infer(function: Implementation, op: OpContext) -> list[Signature]:
    given = function.output_shapes(op.shapes)
    shapes = [*given] if is_list(given) else []
    if not 0 < len(shapes) <= MAX_OUTPUTS or not all(map(is_list, shapes)):
        raise op.error(f"InferOutputs must give a list of 1 to {MAX_OUTPUTS} shapes, not {given!r}")
    is_definite = not any(x.HasUnboundDimension or x.IsUnknown for x in op.shapes)
    for shape in map(NDShape, shapes):
        if 0 in shape or (is_definite and (shape.HasUnboundDimension or shape.IsUnknown)):
            raise op.error(f"InferOutputs gives {shape}, which cannot be the shape of an output")
    # A node that is being loaded, or whose operands' shapes were unknown, may yet lack some of its outputs.
    outputs = op.node.outputs
    if len(outputs) > len(shapes) or (
        0 < len(outputs) < len(shapes) and not outputs[0].signature.shape.IsUnknown
    ):
        raise op.error(f"InferOutputs gives {len(shapes)} shapes for {len(outputs)} outputs")
    return [*map(op.result, shapes)]


def _lower(
    function: Implementation, op: OpContext, context: LoweringContext, *inputs: Tensor
) -> list[Tensor]:
    if context.graph and op.node.outputs[0] in context.graph.looped and not all(x.axes for x in op.inputs):
        raise op.error(
            "inside a recurrence, every operand of a user function needs dynamic axes. "
            "SequenceBroadcastAs gives them to a parameter"
        )

    def forward(operands: Arrays, results: Arrays) -> Callable[[], None]:
        return function.bind("Forward", (operands, results))

    def backward(operands: Arrays, results: Arrays) -> Callable[[], None]:
        first, second = len(results), (len(operands) + len(results)) // 2
        return function.bind(
            "Backward", (operands[:first], operands[first:second], operands[second:], results)
        )

    # The compiler's table of tensors holds `gradient`, so through the context that would hold itself alive.
    callbacks = context.program.callbacks
    outputs = _host_call(callbacks, forward, inputs, [context.shape(x) for x in op.outputs])

    def gradient(g: Tensor, y: Tensor, *inputs: Tensor) -> list[Tensor]:
        operands = (*inputs, *outputs, *_unpacked(g, outputs))
        return _host_call(callbacks, backward, operands, [x.shape for x in inputs])

    # A gradient's rule is for one tensor. Several outputs are side by side in it, so that they share a call.
    return _unpacked(p.with_gradient(_packed(outputs), inputs, gradient), outputs)


def _host_call(
    callbacks: list[Callback], callback: Callback, operands: Sequence[Tensor], shapes: Sequence[Shape]
) -> list[Tensor]:
    dtype = operands[0].dtype
    routine = HostCall(len(callbacks), extras=tuple((shape, dtype) for shape in shapes[1:]))
    callbacks.append(callback)
    first = p.custom_call(routine, operands, shapes[0], dtype)
    return [first, *(p.extra_result(first, i) for i in range(len(shapes) - 1))]


def _packed(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    return p.concat([reshape(x, (x.shape[0], p.row_width(x))) for x in parts], 1)


def _unpacked(packed: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    if len(like) == 1:
        return [packed]
    starts = accumulate(map(p.row_width, like), initial=0)
    pairs = zip(starts, like, strict=False)
    return [reshape(narrow(packed, 1, start, p.row_width(x)), x.shape) for start, x in pairs]
