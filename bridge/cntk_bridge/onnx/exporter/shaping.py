"""Rules for the operations that rearrange, cut, join and look up."""

from __future__ import annotations

from collections.abc import Sequence

from cntk_bridge.graph.nodes import Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, concat, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, aligned, rank, refusal, reshaped
from cntk_bridge.ops import shaping, slicing
from cntk_bridge.ops.slicing import PaddingMode
from cntk_bridge.values.axis import END_STATIC, Axis

END = 2**63 - 1  # in a Slice, beyond any axis


def _reshape(op: OpContext, context: ExportContext, x: Term) -> Term:
    given, output = op.inputs[0], op.outputs[0]
    if sum(n < 0 for n in output.shape) < 2:
        return reshaped(op, x, output.shape[::-1], bool(output.axes))
    # Reshape infers only one length, so those outside the reshaped range are read at run time.
    attributes = op.node.attributes
    begin = rank(given) - shaping.position(op, attributes.get("beginAxis", Axis(0)), len(given.shape))
    end = rank(given) - shaping.position(op, attributes.get("endAxis", END_STATIC), len(given.shape))
    middle = x.like([max(n, -1) for n in op["newShape"][::-1]])
    return x.op("Reshape", concat([x.op("Shape", end=end), middle, x.op("Shape", start=begin)]))


def _squeeze(op: OpContext, context: ExportContext, x: Term) -> Term:
    kept = list(op.outputs[0].shape)
    dropped = []
    for axis, n in enumerate(op.shapes[0]):
        if kept[:1] == [n]:
            del kept[0]
        else:
            dropped.append(-1 - axis)
    return x.op("Squeeze", dropped) if dropped else x


def _transpose(op: OpContext, context: ExportContext, x: Term) -> Term:
    (given,) = op.inputs
    order = shaping.axis_order(op)
    rows = 1 if given.axes else 0
    x = x.unsqueeze(range(rows, rows + len(order) - len(given.shape)))
    return x.transpose([*range(rows), *(rows + len(order) - 1 - axis for axis in reversed(order))])


def _slice(op: OpContext, context: ExportContext, x: Term) -> Term:
    starts, stops, axes, steps = [], [], [], []
    for axis, begin, end, step in slicing.slice_attributes(op):
        if step > 0:
            starts.append(begin)
            stops.append(end or END)
        else:
            starts.append(end - 1)
            stops.append(begin - 1 if begin else -END)
        axes.append(-1 - op.axis(axis, len(op.shapes[0])))
        steps.append(step)
    if len(set(axes)) < len(axes):
        raise refusal(op, "it names an axis twice")
    return x.op("Slice", starts, stops, axes, steps)


def _splice(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    (output,) = op.outputs
    along = slicing.spliced_axis(op)
    parts = [aligned(x, given, len(output.shape)) for x, given in zip(operands, op.inputs, strict=True)]
    shapes = [shaping.extended(x, len(output.shape)) for x in op.shapes]

    def stretched(x: Term, i: int) -> Term:
        """Broadcast to the other operands, on all axes but the joined one."""
        short = [a for a, n in enumerate(output.shape) if a != along and shapes[i][a] != n]
        wanted = [output.shape[a] if a in short else 1 for a in range(len(output.shape))][::-1]
        lengths = [
            x.like([n]) if n > 0 else _length(parts, shapes, len(wanted) - 1 - a)
            for a, n in enumerate(wanted)
        ]
        if output.axes and not op.inputs[i].axes:
            first = next(y for y, given in zip(parts, op.inputs, strict=True) if given.axes)
            return x.op("Expand", concat([first.op("Shape", end=1), *lengths]))
        return x.op("Expand", concat(lengths)) if short or rank(op.inputs[i]) < len(wanted) else x

    return concat([stretched(x, i) for i, x in enumerate(parts)], -1 - along)


def _length(parts: Sequence[Term], shapes: Sequence[Sequence[int]], axis: int) -> Term:
    """The length of an axis that is free in one of the parts."""
    part = next(x for x, shape in zip(parts, shapes, strict=True) if shape[axis] < 0)
    return part.length(-1 - axis).unsqueeze([0])


def _pad(op: OpContext, context: ExportContext, x: Term) -> Term:
    heads, feet = list(op["paddingHead"]), list(op["paddingFoot"])
    mode = op["paddingMode"]
    if mode == PaddingMode.SYMMETRICPAD:
        for i, (head, foot) in enumerate(zip(heads, feet, strict=True)):
            before = [x.op("Slice", [head - 1], [-END], [-1 - i], [-1])] if head else []
            after = [x.op("Slice", [-1], [-1 - foot], [-1 - i], [-1])] if foot else []
            x = concat([*before, x, *after], -1 - i)
        return x
    rows = [0] if op.inputs[0].axes else []
    pads = [*rows, *heads[::-1], *rows, *feet[::-1]]
    if mode == PaddingMode.REFLECTPAD:
        return x.op("Pad", pads, mode="reflect")
    return x.op("Pad", pads, op["paddingConstantValue"])


def _one_hot(op: OpContext, context: ExportContext, x: Term) -> Term:
    axis = op.axis(op["onehotAxis"], len(op.shapes[0]) + 1)
    classes = x.builder.constant(op["numClass"], "int64").arange().cast(x.dtype)
    # ONNX's own OneHot would count a negative index from the end.
    return x.op("Floor").unsqueeze([-1 - axis]).eq(classes.unsqueeze(range(-axis, 0))).cast(x.dtype)


def _gather(op: OpContext, context: ExportContext, indices: Term, table: Term) -> Term:
    entries = op.shapes[1][-1]
    limit = indices.like(entries) if entries > 0 else table.length(0).cast(indices.dtype)
    # ONNX would count a negative id from the end, so every bad id becomes one that it refuses.
    return table.op("Gather", where((indices > -1) & (indices < limit), indices, limit).cast("int64"))


def taken(axis: Axis, given: Signature, listed: Signature, x: Term, indices: Term) -> Term:
    count = len(given.shape)
    along = count - 1 - axis.StaticAxisIndex() % count
    indices = indices.cast("int64")
    if not listed.axes:
        return x.op("Gather", indices, axis=along - count)
    order = [along, *range(along), *range(along + 1, count)]
    if given.axes:
        found = x.transpose([0, *(1 + i for i in order)]).op("GatherND", indices.unsqueeze([2]), batch_dims=1)
    else:
        found = x.transpose(order).op("Gather", indices)
    return found.transpose([0, *(1 + order.index(i) for i in range(count))])


def _top_k(op: OpContext, context: ExportContext, x: Term) -> list[Term]:
    return [y.cast(x.dtype) for y in x.ops("TopK", [x.dtype, "int64"], [op["numItems"]])]


RULES: dict[str, Rule] = {
    "EyeLikeOp": lambda op, context, x: x.op("EyeLike"),
    "Gather": _gather,
    "OneHotOp": _one_hot,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Splice": _splice,
    "Squeeze": _squeeze,
    "Take": lambda op, context, x, indices: taken(op["axis"], op.inputs[0], op.inputs[1], x, indices),
    "ToBatchAxis": lambda op, context, x: x,
    "TopK": _top_k,
    "TransposeAxes": _transpose,
    "UnpackBatchAxis": lambda op, context, x: x,
}
