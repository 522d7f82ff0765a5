"""What an operation's rule can ask of the graph being exported.

A variable becomes a row-major tensor: a row for each sample if it has dynamic axes, then its static axes
reversed. So static axis i is ONNX's axis -1 - i.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from cntk_bridge.graph.nodes import Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Builder, Term
from cntk_bridge.onnx.exporter.layout import SequenceTensors
from cntk_bridge.values.axis import Axis

# Takes the op context, the export context and a term for each operand. Gives a term for each output.
Rule = Callable[..., Term | Sequence[Term]]


@dataclass
class ExportContext:
    builder: Builder = field(default_factory=Builder)
    layouts: dict[tuple[Axis, ...], SequenceTensors] = field(default_factory=dict)


def refusal(op: OpContext, problem: str) -> NotImplementedError:
    return NotImplementedError(f"{op.node} ({op.node.uid}) cannot be exported: {problem}")


def rank(signature: Signature) -> int:
    return len(signature.shape) + (1 if signature.axes else 0)


def aligned(x: Term, signature: Signature, static_rank: int) -> Term:
    """With the missing static axes inserted after the row axis. Without one, ONNX's broadcasting does it."""
    return x.unsqueeze(range(1, 1 + static_rank - len(signature.shape))) if signature.axes else x


def broadcastable(op: OpContext, operands: Iterable[Term]) -> list[Term]:
    pairs = list(zip(operands, op.inputs, strict=False))
    static_rank = max(len(signature.shape) for _, signature in pairs)
    return [aligned(x, signature, static_rank) for x, signature in pairs]


def with_rows(x: Term, signature: Signature) -> Term:
    """With a row axis, even if there is no dynamic axis."""
    return x if signature.axes else x.unsqueeze([0])


def as_output(op: OpContext, x: Term) -> Term:
    """The inverse of `with_rows`."""
    return x if op.outputs[0].axes else x.op("Squeeze", [0])


def reshaped(op: OpContext, x: Term, lengths: Iterable[int], rows: bool = True) -> Term:
    """With these row-major lengths after its row axis."""
    wanted = [max(n, -1) for n in lengths]
    if wanted.count(-1) > 1:
        raise refusal(op, "it has more than one free dimension; give the input a fixed shape")
    return x.op("Reshape", [0, *wanted] if rows else wanted)
