"""Runs the tests in hosted/, which load .NET into their process and so get one of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from cntk_bridge import hosting
from tests.dotnet.processes import PATIENCE
from tests.support.simulated_gpu import plugin
from tools.workspace import ROOT


def test_with_python_as_the_host(sdk, build):
    files = sorted(Path(__file__).with_name("hosted").glob("test_*.py"))
    options = ["-q", "--tb=short", "-p", "no:faulthandler", *["--simulate-gpu"] * (not plugin.obstacle())]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        cwd=ROOT,
        env=sdk.environment | {"CHECKS_ASSEMBLY": str(build("Checks"))},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_missing_assembly_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"Mine\.dll"):
        hosting.load(tmp_path / "Mine.dll")
    (tmp_path / "Mine.dll").touch()
    with pytest.raises(FileNotFoundError, match=r"CntkBridge\.dll"):
        hosting.load(tmp_path / "Mine.dll")
