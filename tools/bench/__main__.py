"""Time this project beside its peers and print Markdown tables. Run it on idle cores."""

import argparse
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from importlib.metadata import distributions
from pathlib import Path

import psutil

from tools.bench import changes, soak, steps
from tools.bench.contenders import Contender, ours_in_csharp, ours_in_python, peers, reading_peers
from tools.bench.dividing import subdivisions, workers
from tools.bench.extending import extending
from tools.bench.readings import all_readings, scaling_readings
from tools.bench.report import Report
from tools.bench.results import Results, Row
from tools.bench.series import all_series
from tools.bench.serving import serving
from tools.bench.tables import markdown
from tools.bench.text_to_vectors import glove_workers, text_to_vectors
from tools.bench.vector_files import vector_files
from tools.bench.workload import BFLOAT16, EVALUATORS, FULL_SIZE
from tools.bench.workloads import MAIN, all_workloads, glove
from tools.bench.workloads.glove import SPEECHES

TABLE = [*all_workloads(None, MAIN), "start-up", *all_readings(None, SPEECHES)]
# More rows for the same table. A family runs when it is named, or when a pattern fits its rows.
FAMILIES = {
    "changing": [*all_workloads(None, ["changing"]), *all_series(None)],
    "full-size": [*all_workloads(None, ["full_size"])],
    "bfloat16": [*all_workloads(None, ["bfloat16"])],
}
ROWS = [*TABLE, *(name for rows in FAMILIES.values() for name in rows)]
# Some of these take minutes, so they run only when named. All but the first print tables of their own.
EXTRAS = ["ctf-scaling", "boundary", "memory", "text-to-vectors", "session", "subdivisions", "workers"]
EXTRAS += ["glove-workers", "extending", "serving", "vector-files", *soak.COUNTS]
PACKAGES = ("cupy", "jaxlib", "llvmlite", "numpy", "onnxruntime", "openvino", "torch")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    choices = ", ".join([*ROWS, *FAMILIES, *EXTRAS])
    add("names", nargs="*", help=f"names, or patterns of rows, out of {choices} (the main table)")
    add("--device", choices=["cpu", "gpu"], help="where to run (the GPU if there is one)")
    add(
        "--only", action="append", metavar="TEXT", help="only contenders with TEXT in their names; repeatable"
    )
    add("--without", action="append", default=[], metavar="TEXT", help="leave such contenders out")
    add(
        "--more-peers", action="store_true", help="give the full-size rows CNTK and all of PyTorch's variants"
    )
    add("--seed", type=int, help="draw other sizes, indices, lengths and types from this")
    add("--seconds", type=float, default=0.2, help="the length of one timed run (%(default)s)")
    add("--limit", type=float, default=30, help="the seconds a peer may take to its first step (%(default)s)")
    add("--results", type=Path, metavar="FILE", help="keep the raw results here, merged with those it holds")
    add("--show", action="store_true", help="measure nothing, and show what --results holds")
    add("--chart", type=Path, metavar="FILE", help="draw the results, as SVG or PNG")
    add("--count", "--memory-steps", type=int, metavar="N", help="the steps of memory, serving and each soak")
    add("--corpus", type=Path, default=SPEECHES, help="the text whose words are counted (the sample's)")
    add("--cntk", type=shlex.split, default=[], metavar="COMMAND", help="runs a script with real CNTK 2.7")
    add("--stanford", type=Path, metavar="FOLDER", help="holds the four programs of Stanford's GloVe")
    options = parser.parse_args()
    patterns = [row for name in options.names or TABLE for row in FAMILIES.get(name, [name])]
    options.names = [name for name in ROWS if any(fnmatch(name, pattern) for pattern in patterns)]
    options.names += [name for name in EXTRAS if name in patterns]
    if unknown := [
        pattern for pattern in patterns if not any(fnmatch(name, pattern) for name in options.names)
    ]:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {choices}")
    if (
        min(options.seconds, options.limit, 1 if options.count is None else options.count) <= 0
        or (options.seed or 0) < 0
    ):
        parser.error("--seconds, --limit and --count must be above 0, and --seed at least 0")
    if options.show and not options.results:
        parser.error("--show needs --results")
    for path in filter(None, (options.results, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    return options


def default_device() -> str:
    # Asked in another process, so that this one holds nothing on the GPU while the contenders run.
    question = "from cntk_bridge import DeviceDescriptor as D; print(D.UseDefaultDevice().Type.name.lower())"
    return subprocess.check_output([sys.executable, "-c", question], text=True).strip()


def describe_machine(device: str) -> str:
    found = {package.name.lower(): package.version for package in distributions()}
    versions = [f"{name} {version}" for name, version in sorted(found.items()) if name.startswith(PACKAGES)]
    return (
        f"Device: {device}. {psutil.cpu_count()} logical cores, {platform.machine()}, {platform.system()}. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def starting_results(options: argparse.Namespace) -> Results:
    fresh = Results(describe_machine(options.device), options.seed)
    saved = Results.load(options.results) if options.results and options.results.exists() else fresh
    if (saved.machine, saved.seed) != (fresh.machine, fresh.seed):
        raise ValueError(f"{options.results} is from another set-up. Seed: {saved.seed}. {saved.machine}")
    return saved


def chosen_contenders(options: argparse.Namespace) -> tuple[list[Contender], list[Contender]]:
    """Return those for the models, and those for the readers."""

    def wanted(name: str) -> bool:
        def has_one_of(texts: list[str]) -> bool:
            return any(text.lower() in name.lower() for text in texts)

        return has_one_of(options.only or [""]) and not has_one_of(options.without)

    csharp = [ours_in_csharp()] if wanted("Ours, C#") else []
    models = [ours_in_python(), *csharp, *peers(options.device, options.cntk)]
    readers = [ours_in_python("reading"), *csharp, *reading_peers(options.cntk, options.stanford)]
    models, readers = ([each for each in group if wanted(each.name)] for group in (models, readers))
    if not models and not readers:
        raise ValueError("--only and --without leave no contender")
    return models, readers


def measure(options: argparse.Namespace, report: Report) -> Iterator[tuple[str, Row]]:
    """Yield the main table's rows as they finish. The extras print theirs."""
    workloads, readings = all_workloads(options.seed), all_readings(options.seed, options.corpus)
    workloads["glove-large"] = glove.large(options.seed, options.corpus)
    series = all_series(options.seed)
    device, (contenders, readers) = options.device, chosen_contenders(options)
    method = steps.Method(ours_in_python(), device, options.seconds, options.limit)
    reading_method = replace(method, reference=ours_in_python("reading"))
    for name in options.names:
        if name == "start-up":
            for workload in ("glove-as-written", "resnet20"):
                yield from steps.start_up(workloads[workload], contenders, device)
        elif name == "memory":
            steps.memory(
                report, workloads["glove-as-written"], ours_in_csharp(), device, options.count or 100_000
            )
        elif name in soak.COUNTS:
            ours = [each for each in contenders if each.is_ours]
            soak.soak(report, name, ours, device, options.seed, options.count)
        elif name == "vector-files":
            vector_files(report)
        elif name == "serving":
            serving(report, device, options.seed, options.count)
        elif name.startswith((FULL_SIZE, BFLOAT16)):
            workload = workloads[name]
            if options.more_peers and not workload.bfloat16:
                workload = replace(workload, peers=(*EVALUATORS, "PyTorch"))
            # Training steps are long, so they vary less, and .NET's share of them is small.
            brief = replace(method, runs=3, warm_up=2) if workload.task == "train" else method
            yield name, steps.step_times(workload, contenders, brief)
        elif name in series:
            yield from changes.new_graphs(series[name], contenders, method)
        elif cold := [how for start, how in changes.MEASUREMENTS.items() if name.startswith(start)]:
            yield from cold[0](workloads[name], contenders, method)
        elif name == "boundary":
            from tools.bench.boundary import boundary  # the others keep the package out of this process

            boundary(report)
        elif name == "extending":
            extending(report, device)
        elif name == "session":
            from tools.bench.session import session_cost

            session_cost(report, device)
        elif name in readings:
            yield name, steps.sweep_times(readings[name], readers, reading_method)
        elif name == "ctf-scaling":
            for reading in scaling_readings(options.seed):
                yield reading.name, steps.sweep_times(reading, readers, reading_method)
        elif name == "subdivisions":
            subdivisions(report, device)
        elif name == "workers":
            workers(report)
        elif name == "glove-workers":
            glove_workers(report, options.corpus)
        elif name == "text-to-vectors":
            text_to_vectors(report, options.corpus, device, options.stanford)
        else:
            yield name, steps.step_times(workloads[name], contenders, method)


def main() -> int:
    options, report = parse_options(), Report()
    if options.show:
        results = Results.load(options.results)
    else:
        options.device = options.device or default_device()
        results = starting_results(options)
        for name, row in measure(options, report):
            report.failures += sum(outcome.failed for outcome in row.outcomes.values())
            results.merge(name, row)
            if options.results:  # after each row, so that an interrupted run keeps what it has
                results.save(options.results)
    print(markdown(results) if results.rows else f"\n{results.machine}")
    if options.chart:
        from tools.bench.chart import draw  # Matplotlib is slow to import

        draw(results, options.chart)
    return 1 if report.failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        sys.exit(f"bench: {error}")
