"""Markdown tables that are printed row by row, for the measurements outside the main table."""

import sys
from collections.abc import Callable, Sequence

from tools.bench.contenders import Contender, WorkerError


class Report:
    def __init__(self) -> None:
        self.failures = 0
        self._width = 0

    def table(self, title: str, columns: Sequence[str]) -> None:
        print(f"\n### {title}\n")
        self._width = len(columns)
        print(heading(["", *columns]), flush=True)

    def row(self, contender: Contender, measure: Callable[[Contender], Sequence[str]]) -> None:
        """Measure a contender and print its row at once. A failure is counted, and the run goes on."""
        try:
            cells = [f"not run: {contender.absent}"] if contender.absent else measure(contender)
        except (WorkerError, OSError) as error:
            print(f"{contender.name} failed: {error}", file=sys.stderr)
            cells = [f"failed: {str(error).splitlines()[0]}"]
            self.failures += 1
        print(line([contender.name, *cells, *[""] * (self._width - len(cells))]), flush=True)


def heading(columns: Sequence[str]) -> str:
    return f"{line(columns)}\n{line(['---', *['---:'] * (len(columns) - 1)])}"


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.0995 else f"{seconds * 1e3:#.3g}"
