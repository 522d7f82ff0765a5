"""The edit distance between two sequences of tokens, as an error rate."""

from __future__ import annotations

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.dtypes import FLOAT32, INT32, DType
from cntk_bridge.compiler.ir.extents import Shape
from cntk_bridge.compiler.ir.routines import EditDistance
from cntk_bridge.compiler.ir.tensor import Tensor, cast, maximum, reshape, where
from cntk_bridge.compiler.ir.views import narrow
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.delay import neighbours
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.ops.reductions import first_extreme
from cntk_bridge.ops.sequence_axes import as_rows, check_paired, spans
from cntk_bridge.values.axis import BATCH

PENALTIES = ("SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty")


def _infer(op: OpContext) -> Signature:
    check_paired(op)
    penalties = [op[name] for name in PENALTIES]
    if not all(abs(x) < 1e30 for x in penalties) or min(op["TokensToIgnore"], default=0) < 0:
        raise op.error("the penalties must be finite, and the tokens to ignore must not be negative")
    return op.result((), ())


def _tokens(op: OpContext, context: LoweringContext, x: Tensor) -> Tensor:
    """Each step's most likely token; -1 where it does not count."""
    tokens = reshape(first_extreme("max", as_rows(x), [1]), x.shape[:1])
    kept = tokens
    if op["SquashInputs"]:
        previous = p.gather(tokens, neighbours(context, op.inputs[0].axes, -1), -1)
        kept = where(tokens.eq(previous), -1, kept)
    for token in op["TokensToIgnore"]:
        kept = where(tokens.eq(token), -1, kept)
    return cast(kept, INT32)


def _lower(op: OpContext, context: LoweringContext, prediction: Tensor, labels: Tensor) -> Tensor:
    rows, dtype = labels.shape[0], labels.dtype
    scratch: tuple[tuple[Shape, DType], ...] = (
        ((rows, 2), INT32),
        ((rows, 3), FLOAT32),
        ((rows, 3), INT32),
    )
    routine = EditDistance(*(float(op[name]) for name in PENALTIES), extras=scratch)
    operands = [
        spans(context, op.inputs[0].axes),
        *(_tokens(op, context, x) for x in (prediction, labels)),
    ]
    counts = cast(p.custom_call(routine, operands, (context.rows((BATCH,)), 3), INT32), dtype)
    edits, tokens = (p.total(narrow(counts, 1, column, 1)) for column in (0, 2))
    # A trainer divides by the number of steps, which leaves edits per label.
    return reshape(edits * p.length(rows, dtype) / maximum(tokens, 1), (1,))


EDIT_DISTANCE_ERROR = Op("EditDistanceError", 61, _infer, _lower)
