"""Reading lines as bytes, and the separators and headings of tables that spreadsheets have saved."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

# Titles, notes and a heading are looked for in this many lines at the top.
TOP_LINES = 30
_DECLARATION = re.compile(r'"?sep=(.)"?[\t,; ]*', re.IGNORECASE)


def lines_from(path: Path, position: int, longest: int = -1) -> Iterator[bytes]:
    """Yield lines with their endings, so that lengths add up to positions. A longer line comes in pieces."""
    # Latin-1 keeps every byte, and text mode knows all three kinds of line end.
    with path.open(encoding="latin-1", newline="") as file:
        file.seek(position)
        while line := file.readline(longest):
            yield line.encode("latin-1")


def declared_separator(line: str) -> str:
    """The separator that a line such as `sep=;` declares, or an empty string."""
    found = _DECLARATION.fullmatch(line.rstrip("\r\n"))
    return found[1] if found else ""


def named_columns(cells: Sequence[str], headings: Mapping[str, re.Pattern[str]]) -> dict[str, int]:
    """The index of the first cell that matches each heading, for those that the row has."""
    columns = {}
    for name, heading in headings.items():
        matches = [index for index, cell in enumerate(cells) if heading.fullmatch(cell.lower())]
        if matches:
            columns[name] = matches[0]
    return columns
