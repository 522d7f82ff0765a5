"""What map files and ratings files have in common when a spreadsheet has saved them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

# Titles, notes and a heading are looked for in so many lines at the top.
TOP_LINES = 30
_DECLARATION = re.compile(r'"?sep=(.)"?[\t,; ]*', re.IGNORECASE)


def declared_separator(line: str) -> str:
    """What a line such as `sep=;` names, or nothing."""
    found = _DECLARATION.fullmatch(line.rstrip("\r\n"))
    return found[1] if found else ""


def named_columns(cells: Sequence[str], headings: Mapping[str, re.Pattern[str]]) -> dict[str, int]:
    """The first place of each heading that a row has."""
    places = {
        name: [i for i, cell in enumerate(cells) if heading.fullmatch(cell.lower())]
        for name, heading in headings.items()
    }
    return {name: found[0] for name, found in places.items() if found}
