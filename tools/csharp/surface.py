"""Selects the types and overloads that the Python package can answer. Nothing else is emitted."""

import re
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from . import introspection, table
from .forms import SCALARS, Form, form_of
from .introspection import MISSING, Binding, find
from .table import Member, Parameter, Type

# C#'s operators and conversions, and the member of the same class that each stands for in Python.
OPERATORS = {
    "operator +": "__add__",
    "operator *": "__mul__",
    "this": "__getitem__",
    "operator Variable": "Output",
    "operator Function": "ToFunction",
    "operator NDShape": "CreateNDShape",
}
_INHERITED = {"Dispose", "Equals", "GetHashCode"}


def select() -> dict[str, Type]:
    """The table, cut down to what exists."""
    types = table.read()

    def exists(text: str) -> bool:
        return all(has(types[name]) for name in re.findall(r"[\w.]+", text) if name in types)

    def has(type_: Type) -> bool:
        if type_.is_container:
            return exists(" ".join(type_.elements))
        return find(type_.name) is not MISSING and exists(type_.base or "")

    def usable(member: Member) -> bool:
        mentioned = " ".join([member.result, *(parameter.type for parameter in member.parameters)])
        return exists(mentioned) and _python_has(member, types)

    return {
        name: type_ if type_.is_container else replace(type_, members=[*filter(usable, type_.members)])
        for name, type_ in types.items()
        if has(type_)
    }


def type_argument(member: Member) -> str | None:
    """The C# type that reaches Python as the keyword dataType."""
    if member.is_generic:
        return "T"
    # Python has one kind of float, so it cannot see that these overloads choose the element type.
    given = {parameter.name: parameter.type for parameter in member.parameters}
    return given.get("initValue") if "dataType" not in given else None


def binding(member: Member, types: dict[str, Type]) -> Binding | None:
    """How Python receives a call of a method or a constructor, if it can."""
    cls = find(member.owner)
    if member.kind == "ctor":
        function = introspection.constructor(cls) if types[member.owner].is_wrapper else None
    else:
        function = getattr(cls, member.name, None)
    if not callable(function):
        return None
    instance = [] if member.is_static else [Any]
    arguments = [_class_of(parameter, member, types) for parameter in member.inputs]
    keywords = ["dataType"] if type_argument(member) else []
    found = introspection.bind(function, instance + arguments, keywords)
    return found and replace(found, parameters=found.parameters[len(instance) :])


def _python_has(member: Member, types: dict[str, Type]) -> bool:
    cls = find(member.owner)
    if member.name in _INHERITED:
        return member.name == "Equals" and member.parameters[0].type != "object"
    if member.kind in ("enum value", "static field", "static property"):
        return find(f"{member.owner}.{member.name}") is not MISSING
    if member.has_setter and not introspection.can_set(cls, member.name):
        return False
    if member.kind == "property" or member.name in OPERATORS:
        return introspection.has_attribute(cls, OPERATORS.get(member.name, member.name))
    return binding(member, types) is not None


def _class_of(parameter: Parameter, member: Member, types: dict[str, Type]) -> Any:
    """The class of the argument when it arrives in Python."""
    form = form_of(parameter, member, types)
    if form in (Form.MAP, Form.OUTPUTS):
        return dict
    if form in (Form.DATA, Form.BORROWED, Form.FLAGS):
        return np.ndarray
    if parameter.type in types and not types[parameter.type].is_container:
        return find(parameter.type)
    if re.match(r"Tuple<|Pair|\w+Pair$", parameter.type):
        return tuple
    if re.match(r"Action$|Func<", parameter.type):
        return FunctionType
    return (SCALARS | {"string": str, "byte[]": bytes}).get(parameter.type, list)
