"""The two ends of the versions that pyproject.toml admits."""

import subprocess
import tempfile
import tomllib
from pathlib import Path

from tools.workspace import ROOT
from tools.workspace.sdk import Sdk

from . import ENGINE_TESTS, conda_install, dependencies, uv_install

OLDEST_PYTHON = "3.11"
NEWEST_PYTHON = "3.15"
TESTS = [*ENGINE_TESTS, "tests/dotnet/test_checks.py", "tests/dotnet/test_hosting.py"]
_EXTRAS = ("dotnet", "mpi", "onnx", "tensorboard")


def lowest(python: Path, arguments: list[str]) -> None:
    """The oldest Python, and the lowest declared version of each library that users install."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = [
        *project["dependencies"],
        *(x for name in _EXTRAS for x in project["optional-dependencies"][name]),
    ]
    _test(python, OLDEST_PYTHON, [requirement.replace(">=", "==") for requirement in declared], arguments)


def newest(python: Path, arguments: list[str]) -> None:
    """The newest Python that pythonnet supports, and the newest libraries."""
    _test(python, NEWEST_PYTHON, [], arguments)


def _test(python: Path, version: str, pins: list[str], arguments: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="cntk-bridge-versions-") as folder:
        prefix = Path(folder, "python")
        conda_install(python, prefix, f"python={version}")
        other = prefix / "bin" / "python"
        uv_install(python, "--python", other, *dependencies(*_EXTRAS, "test"), *pins)
        (prefix / "lib" / f"python{version}" / "site-packages" / "checkout.pth").write_text(
            str(ROOT / "bridge")
        )
        subprocess.run([python, "-m", "uv", "pip", "list", "--python", other], check=True)
        Sdk(Sdk.prepare(python).dotnet, other).run(other, "-m", "pytest", *(arguments or TESTS), cwd=ROOT)
