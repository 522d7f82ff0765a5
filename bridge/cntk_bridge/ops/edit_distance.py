"""The edit distance between two sequences of tokens, as an error rate."""

from __future__ import annotations

from cntk_bridge.compiler import primitives as p
from cntk_bridge.compiler.dtypes import FLOAT32, INT32, DType
from cntk_bridge.compiler.extents import Shape
from cntk_bridge.compiler.routines import EditDistance
from cntk_bridge.compiler.tensor import Tensor, cast, maximum, reshape, where
from cntk_bridge.compiler.views import narrow
from cntk_bridge.graph.axis import BATCH
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.site import Site
from cntk_bridge.ops.context import Context
from cntk_bridge.ops.delay import neighbours
from cntk_bridge.ops.reductions import first_extreme
from cntk_bridge.ops.sequence_axes import as_rows, check_paired, spans

PENALTIES = ("SubstitutionPenalty", "DeletionPenalty", "InsertionPenalty")


def _infer(site: Site) -> Signature:
    check_paired(site)
    penalties = [site[name] for name in PENALTIES]
    if not all(abs(x) < 1e30 for x in penalties) or min(site["TokensToIgnore"], default=0) < 0:
        raise site.error("the penalties must be finite, and the tokens to ignore must not be negative")
    return site.result((), ())


def _tokens(site: Site, context: Context, x: Tensor) -> Tensor:
    """Each step's most likely token; -1 where it does not count."""
    tokens = kept = reshape(first_extreme("max", as_rows(x), [1]), x.shape[:1])
    if site["SquashInputs"]:
        kept = where(tokens.eq(p.gather(tokens, neighbours(context, site.inputs[0].axes, -1), -1)), -1, kept)
    for token in site["TokensToIgnore"]:
        kept = where(tokens.eq(token), -1, kept)
    return cast(kept, INT32)


def _lower(site: Site, context: Context, prediction: Tensor, labels: Tensor) -> Tensor:
    rows, dtype = labels.shape[0], labels.dtype
    scratch: tuple[tuple[Shape, DType], ...] = (
        ((rows, 2), INT32),
        ((rows, 3), FLOAT32),
        ((rows, 3), INT32),
    )
    routine = EditDistance(*(float(site[name]) for name in PENALTIES), extras=scratch)
    operands = [
        spans(context, site.inputs[0].axes),
        *(_tokens(site, context, x) for x in (prediction, labels)),
    ]
    counts = cast(p.call(routine, operands, (context.rows((BATCH,)), 3), INT32), dtype)
    edits, tokens = (p.total(narrow(counts, 1, column, 1)) for column in (0, 2))
    # A trainer divides by the number of steps, which leaves edits per label.
    return reshape(edits * p.length(rows, dtype) / maximum(tokens, 1), (1,))


EDIT_DISTANCE_ERROR = Op("EditDistanceError", 61, _infer, _lower)
