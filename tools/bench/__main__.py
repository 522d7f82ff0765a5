"""Time this project beside its peers and print Markdown tables. Run it on idle cores."""

import argparse
import platform
import shlex
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import psutil

from tools.bench import steps
from tools.bench.contenders import ours_in_csharp, ours_in_python, peers
from tools.bench.report import Report
from tools.bench.text_to_vectors import SAMPLE, text_to_vectors
from tools.bench.workloads import WORKLOADS

NAMES = [*WORKLOADS, "start-up", "memory", "text-to-vectors"]
PACKAGES = ("cupy", "jaxlib", "llvmlite", "numpy", "torch")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    speeches = SAMPLE / "state-of-the-union.txt.gz"
    add("names", nargs="*", help=f"what to measure, out of {', '.join(NAMES)} (all)")
    add("--device", choices=["cpu", "gpu"], help="where to run (the GPU if there is one)")
    add("--only", default="", metavar="TEXT", help="only the peers with TEXT in their names")
    add("--seconds", type=float, default=1.0, help="the length of one timed run (%(default)s)")
    add("--memory-steps", type=int, default=100_000, metavar="N", help="steps for memory (%(default)s)")
    add("--corpus", type=Path, default=speeches, help="the text for text-to-vectors (the sample's)")
    add("--cntk", type=shlex.split, default=[], metavar="COMMAND", help="runs a script with real CNTK 2.7")
    add("--stanford", type=Path, metavar="FOLDER", help="holds the four programs of Stanford's GloVe")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(NAMES)}")
    if options.seconds <= 0 or options.memory_steps <= 0:
        parser.error("--seconds and --memory-steps must be above 0")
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


def main() -> int:
    options = parse_options()
    device = options.device or default_device()
    python, csharp = ours_in_python(), ours_in_csharp()
    chosen = [peer for peer in peers(device, options.cntk) if options.only.lower() in peer.name.lower()]
    report = Report()
    print(describe_machine(device))
    for name in options.names or NAMES:
        if name == "start-up":
            steps.start_up(report, WORKLOADS["glove"], [python, csharp], device)
        elif name == "memory":
            steps.memory(report, WORKLOADS["glove"], csharp, device, options.memory_steps)
        elif name == "text-to-vectors":
            text_to_vectors(report, options.corpus, device, options.stanford)
        else:
            steps.step_times(report, WORKLOADS[name], [python, csharp, *chosen], device, options.seconds)
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
