"""Prints a vector, pair or map: only what C# cannot inherit from the generic bases."""

from . import documentation
from .table import Type

_CONTENTS = "Argument.NotNull(collection, nameof(collection)).Contents"


def print_container(type_: Type) -> tuple[str, list[str]]:
    """Returns the base class and the members."""
    name = type_.name
    elements = ", ".join(type_.elements)
    lines = []
    for member in type_.members:
        if member.kind == "ctor":
            parameters = ", ".join(map(str, member.parameters))
            arguments = ", ".join(parameter.name for parameter in member.parameters)
            lines += [
                *documentation.of_container_constructor(member),
                f"public {name}({parameters}) : base({arguments}) {{ }}",
            ]
    interface = type_.bases[-1].partition("<")[0]
    if interface == "IDisposable":
        return f"Pair<{elements}>", lines
    if interface == "IDictionary":
        lines += _enumerator(name, f"KeyValuePair<{elements}>", f"[.. {_CONTENTS}], Element.Entry")
        return f"Map<{elements}>", lines
    base = "SearchableVector" if interface == "IList" else "Vector"
    return f"{base}<{name}, {elements}>", lines + _enumerator(name, elements, f"{_CONTENTS}, Element.Out")


def _enumerator(name: str, element: str, arguments: str) -> list[str]:
    return [
        "/// <summary>Returns an enumerator that stands before the first element.</summary>",
        f"public {name}Enumerator GetEnumerator() => new(this);",
        f"/// <summary>Enumerates a {name}.</summary>",
        '/// <param name="collection">The collection to enumerate.</param>',
        f"public sealed class {name}Enumerator({name} collection) : Enumerator<{element}>({arguments});",
    ]
