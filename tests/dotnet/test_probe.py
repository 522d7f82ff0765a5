"""The probe refuses a Python that cannot be embedded. This one stands in for each kind."""

import os
import subprocess
import sys

import pytest

from cntk_bridge.version import __version__
from tools.workspace import ROOT

PROBE = ROOT / "dotnet" / "CntkBridge" / "Embedding" / "probe.py"
ON_ARM = "sysconfig.get_platform = lambda: 'win-arm64'; os.uname = lambda: Mock(machine='aarch64')"


def probe(disguise, processor):
    imports = "import os, runpy, sys, sysconfig; from unittest.mock import Mock"
    code = f"{imports}; {disguise}; runpy.run_path(sys.argv[1])"
    settings = {"CNTK_BRIDGE_SCRIPT_ARGUMENTS": f"{__version__}\n99\n{processor}"}
    return subprocess.run(
        [sys.executable, "-X", "utf8", "-c", code, PROBE],
        env=os.environ | settings,
        capture_output=True,
        encoding="utf-8",
    )


@pytest.mark.parametrize(
    ("reason", "disguise"),
    [
        ("Microsoft Store", r"sys.base_prefix = r'D:\WindowsApps\PythonSoftwareFoundation.Python.3.12_x64'"),
        ("free-threaded", "sys.version = '3.13.1 experimental free-threading build (main)'"),
        ("free-threaded", "sys.version = '3.14.0 free-threading build | packaged by conda-forge'"),
        ("32-bit", "sys.maxsize = 2**31 - 1"),
        ("is for arm64, and this process is x64", ON_ARM),
    ],
    ids=["store", "3.13t", "3.14t", "32-bit", "arm64"],
)
def test_it_is_refused_and_not_offered_as_a_base(reason, disguise):
    result = probe(disguise, "x64")
    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr


def test_an_arm_python_suits_an_arm_process():
    assert probe(ON_ARM, "arm64").returncode == 0
