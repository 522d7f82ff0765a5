"""Names and shapes as they are shown. A name comes from a file, so it must not steer the terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from cntk_bridge.graph.nodes import Var
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES, USUAL_SEQUENCES
from cntk_bridge.values.tables import printable as printable

_AXES = {BATCH: "batch", UNKNOWN_AXES[0]: "unknown"} | dict.fromkeys(USUAL_SEQUENCES, "sequence")


def show(text: str) -> None:
    """Print at once, with escapes for the letters that the console lacks."""
    print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def shapes(variables: Iterable[Var]) -> str:
    return ", ".join(str(var.signature.shape) for var in variables)


def dynamic_axes(var: Var) -> str:
    return ", ".join(_AXES.get(axis, axis.Name) for axis in var.signature.axes)
