"""What the compiler is asked to do."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.compiler.ir import origins
from cntk_bridge.compiler.ir.extents import Count
from cntk_bridge.compiler.ir.opcodes import Opcode
from cntk_bridge.compiler.ir.tensor import Tensor, nodes, with_sources


@dataclass
class Program:
    """One run: fetch the outputs and replace each updated array, every read seeing the old values.

    A run is given the counts, the scalars and the fed arrays, in the order listed here.
    Every other array stays where it is between runs.
    """

    counts: list[Count] = field(default_factory=list)
    scalars: list[Tensor] = field(default_factory=list)
    fed: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    updates: dict[Tensor, Tensor] = field(default_factory=dict)
    definitions: dict[Hashable, Tensor] = field(default_factory=dict)  # what each delay reads, by its key
    # Arrays whose changes the caller reports, so that what follows from them alone can be pre-packed.
    prepackable: set[Tensor] = field(default_factory=set)
    # An updated array of error records. Unless all its new elements are -inf, no other update is made.
    errors: Tensor | None = None
    # What performs each host call, by its slot. Programs that differ only in these share their code.
    callbacks: list[Callable[..., Any]] = field(default_factory=list)

    def inputs_of(self, node: Tensor) -> tuple[Tensor, ...]:
        """A node's sources and, for a delay, its definition."""
        return (*node.sources, self.definitions[node.attr.key]) if node.op is Opcode.DELAY else node.sources

    def nodes(self, *roots: Tensor) -> list[Tensor]:
        """All that the roots, by default the program's, depend on; sources first."""
        roots = roots or (*self.outputs, *self.updates.values())
        return nodes(postorder(roots, self.inputs_of) if self.definitions else roots)


def rewrite(program: Program, *rules: Callable[[Tensor], Tensor]) -> Program:
    """Apply each rule in turn to every node, sources first."""

    def in_turn(original: Tensor, node: Tensor) -> Tensor:
        for rule in rules:
            node = origins.replaced(original, rule(node))
        return node

    return rewrite_knowing(program, in_turn)


def rewrite_knowing(program: Program, rule: Callable[[Tensor, Tensor], Tensor]) -> Program:
    """The rule is given each node as the program has it, and then with its rewritten sources."""
    done: dict[Tensor, Tensor] = {}
    for node in program.nodes():
        rebuilt = with_sources(node, (done[source] for source in node.sources))
        done[node] = origins.replaced(node, rule(node, rebuilt))
    return replace(
        program,
        outputs=[done[x] for x in program.outputs],
        updates={old: done[new] for old, new in program.updates.items()},
        definitions={key: done[x] for key, x in program.definitions.items() if x in done},
    )
