"""`Function.Restore`: copies a saved graph's values into an equal graph."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.nodes import Node, Op, Var, VariableKind
from cntk_bridge.graph.walk import Primitives, leaves, nodes_below
from cntk_bridge.ops.random_generator import reseed
from cntk_bridge.ops.sequence_axes import RECONCILE
from cntk_bridge.runtime.interrupts import uninterrupted
from cntk_bridge.serialization.attributes import SEED, set_stream_position, stream_position
from cntk_bridge.serialization.writer import all_nodes
from cntk_bridge.values.device import CPU
from cntk_bridge.values.view import NDArrayView


class Restoration:
    """The constructor checks that the graphs match, so that `apply` cannot fail half way."""

    def __init__(self, root: Node, saved: Node, legacy: bool = False) -> None:
        """A `legacy` graph, from a version 1 file, has lost its blocks, so only variables are compared."""
        self.roots = root, saved
        nodes = all_nodes(root)
        saved_nodes = all_nodes(saved)
        states = _paired_states(nodes, saved_nodes)
        self._initial_values = {var: _restored_state(var, others) for var, others in states.items()}
        paired = {*states, *(var for others in states.values() for var in others)}
        try:
            # Versions of CNTK, and of this package, order some blocks' operands differently.
            # With the blocks inlined, they agree.
            self._variables = _paired(_with_blocks_inlined(root), _with_blocks_inlined(saved), paired, legacy)
        except ValueError:
            self._variables = _paired(_with_blocks_whole(root), _with_blocks_whole(saved), paired, legacy)
        state_pairs = [(state, x) for state, others in states.items() for x in others]
        for var, match in (*self._variables, *state_pairs):
            if _is_read_only_and_differs(var, match):
                raise ValueError(f"it has other values for {var}, which is read-only")
        random = [node for node in nodes if SEED in node.attributes]
        saved_random = [node for node in saved_nodes if SEED in node.attributes]
        if len(random) != len(saved_random):
            raise ValueError(f"it has {len(saved_random)} random operations, and this graph {len(random)}")
        self._random = list(zip(random, saved_random, strict=True))

    @cached_property
    def originals(self) -> dict[Var, Var]:
        """For each variable of the saved graph, the one that takes its value."""
        return {saved: var for var, saved in self._variables}

    @uninterrupted
    def apply(self) -> None:
        for var, saved in self._variables:
            if var.stored and not (target := var.stored_value()).IsReadOnly:
                source = saved.stored_value()
                if source.DataType != target.DataType:
                    source = NDArrayView(source.Shape, source.host, CPU, dataType=target.DataType)
                target.CopyFrom(source)
        for var, number in self._initial_values.items():
            if number != _number(var):  # other graphs may be reading it
                var.stored_value().SetValue(number)
        for node, twin in self._random:
            reseed(node, twin.attributes[SEED])
            set_stream_position(node, stream_position(twin))


def _is_read_only_and_differs(var: Var, saved: Var) -> bool:
    if not var.value or not var.value.IsReadOnly:
        return False
    return not np.array_equal(var.value.host, saved.stored_value().host, equal_nan=True)


class _Outline(NamedTuple):
    """A graph's leaves and nodes, each in an order that an equal graph has too."""

    leaves: list[Var]
    nodes: list[Node]


def _with_blocks_whole(root: Node) -> _Outline:
    return _Outline(leaves(root), nodes_below([root]))


def _with_blocks_inlined(root: Node) -> _Outline:
    flat = Primitives(root.outputs)
    variables = postorder(map(flat.resolve, root.outputs), flat.operands)
    return _Outline([x for x in variables if not x.owner], [x.owner for x in variables if x.owner])


def _paired(own: _Outline, saved: _Outline, left_out: set[Var], legacy: bool) -> list[tuple[Var, Var]]:
    """The leaves that correspond, if the graphs are alike."""
    mine = [var for var in own.leaves if var not in left_out]
    theirs = [var for var in saved.leaves if var not in left_out]
    by_uid = {var.uid: var for var in theirs}
    if legacy and by_uid.keys() == {var.uid for var in mine}:
        theirs = [by_uid[var.uid] for var in mine]
    for var, match in zip_longest(mine, theirs):
        if not _alike(var, match):
            raise ValueError(f"it has {_description(match)} where this graph has {_description(var)}")
    if not legacy:
        # Whether a broadcast along a sequence has a node of its own depends on how the graph was built.
        operations = ([x for x in graph.nodes if x.op is not RECONCILE] for graph in (own, saved))
        for node, other in zip_longest(*operations):
            if not node or not other or node.op_name != other.op_name:
                raise ValueError(f"it has {other or 'nothing'} where this graph has {node or 'nothing'}")
    return list(zip(mine, theirs, strict=True))


def _alike(var: Var | None, other: Var | None) -> bool:
    """Constants may differ in type, as operations convert them."""
    if var and other and var.kind == other.kind == VariableKind.Constant:
        return (var.name, var.signature.shape) == (other.name, other.signature.shape)
    return _description(var) == _description(other)


def _initial_states(nodes: list[Node]) -> list[Var]:
    return [node.inputs[1] for node in nodes if isinstance(node.op, Op) and node.op.delays]


def _paired_states(nodes: list[Node], saved: list[Node]) -> dict[Var, set[Var]]:
    """For each scalar constant that is a delay's initial state, the same delays' states in the file.

    Delays share their default state in C#, but not in CNTK's Python layer, so there can be several.
    """
    own = _initial_states(nodes)
    other = _initial_states(saved)
    found = defaultdict(set)
    if len(own) == len(other):
        for pair in zip(own, other, strict=True):
            if all(var.kind == VariableKind.Constant and var.signature.shape in ((), (1,)) for var in pair):
                found[pair[0]].add(pair[1])
    return found


def _restored_state(var: Var, saved: set[Var]) -> float:
    """The value to restore. A shared state that is several in the file must already equal them all."""
    numbers = {_number(state) for state in saved}
    if len(saved) > 1 and (others := numbers - {_number(var)}):
        raise ValueError(
            f"it has an initial state of {min(others):g} for a PastValue or FutureValue, where this graph's "
            f"delays share one of {_number(var):g}; give each its own initial state"
        )
    return numbers.pop()


def _number(var: Var) -> float:
    return float(var.stored_value().host.item())


def _description(var: Var | None) -> str:
    if var is None:
        return "nothing"
    signature = var.signature
    name = f" '{var.name}'" if var.name else ""
    return f"a {signature.dtype.name} {var.kind.name}{name} of shape {signature.shape}"
