"""PastValue and FutureValue: a shift of the rows, or in a loop the state of a Scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from onnx import helper

from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, concat, live_nodes, value_info, where
from cntk_bridge.onnx.exporter.context import ExportContext, Rule, aligned, refusal
from cntk_bridge.onnx.exporter.shaping import END
from cntk_bridge.values.types import dtype_name


def _initial(op: OpContext, context: ExportContext, initial: Term) -> Term:
    """The initial state, ready to broadcast with the operand. It has one row for each sequence, or none."""
    given = op.inputs[1]
    static_rank = len(op.outputs[0].shape)
    if len(given.axes) == 2:
        layout = context.layouts[given.axes]
        initial = initial.op("Gather", layout.starts + layout.lengths - 1)
    return aligned(initial, given, static_rank)


def _shifted(op: OpContext, context: ExportContext, x: Term, initial: Term) -> Term:
    (output,) = op.outputs
    offset = op["offset"]
    layout = context.layouts[output.axes]
    past = op.node.op_name == "PastValue"
    inside = (layout.positions if past else layout.remaining) >= offset
    x = aligned(x, op.inputs[0], len(output.shape))
    moved = x.op("Gather", where(inside, layout.samples + (-offset if past else offset), 0))
    boundary = _initial(op, context, initial)
    boundary = boundary.op("Gather", layout.owners) if op.inputs[1].axes else boundary
    return where(inside.unsqueeze(range(-len(output.shape), 0)), moved, boundary)


RULES: dict[str, Rule] = dict.fromkeys(("FutureValue", "PastValue"), _shifted)


def _first_state(op: OpContext, context: ExportContext, initial: Term) -> Term:
    """[batch, ...], or for a longer delay [offset, batch, ...] with the oldest step first."""
    (output,) = op.outputs
    offset = op["offset"]
    if output.shape.IsUnknown or output.shape.HasUnboundDimension:
        raise refusal(op, "the shape of what goes round its loop is not fixed")
    if not offset or op.shapes[0] != output.shape:
        raise refusal(op, "in a loop it must have an offset, and an operand as large as its initial state")
    batch = context.layouts[output.axes].lengths.op("Shape")
    history = [offset] if offset > 1 else []
    shape = concat([batch.like(history), batch, batch.like(list(output.shape[::-1]))])
    return _initial(op, context, initial).op("Expand", shape)


def _next_state(op: OpContext, state: Term, x: Term) -> Term:
    if op["offset"] == 1:
        return x.op("Identity")
    return concat([state.op("Slice", [1], [END], [0]), x.unsqueeze([0])])


def scan(
    context: ExportContext,
    loop: Sequence[OpContext],
    outer: Mapping[Var, Term],
    wanted: Sequence[Var],
    convert: Callable[[OpContext, dict[Var, Term]], None],
) -> dict[Var, Term]:
    """The wanted outputs of a loop. Its body sees one step of every sequence, so a row for each.

    `convert` adds the outputs of a node to the terms that it is given.
    """
    builder = context.builder
    delays = [op for op in loop if op.node.op_name in RULES]
    inside = {var for op in loop for var in op.node.outputs}
    axes = delays[0].outputs[0].axes
    layout = context.layouts[axes]
    backwards = delays[0].node.op_name == "FutureValue"
    for op in loop:
        if op in delays and (op.node.op_name != delays[0].node.op_name or op.operands[1] in inside):
            raise refusal(op, "its loop runs in both directions, or computes its own initial state")
        if op.outputs[0].axes != axes:
            raise refusal(op, "it changes the dynamic axes inside a loop")
    read = {var: None for op in loop if op not in delays for var in op.operands if var not in inside}
    stepped = [var for var in read if len(var.signature.axes) == 2]
    inputs = [layout.padded(outer[x], len(x.signature.shape), backwards=backwards) for x in stepped]
    if not inputs:  # a Scan takes its number of steps from its inputs
        inputs = [layout.padded(layout.samples, 0)]
    first = [_first_state(op, context, outer[op.operands[1]].cast(_output_dtype(op))) for op in delays]
    states = [builder.term("/step", x.dtype) for x in first]
    steps = [builder.term("/step", x.dtype) for x in inputs]
    with builder.subgraph() as nodes:
        terms = {var: outer[var] for var in read} | dict(zip(stepped, steps, strict=False))
        for op, state in zip(delays, states, strict=True):
            oldest = builder.constant(0, "int64")
            terms[op.node.outputs[0]] = state if op["offset"] == 1 else state.op("Gather", oldest)
        for op in loop:
            if op not in delays:
                convert(op, terms)
        results = [_next_state(op, x, terms[op.operands[0]]) for op, x in zip(delays, states, strict=True)]
        results += [terms[var].op("Identity") for var in wanted]
    body = helper.make_graph(
        live_nodes(nodes, {x.name for x in results}),
        "step",
        inputs=[value_info(x) for x in states + steps],
        outputs=[value_info(x) for x in results],
    )
    found = builder.node(
        "Scan", first + inputs, [x.dtype for x in results], body=body, num_scan_inputs=len(inputs)
    )
    return {var: layout.packed(x, backwards) for var, x in zip(wanted, found[len(first) :], strict=True)}


def _output_dtype(op: OpContext) -> str:
    return dtype_name(op.outputs[0].dtype)
