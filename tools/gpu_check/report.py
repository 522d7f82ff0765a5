"""A Markdown report that is whole on disk after every change."""

from pathlib import Path


class Report:
    def __init__(self, path: Path, title: str) -> None:
        self.path = path
        self._title = title
        self._sections: dict[str, str] = {}
        self.problems: list[str] = []
        self._verdict = "**Unfinished.** The check was still running when this was written."

    def show(self, heading: str, text: str) -> None:
        """Add a section, or replace the one with this heading."""
        if heading not in self._sections:
            print(heading, flush=True)
        self._sections[heading] = text
        self._write()

    def finish(self, seconds: float) -> str:
        verdict = f"**Failed:** {'; '.join(self.problems)}." if self.problems else "**Passed.**"
        self._verdict = f"{verdict} The check took {seconds:.0f} s."
        self._write()
        return self._verdict

    def _write(self) -> None:
        sections = (f"## {heading}\n\n{text}" for heading, text in self._sections.items())
        draft = self.path.with_name(self.path.name + ".part")
        draft.write_text("\n\n".join([f"# {self._title}", self._verdict, *sections]) + "\n", "utf-8")
        draft.replace(self.path)


def verbatim(lines: list[str]) -> str:
    """An indented block, which no text can break out of."""
    return "\n".join(f"    {line}" for line in lines)
