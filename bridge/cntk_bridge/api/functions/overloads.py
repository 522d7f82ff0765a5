"""Lets one Python function take the argument lists of several C# overloads."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from cntk_bridge.values.arguments import checked

Result = TypeVar("Result")


def name_may_come_early(function: Callable[..., Result]) -> Callable[..., Result]:
    """A last positional string is the `name`, even if optional arguments before it are left out.

    No one signature can say that. So the function declares `typing.overload`s for editors and type checkers:
    first its own signature, then the short forms that end in a name.
    """
    function = checked(function)

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Result:
        if arguments and isinstance(arguments[-1], str) and "name" not in named:
            return function(*arguments[:-1], name=arguments[-1], **named)
        return function(*arguments, **named)

    return call
