"""Reads the package's Google style docstrings.

No library does this for us, because the assembly is built with only the package's own dependencies.
"""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

_HEADING = re.compile(r"^([A-Z]\w+(?: [A-Za-z]+)?):\n((?:(?: .*)?(?:\n|\Z))+)", re.MULTILINE)
_ENTRY = re.compile(r"^([*\w][*\w, .]*?)(?: \(.*?\))?:(?!\S)(.*(?:\n+ .*)*)", re.MULTILINE)
_SECTIONS = {"Args", "Attributes", "Returns", "Raises", "Note", "Notes", "Warning", "Example", "Examples"}


@dataclass
class Docstring:
    """The parts of a docstring, still in Markdown. Examples are Python code, and are not kept."""

    description: str = ""
    args: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    returns: str = ""
    raises: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def parse(text: str) -> Docstring:
    parsed = Docstring()

    def take(section: re.Match[str]) -> str:
        """Stores a section, and returns what takes its place in the description."""
        heading = section[1]
        if heading not in _SECTIONS:
            return section[0]
        body = textwrap.dedent(section[2]).strip()
        match heading:
            case "Args":
                parsed.args.update(_entries(body))
            case "Attributes":
                parsed.attributes.update(_entries(body))
            case "Returns":
                parsed.returns = body
            case "Raises":
                parsed.raises += _entries(body)
            case "Warning":
                parsed.warnings.append(body)
            case "Note" | "Notes":
                return f"\n{body}\n\n"
        return "\n"

    parsed.description = _HEADING.sub(take, inspect.cleandoc(text)).strip()
    return parsed


def of(target: object) -> Docstring:
    """The docstring that the package wrote for a module, class, function or property. A value has none."""
    if isinstance(target, property):
        target = target.fget
    if inspect.ismodule(target):
        return parse(target.__doc__ or "")
    is_definition = inspect.isclass(target) or inspect.isroutine(target)
    if not is_definition or not _is_ours(target):
        return Docstring()
    # An override inherits its description, but a constructor's would be that of `object`.
    is_constructor = target.__name__ in ("__init__", "__new__")
    return parse((target.__doc__ if is_constructor else inspect.getdoc(target)) or "")


def of_attribute(cls: object, name: str) -> Docstring:
    """What a class or one of its bases says of a field, a constant or an enum member."""
    for base in getattr(cls, "__mro__", ()):
        if _is_ours(base) and (text := _attribute_texts(base).get(name)):
            return parse(text)
    return Docstring()


def _is_ours(target: object) -> bool:
    return (getattr(target, "__module__", None) or "").startswith("cntk_bridge")


def _entries(body: str) -> list[tuple[str, str]]:
    """The names and texts of a section. `first, second: text` describes both names."""
    return [
        (name.strip(" *"), " ".join(text.split()))
        for names, text in _ENTRY.findall(body)
        for name in names.split(",")
    ]


@cache
def _attribute_texts(cls: type) -> dict[str, str]:
    """From the class's `Attributes:` section, and from strings that directly follow an assignment."""
    texts = of(cls).attributes
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        if not isinstance(node, ast.ClassDef | ast.FunctionDef):
            continue
        for statements in pairwise(node.body):
            match statements:
                case (
                    ast.Assign(targets=[target]) | ast.AnnAssign(target=target),
                    ast.Expr(value=ast.Constant(value=str(text))),
                ):
                    texts[ast.unparse(target).removeprefix("self.")] = text
    return texts
