"""Runs the tests on other systems and other versions: `tools/run.py test --windows` and its like."""

import subprocess
import sys
from pathlib import Path

from tools.workspace import ROOT, find_program, programs

# The folders of tests that need only the package. The others need .NET, Sphinx or programs of this machine.
ENGINE_TESTS = [
    f"tests/{name}"
    for name in (
        *("api", "backends", "cli", "compiler", "jit", "onnx", "ops", "programs", "readers", "runtime"),
        *(
            "serialization",
            "training",
            "values",
            "test_containers.py",
            "test_files.py",
            "test_junk_arguments.py",
        ),
    )
]


def required_program(name: str, debian_packages: str) -> Path:
    return find_program(name) or sys.exit(
        f"This needs {name}. On Debian and Ubuntu: apt-get install {debian_packages}"
    )


def conda_install(python: Path, folder: Path, *packages: str, platform: str | None = None) -> None:
    programs.install(python, folder, *packages, platform=platform)
    if not any(folder.glob("conda-meta/*.json")):
        sys.exit(f"{' '.join(packages)} could not be installed.")


def uv_install(python: Path, *arguments: str | Path) -> None:
    """Unlike pip, uv can resolve for another system, and for the lowest versions."""
    command = [python, "-m", "uv", "pip", "install", "--quiet", "--only-binary", ":all:", *arguments]
    subprocess.run(command, cwd=ROOT, check=True)


def dependencies(*extras: str) -> list[str]:
    """uv's arguments for what the package depends on, without the package."""
    return ["--requirements", "pyproject.toml", *(f"--extra={extra}" for extra in extras)]
