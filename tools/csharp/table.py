"""Reads the API tables: one row for each C# type or member, with its signature."""

import csv
import re
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "api"

_MODIFIERS = r"(?:\[Obsolete\] |static |virtual |override |readonly |implicit )*"
_SIGNATURE = re.compile(
    rf"(?P<modifiers>{_MODIFIERS})(?:(?P<result>[^(]+?) )??(?P<name>operator \S+?|\w+)(?P<generic><T>)?"
    r"(?:(?:\(|(?<=this)\[)(?P<parameters>.*)[)\]])?(?: \{ (?P<accessors>.*) \})?"
)
_DECLARATION = re.compile(r"(?:\w+ )+(?P<namespace>CNTK(?:\.Bridge)?)\.(?P<name>\S+)(?: : (?P<bases>.+))?")


@dataclass(frozen=True)
class Parameter:
    type: str
    name: str
    default: str | None = None
    is_out: bool = False

    def __str__(self) -> str:
        modifier = "out " if self.is_out else ""
        default = f" = {self.default}" if self.default else ""
        return f"{modifier}{self.type} {self.name}{default}"


@dataclass(frozen=True)
class Member:
    owner: str
    kind: str
    signature: str
    name: str
    modifiers: str = ""
    result: str = ""
    is_generic: bool = False
    parameters: tuple[Parameter, ...] = ()
    has_setter: bool = False

    @property
    def is_static(self) -> bool:
        return "static" in self.modifiers

    @property
    def inputs(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if not parameter.is_out]


@dataclass
class Type:
    name: str
    namespace: str
    is_enum: bool
    bases: list[str]
    members: list[Member] = field(default_factory=list)
    # Whether an instance stands for a Python object. Other classes only group static members.
    is_wrapper: bool = False

    @property
    def is_container(self) -> bool:
        """Whether this is a vector, pair or map, which Python knows as a list, tuple or dict."""
        return re.search(r"Vector$|^Vector|Pair$|^Pair|^UnorderedMap", self.name) is not None

    @property
    def base(self) -> str | None:
        return self.bases[0] if self.bases and self.bases[0] not in ("object", "int") else None

    @property
    def elements(self) -> list[str]:
        """A container's type arguments."""
        if generic := re.fullmatch(r"\w+<(.+)>", self.bases[-1]):
            return split(generic[1])
        return [member.result for member in self.members if member.name in ("first", "second")]


def split(text: str) -> list[str]:
    """Splits at the commas outside angle brackets."""
    parts = [""]
    depth = 0
    for character in text:
        depth += {"<": 1, ">": -1}.get(character, 0)
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part]


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def all_rows() -> list[dict[str, str]]:
    """CNTK 2.7's API, what earlier versions had besides, and our additions."""
    listed = [row for table in ("cntk.tsv", "earlier.tsv", "bridge.tsv") for row in rows(FOLDER / table)]
    # Each learner also takes the IList that Function.Parameters() gives. C# allows no conversion from that.
    vector = "ParameterVector parameters"
    any_list = "IEnumerable<Parameter> parameters"
    return listed + [
        row | {"signature": row["signature"].replace(vector, any_list)}
        for row in listed
        if vector in row["signature"]
    ]


def read() -> dict[str, Type]:
    """Every type of the tables. Enumerators are left out: each container has one."""
    types: dict[str, Type] = {}
    for row in all_rows():
        name = row["type"]
        kind = row["kind"]
        signature = row["signature"]
        if name.endswith("Enumerator"):
            continue
        if kind in ("class", "enum"):
            found = _match(_DECLARATION, signature)
            types[name] = Type(name, found["namespace"], kind == "enum", split(found["bases"] or ""))
        elif kind == "enum value":
            types[name].members.append(Member(name, kind, signature, signature.split()[0]))
        else:
            member = _member(name, kind, signature)
            types[name].members.append(member)
            # Classes of static members have a default constructor too, so that one proves nothing.
            is_default_constructor = kind == "ctor" and not member.parameters
            if not member.is_static and not is_default_constructor:
                types[name].is_wrapper = True
    return types


def _member(owner: str, kind: str, signature: str) -> Member:
    found = _match(_SIGNATURE, signature)
    return Member(
        owner,
        kind,
        signature,
        found["name"],
        modifiers=found["modifiers"],
        result=found["result"] or "",
        is_generic=found["generic"] is not None,
        parameters=tuple(_parameter(text) for text in split(found["parameters"] or "")),
        has_setter="set;" in (found["accessors"] or ""),
    )


def _parameter(text: str) -> Parameter:
    declaration, _, default = text.partition(" = ")
    type_name, name = declaration.removeprefix("out ").rsplit(" ", 1)
    return Parameter(type_name, name, default or None, text.startswith("out "))


def _match(pattern: re.Pattern[str], signature: str) -> re.Match[str]:
    if found := pattern.fullmatch(signature):
        return found
    raise ValueError(f"Cannot parse this signature in {FOLDER}: {signature}")
