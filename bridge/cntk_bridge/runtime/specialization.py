"""Compiles a plan for all free lengths if it can, and otherwise for the present value of some."""

from __future__ import annotations

from collections.abc import Callable

from cntk_bridge.compiler import debug
from cntk_bridge.compiler.ir.symbolic import NeedsNumber
from cntk_bridge.ops.lowering_context import FreeLengths
from cntk_bridge.runtime.plan import Plan


def as_general_as_possible(compile_: Callable[[FreeLengths], Plan]) -> Plan:
    """Each try keeps the guards of the earlier ones. So no earlier minibatch affects the choice."""
    free = FreeLengths()
    while True:
        try:
            return compile_(free)
        except (NeedsNumber, ValueError) as error:
            # Shapes that do not fit as formulas may fit as numbers. If not, the message should have those.
            needed = set(error.symbols if isinstance(error, NeedsNumber) else range(len(free.sources)))
            if needed <= free.specialised:
                raise
            free.specialised |= needed
            debug.show("compile", f"specialising to the free lengths {free.guards.lengths}: {error}".__str__)
