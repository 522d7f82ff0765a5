"""`python -m tools.csharp.support` rewrites docs/reference/api.md: which of CNTK's members work."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from . import introspection, table
from .table import Member

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "api.md"

# These exist only for the sake of an unsupported feature, although calling them throws nothing.
_SERVES_ONLY = {
    r"\bfloat16\b": "float16",
    r"\bHTKFeatureConfiguration": "HTK readers",
    r"\bCustomProxyOp\b": "to build, save and load a custom proxy operation, which throws when it is run",
}
_NO_EFFECT = re.compile("Has no effect|Prints nothing|Set what GetTraceLevel gives")
_THROWS = "throws `NotSupportedException`"


def refusal(member: Member) -> bool:
    """Whether calling it always throws NotSupportedException."""
    return _summary(member).startswith("Not supported")


def _summary(member: Member) -> str:
    path = member.owner if member.kind == "ctor" else f"{member.owner}.{member.name}"
    return introspection.summary(introspection.find(path))


def _classify(row: dict[str, str], member: Member | None) -> tuple[str, str, str]:
    """A row's group, the name that the page lists it under, and its note there."""
    owner = row["type"].partition(".")[0]
    whole_type = any(re.match(pattern, owner) for pattern in _SERVES_ONLY)
    name = f"{owner}.{member.name}" if member and not whole_type else owner
    if member and refusal(member):
        return "unsupported", name, _THROWS
    for pattern, feature in _SERVES_ONLY.items():
        if re.search(pattern, f"{owner} {row['signature']}"):
            return "unsupported", name, f"serves only {feature}"
    if member and _NO_EFFECT.match(_summary(member)):
        return "idle", name, _summary(member)
    return "working", name, ""


def page() -> str:
    members = {(m.owner, m.signature): m for type_ in table.read().values() for m in type_.members}
    rows = [row for row in table.rows(table.FOLDER / "cntk.tsv") if row["kind"] not in ("class", "enum")]
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    notes: dict[str, str] = {}
    for row in rows:
        member = members.get((row["type"], row["signature"]))
        group, name, note = _classify(row, member)
        # One member that throws decides the note for all the overloads of its name.
        if not notes.get(name) or note == _THROWS:
            notes[name] = note
        groups[group][name] += 1
    counts = {group: names.total() for group, names in groups.items()}
    tables = {
        f"{group}_rows": "\n".join(
            f"| `{name}` | {count} | {notes[name]} |" for name, count in sorted(groups[group].items())
        )
        for group in ("unsupported", "idle")
    }
    template = Path(__file__).with_name("api.md.in").read_text(encoding="utf-8")
    return template.format(members=len(rows), **counts, **tables)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
