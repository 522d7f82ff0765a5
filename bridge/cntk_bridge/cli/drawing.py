"""A model's graph in Graphviz's language, or as an image."""

from __future__ import annotations

import subprocess
from pathlib import Path
from textwrap import wrap

import graphviz

from cntk_bridge import files
from cntk_bridge.cli.text import printable, shapes
from cntk_bridge.graph.build import COMBINE
from cntk_bridge.graph.nodes import Node, Var, VariableKind
from cntk_bridge.graph.walk import leaves, nodes_below
from cntk_bridge.trust import find_program

SUFFIXES = (".dot", ".gv", ".pdf", ".png", ".svg")
_COLOURS = {VariableKind.Parameter: "#fde9b8", VariableKind.Constant: "#eeeeee"}
_INPUT_OR_OUTPUT_STYLE = {"shape": "ellipse", "fillcolor": "#cfe8cf"}
_LABEL_WIDTH = 40  # in characters
_LINES_PER_NAME = 4


def _label(*lines: str) -> str:
    parts = []
    for line in lines:
        parts += wrap(printable(line), _LABEL_WIDTH, max_lines=_LINES_PER_NAME)
    # Graphviz reads backslashes and character entities in a label, and one in angle brackets as HTML.
    return str(graphviz.nohtml(r"\n".join(graphviz.escape(x).replace("&", "&amp;") for x in parts)))


def _graph(root: Node) -> graphviz.Digraph:
    font = {"fontname": "Helvetica", "fontsize": "11"}
    graph = graphviz.Digraph(node_attr={"shape": "box", "style": "filled", **font}, edge_attr=font)
    nodes = [x for x in nodes_below([root]) if x.op is not COMBINE]
    variables = leaves(root)
    # Nothing from the file goes into an identifier.
    ids = {x: f"n{i}" for i, x in enumerate((*variables, *nodes))}

    def connect(var: Var, head: str) -> None:
        label = f" {shapes([var])}" if var.owner else None
        graph.edge(ids[var.owner or var], head, label=label)

    for var in variables:
        style = {"fillcolor": _COLOURS[var.kind], "shape": "note"} if var.stored else _INPUT_OR_OUTPUT_STYLE
        graph.node(ids[var], _label(var.name or var.kind.name, shapes([var])), **style)
    for node in nodes:
        graph.node(ids[node], _label(node.op_name, node.name), fillcolor="#d6e6f7", style="filled,rounded")
        for var in node.inputs:
            connect(var, ids[node])
    for i, var in enumerate(root.outputs):
        graph.node(f"output{i}", _label(var.name or "Output"), **_INPUT_OR_OUTPUT_STYLE)
        connect(var, f"output{i}")
    return graph


def _rendered(source: bytes, suffix: str) -> bytes:
    # The library would run the bare name, which can be looked up in the working directory.
    if (dot := find_program("dot")) is None:
        raise ValueError(f"A {suffix} drawing needs Graphviz's program dot; a .dot file does not.")
    done = subprocess.run([dot, f"-T{suffix[1:]}"], input=source, capture_output=True)
    if done.returncode:
        raise ValueError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
    return done.stdout


def draw(root: Node, path: Path) -> None:
    """The suffix says what kind of file to write."""
    source = _graph(root).source.encode()
    suffix = path.suffix.lower()
    files.write(path, [source if suffix in (".dot", ".gv") else _rendered(source, suffix)])
