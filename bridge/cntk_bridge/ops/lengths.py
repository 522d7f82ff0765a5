"""Operations on the lengths of free dimensions, which CNTK 2.7 lacks. They read only their operands' shapes.

A length is a formula in postfix order. Its tokens are whole numbers, the keys of `OPERATORS`, and "i:a" for
the length of axis a of operand i.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

from cntk_bridge.compiler.ir import primitives as p
from cntk_bridge.compiler.ir.tensor import Tensor, reshape
from cntk_bridge.graph.nodes import Op, Signature
from cntk_bridge.graph.op_context import OpContext
from cntk_bridge.ops.lowering_context import LoweringContext
from cntk_bridge.values.shape import FREE
from cntk_bridge.values.types import DataType, dtype_name

Operators = Mapping[str, Callable[[Any, Any], Any]]
OPERATORS: Operators = {"+": operator.add, "*": operator.mul, "//": operator.floordiv, "min": min, "max": max}
_LONGEST = 2**31 - 1
_MOST_TOKENS = 1000


def evaluate(
    formula: str, length: Callable[[int, int], Any], number: Callable[[int], Any], operators: Operators
) -> Any:
    """A formula's value. `length` takes the position of an operand and one of its axes."""
    stack: list[Any] = []
    for token in formula.split():
        if token in operators:
            right = stack.pop()
            stack.append(operators[token](stack.pop(), right))
        elif ":" in token:
            stack.append(length(*map(int, token.split(":"))))
        else:
            stack.append(number(int(token)))
    (value,) = stack
    return value


def _value(op: OpContext, formula: str) -> Any:
    """None while a length that the formula reads is free."""
    read = []

    def length(position: int, axis: int) -> Any:
        read.append(op.shapes[position][axis])
        return read[-1]

    try:
        if len(formula.split()) > _MOST_TOKENS:
            raise ValueError
        evaluate(formula, length, int, dict.fromkeys(OPERATORS, lambda a, b: a))
        return None if any(n < 0 for n in read) else evaluate(formula, length, int, OPERATORS)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        raise op.error(f"{formula[:80]!r} is not a formula over the operands' lengths") from None


def _length(op: OpContext, formula: str) -> Any:
    n = _value(op, formula)
    if n is not None and not 0 < n <= _LONGEST:
        raise op.error(f"it would make an axis of length {n}")
    return FREE if n is None else n


def _data_type(op: OpContext) -> DataType:
    if op["newDataType"] not in (DataType.Float, DataType.Double):
        raise op.error(f"it can give Float or Double, not {op['newDataType']!r}")
    return DataType(op["newDataType"])


def _infer_number(op: OpContext) -> Signature:
    _value(op, op["length"])
    return op.result((), (), _data_type(op))


def _number(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
    return reshape(p.length(_value(op, op["length"]), dtype_name(op.outputs[0].dtype)), (1,))


def _infer_positions(op: OpContext) -> Signature:
    return op.result([_length(op, op["length"])], (), _data_type(op))


def _positions(op: OpContext, context: LoweringContext, *operands: Tensor) -> Tensor:
    (output,) = op.outputs
    return p.coordinate(context.shape(output), 1, dtype_name(output.dtype))


def _infer_reshape(op: OpContext) -> Signature:
    x = op.inputs[0]
    shape = [_length(op, formula) for formula in op["lengths"]]
    have, want = prod(x.shape), prod(shape)
    # Where symbolic sizes are not the same formula, int makes the plan one for these lengths alone.
    if all(n > 0 for n in (*x.shape, *shape)) and have != want and int(have) != int(want):
        raise op.error(f"the elements of {x.shape} do not fill {shape}")
    return op.result(shape, x.axes, x.dtype)


def _reshape(op: OpContext, context: LoweringContext, x: Tensor, *others: Tensor) -> Tensor:
    return reshape(x, context.shape(op.outputs[0]))


_of_shapes = partial(Op, same_type=False, same_axes=False)
LENGTH = _of_shapes("Length", 200, _infer_number, _number)
POSITIONS = _of_shapes("Positions", 201, _infer_positions, _positions)
RESHAPE_TO = _of_shapes("ReshapeTo", 202, _infer_reshape, _reshape)
