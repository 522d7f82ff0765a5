"""Checks a call against the function's annotations, as C#'s compiler would, and picks among overloads."""

from __future__ import annotations

import inspect
import numbers
import os
import reprlib
import sys
import types
import typing
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from enum import Enum
from functools import cache, wraps
from numbers import Integral
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

Call = TypeVar("Call", bound=Callable[..., Any])


class _Constraint(NamedTuple):
    """What an annotation admits, and how a message says so."""

    admits: Callable[[Any], bool]
    description: str


def _is_number(value: Any, kind: type, codes: str) -> bool:
    """To Python a flag and an enumeration's member are numbers, but to C# they are not."""
    if isinstance(value, np.ndarray):
        return value.ndim == 0 and value.dtype.kind in codes
    return isinstance(value, kind) and not isinstance(value, bool | Enum)


_ANYTHING = _Constraint(lambda value: True, "anything")
_SCALARS: dict[Any, _Constraint] = {
    bool: _Constraint(lambda value: isinstance(value, bool | np.bool_), "True or False"),
    int: _Constraint(
        lambda value: type(value) is int or _is_number(value, numbers.Integral, "iu"), "an integer"
    ),
    float: _Constraint(
        lambda value: type(value) is float or _is_number(value, numbers.Real, "iuf"), "a number"
    ),
    str: _Constraint(lambda value: isinstance(value, str), "a string"),
    os.PathLike: _Constraint(lambda value: isinstance(value, os.PathLike), "a path"),
    types.NoneType: _Constraint(lambda value: value is None, "None"),
}


def _constraint(annotation: Any) -> _Constraint:
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if hasattr(origin, "__value__"):  # an alias made by `type`, as NDArray is from NumPy 2.5 on
        return _constraint(origin.__value__)
    if origin in (typing.Union, types.UnionType):
        options = [*map(_constraint, parts)]
        description = " or ".join(dict.fromkeys(option.description for option in options))
        return _Constraint(lambda value: any(option.admits(value) for option in options), description)
    if origin in _SCALARS:
        return _SCALARS[origin]
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return _ANYTHING
    if parts and issubclass(origin, Mapping):
        return _Constraint(lambda value: isinstance(value, Mapping), "a dictionary")
    if parts and origin in (Iterable, Sequence, list):
        return _list_of(_constraint(parts[0]))
    if parts and origin is tuple:
        return _list_of(_constraint(parts[0]) if len({*parts} - {...}) == 1 else _ANYTHING)
    name = origin.__name__
    description = vars(origin).get("_described_as") or f"{'an' if name[0] in 'AEIO' else 'a'} {name}"
    return _Constraint(lambda value: isinstance(value, origin), description)


def _list_of(item: _Constraint) -> _Constraint:
    def admits(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(item.admits, value))
        if isinstance(value, np.ndarray):
            return value.ndim > 0 and all(map(item.admits, value if value.dtype == object else value[:1]))
        # Others may be good for only one pass, so their items are left to the function.
        return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)

    return _Constraint(
        admits, "a list" if item is _ANYTHING else f"a list in which each item is {item.description}"
    )


class _Misfit(NamedTuple):
    """Why a call does not fit an overload, and how many arguments did."""

    fitted: int
    problem: str


_short = reprlib.Repr()
_short.maxother = 80


class _Overload:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function = getattr(function, "__func__", function)
        # Public names are added because modules import some of them only for the type checker.
        names = vars(sys.modules["cntk_bridge"]) | inspect.unwrap(function).__globals__
        hints = typing.get_type_hints(function, names)
        parameters = inspect.signature(function).parameters.values()
        named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        self._constraints = {x.name: _constraint(hints.get(x.name, Any)) for x in named}
        self._order = [x.name for x in named if x.kind != x.KEYWORD_ONLY]
        self._required = [x.name for x in named if x.default is x.empty]
        self._takes_more = any(x.kind == x.VAR_POSITIONAL for x in parameters)
        self._takes_others = any(x.kind == x.VAR_KEYWORD for x in parameters)

    def misfit(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> _Misfit | None:
        given = dict(zip(self._order, arguments, strict=False))
        for name in named:
            if name in given:
                return _Misfit(0, f"{name} is given twice")
            if name in self._constraints:
                given[name] = named[name]
            elif not self._takes_others:
                return _Misfit(0, f"there is no parameter {name}")
        for position, (name, value) in enumerate(given.items()):
            if not self._constraints[name].admits(value):
                expected = self._constraints[name].description
                return _Misfit(position, f"{name} must be {expected}, not {_short.repr(value)}")
        if len(arguments) > len(self._order) and not self._takes_more:
            return _Misfit(len(given), f"{_short.repr(arguments[len(self._order)])} is one argument too many")
        for name in self._required:
            if name not in given:
                return _Misfit(len(given), f"{name} is missing")
        return None


@cache
def _overloads(function: Callable[..., Any]) -> list[_Overload]:
    """A function's overloads. They are read at its first call, when every annotation can be resolved."""
    return [*map(_Overload, typing.get_overloads(function) or [function])]


_WITH_ITEMS = (list, tuple, np.ndarray)
# The overload that was chosen for each list of argument classes. A call with a list or an array is not
# cached, because its items matter too.
_chosen: dict[tuple[Any, ...], Callable[..., Any]] = {}


def check(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Callable[..., Any]:
    """The first of the function's overloads that takes the arguments, or a TypeError that names the misfit.

    A hot path tests for its usual arguments itself, and calls this for any others.
    """
    key = (function, *map(type, arguments), *named, *map(type, named.values()))
    if found := _chosen.get(key):
        return found
    misfits = []
    for overload in _overloads(function):
        if (misfit := overload.misfit(arguments, named)) is None:
            if not any(isinstance(x, _WITH_ITEMS) for x in (*arguments, *named.values())):
                _chosen[key] = overload.function
            return cast(Callable[..., Any], overload.function)
        misfits.append(misfit)
    most = max(misfit.fitted for misfit in misfits)
    problems = dict.fromkeys(misfit.problem for misfit in misfits if misfit.fitted == most)
    name = function.__qualname__.removesuffix(".__init__").removesuffix(".__new__")
    raise TypeError(f"{name}: {'; or '.join(problems)}.")


def checked(function: Call) -> Call:
    """Refuse arguments that fit neither the annotations nor, if it has any, one of its `typing.overload`s."""
    if getattr(function, "is_checked", False):
        return function

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        check(function, *arguments, **named)
        return function(*arguments, **named)

    vars(call)["is_checked"] = True
    return cast(Call, call)


def dispatched(function: Call) -> Call:
    """Call the first `typing.overload` that fits the arguments.

    Each overload has a real body, and the decorated function has only the docstring.
    """

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return check(function, *arguments, **named)(*arguments, **named)

    vars(call)["is_checked"] = True
    return cast(Call, call)


def check_all(namespace: dict[str, Any], but: Container[str]) -> None:
    """Make a module's public functions `checked`, except those named in `but`.

    Only this module's names are rebound, so the package's own calls of the functions skip the check.
    """
    for name, function in list(namespace.items()):
        if inspect.isfunction(function) and not name.startswith("_") and name not in but:
            namespace[name] = checked(function)
            if namespace[name] is not function:
                namespace[name].__module__ = namespace["__name__"]  # where pickle looks for it


def whole_number(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return the argument called `name` as an int, or say why it cannot be used."""
    if not isinstance(value, int | Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = int(value)
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be {bounds}, not {number}.")
    return number


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    """Return the choice that the argument called `name` spells, in any case."""
    if str(value).lower() not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()
