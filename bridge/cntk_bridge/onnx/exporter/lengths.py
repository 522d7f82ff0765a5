"""Rules for the operations on the lengths of free dimensions."""

from __future__ import annotations

from collections.abc import Sequence

from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.onnx.exporter.builder import Term, concat
from cntk_bridge.onnx.exporter.context import ExportContext, Rule
from cntk_bridge.ops.lengths import Operators, evaluate
from cntk_bridge.values.types import dtype_name

_OPERATORS: Operators = {
    "+": Term.__add__,
    "*": Term.__mul__,
    "//": lambda a, b: (a - a.op("Mod", b)) / b,  # Div alone cuts towards 0
    "min": lambda a, b: a.op("Min", b),
    "max": lambda a, b: a.op("Max", b),
}


def _length(formula: str, operands: Sequence[Term]) -> Term:
    def constant(n: int) -> Term:
        return operands[0].builder.constant(n, "int64")

    found: Term = evaluate(formula, lambda i, axis: operands[i].length(-1 - axis), constant, _OPERATORS)
    return found


def _number(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    return _length(op["length"], operands).cast(dtype_name(op.outputs[0].dtype))


def _positions(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    return _length(op["length"], operands).arange().cast(dtype_name(op.outputs[0].dtype))


def _reshape(op: OpContext, context: ExportContext, *operands: Term) -> Term:
    x = operands[0]
    rows = [x.like([0])] if op.inputs[0].axes else []
    return x.op(
        "Reshape", concat([*rows, *(_length(n, operands).unsqueeze([0]) for n in op["lengths"][::-1])])
    )


RULES: dict[str, Rule] = {"Length": _number, "Positions": _positions, "ReshapeTo": _reshape}
