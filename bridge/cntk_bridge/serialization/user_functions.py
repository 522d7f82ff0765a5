"""User functions in a model file, in the record that CNTK's Python layer writes for its own.

A file has no code, and loading never imports what it names. Only a registered factory makes the function.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cntk_bridge.ops.user_function import Implementation, UserOp, user_op
from cntk_bridge.serialization.operations import DECLARATIONS
from cntk_bridge.values.dictionary.types import CNTKDictionary, copied, entry

KIND = "UserDefinedFunction"
factories: dict[str, Callable[[CNTKDictionary], Implementation]] = {}


def operation_of(function: Implementation) -> UserOp:
    """Tables such as ONNX export's go by an operation's name, so a built-in one's name gets a prefix."""
    name = function.OpName
    if not isinstance(name, str) or not name:
        raise ValueError(f"A user function's OpName must be a string that is not empty, not {name!r}.")
    is_taken = any(name == x.name for x in DECLARATIONS.values())
    return user_op(function, f"User{name}" if is_taken else name)


def _state(function: Implementation) -> CNTKDictionary:
    state = function.Serialize()
    if not isinstance(state, Mapping):
        raise TypeError(f"{function.OpName}.Serialize must return a dictionary, not {state!r}.")
    return CNTKDictionary(state)


def contents(op: UserOp) -> dict[str, Any]:
    """What a user function's record has besides its identity and its inputs."""
    kind = type(op.function)
    described = {"op_name": op.function.OpName, "class": kind.__name__, "module": kind.__module__}
    return {"native": False, "user_defined_state": described | {"state": _state(op.function)}}


def read_operation(record: Mapping[str, Any], known: Sequence[UserOp]) -> UserOp:
    """`known` are those of a graph that is being restored, which therefore needs no factory."""
    described = entry(record, "user_defined_state", dict)
    is_native = "op_name" not in described  # as CNTK's C++ plug-ins write it
    name = entry(described, "op" if is_native else "op_name", str)
    state = copied(CNTKDictionary(entry(described, "user_defined_state" if is_native else "state", dict)))
    if same_name := [op for op in known if op.function.OpName == name]:
        return next((op for op in same_name if state.AreEqual(_state(op.function))), same_name[0])
    if name not in factories:
        raise NotImplementedError(
            f"it has the user function {name!r}, whose code is not in the file. "
            "Call UserFunction.Register with that name first"
        )
    return operation_of(factories[name](state))
