"""Writes the API reference as reStructuredText, from the package's docstrings and the C# API tables.

Sphinx's autodoc is not used because it looks for a function's overloads in the module that exports it, and
CNTKLib only gathers functions from other modules. The docstrings still go through Sphinx's napoleon.
"""

import inspect
import re
import typing
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cached_property
from textwrap import fill, indent
from typing import Any

from sphinx.ext.napoleon import Config, GoogleDocstring
from sphinx.util.inspect import stringify_signature

import cntk_bridge
from cntk_bridge import CNTKLib, containers
from tools.csharp import docstrings, table
from tools.csharp.documentation import GLOSSARY

_INTRODUCTION = """\
API reference
=============

Each entry has the Python signatures, the description, and the C# signatures. Python imports every name from
`cntk_bridge`. An `Operand` is a `Variable`, a `Parameter`, a `Constant` or a `Function` with one output.
:doc:`/docs/guide/porting` says how the other types correspond between the languages.

.. toctree::
   :maxdepth: 1
"""
# The titles of CNTKLib's pages, by the package that defines the functions.
_LIBRARY = {
    "api": "Operations",
    "values": "Initialisers and seeds",
    "readers": "Readers",
    "training": "Training",
}
# Characters that would be markup in reStructuredText, unless they are in code.
_MARKUP = re.compile(r"(?P<code>`[^`]*`)|[*|]|_\b")
_NAPOLEON = Config(napoleon_use_ivar=True, napoleon_use_rtype=False)
_CSHARP = table.read()


def pages() -> dict[str, str]:
    """The text of each page, by its name."""
    library = dict(_library_pages())
    names = sorted(set(cntk_bridge.__all__) - {"CNTKLib", *containers.__all__}, key=str.lower)
    classes = {name: _heading(name, "=") + _class(name) for name in names}
    classes["containers"] = _heading("Vectors, pairs and maps", "=") + _description(containers)
    classes["containers"] += "".join(_class(name, with_members=False) for name in containers.__all__)
    contents = indent("\n".join([*library, *classes]), "   ")
    return {"index": f"{_INTRODUCTION}\n{contents}", **library, **classes}


def _library_pages() -> Iterator[tuple[str, str]]:
    """CNTKLib's members, on a page for each topic. The operations have a section for each family."""
    topics = {title: defaultdict(list) for title in (*_LIBRARY.values(), "Constants")}
    for name in _public_names(CNTKLib, "CNTKLib"):
        member = inspect.unwrap(getattr(CNTKLib, name))
        if not inspect.isroutine(member):
            topics["Constants"][""].append(name)
            continue
        _, package, *_, module = member.__globals__["__name__"].split(".")
        family = module.replace("_", " ").capitalize() if package == "api" else ""
        topics[_LIBRARY[package]][family].append(name)
    for title, families in topics.items():
        text = _heading(f"CNTKLib: {title}", "=")
        for family, names in sorted(families.items()):
            if family:
                text += _heading(family, "-")
            text += "".join(_member(CNTKLib, "CNTKLib", name) for name in names)
        yield f"CNTKLib-{title.split()[0].lower()}", text


def _public_names(owner: Any, title: str) -> list[str]:
    """What C# has, and what else is capitalised as in C#. Other lower-case names are internal."""
    in_csharp = _csharp_members(title)
    own = dict(vars(owner))
    if inspect.isclass(owner):
        # A public base class has a page of its own.
        for base in owner.__mro__[1:]:
            if base.__name__ in cntk_bridge.__all__:
                break
            own = dict(vars(base)) | own
        own |= inspect.get_annotations(owner)
    # A class does not list the attributes that only its instances have.
    properties = {member.name for member in in_csharp if member.kind == "property" and member.name != "this"}
    names = {member.name for member in in_csharp}
    return sorted(properties | {name for name in own if name[0].isupper() or name in names})


