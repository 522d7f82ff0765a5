"""`python -m tools.csharp.support` rewrites docs/reference/api.md: which of CNTK's members work."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from . import introspection, table
from .table import Member

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "api.md"

# These exist only for the sake of an unsupported feature, although calling them throws nothing.
_IN_VAIN = {
    r"\bfloat16\b": "float16",
    r"\bHTKFeatureConfiguration": "HTK readers",
    r"\bCustomProxyOp\b": "to build, save and load a custom proxy operation, which throws when it is run",
}


def refusal(member: Member) -> bool:
    """Whether calling it always throws NotSupportedException."""
    return _summary(member).startswith("Not supported")


def _summary(member: Member) -> str:
    path = member.owner if member.kind == "ctor" else f"{member.owner}.{member.name}"
    return introspection.summary(introspection.find(path))


def page() -> str:
    members = {(m.owner, m.signature): m for type_ in table.read().values() for m in type_.members}
    rows = [row for row in table.rows(table.FOLDER / "cntk.tsv") if row["kind"] not in ("class", "enum")]
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    notes: dict[str, str] = {}
    for row in rows:
        member = members.get((row["type"], row["signature"]))
        owner = row["type"].partition(".")[0]
        name = f"{owner}.{member.name}" if member else owner
        text = f"{owner} {row['signature']}"
        feature = next((feature for pattern, feature in _IN_VAIN.items() if re.search(pattern, text)), "")
        if re.fullmatch("|".join(pattern + ".*" for pattern in _IN_VAIN), owner):
            name = owner
        if member and refusal(member):
            group, notes[name] = "unsupported", "throws `NotSupportedException`"
        elif feature:
            group = "unsupported"
            notes.setdefault(name, f"serves only {feature}")
        elif member and re.match(
            "Has no effect|Prints nothing|Set what GetTraceLevel gives", _summary(member)
        ):
            group, notes[name] = "idle", _summary(member)
        else:
            group = "working"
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
