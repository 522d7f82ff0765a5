"""Prepares a checkout's Python environment and .NET SDK, using only the standard library."""

import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# The package cannot be imported before its dependencies are installed.
find_program = runpy.run_path(str(ROOT / "bridge" / "cntk_bridge" / "trust.py"))["find_program"]


def say(message: str) -> None:
    """Reports progress on standard error, which leaves standard output to the program being run."""
    print(message, file=sys.stderr, flush=True)
