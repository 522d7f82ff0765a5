"""Results as Markdown."""

import statistics
from collections.abc import Iterator

from tools.bench.report import heading, line, milliseconds
from tools.bench.results import OURS, Results, Row, advantage
from tools.bench.workload import FULL_SIZE

BUSY = 10  # the percentage of other load that earns a warning


def markdown(results: Results) -> str:
    seed = "" if results.seed is None else f" Sizes drawn from seed {results.seed}."
    sections = _times, _full_size, _memory, _over_baselines, _notes
    return "\n".join([results.machine + seed, *(text for section in sections for text in section(results))])


def families(results: Results) -> list[str]:
    """Return the columns, ours first."""
    found = dict.fromkeys(each.family for row in results.rows.values() for each in row.outcomes.values())
    return sorted(found, key=lambda family: not family.startswith(OURS))


def _times(results: Results) -> Iterator[str]:
    columns = families(results)
    yield "\n### Time\n\nMedian milliseconds. The ratios are to the slower of our two languages.\n"
    yield heading(["", *columns, "best peer / ours", "CNTK / ours"])
    for name, row in results.rows.items():
        times = row.times()
        cells = [milliseconds(times[family]) if family in times else _gap(row, family) for family in columns]
        yield line([name, *cells, _ratio(advantage(times)), _ratio(advantage(times, "CNTK"))])


def _full_size(results: Results) -> Iterator[str]:
    rows = {name: advantage(row.times()) for name, row in results.rows.items() if name.startswith(FULL_SIZE)}
    if any(rows.values()):
        yield "\n### Full-size models\n\nThe best peer's time over ours.\n"
        yield heading(["", "rows", "geometric mean", "worst"])
        for title, suffix in (
            ("one sample", "-1"),
            ("a batch", "-batch"),
            ("training", "-train"),
            ("all", ""),
        ):
            if ratios := {name: ratio for name, ratio in rows.items() if ratio and name.endswith(suffix)}:
                mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
                yield line([title, str(len(ratios)), _ratio(mean), f"{_ratio(ratios[worst])}, {worst}"])


def _memory(results: Results) -> Iterator[str]:
    rows = {name: peaks for name, row in results.rows.items() if (peaks := row.peaks())}
    if rows:
        columns = families(results)
        yield "\n### Peak memory\n\nResident megabytes of the whole process, on the host.\n"
        yield heading(["", *columns, "PyTorch / ours"])
        for name, peaks in rows.items():
            cells = [f"{peaks[family] / 1e6:,.0f}" if family in peaks else "" for family in columns]
            yield line([name, *cells, _ratio(advantage(peaks, "PyTorch"))])


def _over_baselines(results: Results) -> Iterator[str]:
    rows = {name: row for name, row in results.rows.items() if row.baseline in results.rows}
    if rows:
        columns = families(results)
        yield "\n### Changing sizes\n\nEach contender over itself on a size that does not change.\n"
        yield heading(["", *columns])
        for name, row in rows.items():
            what, figures_of = ("peak memory", Row.peaks) if row.peaks() else ("time", Row.times)
            figures, baselines = figures_of(row), figures_of(results.rows[row.baseline])
            ratios = {family: figures[family] / baselines[family] for family in figures.keys() & baselines}
            yield line([f"{name} / {row.baseline}, {what}", *(_ratio(ratios.get(each)) for each in columns)])


def _notes(results: Results) -> Iterator[str]:
    yield "\n### Workloads\n"
    for name, row in results.rows.items():
        notes = [f"{who}: {each.note}." for who, each in row.outcomes.items() if each.note]
        notes += [f"{who}: {milliseconds(seconds)} ms." for who, seconds in _beaten_variants(row)]
        if busy := [who for who, each in row.outcomes.items() if each.other_load > BUSY]:
            notes.append(f"**Timed on a busy machine**: {'; '.join(busy)}.")
        yield " ".join([f"- `{name}`: {row.summary}.", *notes])


def _beaten_variants(row: Row) -> Iterator[tuple[str, float]]:
    best = row.times()
    for who, each in row.outcomes.items():
        if each.seconds and statistics.median(each.seconds) > best[each.family]:
            yield f"The slower variant {who}", statistics.median(each.seconds)


def _gap(row: Row, family: str) -> str:
    tried = [each for each in row.outcomes.values() if each.family == family]
    return "failed" if any(each.failed for each in tried) else "no time" if tried else ""


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:,.2f}" if value < 10 else f"{value:,.0f}"
