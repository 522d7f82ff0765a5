"""Prints XML documentation comments, from the Python docstrings and, where those are silent, the glossary.

What neither describes gets no tag, so that the compiler names it (CS1591, CS1573).
"""

import tomllib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.sax.saxutils import escape

from . import docstrings, introspection, surface
from .docstrings import Docstring
from .forms import Form, form_of
from .introspection import Binding, find
from .markup import Converter, exception_for
from .table import Member, Parameter, Type

GLOSSARY = tomllib.loads(Path(__file__).with_name("glossary.toml").read_text(encoding="utf-8"))

# These take null: a conversion gives null for it, and Equals gives false.
_TAKE_NULL = ("Equals", "operator Variable", "operator Function", "operator NDShape")


def of_type(type_: Type) -> list[str]:
    converter = Converter(type_.name, {})
    own = docstrings.parse(GLOSSARY["members"].get(type_.name, ""))
    return _comment(_description([own, docstrings.of(find(type_.name))], converter))


def of_container(type_: Type) -> list[str]:
    elements = " and ".join(f"<c>{escape(element)}</c>" for element in type_.elements)
    kind = (
        "map" if type_.name.startswith("UnorderedMap") else "pair" if len(type_.elements) == 2 else "vector"
    )
    return _comment([f"<summary>A {kind} of {elements}, held in managed memory.</summary>"])


def of_container_constructor(member: Member) -> list[str]:
    names = [parameter.name for parameter in member.parameters]
    tags = [f'<param name="{name}">{GLOSSARY["containers"][name]}</param>' for name in names]
    return _comment([f"<summary>Makes a new {member.owner}.</summary>", *tags])


def of_member(member: Member, types: dict[str, Type]) -> list[str]:
    binding = surface.binding(member, types)
    sources = _sources(member, binding)
    python_names = {}
    if binding:
        python_names = dict(zip((p.name for p in member.inputs), binding.parameters, strict=True))
    references = {python: name for name, python in python_names.items()}
    references |= {parameter.name: parameter.name for parameter in member.parameters}
    converter = Converter(member.name, references)

    tags = _description(sources, converter)
    if member.is_generic:
        tags.append('<typeparam name="T">The element type: <c>float</c> or <c>double</c>.</typeparam>')
    for parameter in member.parameters:
        # C#'s own name comes first: one Python parameter may stand for several kinds of argument.
        names = [parameter.name, python_names.get(parameter.name, parameter.name)]
        texts = [text for name in names for text in _parameter_texts(name, member, sources)]
        if text := _first(converter, texts):
            tags.append(f'<param name="{parameter.name}">{text}</param>')
    if member.result not in ("", "void"):
        usual = GLOSSARY["results"].get(f"{member.owner}.{member.result}", "")
        if text := _first(converter, [*(source.returns for source in sources), usual]):
            tag = "value" if "property" in member.kind else "returns"
            tags.append(f"<{tag}>{text}</{tag}>")
    return _comment(tags + _exceptions(member, types, sources, converter))


def _sources(member: Member, binding: Binding | None) -> list[Docstring]:
    """The docstrings that describe a member. For each part, the first one that has it is used."""
    owner = find(member.owner)
    sources = [docstrings.of(binding.overload)] if binding else []
    if member.kind == "ctor":
        sources += [docstrings.of(introspection.constructor(owner)), docstrings.of(owner)]
    else:
        name = surface.OPERATORS.get(member.name, member.name)
        python_name = "None_" if name == "None" else name
        sources += [
            docstrings.of(find(f"{member.owner}.{name}")),
            docstrings.of_attribute(owner, python_name),
        ]
    # A member that refers to CNTKLib's function of its own name also takes that function's sections.
    original = f"CNTKLib.{member.name}"
    if any(original in source.description for source in sources):
        sources.append(docstrings.of(find(original)))
    entries = GLOSSARY["members"]
    fallback = entries.get(f"{member.owner}.{member.name}") or entries.get(f"*.{member.name}", "")
    return [*sources, docstrings.parse(fallback)]


def _parameter_texts(name: str, member: Member, sources: list[Docstring]) -> list[str]:
    """What the docstrings say of a name, then the glossary: for this member, for this class, and anywhere."""
    scopes = [f"{member.owner}.{member.name}.", f"{member.name}.", f"{member.owner}.", ""]
    described = [source.args.get(name, "") for source in sources]
    return described + [GLOSSARY["parameters"].get(scope + name, "") for scope in scopes]


def _description(sources: list[Docstring], converter: Converter) -> list[str]:
    """The summary, then the later paragraphs and the warnings as remarks."""
    descriptions = [blocks for source in sources if (blocks := converter.blocks(source.description))]
    if not descriptions:
        return []
    summary = descriptions[0][0].removeprefix("<para>").removesuffix("</para>")
    # An overload's own docstring is often one line, and leaves the details to the function's.
    remarks = next((blocks[1:] for blocks in descriptions if blocks[1:]), [])
    warnings = dict.fromkeys(converter.text(warning) for source in sources for warning in source.warnings)
    remarks += [f"<para><b>Warning:</b> {warning}</para>" for warning in warnings if warning]
    tags = [f"<summary>{summary}</summary>"]
    return [*tags, "<remarks>", *remarks, "</remarks>"] if remarks else tags


def _exceptions(
    member: Member, types: dict[str, Type], sources: list[Docstring], converter: Converter
) -> list[str]:
    """One tag for each .NET type: those that the assembly throws itself, and those that Python raises."""
    causes = defaultdict(list)
    required = [f'<paramref name="{p.name}"/>' for p in member.inputs if _refuses_null(p, member, types)]
    if required:
        subject = f"{', '.join(required[:-1])} or {required[-1]}" if required[1:] else required[0]
        causes["ArgumentNullException"].append(f'{subject} is <see langword="null"/>.')
    if member.is_generic:
        causes["ArgumentException"].append('<typeparamref name="T"/> is not <c>float</c> or <c>double</c>.')
    raises = next((source.raises for source in sources if source.raises), [])
    if not raises and any(source.description.startswith("Not supported") for source in sources):
        raises = [("NotImplementedError", "Always.")]
    for python_name, cause in raises:
        text = converter.text(cause)
        if text and python_name != "KeyboardInterrupt":
            causes[exception_for(python_name)].append(text)
    return [
        f'<exception cref="System.{name}">{" ".join(dict.fromkeys(texts))}</exception>'
        for name, texts in causes.items()
    ]


def _refuses_null(parameter: Parameter, member: Member, types: dict[str, Type]) -> bool:
    is_nullable = form_of(parameter, member, types) in (Form.SCALAR, Form.OPTIONAL)
    return not is_nullable and member.name not in _TAKE_NULL


def _first(converter: Converter, candidates: Iterable[str]) -> str:
    """The first text of which something is left for C#."""
    return next(filter(None, map(converter.text, candidates)), "")


def _comment(tags: list[str]) -> list[str]:
    return [f"/// {line}".rstrip() for tag in tags for line in tag.splitlines()]
