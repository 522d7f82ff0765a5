"""Looking along a sequence. With ReplacePlaceholders, these two close recurrent loops."""

from __future__ import annotations

import operator
import threading
from typing import Any, overload

from cntk_bridge.api.function import Function, operation
from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.parameter import Constant
from cntk_bridge.api.variable import Operand
from cntk_bridge.graph.nodes import Op
from cntk_bridge.ops import delay as ops
from cntk_bridge.values.types import DataType

__all__ = ["FutureValue", "PastValue"]

_default_states: dict[Op, Constant] = {}
_lock = threading.Lock()


def _default_state(op: Op) -> Constant:
    """The zero that all graphs share, as they do in CNTK. A new one replaces it if a program changed it."""
    with _lock:
        if op not in _default_states or _default_states[op].Value().host.any():
            _default_states[op] = Constant.Scalar(DataType.Float, 0.0)
        return _default_states[op]


def _delay(op: Op, operand: Operand, initial: Any, offset: int, name: str) -> Function:
    if initial is not None and not isinstance(initial, Operand):
        offset = initial  # the overload without an initial state
        initial = None
    state = _default_state(op) if initial is None else initial
    return operation(op, [operand, state], name, offset=operator.index(offset))


@overload
def PastValue(
    operand: Operand, initialState: Operand | None = None, offset: int = 1, name: str = ""
) -> Function: ...
@overload
def PastValue(operand: Operand, name: str) -> Function: ...
@overload
def PastValue(operand: Operand, initialState: Operand, name: str) -> Function: ...
@overload
def PastValue(operand: Operand, offset: int, name: str = "") -> Function: ...


@name_may_come_early
def PastValue(
    operand: Operand, initialState: Operand | int | None = None, offset: int = 1, name: str = ""
) -> Function:
    """The operand's value at an earlier time step of its sequence.

    To make a recurrent loop, apply it to a placeholder, and then use ReplacePlaceholders to put the loop's
    output in that place.

    Args:
        initialState: What stands for the time steps before a sequence's start. By default it is 0.
        offset: How many time steps earlier.

    Raises:
        ValueError: The operand has no sequence axis, or the offset is negative.
    """
    return _delay(ops.PAST_VALUE, operand, initialState, offset, name)


@overload
def FutureValue(
    operand: Operand, initialState: Operand | None = None, offset: int = 1, name: str = ""
) -> Function: ...
@overload
def FutureValue(operand: Operand, name: str) -> Function: ...
@overload
def FutureValue(operand: Operand, initialState: Operand, name: str) -> Function: ...
@overload
def FutureValue(operand: Operand, offset: int, name: str = "") -> Function: ...


@name_may_come_early
def FutureValue(
    operand: Operand, initialState: Operand | int | None = None, offset: int = 1, name: str = ""
) -> Function:
    """The operand's value at a later time step of its sequence.

    To make a recurrent loop, apply it to a placeholder, and then use ReplacePlaceholders to put the loop's
    output in that place.

    Args:
        initialState: What stands for the time steps after a sequence's end. By default it is 0.
        offset: How many time steps later.

    Raises:
        ValueError: The operand has no sequence axis, or the offset is negative.
    """
    return _delay(ops.FUTURE_VALUE, operand, initialState, offset, name)
