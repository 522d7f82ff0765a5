"""Reductions over static axes, and over the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.extents import factor, volume
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, apply, const, reshape, where
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.sequence_axes import without_sequence_axis
from cntk_bridge.ops.sequence_reductions import sequence_sum
from cntk_bridge.values.axis import ALL, ALL_STATIC, BATCH, OPERAND_SEQUENCE, UNKNOWN_AXES


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return p.reduce("sum", x, axes) / p.length(volume(x.shape[axis] for axis in axes), x.dtype)


def exponentials(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """exp(x - shift), and the shift that keeps it from overflowing."""
    largest = p.reduce("max", x, axes)
    shift = where(apply(Opcode.ABS, largest) < inf, largest, 0)
    return apply(Opcode.EXP, x - shift), shift


def log_sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    powers, shift = exponentials(x, axes)
    total = p.reduce("sum", powers, axes)
    return p.with_gradient(shift + apply(Opcode.LOG, total), [x], lambda g, y, x: [powers * (g / total)])


def numbering(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Each element's index among those that it is reduced with."""
    number = const(0, x.shape, x.dtype)
    stride = 1
    for axis in sorted(axes, reverse=True):
        number = number + p.coordinate(x.shape, axis, x.dtype) * stride
        stride *= factor(x.shape[axis])
    return number


def first_extreme(reducer: p.Reducer, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The index of the first maximum or minimum; 0 if NaNs leave none."""
    first = p.reduce("min", where(x.eq(p.reduce(reducer, x, axes)), numbering(x, axes), inf), axes)
    return where(first < inf, first, 0)


_FORMULAS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "Sum": partial(p.reduce, "sum"),
    "Mean": _mean,
    "Max": partial(p.reduce, "max"),
    "Min": partial(p.reduce, "min"),
    "Prod": partial(p.reduce, "prod"),
    "LogSum": log_sum,
    "Argmax": partial(first_extreme, "max"),
    "Argmin": partial(first_extreme, "min"),
}


def reduced_axes(op: OpContext) -> tuple[set[int], bool]:
    """The static axes that are reduced, and whether the dynamic ones are."""
    (x,) = op.inputs
    static: set[int] = set()
    axes = op["axisVec"] if "axisVec" in op.node.attributes else [op["axis"]]
    for axis in axes:
        if axis in (ALL, ALL_STATIC):
            static.update(range(len(x.shape)))
        elif axis != BATCH:
            static.add(op.axis(axis, max(len(x.shape), 1)))
        elif x.axes not in ((BATCH,), UNKNOWN_AXES):
            raise op.error(
                "only an operand with a batch axis and no sequence axis can be reduced over the batch"
            )
    dynamic = ALL in axes or BATCH in axes
    return (static if x.shape else set()), dynamic


def _over_sequence(op: OpContext) -> bool:
    """Whether this sums each sequence. CNTK's primitive has no other reduction along the sequence axis."""
    return op.node.attributes.get("axis") == OPERAND_SEQUENCE and op["reductionOpName"] == "Sum"


def _infer(op: OpContext) -> Signature:
    if _over_sequence(op):
        return op.result(op.shapes[0], without_sequence_axis(op))
    if op["reductionOpName"] not in _FORMULAS:
        raise op.error(f"{op['reductionOpName']!r} is not a reduction")
    static, dynamic = reduced_axes(op)
    keep = op.node.attributes.get("reductionKeepDimensions", True)
    shape = [1 if i in static else n for i, n in enumerate(op.shapes[0]) if keep or i not in static]
    return op.result(shape, () if dynamic else None)


def _reduce(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    if _over_sequence(op):
        return sequence_sum(context, x, op.inputs[0].axes)
    static, dynamic = reduced_axes(op)
    axes = sorted(len(x.shape) - 1 - axis for axis in static)
    if dynamic:
        axes.insert(0, 0)
    return reshape(_FORMULAS[op["reductionOpName"]](x, axes), context.shape(op.outputs[0]))


def one_number(op: OpContext) -> Signature:
    """The result of reducing a whole minibatch."""
    return op.result((), ())


SUM_ALL = Op("SumAll", 18, one_number, lambda op, context, x: reshape(p.total(x), (1,)))
REDUCE_ELEMENTS = Op("ReduceElements", 39, _infer, _reduce)
