"""The lines of a file, as bytes."""

from collections.abc import Iterator
from pathlib import Path


def lines_from(path: Path, position: int, longest: int = -1) -> Iterator[bytes]:
    """Each with its ending, so that lengths add up to positions. A longer line comes in pieces."""
    # Latin-1 keeps every byte, and text mode knows all three kinds of line end.
    with path.open(encoding="latin-1", newline="") as file:
        file.seek(position)
        while line := file.readline(longest):
            yield line.encode("latin-1")
