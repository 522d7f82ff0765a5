"""Asks the Python package what it has, and which arguments its functions take."""

import ast
import inspect
import textwrap
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

import cntk_bridge
from cntk_bridge.api.functions.overloads import name_may_come_early

from . import docstrings

MISSING = object()


def find(path: str) -> Any:
    """The object at a dotted path in the package, or MISSING."""
    found: Any = cntk_bridge
    for name in path.split("."):
        found = getattr(found, "None_" if name == "None" else name, MISSING)
    return found


def has_attribute(cls: type, name: str) -> bool:
    """Whether instances have it, even if only `__init__` sets it."""
    return hasattr(cls, name) or any(name in _instance_attributes(base) for base in cls.__mro__)


def can_set(cls: type, name: str) -> bool:
    attribute = getattr(cls, name, None)
    if isinstance(attribute, property):
        return attribute.fset is not None
    return not (hasattr(cls, "__dataclass_params__") and cls.__dataclass_params__.frozen)


@dataclass(frozen=True)
class Binding:
    """The Python overload that takes some arguments, and the parameter that receives each of them."""

    overload: Callable[..., Any]
    parameters: list[str]


def bind(function: Callable[..., Any], arguments: Sequence[type], keywords: Sequence[str]) -> Binding | None:
    """The first overload that admits positional arguments of these classes, and the keywords."""
    moved = []
    if arguments and arguments[-1] is str and _is_decorated_by(function, name_may_come_early):
        arguments = arguments[:-1]
        moved = ["name"]
    for overload in typing.get_overloads(function) or [function]:
        parameters = _receivers(overload, arguments, [*keywords, *moved])
        if parameters is not None:
            return Binding(overload, parameters + moved)
    return None


def constructor(cls: type) -> Callable[..., Any]:
    """The function that receives a constructor's arguments, after the instance or the class."""
    return next((f for f in (cls.__init__, cls.__new__) if inspect.isfunction(f)), lambda self: None)


def summary(target: object) -> str:
    """The first paragraph of a docstring that the package wrote."""
    return " ".join(docstrings.of(target).description.partition("\n\n")[0].split())


@cache
def _instance_attributes(cls: type) -> set[str]:
    if not cls.__module__.startswith("cntk_bridge"):
        return set()
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
    return set(inspect.get_annotations(cls)) | {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }


def _is_decorated_by(function: Callable[..., Any], decorator: Callable[..., Any]) -> bool:
    # The signature is the wrapped function's, but the code is still the one that the decorator defines.
    return inspect.isfunction(function) and function.__code__ in decorator.__code__.co_consts


def _receivers(
    function: Callable[..., Any], arguments: Sequence[type], keywords: Sequence[str]
) -> list[str] | None:
    """The parameter that each positional argument goes to, or None if the call does not fit."""
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*arguments, **dict.fromkeys(keywords, Any))
    except TypeError:
        return None
    receivers = []
    for name, given in bound.arguments.items():
        parameter = signature.parameters[name]
        annotation = _evaluate(parameter.annotation, function)
        classes = given if parameter.kind == parameter.VAR_POSITIONAL else [given]
        if parameter.kind != parameter.VAR_KEYWORD and not all(_admits(annotation, cls) for cls in classes):
            return None
        receivers += [name] * len(classes)
    return receivers[: len(arguments)]


def _evaluate(annotation: Any, function: Callable[..., Any]) -> Any:
    # Public names are added because modules import some of them only for the type checker.
    names = vars(cntk_bridge) | getattr(inspect.unwrap(function), "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names)["it"]
    except NameError:
        return Any


def _admits(annotation: Any, cls: type) -> bool:
    origin = typing.get_origin(annotation) or annotation
    if origin in (typing.Union, types.UnionType):
        return any(_admits(option, cls) for option in typing.get_args(annotation))
    if Any in (cls, origin) or origin is inspect.Parameter.empty or not isinstance(origin, type):
        return True
    # To Python a flag and an enum member are numbers, but they never stand for one here.
    if origin in (int, float):
        return issubclass(cls, (int, origin)) and not issubclass(cls, (bool, Enum))
    if getattr(origin, "_is_protocol", False):
        return all(
            hasattr(cls, name) for name, value in vars(origin).items() if _is_protocol_method(name, value)
        )
    return issubclass(cls, origin)


def _is_protocol_method(name: str, value: object) -> bool:
    return inspect.isfunction(value) and name not in ("__init__", "__subclasshook__")
