"""Checks and conversions that the operations apply to their arguments."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TypeVar

from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand, var_of
from cntk_bridge.values.axis import Axis
from cntk_bridge.values.device import CPU
from cntk_bridge.values.shape import NDShape
from cntk_bridge.values.types import DataType

Item = TypeVar("Item")


def shape_of(operand: Operand) -> NDShape:
    return var_of(operand).signature.shape


def number(value: float, like: Operand, shape: Iterable[int] = ()) -> Constant:
    """A constant of an operand's type. If that is not known yet, the operation on it will give it one."""
    return Constant(shape, var_of(like).signature.dtype, value, CPU)


def float_number(value: float, shape: Iterable[int] = ()) -> Constant:
    """A Float constant, where CNTK makes one whatever the operands' type. Checkpoints must match it."""
    return Constant(shape, DataType.Float, value, CPU)


def listed(op_name: str, items: Iterable[Item], what: str = "operands") -> list[Item]:
    """The items as a list, which must not be empty."""
    found = list(items)
    if not found:
        raise ValueError(f"{op_name} was given an empty list of {what}.")
    return found


def axes_of(op_name: str, axes: Axis | Iterable[Axis]) -> list[Axis]:
    found = [axes] if isinstance(axes, Axis) else listed(op_name, axes, "axes")
    if not all(isinstance(axis, Axis) for axis in found):
        raise TypeError(f"{op_name} takes axes such as Axis(0), not {found!r}.")
    return found


def whole_numbers(values: Iterable[int]) -> list[int]:
    return [*map(operator.index, values)]
