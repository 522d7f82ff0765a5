"""Builds and runs the C# programs in dotnet/."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.dotnet.processes import finish
from tools.workspace import ROOT
from tools.workspace.sdk import Sdk

# test_hosting.py runs these in a process of their own.
collect_ignore = ["hosted"]


@pytest.fixture(scope="session")
def sdk():
    return Sdk.prepare(Path(sys.executable))


@pytest.fixture(scope="session")
def build(sdk):
    """Builds a project of dotnet/, once, and returns its dll."""
    return cache(lambda project: sdk.build(ROOT / "dotnet" / project))


@pytest.fixture(scope="session")
def start_program(sdk, build):
    """Starts a project of dotnet/. A setting of None removes that environment variable."""

    def start(project, *arguments, cwd=None, **settings):
        environment = sdk.environment | settings
        # The program's own executable: conda-forge's dotnet command would lend it libraries that users lack.
        program = build(project).with_suffix(".exe" if os.name == "nt" else "")
        return subprocess.Popen(
            [program, *map(str, arguments)],
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    return start


@pytest.fixture(scope="session")
def run_program(start_program):
    def run(*arguments, expected_code=0, **settings):
        process = start_program(*arguments, **settings)
        output, errors = finish(process)
        assert process.returncode == expected_code, output + errors
        return output

    return run
