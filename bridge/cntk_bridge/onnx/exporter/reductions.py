"""Rules for the operations that sum or search: reductions, matmuls, softmaxes and losses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from cntk_bridge.graph.nodes import Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, broadcastable, rank, reshaped
from cntk_bridge.onnx.exporter.elementwise import log, reciprocal
from cntk_bridge.ops.reductions import reduced_axes

_KINDS = {"LogSum": "LogSumExp", "Argmax": "ArgMax", "Argmin": "ArgMin"}


def _size(lengths: Sequence[int]) -> int:
    return prod(lengths) if min(lengths, default=1) > 0 else -1


def _reduce(op: OpContext, context: ExportContext, x: Term) -> Term:
    static, dynamic = reduced_axes(op)
    given, output = op.inputs[0], op.outputs[0]
    kind = _KINDS.get(op["reductionOpName"], op["reductionOpName"])
    rows = [0] if dynamic and given.axes else []
    axes = sorted(-1 - axis for axis in static)
    keep = len(output.shape) == len(given.shape)
    if not kind.startswith("Arg"):
        y = x.reduce(kind, rows + axes, keep and bool(axes))
        return y.op("Squeeze", rows) if rows and keep and axes else y
    if len(rows + axes) == 1:
        return x.op(kind, axis=(rows + axes)[0], keepdims=int(keep and not rows)).cast(x.dtype)
    # ONNX searches along one axis, so the searched ones are made into one.
    searched = [axis % rank(given) for axis in rows + axes]
    others = [axis for axis in range(rank(given)) if axis not in searched]
    flat = x.transpose(others + searched).op("Reshape", [0] * len(others) + [-1])
    return flat.op(kind, axis=-1, keepdims=0).unsqueeze(axes if keep else []).cast(x.dtype)


def _shaped(op: OpContext, x: Term, given: Signature, have: Sequence[int], wanted: Sequence[int]) -> Term:
    """Reshape from one column-major shape to another. Equal shapes, as in a usual layer, add no node."""
    same = [max(n, -1) for n in have] == [max(n, -1) for n in wanted]
    return x if same else reshaped(op, x, wanted[::-1], bool(given.axes))


def _matmul(op: OpContext, matrix: Term, right: Term, inner: int, outer: Sequence[int]) -> Term:
    """`matrix` is [inner, outer] in row-major order; `inner` counts axes of the right operand."""
    left, given = op.inputs
    (output,) = op.outputs
    rest = given.shape[inner:]
    rest = (_size(rest),) if left.axes else rest
    right = _shaped(op, right, given, given.shape, (_size(given.shape[:inner]), *rest))
    return _shaped(op, right.op("MatMul", matrix), output, (_size(outer), *rest), output.shape)


def _times(op: OpContext, context: ExportContext, left: Term, right: Term) -> Term:
    shape = op.shapes[0]
    kept = op["outputRank"]
    matrix = _shaped(op, left, op.inputs[0], shape, (_size(shape[:kept]), _size(shape[kept:])))
    return _matmul(op, matrix, right, len(shape) - kept, shape[:kept])


def _transpose_times(op: OpContext, context: ExportContext, left: Term, right: Term) -> Term:
    given = op.inputs[0]
    swapped = [0, 2, 1] if given.axes else [1, 0]
    matrix = left.transpose(swapped) if len(given.shape) == 2 else left.unsqueeze([-1])
    return _matmul(op, matrix, right, 1, given.shape[1:])


def _as_columns(x: Term, given: Signature) -> Term:
    """With a last axis that holds all of a sample, or without dynamic axes a column."""
    if given.axes and len(given.shape) != 1:
        return x.op("Flatten")
    return x if given.shape else x.unsqueeze([0])


def _over_columns(op_type: str, op: OpContext, x: Term) -> Term:
    columns = _as_columns(x, op.inputs[0])
    y = columns.op(op_type, axis=-1)
    return y if columns is x else y.op("Reshape", x.op("Shape"))


def _total(x: Term) -> Term:
    return x.op("ReduceSum", keepdims=0)


def _rule(formula: Callable[..., Term]) -> Rule:
    return lambda op, context, *operands: formula(op, *broadcastable(op, operands))


def _cross_entropy(op: OpContext, z: Term, labels: Term) -> Term:
    return -_total(labels * _over_columns("LogSoftmax", op, z))


def _misses(op: OpContext, z: Term, labels: Term, top: Term | float = 1) -> Term:
    labels = labels.op("Expand", z.op("Shape"))
    z = _as_columns(z, op.inputs[0])
    label = _as_columns(labels, op.inputs[0]).op("ArgMax", axis=-1)
    dtype = z.dtype
    score = z.op("GatherElements", label, axis=-1)
    earlier = z.length(-1).arange() < label
    before = where(z.eq(score), earlier.cast(dtype), (z < score).op("Not").cast(dtype))
    return _total((before.reduce("Sum", [-1]) >= top).cast(dtype))


def _logistic(op: OpContext, probability: Term, labels: Term, weights: Term | None = None) -> Term:
    losses = -log((labels * 2 - 1) * probability - labels + 1)
    if weights is None:
        return _total(losses)
    return _total(losses * weights) / weights.op("Expand", losses.op("Shape")).op("ReduceMean", keepdims=0)


def _cosine(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    flat = [x.op("Flatten", axis=1 if s.axes else 0) for x, s in zip(operands, op.inputs, strict=True)]
    a, b = (x * reciprocal((x * x).reduce("Sum", [1]).op("Sqrt")) for x in flat)
    return (a * b).reduce("Sum", [1] if op.outputs[0].axes else [0, 1], keep=False)


RULES: dict[str, Rule] = {
    **{name: _rule(partial(_over_columns, name)) for name in ("Hardmax", "LogSoftmax", "Softmax")},
    "ClassificationError": _rule(_misses),
    "CosDistance": _cosine,
    "CrossEntropyWithSoftmax": _rule(_cross_entropy),
    "Logistic": _rule(_logistic),
    "ReduceElements": _reduce,
    "SquaredError": _rule(lambda op, a, b: _total((a - b) * (a - b))),
    "SumAll": lambda op, context, x: _total(x),
    "Times": _times,
    "TransposeTimes": _transpose_times,
}
