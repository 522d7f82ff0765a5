"""Builds and runs the C# programs in dotnet/."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tools.workspace import ROOT
from tools.workspace.sdk import Sdk


@pytest.fixture(scope="session")
def sdk():
    return Sdk.prepare(Path(sys.executable))


@pytest.fixture(scope="session")
def run_program(sdk):
    """Runs a project of dotnet/. A setting of None removes that environment variable."""
    build = cache(sdk.build)

    def run(project, *arguments, expected_code=0, cwd=None, **settings):
        environment = sdk.environment | settings
        # The program's own executable: conda-forge's dotnet command would lend it libraries that users lack.
        program = build(ROOT / "dotnet" / project).with_suffix(".exe" if os.name == "nt" else "")
        result = subprocess.run(
            [program, *map(str, arguments)],
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert result.returncode == expected_code, result.stdout + result.stderr
        return result.stdout

    return run
