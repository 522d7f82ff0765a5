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
    """As in CNTK, all graphs share it, and files show that. One that was changed is not given out again."""
    with _lock:
        if op not in _default_states or _default_states[op].Value().host.any():
            _default_states[op] = Constant.Scalar(DataType.Float, 0.0)
        return _default_states[op]


def _delay(op: Op, operand: Operand, initial: Any, offset: int, name: str) -> Function:
    if initial is not None and not isinstance(initial, Operand):
        initial, offset = None, initial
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
    """The operand `offset` steps earlier; before that the initial state, which may be left out for 0."""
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
    """The operand `offset` steps later; after that the initial state, which may be left out for 0."""
    return _delay(ops.FUTURE_VALUE, operand, initialState, offset, name)
