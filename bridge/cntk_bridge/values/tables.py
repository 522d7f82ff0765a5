"""Tables of text. A name comes from a file, so it must not steer the terminal."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence


def printable(text: str) -> str:
    """With control characters, line breaks included, written as Python's escapes."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str | int]], numeric: Container[str] = ()
) -> Iterator[str]:
    """Its lines, and an empty one. The columns with `numeric` headings are aligned on the right."""
    cells = [headings]
    for values in rows:
        cells.append([printable(x) if isinstance(x, str) else f"{x:,}" for x in values])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [">" if heading in numeric else "<" for heading in headings]
    for row in cells:
        yield "  ".join(f"{x:{side}{n}}" for x, side, n in zip(row, sides, widths, strict=True)).rstrip()
    yield ""
