"""Builds and runs the C# programs in dotnet/."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.dotnet.machines import BASE_PYTHON, Builder, Machine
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


@pytest.fixture(scope="session")
def new_machine(sdk, tmp_path_factory):
    def create(python=True, uv=False):
        folder = tmp_path_factory.mktemp("machine") / "größe und 数"
        (folder / "path").mkdir(parents=True)
        ours = (
            "CNTK_BRIDGE_PYTHON",
            "VIRTUAL_ENV",
            "CONDA_PREFIX",
            "PYTHONPATH",
            "LANG",
            "LC_CTYPE",
            "LC_ALL",
        )
        settings = {name: value for name, value in sdk.environment.items() if name not in ours} | {
            "PATH": str(folder / "path"),
            "CNTK_BRIDGE_ENVIRONMENTS": str(folder / "environments"),
            "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "UV_PYTHON_INSTALL_DIR": str(folder / "pythons"),
        }
        machine = Machine(folder, settings)
        # On Windows, Python is found in the registry.
        if python and os.name != "nt":
            machine.provide("python3", BASE_PYTHON)
        if uv:
            machine.provide("uv")
        return machine

    return create


@pytest.fixture(scope="session")
def feed(sdk, tmp_path_factory):
    folder = tmp_path_factory.mktemp("feed")
    sdk.pack(folder)
    return folder


@pytest.fixture(scope="session")
def builder(sdk, feed, tmp_path_factory):
    settings = {
        # NuGet would go on using a package of the same version that it had unpacked before.
        "NUGET_PACKAGES": str(tmp_path_factory.mktemp("nuget") / "my packages"),
        # No process may outlive the tests.
        "MSBUILDDISABLENODEREUSE": "1",
        "UseSharedCompilation": "false",
    }
    return Builder(sdk.dotnet, feed, sdk.environment | settings)


@pytest.fixture(scope="session")
def new_project(builder, tmp_path_factory):
    """Writes a project, runs a command of the SDK there, and returns its folder."""

    def create(source, *command, **settings):
        folder = tmp_path_factory.mktemp("project")
        builder.write(folder, source, **settings)
        builder.run(folder, *command)
        return folder

    return create


@pytest.fixture(scope="session")
def project(new_project):
    return new_project("Program.cs", "publish", "--output", "published")


@pytest.fixture(scope="session")
def with_pip(new_machine, sdk, project):
    """A machine with only Python, after the first `dotnet run`; and what that printed."""
    machine = new_machine()
    return machine, *machine.run(sdk.dotnet, "run", "--no-build", "--configuration", "Release", cwd=project)
