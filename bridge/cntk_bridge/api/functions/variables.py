"""Making variables, with the argument lists that CNTKLib has for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, overload

from cntk_bridge.api.functions.overloads import name_may_come_early
from cntk_bridge.api.variable import Variable
from cntk_bridge.graph.nodes import VariableKind
from cntk_bridge.values.axis import UNKNOWN_AXES, Axis
from cntk_bridge.values.shape import UNKNOWN_SHAPE
from cntk_bridge.values.types import DataType

__all__ = ["InputVariable", "OutputVariable", "PlaceholderVariable"]

_CLASSES = {
    "shape": Iterable,
    "isSparse": bool,
    "dataType": DataType,
    "needsGradient": bool,
    "name": str,
    "dynamicAxes": Iterable,
}


def _by_name(function: str, order: str, arguments: Sequence[Any]) -> dict[str, Any]:
    """C#'s overloads keep one order and leave parameters out, so each argument is known by its class."""
    names = iter(order.split())
    found = {}
    for argument in arguments:
        name = next((x for x in names if _takes(_CLASSES[x], argument)), None)
        if name is None:
            raise TypeError(f"{function} takes ({order.replace(' ', ', ')}); {argument!r} does not fit.")
        found[name] = argument
    return found


def _takes(kind: type, argument: object) -> bool:
    return kind is str if isinstance(argument, str) else isinstance(argument, kind)


@overload
def InputVariable(
    shape: Iterable[int],
    dataType: DataType,
    name: str = "",
    dynamicAxes: Iterable[Axis] | None = None,
    *,
    isSparse: bool = False,
    needsGradient: bool = False,
) -> Variable: ...
@overload
def InputVariable(shape: Iterable[int], dataType: DataType, dynamicAxes: Iterable[Axis]) -> Variable: ...
@overload
def InputVariable(
    shape: Iterable[int],
    dataType: DataType,
    needsGradient: bool,
    name: str = "",
    dynamicAxes: Iterable[Axis] | None = None,
) -> Variable: ...
@overload
def InputVariable(
    shape: Iterable[int],
    isSparse: bool,
    dataType: DataType,
    name: str = "",
    dynamicAxes: Iterable[Axis] | None = None,
) -> Variable: ...
@overload
def InputVariable(
    shape: Iterable[int], isSparse: bool, dataType: DataType, dynamicAxes: Iterable[Axis]
) -> Variable: ...
@overload
def InputVariable(
    shape: Iterable[int],
    isSparse: bool,
    dataType: DataType,
    needsGradient: bool,
    name: str = "",
    dynamicAxes: Iterable[Axis] | None = None,
) -> Variable: ...


def InputVariable(*arguments: Any, **named: Any) -> Variable:
    """A variable that is given a Value on each call.

    Args:
        shape: The shape of one sample.
        isSparse: Whether it takes sparse data, such as one-hot indices.
        needsGradient: Whether gradients are computed for it.
        dynamicAxes: The batch axis, and at most one sequence axis. By default it has both.
    """
    given = _by_name("InputVariable", "shape isSparse dataType needsGradient name dynamicAxes", arguments)
    return Variable.InputVariable(**given, **named)


@overload
def PlaceholderVariable(
    shape: Iterable[int] = UNKNOWN_SHAPE,
    dataType: DataType = DataType.Unknown,
    name: str = "",
    dynamicAxes: Iterable[Axis] = UNKNOWN_AXES,
) -> Variable: ...
@overload
def PlaceholderVariable(
    shape: Iterable[int], name: str, dynamicAxes: Iterable[Axis] = UNKNOWN_AXES
) -> Variable: ...
@overload
def PlaceholderVariable(shape: Iterable[int], dynamicAxes: Iterable[Axis]) -> Variable: ...
@overload
def PlaceholderVariable(name: str) -> Variable: ...


def PlaceholderVariable(*arguments: Any, **named: Any) -> Variable:
    """A variable to be replaced later, by ReplacePlaceholders or Clone.

    A shape, a type or dynamic axes that are left out are taken from the replacement.
    """
    return _placeholder(
        **_by_name("PlaceholderVariable", "shape dataType name dynamicAxes", arguments), **named
    )


def _placeholder(
    shape: Iterable[int] = UNKNOWN_SHAPE,
    dataType: DataType = DataType.Unknown,
    name: str = "",
    dynamicAxes: Iterable[Axis] = UNKNOWN_AXES,
) -> Variable:
    return Variable(shape, VariableKind.Placeholder, dataType, None, False, dynamicAxes, False, name)


@overload
def OutputVariable(
    shape: Iterable[int],
    dataType: DataType,
    dynamicAxes: Iterable[Axis],
    needsGradient: bool = True,
    name: str = "",
) -> Variable: ...
@overload
def OutputVariable(
    shape: Iterable[int], dataType: DataType, dynamicAxes: Iterable[Axis], name: str
) -> Variable: ...


@name_may_come_early
def OutputVariable(
    shape: Iterable[int],
    dataType: DataType,
    dynamicAxes: Iterable[Axis],
    needsGradient: bool = True,
    name: str = "",
) -> Variable:
    """A description of an output, which no Function computes."""
    return Variable(shape, VariableKind.Output, dataType, None, needsGradient, dynamicAxes, False, name)
