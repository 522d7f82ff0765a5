"""The linters, as tests, so that one summary covers everything. The C# analyzers run in every build."""

import subprocess
import sys

import pytest

from tools.workspace import ROOT

LINTERS = {
    "ruff": ["-m", "ruff", "check"],
    "format": ["-m", "ruff", "format", "--check"],
    "mypy": ["-m", "mypy"],
    "layers": ["-c", "from importlinter.cli import lint_imports_command; lint_imports_command()"],
}


@pytest.mark.parametrize("linter", LINTERS)
def test_linter_finds_nothing(linter):
    result = subprocess.run([sys.executable, *LINTERS[linter]], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
