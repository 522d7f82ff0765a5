"""PastValue and FutureValue: a shift of the rows, or in a loop the state of a Scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from onnx import helper

from cntk_bridge.formats.onnx.builder import Term, concat, described, needed, where
from cntk_bridge.formats.onnx.context import Context, Rule, aligned, refusal
from cntk_bridge.formats.onnx.shaping import END
from cntk_bridge.graph.nodes import Var
from cntk_bridge.graph.site import Site
from cntk_bridge.values.types import dtype_name


def _initial(site: Site, context: Context, initial: Term) -> Term:
    """The initial state, ready to broadcast with the operand. It has one row for each sequence, or none."""
    given, static_rank = site.inputs[1], len(site.outputs[0].shape)
    if len(given.axes) == 2:
        layout = context.layouts[given.axes]
        initial = initial.op("Gather", layout.starts + layout.lengths - 1)
    return aligned(initial, given, static_rank)


def _shifted(site: Site, context: Context, x: Term, initial: Term) -> Term:
    (output,), offset = site.outputs, site["offset"]
    layout, past = context.layouts[output.axes], site.node.op_name == "PastValue"
    inside = (layout.positions if past else layout.remaining) >= offset
    x = aligned(x, site.inputs[0], len(output.shape))
    moved = x.op("Gather", where(inside, layout.samples + (-offset if past else offset), 0))
    edge = _initial(site, context, initial)
    edge = edge.op("Gather", layout.owners) if site.inputs[1].axes else edge
    return where(inside.unsqueeze(range(-len(output.shape), 0)), moved, edge)


RULES: dict[str, Rule] = dict.fromkeys(("FutureValue", "PastValue"), _shifted)


def _first_state(site: Site, context: Context, initial: Term) -> Term:
    """[batch, ...], or for a longer delay [offset, batch, ...] with the oldest step first."""
    (output,), offset = site.outputs, site["offset"]
    if output.shape.IsUnknown or output.shape.HasUnboundDimension:
        raise refusal(site, "the shape of what goes round its loop is not fixed")
    if not offset or site.shapes[0] != output.shape:
        raise refusal(site, "in a loop it must have an offset, and an operand as large as its initial state")
    batch = context.layouts[output.axes].lengths.op("Shape")
    shape = concat([batch.like([offset] * (offset > 1)), batch, batch.like(list(output.shape[::-1]))])
    return _initial(site, context, initial).op("Expand", shape)


def _next_state(site: Site, state: Term, x: Term) -> Term:
    if site["offset"] == 1:
        return x.op("Identity")
    return concat([state.op("Slice", [1], [END], [0]), x.unsqueeze([0])])


def scan(
    context: Context,
    loop: Sequence[Site],
    outer: Mapping[Var, Term],
    wanted: Sequence[Var],
    convert: Callable[[Site, dict[Var, Term]], None],
) -> dict[Var, Term]:
    """The wanted outputs of a loop. Its body sees one step of every sequence, so a row for each.

    `convert` adds the outputs of a site to the terms that it is given.
    """
    builder, delays = context.builder, [site for site in loop if site.node.op_name in RULES]
    inside, axes = {var for site in loop for var in site.node.outputs}, delays[0].outputs[0].axes
    layout, backwards = context.layouts[axes], delays[0].node.op_name == "FutureValue"
    for site in loop:
        if site in delays and (site.node.op_name != delays[0].node.op_name or site.operands[1] in inside):
            raise refusal(site, "its loop runs in both directions, or computes its own initial state")
        if site.outputs[0].axes != axes:
            raise refusal(site, "it changes the dynamic axes inside a loop")
    read = {var: None for site in loop if site not in delays for var in site.operands if var not in inside}
    # A Scan takes its number of steps from its inputs, so it needs at least one.
    stepped = [var for var in read if len(var.signature.axes) == 2]
    inputs = [layout.padded(outer[x], len(x.signature.shape), backwards=backwards) for x in stepped]
    inputs = inputs or [layout.padded(layout.samples, 0)]
    first = [_first_state(site, context, outer[site.operands[1]].cast(_type(site))) for site in delays]
    states, steps = ([builder.term("/step", x.dtype) for x in terms] for terms in (first, inputs))
    with builder.subgraph() as nodes:
        terms = {var: outer[var] for var in read} | dict(zip(stepped, steps, strict=False))
        for site, state in zip(delays, states, strict=True):
            oldest = builder.constant(0, "int64")
            terms[site.node.outputs[0]] = state if site["offset"] == 1 else state.op("Gather", oldest)
        for site in loop:
            if site not in delays:
                convert(site, terms)
        results = [
            _next_state(site, x, terms[site.operands[0]]) for site, x in zip(delays, states, strict=True)
        ]
        results += [terms[var].op("Identity") for var in wanted]
    ends = [*map(described, states + steps)], [*map(described, results)]
    body = helper.make_graph(needed(nodes, {x.name for x in results}), "step", *ends)
    found = builder.node(
        "Scan", first + inputs, [x.dtype for x in results], body=body, num_scan_inputs=len(inputs)
    )
    return {var: layout.packed(x, backwards) for var, x in zip(wanted, found[len(first) :], strict=True)}


def _type(site: Site) -> str:
    return dtype_name(site.outputs[0].dtype)
