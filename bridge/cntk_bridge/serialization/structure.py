"""Checks that nodes read from a file are sized, nested and connected as a graph's can be."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from cntk_bridge.compiler.dag import postorder
from cntk_bridge.graph.build import COMBINE, infer_nodes
from cntk_bridge.graph.nodes import MAX_OUTPUTS, Block, Node, Var, VariableKind
from cntk_bridge.graph.walk import leaves, loop_closers, nodes_below
from cntk_bridge.ops.user_function import UserOp
from cntk_bridge.serialization.operations import DECLARATIONS
from cntk_bridge.serialization.selections import separate_selections
from cntk_bridge.serialization.writer import all_nodes
from cntk_bridge.values.axis import BATCH, UNKNOWN_AXES
from cntk_bridge.values.types import DataType, dtype_name

_MAX_BLOCK_DEPTH = 32
# Blocks may share nodes that depend only on parameters. Inlining them may enlarge a graph by this factor.
_MAX_INLINING_GROWTH = 16
_LARGEST_SAMPLE = 2**31 - 1


def check_sample_size(what: object, lengths: Iterable[int]) -> None:
    size = 1
    for n in lengths:
        if n > 0:
            size *= n
    if size > _LARGEST_SAMPLE:
        raise ValueError(f"{what!r} has more than {_LARGEST_SAMPLE} elements in a sample")


def check_leaf(var: Var) -> None:
    signature = var.signature
    is_placeholder = var.kind == VariableKind.Placeholder
    if not is_placeholder or signature.dtype != DataType.Unknown:
        dtype_name(signature.dtype)  # raises for an unsupported type
    if var.kind == VariableKind.Output or 0 in signature.shape:
        raise ValueError(f"{var} cannot be an input")
    if axes := signature.axes:
        usual = axes[-1] == BATCH and len(axes) <= 2 and all(x.IsSequenceAxis() for x in axes[:-1])
        if var.stored or not (usual or (is_placeholder and axes == UNKNOWN_AXES)):
            raise ValueError(f"{var} cannot have these dynamic axes")
    if not var.stored:
        check_sample_size(var, signature.shape)


@contextmanager
def inferring() -> Iterator[None]:
    """Turn a shape rule's crash into a ValueError: a file can hold what no program could have built."""
    try:
        yield
    except (ArithmeticError, LookupError, TypeError) as error:
        raise ValueError(f"an operation has attributes or operands that make no sense ({error!r})") from None


def complete(root: Node) -> None:
    """Check a graph whose nodes are all connected, and work out their outputs."""
    nodes = _checked_nodes(root)
    with inferring():
        outer = nodes_below([root])
        infer_nodes(outer)
        if separate_selections(outer):
            infer_nodes(outer)
    for node in nodes:
        for var in node.outputs:
            if var.owner is node:  # a Combine only hands its operands on
                check_sample_size(var, var.signature.shape)
                if len(node.outputs) == 1:
                    var.name = node.name


def _checked_nodes(root: Node) -> list[Node]:
    """Check and return all the nodes. Also add the parameters and constants in a block to its inputs."""
    nodes = all_nodes(root)
    if blocks := [node.op for node in nodes if isinstance(node.op, Block)]:
        arguments = Counter(var for block in blocks for var in block.placeholders)
        for var, count in arguments.items():
            if count > 1 or var.kind != VariableKind.Placeholder:
                raise ValueError(f"{var} cannot be an argument of a block")
        _Nesting(_MAX_INLINING_GROWTH * sum(1 + len(node.inputs) for node in nodes)).enter(root, 0)
        if outside := [var for var in leaves(root) if var in arguments]:
            raise ValueError(f"{outside[0]} is used outside its block")
    for node in nodes:
        if len(node.outputs) > 1 and len(node.outputs) > _most_outputs(node):
            raise ValueError(f"{node} has only {_most_outputs(node)} output(s), and a later one is used")
    if loop_closers(nodes):
        _check_cycles(nodes)
    return nodes


def _most_outputs(node: Node) -> int:
    if isinstance(node.op, Block):
        return _most_outputs(node.op.root)
    if isinstance(node.op, UserOp):
        return MAX_OUTPUTS
    return len(node.inputs) if node.op is COMBINE else DECLARATIONS[node.op.code].outputs


class _Nesting:
    """Walks into blocks, and refuses a file whose blocks would take unbounded work to inline."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance

    def enter(self, root: Node, depth: int) -> None:
        nodes = nodes_below([root])
        self._allowance -= sum(1 + len(node.arguments() or node.inputs) for node in nodes)
        if depth > _MAX_BLOCK_DEPTH or self._allowance < 0:
            raise ValueError(
                f"its blocks contain one another, or are nested more than {_MAX_BLOCK_DEPTH} deep"
            )
        for node in nodes:
            if isinstance(block := node.op, Block):
                self.enter(block.root, depth + 1)
                inner, declared = leaves(block.root), set(block.placeholders)
                if stray := [var for var in inner if not var.stored and var not in declared]:
                    raise ValueError(f"{stray[0]} is inside the block {node}, but not among its arguments")
                node.inputs[:] = [var for var in inner if var.stored] + [x for _, x in node.arguments()]


def _check_cycles(nodes: list[Node]) -> None:
    """With blocks inlined, a value may depend on itself only through a delay."""
    bound_to = {inner: outer for node in nodes for inner, outer in node.arguments()}

    def operands(var: Var) -> list[Var]:
        node = var.owner
        if node is None:
            return [bound_to[var]] if var in bound_to else []
        if not isinstance(node.op, Block):
            return node.inputs[1:] if node.op.delays else node.inputs
        outputs = node.op.root.outputs  # until inference, a primitive may lack those after its first
        return [outputs[min(node.outputs.index(var), len(outputs) - 1)]]

    done: set[Var] = set()
    for var in postorder((var for node in nodes for var in node.inputs), operands):
        if not done.issuperset(operands(var)):
            raise ValueError(f"{var.uid!r} depends on itself without a PastValue or FutureValue between")
        done.add(var)
