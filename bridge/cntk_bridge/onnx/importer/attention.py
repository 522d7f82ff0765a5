"""Recognising attention among the nodes that exporters write for it, so that it is lowered as a whole.

That is MatMul, any factors, at most one additive mask, Softmax over the last axis, and MatMul. Each of those
nodes is converted as usual, and its result remembers how far the pattern has come.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from cntk_bridge.api.functions.attention import with_additive_mask
from cntk_bridge.onnx.importer.layout import aligned, moved
from cntk_bridge.onnx.importer.tensors import AlongDynamicAxis, ImportedTensor, constant_of


class _Scores(NamedTuple):
    query: ImportedTensor
    transposed_key: ImportedTensor
    scale: float = 1
    masks: tuple[ImportedTensor, ...] = ()
    normalised: bool = False


def recognised(
    op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any], result: ImportedTensor
) -> ImportedTensor:
    """A node's result, or for the last node of the pattern the attention that takes its place."""
    if op_type == "MatMul" and all(x.rank > 2 and x.shape[-1] != 1 for x in inputs):
        weights, value = inputs
        if isinstance(weights.origin, _Scores) and weights.origin.normalised:
            with suppress(AlongDynamicAxis):
                return _attention(weights.origin, value, result)
        result.origin = _Scores(*inputs)
    elif op_type == "Softmax" and isinstance(scores := inputs[0].origin, _Scores) and not scores.normalised:
        if attributes.get("axis", -1 if result.context.opset >= 13 else 1) in (-1, result.rank - 1):
            result.origin = scores._replace(normalised=True)
    elif op_type in ("Add", "Div", "Mul") and not attributes:
        for x, other in [inputs] if op_type == "Div" else [inputs, inputs[::-1]]:
            if isinstance(x.origin, _Scores) and not x.origin.normalised and not x.origin.masks:
                result.origin = _next(op_type, x.origin, other)
    return result


def _next(op_type: str, scores: _Scores, other: ImportedTensor) -> _Scores | None:
    if op_type == "Add":
        return scores._replace(masks=(other,))
    number = float(constant_of(other).item()) if other.constant and constant_of(other).size == 1 else 0
    if not number or not isfinite(number) or other.rank > scores.query.rank:
        return None
    return scores._replace(scale=scores.scale / number if op_type == "Div" else scores.scale * number)


def _attention(scores: _Scores, value: ImportedTensor, result: ImportedTensor) -> ImportedTensor:
    key = moved(scores.transposed_key, -1, -2)
    for mask in scores.masks:  # it must not be what makes the scores larger
        if any(
            n == 1 != m
            for n, m in zip((key.shape[-2], scores.query.shape[-2]), mask.shape[::-1], strict=False)
        ):
            return result
    operands = aligned([scores.query, key, value, *scores.masks], (-2, -1)).operands
    return result.with_operand(with_additive_mask(operands, scores.scale))
