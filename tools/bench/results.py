"""The raw results of a run, which can be saved and added to by a later one."""

import json
import statistics
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

OURS = "Ours"  # how the names of this project's contenders begin


@dataclass
class Outcome:
    """What one contender did on one row: its times, or a note on why there are none."""

    family: str
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    other_load: float = 0  # the percentage of the CPU that other processes used meanwhile
    note: str = ""
    failed: bool = False


@dataclass
class Row:
    summary: str
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    baseline: str = ""  # the row that each contender's figures are also compared with

    def times(self) -> dict[str, float]:
        """Return the median of each family's fastest variant."""
        timed = [
            (statistics.median(each.seconds), each.family) for each in self.outcomes.values() if each.seconds
        ]
        return {family: seconds for seconds, family in sorted(timed, reverse=True)}

    def peaks(self) -> dict[str, int]:
        """Return the peak memory of each family's smallest variant."""
        known = [(each.peak_bytes, each.family) for each in self.outcomes.values() if each.peak_bytes]
        return {family: size for size, family in sorted(known, reverse=True)}


def advantage(figures: dict[str, float], peer: str = "") -> float | None:
    """The best figure among the peers whose names begin with `peer`, over the worse of our two."""
    ours = [value for family, value in figures.items() if family.startswith(OURS)]
    theirs = [value for family, value in figures.items() if family.startswith(peer) and OURS not in family]
    return min(theirs) / max(ours) if ours and theirs else None


@dataclass
class Results:
    machine: str
    seed: int | None
    rows: dict[str, Row] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = json.loads(path.read_text())
            results = cls(saved["machine"], saved["seed"])
            for name, row in saved["rows"].items():
                outcomes = {who: Outcome(**outcome) for who, outcome in row["outcomes"].items()}
                results.rows[name] = Row(row["summary"], outcomes, row.get("baseline", ""))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} does not hold results of this benchmark: {error!r}") from error
        return results

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1))

    def merge(self, name: str, row: Row) -> None:
        """Take a row's new outcomes. Its other contenders keep theirs, unless the workload has changed."""
        if (old := self.rows.get(name)) and old.summary == row.summary:
            row = replace(row, outcomes=old.outcomes | row.outcomes)
        self.rows[name] = row
