"""Prepares a checkout's Python environment and .NET SDK, using only the standard library."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def say(message: str) -> None:
    """Reports progress on standard error, which leaves standard output to the program being run."""
    print(message, file=sys.stderr, flush=True)