def _class(name: str, with_members: bool = True) -> str:
    cls = getattr(cntk_bridge, name)
    body = _description(cls)
    for base in cls.__bases__:
        if base.__name__ in cntk_bridge.__all__:
            body += f"It also has the members of :py:class:`{base.__name__}`.\n\n"
    if issubclass(cls, Enum):
        body += "".join(_directive("py:attribute", x, _attribute(cls, name, x)) for x in cls.__members__)
        return _directive("py:class", name, body)
    if not with_members:
        return _directive("py:class", name, body)
    if name in _CSHARP:
        body += f"In C# it is in the namespace `{_CSHARP[name].namespace}`.\n\n"
    signatures = [name]
    constructor = vars(cls).get("__init__") or vars(cls).get("__new__")
    if inspect.isfunction(getattr(constructor, "__func__", constructor)) and (
        name not in _CSHARP or _csharp(name, name)
    ):
        signatures = _signatures(name, inspect.unwrap(constructor), bound=True)
        body += _description(constructor)
    body += _csharp(name, name)
    members = "".join(_member(cls, name, member) for member in _public_names(cls, name))
    return _directive("py:class", "\n".join(signatures), body) + members


def _member(owner: Any, title: str, name: str) -> str:
    member = inspect.getattr_static(owner, name, None)
    qualified = f"{title}.{name}"
    csharp = _csharp(title, name)
    if isinstance(member, property | cached_property):
        return _directive("py:property", qualified, _description(member) + csharp)
    function = getattr(member, "__func__", member)
    if not inspect.isfunction(inspect.unwrap(function)):
        return _directive("py:attribute", qualified, _attribute(owner, title, name) + csharp)
    is_method = inspect.isclass(owner) and not isinstance(member, staticmethod)
    signatures = "\n".join(_signatures(qualified, function, bound=is_method))
    if not inspect.isclass(owner):
        kind = "py:function"
    elif isinstance(member, staticmethod | classmethod):
        kind = "py:staticmethod"
    else:
        kind = "py:method"
    return _directive(kind, signatures, _description(function) + csharp)


def _signatures(name: str, function: Callable[..., Any], bound: bool) -> list[str]:
    """A line for each overload, without `self`."""
    lines = []
    for form in typing.get_overloads(inspect.unwrap(function)) or [function]:
        signature = inspect.signature(getattr(form, "__func__", form))
        if bound:
            signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        text = stringify_signature(signature, unqualified_typehints=True)
        # Python shows an enumeration's member as <DataType.Float: 1>.
        lines.append(name + re.sub(r"<(\w+\.\w+): \d+>", r"\1", text).removesuffix(" -> None"))
    return lines


def _attribute(owner: Any, title: str, name: str) -> str:
    """An attribute has no docstring, so it is described as it is for C#: by its class, or by the glossary."""
    glossary = GLOSSARY["members"]
    listed = glossary.get(f"{title}.{name}") or glossary.get(f"*.{name}", "")
    return _converted(docstrings.of_attribute(owner, name).description or listed)


def _description(documented: Any) -> str:
    return _converted(documented.__doc__ or "")


def _converted(text: str) -> str:
    """A docstring as reStructuredText. Its only markup is sections, backticks and indented formulas."""
    paragraphs = []
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        if not paragraph.startswith("    "):
            paragraphs.append(_MARKUP.sub(lambda found: found["code"] or f"\\{found[0]}", paragraph))
        elif paragraphs[-1].startswith("    "):
            paragraphs.append(paragraph)
        else:
            paragraphs += [".. code-block:: text", paragraph]
    docstring = GoogleDocstring("\n\n".join(paragraphs), _NAPOLEON)
    return f"{docstring}\n\n"


def _csharp_members(owner: str) -> list[table.Member]:
    return _CSHARP[owner].members if owner in _CSHARP else []


def _csharp(owner: str, name: str) -> str:
    signatures = [member.signature for member in _csharp_members(owner) if member.name == name]
    lines = "\n".join(fill(signature, 88, subsequent_indent="    ") for signature in signatures)
    return _directive("code-block", "csharp", lines) if lines else ""


def _heading(text: str, rule: str) -> str:
    return f"{text}\n{rule * len(text)}\n\n"


def _directive(kind: str, arguments: str, body: str) -> str:
    head = f".. {kind}:: " + arguments.replace("\n", "\n   ")
    return f"{head}\n\n{indent(body, '   ')}\n\n"
