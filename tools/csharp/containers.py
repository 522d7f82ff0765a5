"""Prints a vector, pair or map: only what C# cannot inherit from the generic bases."""

from .table import Type


def print_container(type_: Type) -> tuple[str, list[str]]:
    """Returns the base class and the members."""
    name, elements = type_.name, ", ".join(type_.elements)
    lines = []
    for member in type_.members:
        if member.kind == "ctor":
            parameters = ", ".join(map(str, member.parameters))
            arguments = ", ".join(parameter.name for parameter in member.parameters)
            lines += [
                f"/// <summary>Makes a new {name}.</summary>",
                f"public {name}({parameters}) : base({arguments}) {{ }}",
            ]
    interface = type_.bases[-1].partition("<")[0]
    if interface == "IDisposable":
        return f"Pair<{elements}>", lines
    if interface == "IDictionary":
        return f"Map<{elements}>", lines + _enumerator(
            name, f"KeyValuePair<{elements}>", "[.. {}], Element.Entry"
        )
    base = "SearchableVector" if interface == "IList" else "Vector"
    return f"{base}<{name}, {elements}>", lines + _enumerator(name, elements, "{}, Element.Out")


def _enumerator(name: str, element: str, arguments: str) -> list[str]:
    contents = arguments.format("Argument.NotNull(collection, nameof(collection)).Contents")
    return [
        "/// <summary>Starts before the first element.</summary>",
        f"public {name}Enumerator GetEnumerator() => new(this);",
        f"/// <summary>Walks a {name}.</summary>",
        f"public sealed class {name}Enumerator({name} collection) : Enumerator<{element}>({contents});",
    ]
